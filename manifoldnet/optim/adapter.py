"""Any of our manifolds, under the names that geoopt calls."""

import functools
import pickle
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from manifoldnet.manifolds import Manifold

with warnings.catch_warnings(action="ignore"):  # its import uses the deprecated torch.jit.script
    import geoopt as geoopt


class GeooptManifold(geoopt.Manifold):
    """Any `Manifold` as a `geoopt.Manifold`, for geoopt's parameters, optimisers and samplers.

    Args:
        geometry: A built-in manifold, or your own.
        stored_shape: The shape in which a point is stored, if it is not `geometry.shape`.
        transposed: Whether the stored entries are those of the point's transpose.
    """

    reversible = False
    stored_shape: tuple[int, ...] | None = None
    transposed = False

    def __init__(
        self,
        geometry: Manifold,
        stored_shape: tuple[int, ...] | None = None,
        transposed: bool = False,
    ) -> None:
        if not isinstance(geometry, Manifold):
            raise TypeError(
                f"a manifold such as mn.Stiefel(8, 3) is needed, not {type(geometry).__name__}: "
                "the manifold comes first in parameter(manifold, value), and last in constrain"
            )
        super().__init__()
        self.geometry, self.name = geometry, repr(geometry)
        self.stored_shape, self.transposed = stored_shape, transposed
        self.ndim = len(self._shape)

    def __repr__(self) -> str:
        return self.name

    @functools.cached_property
    def fingerprint(self) -> bytes | None:
        """Equal for equal manifolds of ours that hold only numbers and text; else None."""
        return pickle.dumps(self.geometry) if _is_plain(self.geometry) else None

    def as_points(self, stored: Tensor) -> Tensor:
        """`stored` points or tangents in the shape that `geometry` takes; a view if possible."""
        if self.stored_shape is None:
            return stored
        batch, shape = stored.shape[: -self.ndim], self.geometry.shape
        if self.transposed:
            return stored.reshape(*batch, *shape[::-1]).mT
        return stored.reshape(*batch, *shape)

    def as_stored(self, points: Tensor) -> Tensor:
        """`points` in the stored shape: the inverse of `as_points`."""
        if self.stored_shape is None:
            return points
        batch = points.shape[: -len(self.geometry.shape)]
        return (points.mT if self.transposed else points).reshape(*batch, *self.stored_shape)

    def validate(self, stored: Tensor, name: str = "x", *, allow_nan: bool = False) -> None:
        """Raise a ValueError for the first item of `stored` that is not a point.

        The message calls the tensor `name`. With `allow_nan`, items that hold NaN pass.
        """
        self.geometry.validate(self.as_points(stored), name, allow_nan=allow_nan)

    def projx(self, x: Tensor) -> Tensor:
        return self._map(self.geometry.project, x)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self._map(self.geometry.to_tangent, x, u)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return self._map(self.geometry.riemannian_gradient, x, u)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return self._map(self.geometry.quick_retract, x, u)

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return self._map(self.geometry.exp, x, u)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self._map(self.geometry.log, x, y)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self._map(self.geometry.carry_momentum, x, y, v)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Any:
        return self._measure(self.geometry.inner, keepdim, x, u, u if v is None else v)

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        x, u = self.as_points(x), self.as_points(u)
        values = self.geometry.component_inner(x, u, u if v is None else self.as_points(v))
        if self.stored_shape is None:
            return values
        axes = len(self.geometry.shape)
        if values.shape[-axes:].numel() == 1:
            return values.reshape(*values.shape[:-axes], *[1] * self.ndim)
        return self.as_stored(values.expand_as(u).contiguous())

    def norm(self, x: Tensor, u: Tensor, *, keepdim: bool = False) -> Tensor:
        return self._measure(self.geometry.norm, keepdim, x, u)

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        return self._measure(self.geometry.dist, keepdim, x, y)

    def dist2(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        return self._measure(self.geometry.dist2, keepdim, x, y)

    def random(self, *size: Any, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
        """As in geoopt, `size` ends with the shape of a point."""
        shape = geoopt.utils.size2shape(*size)
        self._assert_check_shape(shape, "size")
        batch = shape[: len(shape) - self.ndim]
        points = self.geometry.random(*batch, dtype=dtype, device=device, **options)
        return geoopt.ManifoldTensor(self.as_stored(points), manifold=self)

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.stored_shape or self.geometry.shape

    def _map(self, member: Callable[..., Tensor], *stored: Tensor) -> Tensor:
        return self.as_stored(member(*map(self.as_points, stored)))

    def _measure(self, member: Callable[..., Tensor], keepdim: bool, *stored: Tensor) -> Tensor:
        values = member(*map(self.as_points, stored))
        return values.reshape((*values.shape, *[1] * self.ndim)) if keepdim else values

    def _check_shape(self, shape: tuple[int, ...], name: str) -> tuple[bool, str | None]:
        fits = tuple(shape[len(shape) - self.ndim :]) == self._shape
        return fits, None if fits else f"the shape of {name} must end with {self._shape}"

    def _check_point_on_manifold(
        self, x: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> tuple[bool, str | None]:
        inside = bool(self.geometry.contains(self.as_points(x), atol + rtol).all())
        return inside, None if inside else "move it onto the manifold with projx"

    def _check_vector_on_tangent(
        self, x: Tensor, u: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> tuple[bool, str | None]:
        tangent = torch.allclose(self.proju(x, u).to(u.dtype), u, atol=atol, rtol=rtol)
        return tangent, None if tangent else "move it onto the tangent space with proju"


def _is_plain(value: object) -> bool:
    if type(value).__module__.startswith("manifoldnet.") and hasattr(value, "__dict__"):
        value = list(vars(value).values())
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)
