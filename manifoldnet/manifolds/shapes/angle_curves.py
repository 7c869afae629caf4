"""Closed planar curves that bend but do not stretch."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet._ops.primitive import primitive
from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import widen
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.distance_rule import SquaredDistance
from manifoldnet.manifolds.level_set.equations import Equations, land
from manifoldnet.manifolds.level_set.level_set import LevelSet
from manifoldnet.manifolds.level_set.straightening import lobatto, straighten
from manifoldnet.manifolds.shapes.curve_space import CurveSpace, Paths
from manifoldnet.manifolds.shapes.polygons import Outline, edges_of, polygon_from, smooth_noise
from manifoldnet.manifolds.shapes.shape_space import Undo

MAX_SAMPLES = 4000
_OVERSAMPLING = 4


class AngleCurves(CurveSpace):
    """Closed planar curves that bend but do not stretch, as angle functions.

    A point `(m,)` holds the directions θ of m equal edges, with mean π and Σ cos θ = Σ sin θ = 0.
    The metric is the mean of u v (Klassen, Srivastava, Mio and Joshi 2004). Translation, scale,
    rotation and the start point are ignored. Make points with `from_outline`.

    The best start point is found by an FFT, and refined below one sample by Newton's method. The
    distance is the length of the geodesic among closed curves, found by path straightening. It is
    exactly symmetric. An outline with a loop raises an error.

    The start point minimises the chord, so `log` inverts `exp` less well for longer and rougher
    tangents. In float64, `check_manifold` passes at these settings:

    | m | `radius` | `atol` | Derivatives checked |
    |---|---|---|---|
    | 16 | 0.005 | 1e-7 | yes |
    | 100 | 0.1 | 1e-3 | no |
    | 50 | 0.7 | 0.03 | no |

    Args:
        m: The number of edges, from 8 to 4,000.
        mirror: Count a reflection as the same shape.

    Examples:
        >>> space = mn.AngleCurves(32)
        >>> square = torch.tensor([[0.0, 0], [1, 0], [1, 1], [0, 1]])
        >>> x, y = space.from_outline([square, 5 * square.flip(0) + 2])
        >>> x.shape, round(space.dist(x, y).item(), 3)
        (torch.Size([32]), 0.0)
    """

    names = ("angle_curves", "angle")
    resolution = 1e-4

    def __init__(self, m: int, mirror: bool = False) -> None:
        self.m = size("m, the number of samples,", m, 8, MAX_SAMPLES)
        self.mirror = mirror
        self.shape, self.dim, self.unit = (self.m,), self.m - 4, self.m**-0.5
        self.horizontal = _Closure(shifting=True)
        self.preshapes = LevelSet(_Closure(), self.m, near=_ramp(torch.empty(self.m, device="cpu")))

    def from_outline(self, points: Outline) -> Tensor:
        """Convert raw outlines to shapes (..., *shape), sampled as by `resample_outline`.

        `points` is a polygon (n, 2), a batch (..., n, 2), or a list of polygons of any lengths.
        """
        edges, dtype = edges_of(points, self.m)
        turns = _turning_once((edges * edges.roll(1, -1).conj()).angle())
        theta = turns.cumsum(-1)
        return self._closed(theta - theta.mean(-1, keepdim=True) + math.pi).to(dtype)

    def outline(self, x: Tensor) -> Tensor:
        return polygon_from(torch.complex(x.cos(), x.sin()) / self.m)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """The velocity of the geodesic to y, started at the point that brings y nearest."""
        if differentiating(x, y):
            return super().log(x, y)
        return self._log_aligned(x, self._restarted(x, y)[0])  # straightening closes its end

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The squared length of the geodesic among closed curves, which exceeds the chord's."""
        return SquaredDistance.apply((self._length2, self._weighted_log, 1), x, y)

    def from_noise(self, noise: Tensor) -> Tensor:
        return self._closed(_ramp(noise) + 0.45 * smooth_noise(noise))

    @property
    def table_cost(self) -> int:
        return 2 * _OVERSAMPLING * self.m

    def _circle(self, like: Tensor) -> Tensor:
        return _ramp(like)

    def _periodic(self, x: Tensor) -> Tensor:
        return x - _ramp(x)

    def _closed(self, theta: Tensor) -> Tensor:
        """Newton steps from angles of mean π. Damping and derivatives are the level set's."""
        if not differentiating(theta) and (closed := close_angles(widen(theta))).isfinite().all():
            return closed.to(theta.dtype)
        return self.preshapes.retract(theta, torch.zeros_like(theta))

    def _aligned(self, x: Tensor, y: Tensor) -> tuple[Tensor, Undo]:
        near, flipped, shift = self._restarted(x, y)

        def undo(v: Tensor) -> Tensor:
            v = _shifted(_spectrum(v), -shift, self.m)
            return self.to_tangent(y, torch.where(flipped, -v.flip(-1), v))

        return self._closed(near), undo

    def _restarted(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """y with its start moved, not yet closed; whether it was mirrored first; and the move."""
        ramp = _ramp(x)
        target, spectrum = _spectrum(x - ramp).conj(), _spectrum(y - ramp)
        shift, overlap = _best_shift(target * spectrum, self.m)
        flipped = torch.zeros_like(shift, dtype=torch.bool)
        if self.mirror:
            image = _spectrum((ramp - y).flip(-1))
            other_shift, other_overlap = _best_shift(target * image, self.m)
            flipped = other_overlap > overlap
            shift, spectrum = other_shift.where(flipped, shift), image.where(flipped, spectrum)
        return ramp + _shifted(spectrum, shift, self.m), flipped, shift

    def _length2(self, x: Tensor, y: Tensor) -> Tensor:
        def solve(x: Tensor, y: Tensor) -> Paths:
            ordered = self._roughness(x) <= self._roughness(y)
            x, y = x.where(ordered, y), y.where(ordered, x)
            return self._straightened(x, self._restarted(x, y)[0], for_length=True)

        length2 = self._by_pairs(solve, *torch.broadcast_tensors(x, y))[1]
        return (length2 / self.m).masked_fill((x == y).all(-1), 0)

    def _weighted_log(self, x: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
        return self.log(x, y) * ((1 if weight is None else weight) / self.m)

    def _straightened(self, x: Tensor, y: Tensor, for_length: bool = False) -> Paths:
        double = x.dtype == torch.float64
        # The error of a length is the square of that of its path.
        digits = (7 if double else 4) if for_length else (12 if double else 7)
        ends, rule = (widen(x), widen(y)), widen(x).new_tensor(_rule(9 if double else 6))
        v, length2, found = angle_geodesic(*ends, rule, digits)
        missed = (found == 0) & (x + y).isfinite().all(-1)
        if missed.any():  # the kernel takes bold steps, which fail on a few very far pairs
            again = _descended(ends[0][missed], ends[1][missed], rule, min(digits, 9))
            v[missed], length2[missed], found[missed] = again
        return v.to(x.dtype), length2.to(x.dtype), found > 0


def _descended(x: Tensor, y: Tensor, rule: Tensor, digits: int) -> Paths:
    closure = _Closure()
    y = y + land(closure, y)[0]
    path = straighten(closure, x, y, math.isqrt(len(rule)), 10.0**-digits, max_iter=300)
    return path.velocity, path.length2, path.converged.to(x.dtype)


@primitive
def close_angles(theta: Tensor) -> Tensor:
    """The closed curve that Newton steps reach from angles of mean π, or NaN."""
    return theta + land(_Closure(), theta)[0]


@primitive
def angle_geodesic(x: Tensor, y: Tensor, rule: Tensor, digits: int) -> Paths:
    """The geodesics from x to y, which is closed first. `rule` holds the nodes; see `_rule`."""
    return _descended(x, y, rule, digits)


@functools.cache
def _rule(nodes: int) -> np.ndarray:
    """The times of the interior nodes of a path, then the inverse of their energy's matrix."""
    times, _, green, _ = lobatto(nodes)
    return np.concatenate([times, green.ravel()])


def _ramp(like: Tensor) -> Tensor:
    """The circle. Every other angle function is this plus a periodic function."""
    m = like.shape[-1]
    return torch.arange(1, 2 * m, 2, dtype=like.dtype, device=like.device) * (math.pi / m)


def _spectrum(a: Tensor) -> Tensor:
    return torch.fft.rfft(a) if a.numel() else a[..., : a.shape[-1] // 2 + 1] + 0j


def _signal(spectrum: Tensor, length: int) -> Tensor:
    if not spectrum.numel():  # MKL refuses an empty batch
        return spectrum.real.new_empty((*spectrum.shape[:-1], length))
    return torch.fft.irfft(spectrum, length)


def _frequencies(spectrum: Tensor, m: int) -> Tensor:
    like = spectrum.real
    return torch.arange(like.shape[-1], dtype=like.dtype, device=like.device) * (2 * math.pi / m)


def _advanced(spectrum: Tensor, phases: Tensor) -> Tensor:
    return spectrum * torch.complex(phases.cos(), phases.sin())


def _shifted(spectrum: Tensor, shift: Tensor, m: int) -> Tensor:
    return _signal(_advanced(spectrum, shift * _frequencies(spectrum, m)), m)


def _best_shift(cross: Tensor, m: int) -> tuple[Tensor, Tensor]:
    """Where the correlation with this spectrum peaks, and its height, each as (..., 1)."""
    frequencies = _frequencies(cross, m)
    if m % 2 == 0:
        cross = torch.cat([cross[..., :-1], cross[..., -1:] / 2], -1)  # the others count twice
    grid = _signal(cross.detach(), _OVERSAMPLING * m).max(-1, keepdim=True).indices
    shift = grid.to(frequencies.dtype) / _OVERSAMPLING
    shift = shift - m * (shift > m / 2)
    squares = frequencies.square()
    for _ in range(4 if frequencies.dtype == torch.float64 else 2):
        terms = _advanced(cross, shift * frequencies)
        slope, bend = (terms.imag @ frequencies)[..., None], (terms.real @ squares)[..., None]
        peaked = bend > 1e-12  # against a circle, every start is as good
        shift = shift - (slope / bend.where(peaked, math.inf)).clamp(-0.25, 0.25)
    return shift, terms.real.sum(-1, keepdim=True)


def _turning_once(turns: Tensor) -> Tensor:
    """The turns between edges, made to total 2π.

    Where a spike is thinner than a step, its two sides can cross, and the turn at its tip then
    seems to go the other way round. The sharpest such turns are set right.
    """
    lacking = 1 - (turns.sum(-1, keepdim=True) / (2 * math.pi)).round()
    if not lacking.any():
        return turns
    rank = (lacking.sign() * turns).argsort(-1).argsort(-1)
    wrong = rank < lacking.abs()
    if (looped := (wrong & (turns.abs() < 0.5)).any(-1)).any():
        raise ValueError(
            f"outline{first_item(looped)} crosses itself, and so does not turn once: "
            "remove its loops, or use ElasticCurves"
        )
    return turns + 2 * math.pi * lacking.sign() * wrong


@dataclass(frozen=True)
class _Closure(Equations):
    """Mean π and Σ cos θ = Σ sin θ = 0; with `shifting`, also the row of moving the start."""

    shifting: bool = False

    def linearized(self, x: Tensor) -> tuple[Tensor, Tensor]:
        cosines, sines = x.cos(), x.sin()
        value = [x.mean(-1) - math.pi, cosines.mean(-1), sines.mean(-1)]
        rows = [torch.ones_like(x), -sines, cosines]
        if self.shifting:
            # A circle does not change with its start, and gives up its roughest tangent instead.
            roughest = 1e-6 * ((x.shape[-1] - 1) // 2 * _ramp(x)).cos()
            value.append(torch.zeros_like(value[0]))
            rows.append(_slope(x - _ramp(x)) + roughest)
        return torch.stack(value, -1), torch.stack(rows, -2) / x.shape[-1]

    def bending(self, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        jacobian, u = self.linearized(x)[1], u.expand_as(x)
        rows = [torch.zeros_like(u), -jacobian[..., 2, :] * u, jacobian[..., 1, :] * u]
        if self.shifting:
            rows.append(_slope(u) / x.shape[-1])
        return jacobian, torch.stack(rows, -2)


def _slope(periodic: Tensor) -> Tensor:
    spectrum, m = _spectrum(periodic), periodic.shape[-1]
    return _signal(spectrum * (1j * _frequencies(spectrum, m)), m)
