"""Differentials of exp, Jacobi fields and curvature, on any manifold.

All of it is forward-mode differentiation of the manifold's own maps, so there is no step size.
Leading axes broadcast.
"""

import functools
import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_length
from manifoldnet._core.convergence import first_item
from manifoldnet.linalg import matmul
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import prepare

__all__ = [
    "conjugate_distance",
    "exp_differential",
    "exp_second_differential",
    "jacobi_field",
    "sectional_curvature",
]

MAX_CONJUGATE_DIM = 1024
_SCAN_BLOCK, _MAX_SCAN = 32, 1 << 12

Curve = Callable[[Tensor], Tensor]


def exp_differential(manifold: Manifold, x: Tensor, v: Tensor, w: Tensor) -> Tensor:
    """The derivative of `exp(x, ·)` at v in the direction w.

    Args:
        manifold: A manifold whose maps have forward-mode derivatives.
        x: Points `(..., *shape)`.
        v: The tangents at x where the derivative is taken, `(..., *shape)`.
        w: The directions, tangents at x, `(..., *shape)`.

    Returns:
        Tangents `(..., *shape)` at `exp(x, v)`.
    """
    x, v, w = prepare(manifold, "xvw", [x, v, w])
    return _velocity(manifold, lambda s: manifold.exp(x, v + s * w), x)[1]


def exp_second_differential(
    manifold: Manifold, x: Tensor, v: Tensor, u: Tensor, w: Tensor
) -> Tensor:
    """The covariant derivative of `exp_differential(manifold, x, v, w)` as v moves along u.

    Args:
        manifold: A manifold whose maps have forward-mode derivatives.
        x: Points `(..., *shape)`.
        v: The tangents at x where the derivative is taken, `(..., *shape)`.
        u: One direction, a tangent at x, `(..., *shape)`.
        w: The other direction. The result is symmetric in u and w.

    Returns:
        Tangents `(..., *shape)` at `exp(x, v)`.
    """
    x, v, u, w = prepare(manifold, "xvuw", [x, v, u, w])
    y = manifold.exp(x, v)

    # In normal coordinates around y, covariant derivatives at y are plain ones.
    def along_w(r: Tensor) -> Tensor:
        return _at_zero(lambda s: manifold.log(y, manifold.exp(x, v + r * u + s * w)), x)[1]

    return manifold.to_tangent(y, _at_zero(along_w, x)[1])


def jacobi_field(
    manifold: Manifold, x: Tensor, v: Tensor, value: Tensor, slope: Tensor, t: float | Tensor = 1.0
) -> Tensor:
    """The Jacobi field J along the geodesic `exp(x, t v)`, which solves J'' + R(J, v)v = 0.

    Args:
        manifold: A manifold whose maps have forward-mode derivatives.
        x: Points `(..., *shape)`.
        v: The velocities of the geodesics, `(..., *shape)`.
        value: J(0), a tangent at x.
        slope: J'(0), a tangent at x.
        t: The time: a number, or a tensor that broadcasts with the batch axes.

    Returns:
        J(t), tangents `(..., *shape)` at `exp(x, t v)`.
    """
    x, v, value, slope = prepare(manifold, ["x", "v", "value", "slope"], [x, v, value, slope])
    time = manifold.per_point(t.to(x.real)) if isinstance(t, Tensor) else t

    def neighbor(s: Tensor) -> Tensor:
        start = manifold.exp(x, s * value)
        return manifold.exp(start, time * manifold.transport(x, start, v + s * slope))

    return _velocity(manifold, neighbor, x)[1]


def sectional_curvature(manifold: Manifold, x: Tensor, u: Tensor, w: Tensor) -> Tensor:
    """The sectional curvature K of a tangent plane, from the series |J(t)| = t - K t³ / 6 + ...

    Args:
        manifold: A manifold whose maps have forward-mode derivatives.
        x: Points `(..., *shape)`.
        u: Tangents at x, `(..., *shape)`.
        w: Tangents that span the plane with u. They need not be orthonormal.

    Returns:
        The curvatures `(...)`.

    Examples:
        >>> mn.curvature.sectional_curvature(mn.Sphere(3), *torch.eye(3)).round(decimals=4)
        tensor(1.)
    """
    x, u, w = prepare(manifold, "xuw", [x, u, w])
    u, w = (_unit(manifold, x, manifold.to_tangent(x, a)) for a in (u, w))
    w = w - manifold.per_point(manifold.inner(x, u, w)) * u
    area = manifold.norm(x, u) * manifold.norm(x, w)
    if (parallel := area <= 100 * torch.finfo(x.dtype).eps).any():
        raise ValueError(f"u and w{first_item(parallel)} span no plane: give independent tangents")
    w = _unit(manifold, x, w)

    def stretch(t: Tensor) -> Tensor:
        """|J(t)|² / t² = 1 - K t²/3 + ..."""
        y, field = _velocity(manifold, lambda s: manifold.exp(x, t * u + s * w), x)
        return manifold.inner(y, field, field)

    return -1.5 * _at_zero(lambda r: _at_zero(lambda s: stretch(r + s), x)[1], x)[1]


