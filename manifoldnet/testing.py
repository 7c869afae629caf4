"""Tests for a manifold of your own, as one call for a test suite."""

import contextlib
import copy
import math
import warnings
from collections.abc import Callable, Collection, Iterator

import torch
from torch import Tensor

from manifoldnet.manifolds import Manifold, numerical
from manifoldnet.manifolds.base import inherits

__all__ = ["CHECKS", "check_manifold"]

_UNITS = (1e-25, 1e25)


def check_manifold(
    manifold: Manifold,
    *,
    dtype: torch.dtype = torch.float64,
    device: torch.device | str = "cpu",
    atol: float | None = None,
    radius: float = 0.7,
    skip: Collection[str] = (),
    seed: int = 0,
    extreme: bool = False,
) -> None:
    """Test a manifold, and raise an AssertionError that names the first identity that fails.

    It tests that the methods agree with each other, and tests broadcasting, NaN handling, autocast
    and, in float64, two derivatives against finite differences. A third of its tangents are zero or
    tiny. Run it in float32 too, where overflow shows first.

    It also rescales points: by 1e-25 and 1e25, by up to 1e-8 along an axis and, for square
    matrices, by a congruence of condition 1e4. The check `accepted` requires that `project` leaves
    each one that `contains(x, atol=0)` accepts. The check `units` requires that `dist`, `norm` and
    `cdist` follow the unit of the entries in `translation_mask()`.

    Args:
        manifold: The manifold to test.
        dtype: The precision to test in.
        device: The device to test on.
        atol: The tolerance; by default 1e-9 in float64 and 1e-4 in float32. Widen it for a
            manifold that is computed numerically.
        radius: The length of the longest tangent. It must be under the injectivity radius.
        skip: The names of checks to leave out, from `mn.testing.CHECKS`.
        seed: The seed of the random points.
        extreme: Whether `exp`, `log`, `geodesic`, `transport` and `cdist` must also agree between
            the rescaled points.

    Examples:
        >>> mn.testing.check_manifold(mn.Euclidean(2), dtype=torch.float32)
        >>> "second_derivatives" in mn.testing.CHECKS
        True
    """
    if unknown := set(skip) - set(CHECKS):
        raise ValueError(f"cannot skip {sorted(unknown)}: the checks are {list(CHECKS)}")
    double = dtype in (torch.float64, torch.complex128)
    sample = _Sample(manifold, dtype, device, atol or (1e-9 if double else 1e-4), radius, seed)
    skip = skip if extreme else [*skip, "extremes"]
    for name, check in CHECKS.items():
        # Finite differences need double precision.
        if name not in skip and (double or not name.endswith("derivatives")):
            try:
                check(manifold, sample)
            except AssertionError as error:
                raise AssertionError(f"{manifold} fails the check {name!r}: {error}") from error


