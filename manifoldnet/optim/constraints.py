"""Put a weight of an existing module on a manifold, without replacing either."""

import math
import warnings
from typing import Any, TypeVar

import torch
from torch import nn

from manifoldnet._core import torch_private as private
from manifoldnet.manifolds import Manifold
from manifoldnet.optim.adapter import GeooptManifold
from manifoldnet.optim.parameters import ManifoldParameter, guard, project_parameters

Module = TypeVar("Module", bound=nn.Module)


@torch.no_grad()
def constrain(module: Module, name: str, manifold: Manifold) -> Module:
    """Project a parameter of `module` onto `manifold`, and keep it there during training.

    The parameter stays the same object, with the same shape and key in `state_dict`. So tied
    weights stay tied, and the forward pass costs no more. The module's `reset_parameters` projects
    what it draws. An embedding's row at `padding_idx` is projected too, and so stops being zero.
    Train the module with `RiemannianAdam` or `RiemannianSGD`.

    The first of these readings that fits the manifold's shape is used:

    1. The last axes are a point, and the others a batch: `Stiefel(out, in)`, `SO(n)`, or
       `Sphere(d)` and `Hyperbolic(d)` for each row of an embedding (N, d).
    2. The transpose is a point: `Stiefel(in, out)`, `Grassmann(in, out)`, or `Power(Sphere(out),
       in)` for columns of length 1.
    3. A kernel (out, in, *window) is a matrix with one row of m entries for each filter:
       `Stiefel(m, out)`, `Stiefel(out, m)`, or `Sphere(m)` for each filter.

    Args:
        module: Any module, such as a linear, convolutional or embedding layer, or a whole model.
            For a tied weight, pass the whole model, so that every module that holds it is guarded.
        name: The parameter, as `module.named_parameters()` names it.
        manifold: The manifold to keep it on.

    Returns:
        `module`, changed in place.

    Examples:
        >>> layer = mn.optim.constrain(torch.nn.Linear(8, 3), "weight", mn.Stiefel(8, 3))
        >>> torch.allclose(layer.weight @ layer.weight.T, torch.eye(3), atol=1e-5)
        True
    """
    weight = _parameter_of(module, name)
    label = f"{type(module).__name__}.{name}"
    adapter = _adapter_for(manifold, tuple(weight.shape), label)
    if weight.is_complex() != manifold.is_complex or not _is_inexact(weight):
        kind = "complex" if manifold.is_complex else "real floating-point"
        raise TypeError(f"{label} is {weight.dtype}, but {manifold} needs {kind} numbers")
    if not weight.is_meta:
        if not weight.isfinite().all():
            raise ValueError(f"{label} holds NaN or infinity: initialise it first")
        nearest = adapter.projx(weight)
        adapter.validate(nearest, f"the projected {label}")
        if nearest.any() and not weight.any():
            warnings.warn(
                f"{label} is zero, which is far from {manifold}, so the model's output changes. "
                "Of a low-rank adapter, constrain the factor that starts at random.",
                stacklevel=3,
            )
        weight.copy_(nearest)
    weight.__class__, weight.manifold = ManifoldParameter, adapter
    for owner in module.modules():
        if any(each is weight for each in private.parameters_of(owner).values()):
            guard(owner)
            if hasattr(type(owner), "reset_parameters"):
                private.override_method(owner, "reset_parameters", _reset_parameters)
    return module


def _reset_parameters(module: Any, *args: Any, **options: Any) -> None:
    type(module).reset_parameters(module, *args, **options)
    project_parameters(module)


def _is_inexact(weight: nn.Parameter) -> bool:
    return weight.is_floating_point() or weight.is_complex()


def _parameter_of(module: nn.Module, name: str) -> Any:
    if not isinstance(module, nn.Module):
        raise TypeError(
            f"a module is needed, not {type(module).__name__}, as in "
            "constrain(layer, 'weight', manifold): for a tensor, use mn.optim.parameter"
        )
    held = dict(module.named_parameters(remove_duplicate=False))
    if name not in held:
        names = ", ".join(list(held)[:6]) + ", ..." * (len(held) > 6)
        raise ValueError(
            f"{type(module).__name__} has no parameter {name!r}: it has {names or 'none'}. "
            "If the weight is computed, as by weight_norm, remove that parametrization first"
        )
    if type(held[name]) not in (nn.Parameter, ManifoldParameter):
        raise TypeError(
            f"{type(module).__name__}.{name} is a {type(held[name]).__name__}, not a plain "
            "parameter: run a lazy module once first, and do not shard or quantise this weight"
        )
    return held[name]


def _adapter_for(manifold: Manifold, shape: tuple[int, ...], label: str) -> GeooptManifold:
    """The first way to read a tensor of `shape` as points: as it is, transposed or flattened."""
    plain = GeooptManifold(manifold)
    point = manifold.shape
    if shape[len(shape) - len(point) :] == point:
        return plain
    if len(shape) >= 2:
        matrix = (shape[0], math.prod(shape[1:]))
        if point == shape[:-3:-1]:
            return GeooptManifold(manifold, shape[-2:], transposed=True)
        if point in (matrix, matrix[::-1]):
            return GeooptManifold(manifold, shape, transposed=point != matrix)
        if point in (matrix[1:], (matrix[1], 1)):
            return GeooptManifold(manifold, shape[1:])
        rows, columns = matrix
        hint = (
            f"mn.Stiefel({max(matrix)}, {min(matrix)}) for an orthonormal matrix, "
            f"mn.Sphere({columns}) for unit rows, or mn.Power(mn.Sphere({rows}), {columns}) for "
            "unit columns"
        )
    else:
        hint = f"mn.Sphere({math.prod(shape)})"
    raise ValueError(
        f"{label} has shape {shape}, but a point of {manifold} has shape {point}: choose sizes "
        f"that fit, such as {hint}"
    )