@torch.no_grad()
def conjugate_distance(manifold: Manifold, x: Tensor, v: Tensor) -> Tensor:
    """The distance from x to the first conjugate point on the geodesic to `exp(x, v)`.

    The differential of exp is singular there, and beyond it the geodesic is not a shortest path.
    The distance is therefore an upper bound on the injectivity radius.

    Args:
        manifold: A manifold of at most 1,024 dimensions, with forward-mode derivatives.
        x: Points `(..., *shape)`.
        v: Tangents at x, `(..., *shape)`. The search ends at their length.

    Returns:
        The distances `(...)`, without gradients; infinity where there is no conjugate point.
    """
    x, v = torch.broadcast_tensors(*prepare(manifold, "xv", [x.detach(), v.detach()]))
    if manifold.dim > MAX_CONJUGATE_DIM:
        raise ValueError(
            f"conjugate_distance follows one Jacobi field for each dimension, of at most "
            f"{MAX_CONJUGATE_DIM}, but {manifold} has {manifold.dim}: use jacobi_field"
        )
    speed = manifold.norm(x, v)
    x, v = (t.reshape(speed.numel(), *manifold.shape) for t in (x, v))
    times = (math.inf + 0 * speed).flatten()
    moving = (speed > 0).flatten().nonzero()[:, 0]
    if manifold.dim > 1:
        for items in moving.split(block_length(x, 4 * _SCAN_BLOCK, manifold.dim, *manifold.shape)):
            times[items] = _first_root(manifold, x[items], v[items], _SCAN_BLOCK)
    return times.reshape(speed.shape) * speed.masked_fill(speed == 0, 1)


def _first_root(manifold: Manifold, x: Tensor, v: Tensor, steps: int) -> Tensor:
    """The first conjugate times in (0, 1], from a scan refined until it follows the path."""
    roots = x.real.new_full((len(x),), math.inf)
    items = torch.arange(len(x), device=x.device)
    for first in range(0, steps, _SCAN_BLOCK):
        if not len(items):
            break
        grid = (first + roots.new_tensor(range(_SCAN_BLOCK + 1))) / steps
        ahead, resolved = _secant(manifold, x[items], v[items], grid.expand(len(items), -1), False)
        # The margin catches a root that is on the grid.
        event = (ahead <= 1.25 / steps) | ~resolved
        stopped, place = event.max(1)
        at = (torch.arange(len(items), device=x.device), place)
        found, coarse = items[stopped & resolved[at]], items[~resolved[at]]
        if len(found):
            guess = (grid[place] + ahead[at])[stopped & resolved[at]]
            roots[found] = _polished(manifold, x[found], v[found], guess, 1 / steps)
        if len(coarse):
            if 4 * steps > _MAX_SCAN:
                raise ValueError("the geodesic is too long, or its exp is not finite: shorten v")
            roots[coarse] = _first_root(manifold, x[coarse], v[coarse], 4 * steps)
        items = items[~stopped]
    return roots.masked_fill(roots > 1 + 1e3 * torch.finfo(roots.dtype).eps, math.inf)


def _polished(manifold: Manifold, x: Tensor, v: Tensor, t: Tensor, spacing: float) -> Tensor:
    for shrink in (4, 32, 32):
        pair = torch.stack([t - spacing / shrink, t], 1)
        t = pair[:, 0] + _secant(manifold, x, v, pair, True)[0][:, 0]
    return t


def _secant(
    manifold: Manifold, x: Tensor, v: Tensor, times: Tensor, backward: bool
) -> tuple[Tensor, Tensor]:
    """How far from each of the times (B, T) but the last the first Jacobi field would vanish.

    The fields at one time are a linear map of those at the time before. Its eigenvalue μ tells of
    a field that vanishes after 1 / (1 - μ) steps, and it does so even where several vanish at
    once and the determinant keeps its sign. Also says whether each step is short enough.
    """
    x, v = x[:, None, None], v[:, None, None]
    axes = manifold.from_coords(x, torch.eye(manifold.dim, dtype=times.dtype, device=x.device))
    time = manifold.per_point(times.unsqueeze(-1))
    y, fields = _velocity(manifold, lambda s: manifold.exp(x, time * (v + s * axes)), x)
    y, step = y[:, :, :1], times.diff()
    base = y[:, :-1]
    before, after, chord = (
        manifold.to_coords(base, manifold.to_tangent(base, a))
        for a in (fields[:, :-1], fields[:, 1:], y[:, 1:] - base)
    )
    pace = chord.norm(dim=-1)[..., 0] / (step * manifold.norm(x, v)[..., 0])
    growth = matmul(after, torch.linalg.inv_ex(before).inverse)
    usable = growth.isfinite().flatten(-2).all(-1)  # at time 0, all fields vanish
    loss = 1 - torch.linalg.eigvals(growth.masked_fill(~usable[..., None, None], 0)).real
    loss = loss.gather(-1, (loss.abs() if backward else loss).argmax(-1, keepdim=True))[..., 0]
    ahead = (step / loss).masked_fill(~usable | ((loss <= 0) & (not backward)), math.inf)
    return ahead, (pace - 1).abs() < 0.05


def _at_zero(curve: Curve, like: Tensor) -> tuple[Tensor, Tensor]:
    """The value and the derivative of a function of one number."""
    _load_forward_mode()
    zero = like.real.new_zeros(())
    value, derivative = torch.func.jvp(curve, (zero,), (zero + 1,))[:2]
    return value, derivative.to(value.dtype)  # torch widens the tangents of some scalars


@functools.cache
def _load_forward_mode() -> None:
    """On first use, torch warns of its own deprecated parts."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="`torch.jit.script` is")
        torch.func.jvp(torch.neg, (torch.zeros(()),), (torch.zeros(()),))


def _velocity(manifold: Manifold, curve: Curve, like: Tensor) -> tuple[Tensor, Tensor]:
    """A curve's point and tangent at 0, without any motion of the frame that stands for it."""
    y, derivative = _at_zero(curve, like)
    return y, manifold.to_tangent(y, derivative)


def _unit(manifold: Manifold, x: Tensor, v: Tensor) -> Tensor:
    norm = manifold.norm(x, v)
    return v / manifold.per_point(norm.masked_fill(norm == 0, 1))