class _Sample:
    """Six points x, tangents u, v, w at them, and y = exp(x, v)."""

    def __init__(
        self,
        m: Manifold,
        dtype: torch.dtype,
        device: torch.device | str,
        atol: float,
        radius: float,
        seed: int,
    ) -> None:
        self.manifold, self.atol = m, atol
        self.generator = torch.Generator().manual_seed(seed)
        self.x = m.random(6, generator=self.generator, dtype=dtype, device=device)
        self.lengths = radius * self.x.real.new_tensor([0, 1e-4, 0.1, 0.4, 0.7, 1]) * (m.dim > 0)
        self.u, self.w, unit = (self._unit_tangent() for _ in range(3))
        self.v = m.per_point(self.lengths) * unit
        self.y = m.exp(self.x, self.v)

    def noise(self) -> Tensor:
        return torch.randn(self.x.shape, generator=self.generator, dtype=self.x.dtype).to(self.x)

    def _unit_tangent(self) -> Tensor:
        m = self.manifold
        v = m.isotropic_tangent(self.x, self.noise())
        return v / m.per_point(m.norm(self.x, v)) if m.dim else 0 * v

    def close(
        self, law: str, actual: Tensor, expected: Tensor | float, atol: float | None = None
    ) -> None:
        tolerance = atol or self.atol
        if not isinstance(expected, Tensor):
            expected = torch.full_like(actual, expected)
        torch.testing.assert_close(
            actual, expected, atol=tolerance, rtol=tolerance, msg=lambda detail: f"{law}\n{detail}"
        )

    def rescaled(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """x and y in other units, if `contains` accepts them with no tolerance."""
        m, pair = self.manifold, torch.stack([self.x, self.y])
        square = len(m.shape) > 1 and m.shape[-1] == m.shape[-2]
        if square and torch.allclose(pair, pair.mT):
            pair = (pair + pair.mT) / 2
        changed = {f"scaled by {unit:g}": unit * pair for unit in _UNITS}
        if m.shape:
            grades = torch.logspace(0, -8, m.shape[-1]).to(pair)
            changed["badly scaled"] = pair * (grades.outer(grades) if square else grades)
        if square:
            axes = torch.linalg.qr(self.noise()).Q
            squeeze = axes * grades**0.25 @ axes.mH  # each side adds a condition of 100
            squeezed = squeeze @ pair @ squeeze.mH
            changed["ill-conditioned"] = (squeezed + squeezed.mH) / 2
        for name, both in changed.items():
            # Far from the manifold, a solver may well give up, which is no silent fault.
            kept = torch.tensor(False)
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(RuntimeError):
                kept = m.contains(both.flatten(0, 1), 0.0).unflatten(0, (2, -1)).all(0)
            if kept.any():
                yield name, both[0, kept], both[1, kept]

    def calls(self) -> dict[str, tuple[Callable[..., Tensor], tuple[Tensor, ...]]]:
        m, x, y, u, v = self.manifold, self.x, self.y, self.u, self.v
        arguments: dict[str, tuple[Tensor, ...]] = {
            "project": (x,),
            "inner": (x, u, v),
            "transport": (x, y, u),
        }
        arguments |= dict.fromkeys(["exp", "retract", "norm", "to_tangent", "to_coords"], (x, v))
        arguments |= dict.fromkeys(["log", "dist", "dist2"], (x, y))
        arguments["from_coords"] = (x, m.to_coords(x, v))
        return {name: (getattr(m, name), tensors) for name, tensors in arguments.items()}


def _points(m: Manifold, s: _Sample) -> None:
    assert s.x.shape == (6, *m.shape), "random(6) has shape (6, *shape)"
    made = {"random": s.x, "exp": s.y, "retract": m.retract(s.x, s.v)}
    for name, points in (made | {"project": m.project(s.x + 0.1 * s.noise())}).items():
        assert m.contains(points).all(), f"{name} returns points of the manifold"
    s.close("project leaves a point as it is", m.project(s.x), s.x)
    assert not m.contains(s.x * torch.nan).any(), "contains refuses NaN"
    first, second = (m.random(2, generator=torch.Generator().manual_seed(1)) for _ in range(2))
    assert torch.equal(first, second), "random follows its generator"


def _accepted(m: Manifold, s: _Sample) -> None:
    for name, x, _ in s.rescaled():
        moved = m.project(x)
        if ((moved - x).abs() <= s.atol * x.abs()).all():
            continue
        # A step that is small beside the largest entry can be long in the metric.
        rounding = m.dist(x, x * (1 + 4 * torch.finfo(x.dtype).eps)).max()
        assert not (m.dist(x, moved) > s.atol**0.5 + 10 * rounding).any(), (
            f"project leaves what contains accepts, here a point that is {name}"
        )


def _units(m: Manifold, s: _Sample) -> None:
    mask = m.translation_mask().to(s.x.device)
    assert mask.shape == m.shape and mask.dtype == torch.bool, "translation_mask has one bool each"
    if not mask.any():
        return
    shift = s.noise() * mask
    s.close("translations keep distances", m.dist(s.x + shift, s.y + shift), s.lengths)
    x = s.x[:1] * ~mask
    expected = m.dist(x, x + shift)
    if not torch.allclose(m.dist(x, x + 2 * shift), 2 * expected, rtol=s.atol):
        return  # they are no geodesics, as in the hyperbolic half-plane
    for unit in _UNITS:
        y = x + unit * shift
        found = {"dist": m.dist(x, y), "norm": m.norm(x, y - x), "cdist": m.cdist(x, y)[0]}
        for name, lengths in found.items():
            s.close(f"{name} is right in units of {unit:g}", lengths / unit, expected)


def _extremes(m: Manifold, s: _Sample) -> None:
    loose = s.atol**0.5
    for unit in _UNITS:
        assert m.contains(m.project(unit * s.noise())).all(), f"project takes entries of {unit:g}"
    for name, x, y in s.rescaled():
        lengths, v, middle = m.dist(x, y), m.log(x, y), m.geodesic(x, y, 0.5)
        longest = lengths.max()
        apart = 0 < longest < math.inf or torch.equal(x, y)
        assert apart, f"dist tells apart points that are {name}"
        found = {
            "exp inverts log": lengths + m.dist(m.exp(x, v), y),
            "dist is the length of log": m.norm(x, v),
            "dist is symmetric": m.dist(y, x),
            "geodesic has constant speed": 2 * m.dist(middle, y),
            "transport keeps lengths": m.norm(y, m.transport(x, y, v)),
            "cdist holds all distances": m.cdist(x, y).diagonal(),
        }
        for law, value in found.items():
            if longest > 0:
                law = f"{law} for points that are {name}"
                s.close(law, value / longest, lengths / longest, loose)


def _tangents(m: Manifold, s: _Sample) -> None:
    s.close("to_tangent leaves a tangent as it is", m.to_tangent(s.x, s.u), s.u)
    s.close("inner is symmetric", m.inner(s.x, s.u, s.w), m.inner(s.x, s.w, s.u))
    s.close("norm is the root of inner", m.norm(s.x, s.v), s.lengths)
    cu, cw = m.to_coords(s.x, s.u), m.to_coords(s.x, s.w)
    assert cu.shape == (6, m.dim), "to_coords gives dim numbers"
    s.close("coordinates are orthonormal", (cu * cw).sum(-1), m.inner(s.x, s.u, s.w))
    s.close("from_coords inverts to_coords", m.from_coords(s.x, cu), s.u)
    free = torch.randn(cu.shape, generator=s.generator, dtype=cu.dtype).to(cu)
    tangent = m.from_coords(s.x, free)
    s.close("to_coords inverts from_coords", m.to_coords(s.x, m.to_tangent(s.x, tangent)), free)
    gradient = s.noise()
    slope = (gradient.conj() * s.u).real.reshape(6, -1).sum(-1)
    raised = m.riemannian_gradient(s.x, gradient)
    s.close("riemannian_gradient represents the slope", m.inner(s.x, raised, s.u), slope)


def _geodesics(m: Manifold, s: _Sample) -> None:
    s.close("log inverts exp", m.log(s.x, s.y), s.v)
    s.close("dist is the length of log", m.dist(s.x, s.y), s.lengths)
    s.close("dist is symmetric", m.dist(s.y, s.x), s.lengths)
    s.close("dist2 is the square of dist", m.dist2(s.x, s.y), s.lengths**2)
    between = m.geodesic(s.x, s.y, 0.3)
    s.close("geodesic has constant speed", m.dist(s.x, between), 0.3 * s.lengths)
    s.close("exp follows a shortest path", m.dist(between, s.y), 0.7 * s.lengths)
    gap = m.dist(m.retract(s.x, 1e-2 * s.u), m.exp(s.x, 1e-2 * s.u))
    s.close("retract agrees with exp to first order", gap, 0, atol=max(5e-4, s.atol))
    weights = s.lengths + 1
    expected = (m.per_point(weights) * m.log(s.x[5], s.y[5].expand_as(s.y))).sum(0)
    s.close("mean_log sums logs", m.mean_log(s.x[5], s.y[5].expand_as(s.y), weights), expected)


def _transport(m: Manifold, s: _Sample) -> None:
    u, w = m.transport(s.x, s.y, s.u), m.transport(s.x, s.y, s.w)
    s.close("transport arrives in the tangent space", m.to_tangent(s.y, u), u)
    s.close("transport keeps inner products", m.inner(s.y, u, w), m.inner(s.x, s.u, s.w))
    s.close("transport carries the velocity", m.transport(s.x, s.y, s.v), -m.log(s.y, s.x))
    carried = m.carry_momentum(s.x, s.y, s.u)
    s.close("carry_momentum arrives in the tangent space", m.to_tangent(s.y, carried), carried)
    middle = m.geodesic(s.x, s.y, 0.5)
    s.close("transport composes", m.transport(middle, s.y, m.transport(s.x, middle, s.u)), u)


def _facts(m: Manifold, s: _Sample) -> None:
    """Whatever replaces a default must agree with the maps."""
    if m.exp_iterates or m.log_iterates or not m.dim:
        return
    assert m.embed(s.x).shape == (6, *m.embedding_shape), "embed gives embedding_shape"
    s.close("unembed inverts embed", m.unembed(m.embed(s.x)), s.x)
    s.close("bounded_exp is exp for short tangents", m.bounded_exp(s.x, s.v), s.y)
    assert (m.cut_locus_share(s.x, s.y) <= 1).all(), "shortest paths end before the cut locus"
    if s.x.real.dtype == torch.float64 and m.dim <= 64 and not inherits(m, "log_volume"):
        expected = numerical.log_volume(m, s.x, s.v)
        s.close("log_volume follows exp", m.log_volume(s.x, s.v), expected, max(1e-4, s.atol))


def _pairs(m: Manifold, s: _Sample) -> None:
    near = m.exp(s.x[:1], m.per_point(s.lengths) * s.u[:1])
    expected = (s.lengths[:, None] - s.lengths).abs()
    s.close("cdist(X) holds all distances", m.cdist(near), expected)
    s.close("cdist(X, Y) holds all distances", m.cdist(near[:2], near), expected[:2])


def _batches(m: Manifold, s: _Sample) -> None:
    for name, (call, tensors) in s.calls().items():
        kept = [t.clone() for t in tensors]
        out = call(*tensors)
        assert all(map(torch.equal, kept, tensors)), f"{name} leaves its inputs unchanged"
        assert out.real.dtype == s.x.real.dtype and out.device == s.x.device, (
            f"{name} keeps dtype and device"
        )
        s.close(f"{name} takes a single item", call(*(t[4] for t in tensors)), out[4])
        s.close(f"{name} takes an empty batch", call(*(t[:0] for t in tensors)), out[:0])
        grid = call(*(t.unflatten(0, (2, 3)) for t in tensors))
        s.close(f"{name} takes two batch axes", grid, out.unflatten(0, (2, 3)))
        for alone in range(len(tensors) if len(tensors) > 1 else 0):
            mixed = [t[4] if i == alone else t[4].expand_as(t) for i, t in enumerate(tensors)]
            s.close(f"{name} broadcasts", call(*mixed), out[4].expand_as(out))


def _nan(m: Manifold, s: _Sample) -> None:
    for name, (call, tensors) in s.calls().items():
        spoilt = tensors[-1].clone()
        spoilt[0] = torch.nan
        out = call(*tensors[:-1], spoilt)
        assert out[0].isnan().any() or not m.dim, f"{name} gives NaN for a NaN item"
        s.close(f"{name} keeps NaN to its own item", out[1:], call(*tensors)[1:])


def _precision(m: Manifold, s: _Sample) -> None:
    for name, (call, tensors) in s.calls().items():
        single = [t.to(torch.complex64 if t.is_complex() else torch.float32) for t in tensors]
        with torch.autocast(s.x.device.type, dtype=torch.bfloat16):
            out = call(*single)
        s.close(f"{name} ignores autocast", out, call(*single), atol=1e-6)
    if not m.is_complex:
        assert m.project(s.x.bfloat16()).dtype == torch.float32, "half precision returns float32"


def _copies(m: Manifold, s: _Sample) -> None:
    s.close("a deep copy works alike", copy.deepcopy(m).dist(s.x, s.y), m.dist(s.x, s.y))


def _slope(f: Callable[[Tensor], Tensor], t: Tensor) -> Tensor:
    return torch.autograd.grad(f(t).sum(), t, create_graph=True)[0]


def _curves(m: Manifold, s: _Sample) -> dict[str, Callable[[Tensor], Tensor]]:
    """Each member as a real function of one number per item, which moves all of its inputs."""
    probe, far = s.noise(), m.transport(s.x, s.y, s.w)

    def curve(f: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        def at(t: Tensor) -> Tensor:
            t = m.per_point(t)
            x = m.exp(s.x, t * s.u)
            out = f(x, m.exp(s.y, t * far), m.to_tangent(x, s.v + t * s.w))
            return out if out.ndim == 1 else (out * probe).real.reshape(6, -1).sum(-1)

        return at

    return {
        "exp": curve(lambda x, y, v: m.exp(x, v)),
        "log": curve(lambda x, y, v: m.log(x, y)),
        "dist2": curve(lambda x, y, v: m.dist2(x, y)),
        "project": curve(lambda x, y, v: m.project(y + 0.3 * v)),
        "transport": curve(lambda x, y, v: m.transport(x, y, v + m.to_tangent(x, s.u))),
    }


def _differences(f: Callable[[Tensor], Tensor], s: _Sample) -> tuple[Tensor, Tensor]:
    """The first and second derivative at 0, by five-point stencils."""
    h = max(3e-3, s.atol**0.3)
    a, b, c, d, e = (f(torch.full_like(s.lengths, k * h)) for k in range(-2, 3))
    return (a - 8 * b + 8 * d - e) / (12 * h), (16 * (b + d) - 30 * c - a - e) / (12 * h * h)


def _first_derivatives(m: Manifold, s: _Sample) -> None:
    zero = torch.zeros_like(s.lengths, requires_grad=True)
    for name, f in _curves(m, s).items():
        s.close(f"the derivative of {name}", _slope(f, zero), _differences(f, s)[0], 100 * s.atol)
    for name, other in [("dist", s.x), ("dist2", s.x), ("norm", 0 * s.v)]:
        moving = other.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(getattr(m, name)(s.x, moving).sum(), moving)
        s.close(f"{name} has gradient 0 at 0", gradient, 0)


def _second_derivatives(m: Manifold, s: _Sample) -> None:
    zero = torch.zeros_like(s.lengths, requires_grad=True)
    for name, f in _curves(m, s).items():
        # The cubic term keeps a graph where the member is linear.
        second = _slope(lambda t, f=f: _slope(lambda t: f(t) + t**3, t), zero)  # type: ignore[misc]
        s.close(f"the second derivative of {name}", second, _differences(f, s)[1], 1000 * s.atol)


CHECKS: dict[str, Callable[[Manifold, _Sample], None]] = {
    "points": _points,
    "tangents": _tangents,
    "geodesics": _geodesics,
    "transport": _transport,
    "pairs": _pairs,
    "batches": _batches,
    "nan": _nan,
    "precision": _precision,
    "copies": _copies,
    "first_derivatives": _first_derivatives,
    "second_derivatives": _second_derivatives,
    "accepted": _accepted,
    "units": _units,
    "extremes": _extremes,
    "facts": _facts,
}
