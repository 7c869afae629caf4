"""Any of our manifolds, under the names that geoopt calls."""

import functools
import pickle
import warnings
from typing import Any

import torch
from torch import Tensor

from manifoldnet.manifolds import Manifold

with warnings.catch_warnings(action="ignore"):  # its import uses the deprecated torch.jit.script
    import geoopt as geoopt


class GeooptManifold(geoopt.Manifold):
    """`geometry` as a geoopt manifold, for geoopt's parameters, optimisers and samplers."""

    reversible = False

    def __init__(self, geometry: Manifold) -> None:
        if not isinstance(geometry, Manifold):
            raise TypeError(
                f"a manifold such as mn.Stiefel(8, 3) is needed, not {type(geometry).__name__}: "
                "the manifold comes first, as in parameter(manifold, value)"
            )
        super().__init__()
        self.geometry, self.name, self.ndim = geometry, repr(geometry), len(geometry.shape)

    def __repr__(self) -> str:
        return self.name

    @functools.cached_property
    def fingerprint(self) -> bytes | None:
        """Equal for equal manifolds of ours that hold only numbers and text; else None."""
        return pickle.dumps(self.geometry) if _is_plain(self.geometry) else None

    def projx(self, x: Tensor) -> Tensor:
        return self.geometry.project(x)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self.geometry.to_tangent(x, u)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return self.geometry.riemannian_gradient(x, u)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return self.geometry.quick_retract(x, u)

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return self.geometry.exp(x, u)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self.geometry.log(x, y)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self.geometry.carry_momentum(x, y, v)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Any:
        return self._kept(self.geometry.inner(x, u, u if v is None else v), keepdim)

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        return self.geometry.component_inner(x, u, u if v is None else v)

    def norm(self, x: Tensor, u: Tensor, *, keepdim: bool = False) -> Tensor:
        return self._kept(self.geometry.norm(x, u), keepdim)

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        return self._kept(self.geometry.dist(x, y), keepdim)

    def dist2(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        return self._kept(self.geometry.dist2(x, y), keepdim)

    def random(self, *size: Any, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
        """As in geoopt, `size` ends with the shape of a point."""
        shape = geoopt.utils.size2shape(*size)
        self._assert_check_shape(shape, "size")
        batch = shape[: len(shape) - self.ndim]
        points = self.geometry.random(*batch, dtype=dtype, device=device, **options)
        return geoopt.ManifoldTensor(points, manifold=self)

    def _kept(self, values: Tensor, keepdim: bool) -> Tensor:
        return self.geometry.per_point(values) if keepdim else values

    def _check_shape(self, shape: tuple[int, ...], name: str) -> tuple[bool, str | None]:
        fits = tuple(shape[len(shape) - self.ndim :]) == self.geometry.shape
        return fits, None if fits else f"the shape of {name} must end with {self.geometry.shape}"

    def _check_point_on_manifold(
        self, x: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> tuple[bool, str | None]:
        inside = bool(self.geometry.contains(x, atol + rtol).all())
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
