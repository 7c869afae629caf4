"""What every member of every manifold does to its arguments before any geometry."""

import functools
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from manifoldnet._core.torch_private import is_autocasting
from manifoldnet.linalg import full_precision
from manifoldnet.manifolds.protocol import Geometry

Method = TypeVar("Method", bound=Callable[..., Any])

# How many leading arguments of each member are points or tangents.
_MEMBERS = (
    dict.fromkeys(["project", "contains", "chordal_norm2", "center_start"], 1)
    | dict.fromkeys(["exp", "log", "dist", "dist2", "norm", "geodesic", "retract"], 2)
    | dict.fromkeys(["to_tangent", "to_coords", "isotropic_tangent", "riemannian_gradient"], 2)
    | dict.fromkeys(["chordal_dist", "chordal_dist2", "mean_log"], 2)
    | dict.fromkeys(["dist_table", "chordal_table", "log_volume", "cut_locus_share"], 2)
    | dict.fromkeys(["inner", "transport", "carry_momentum"], 3)
)


def member(points: int) -> Callable[[Method], Method]:
    """Decorate a method whose first `points` arguments are points or tangents.

    They are checked for shape and brought to one dtype of at least single precision, and the
    method runs with autocast off.
    """

    def decorate(method: Method) -> Method:
        names = tuple(inspect.signature(method).parameters)[1 : points + 1]

        @functools.wraps(method)
        def checked(self: Geometry, *args: Any, **kwargs: Any) -> Any:
            if len(args) < points:
                args += tuple(kwargs.pop(name, None) for name in names[len(args) :])
            tensors = prepare(self, names, args[:points])
            if not is_autocasting():
                return method(self, *tensors, *args[points:], **kwargs)
            with full_precision(tensors[0]):
                return method(self, *tensors, *args[points:], **kwargs)

        return cast(Method, checked)

    return decorate


def with_coords(method: Method) -> Method:
    """Decorate a method of a point and tangent coordinates, to check those and match precisions."""

    @functools.wraps(method)
    def checked(self: Geometry, x: Tensor, c: Tensor) -> Tensor:
        if c.shape[-1:] != (self.dim,) or c.is_complex():
            raise ValueError(
                f"{self} needs real coordinates (..., {self.dim}), not {c.dtype} {tuple(c.shape)}"
            )
        x = x.to(torch.promote_types(x.dtype, c.dtype))
        return method(self, x, c.to(x.real.dtype))

    return cast(Method, checked)


def wrap_members(cls: type) -> None:
    """Give the members that `cls` itself defines their argument checks."""
    for name, points in _MEMBERS.items():
        method: Callable[..., Any] | None = vars(cls).get(name)
        if inspect.isfunction(method):
            setattr(cls, name, member(points)(method))
    if "from_coords" in vars(cls):
        cls.from_coords = member(1)(with_coords(vars(cls)["from_coords"]))  # type: ignore[attr-defined]


def prepare(
    manifold: Geometry, names: Sequence[str], tensors: Sequence[Tensor]
) -> Sequence[Tensor]:
    """`tensors` in their common working dtype, or an error that names the one at fault."""
    shape, axes = manifold.shape, -len(manifold.shape)
    dtype = single = torch.complex64 if manifold.is_complex else torch.float32
    uniform = True
    for i, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"{manifold} needs a tensor for {names[i]}, not {type(tensor).__name__}: "
                "convert it with torch.as_tensor"
            )
        if shape and tensor.shape[axes:] != shape:
            raise ValueError(
                f"{names[i]} has shape {tuple(tensor.shape)}, but {manifold} needs "
                f"(..., {', '.join(map(str, shape))}): put batch axes first, or change its sizes"
            )
        if tensor.dtype is not dtype:
            dtype = torch.promote_types(dtype, tensor.dtype)
            uniform = i == 0 and tensor.dtype == dtype
    if dtype is not single and dtype.is_complex != single.is_complex:
        raise TypeError(f"{manifold} is real but got complex input: use a complex manifold")
    return tensors if uniform else [tensor.to(dtype) for tensor in tensors]


def size(name: str, value: int, least: int = 1, most: int | None = None) -> int:
    """`value` as an int, after checking that it is a valid size."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least or (most is not None and value > most):
        allowed = f"at least {least}" if most is None else f"between {least} and {most}"
        raise ValueError(f"{name} must be {allowed}, not {value}")
    return int(value)


def spread_over(x: Tensor, a: Tensor) -> Tensor:
    """`a` with the batch axes of x as well as its own, for a map that does not read x."""
    # An exported graph would keep the comparison of shapes as a condition on its batch size.
    same = not torch.compiler.is_compiling() and a.shape == x.shape
    return a if same else torch.broadcast_tensors(x, a)[1]


def as_vectors(name: str, a: Tensor, length: int) -> Tensor:
    """`a` in at least single precision, after checking that it holds real vectors of `length`."""
    if not isinstance(a, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(a).__name__}: use torch.as_tensor")
    if a.shape[-1:] != (length,) or a.is_complex():
        raise ValueError(
            f"{name} must be real with shape (..., {length}), not {a.dtype} {tuple(a.shape)}"
        )
    return a if a.dtype in (torch.float32, torch.float64) else a.float()
