"""Closed planar curves that may stretch as well as bend."""

from dataclasses import dataclass

import torch
from torch import Tensor, view_as_real

from manifoldnet._ops.layout import WARP_REACH
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.level_set.equations import Equations
from manifoldnet.manifolds.level_set.level_set import LevelSet
from manifoldnet.manifolds.shapes.curve_space import CurveSpace
from manifoldnet.manifolds.shapes.elastic_search import (
    Match,
    inverse,
    match,
    mirrored,
    resampled,
    velocity_root,
)
from manifoldnet.manifolds.shapes.polygons import (
    Outline,
    as_complex,
    edges_of,
    polygon_from,
    smooth_noise,
)
from manifoldnet.manifolds.shapes.shape_space import Undo, exact_if_same
from manifoldnet.manifolds.shapes.warping import integral, spans
from manifoldnet.manifolds.sphere import Sphere

MAX_SAMPLES = 2000  # a distance takes time and memory as the square of this
_TEMPLATE_ROUNDS = 6


class ElasticCurves(CurveSpace):
    """Closed planar curves that bend and stretch, as square-root velocity functions (SRVF).

    A point `(m, 2)` holds e / √|e| for the m edges e of a polygon of length 1 (Srivastava, Klassen,
    Joshi and Jermyn 2011). Translation, scale, rotation, the start point and the parametrisation
    are ignored. Make points with `from_outline`.

    To match two curves, dynamic programming finds a warp with slopes from 1/8 to 8 from each of 20
    start points. The best four are refined with a free start and rotation. Gauss-Newton steps then
    move the vertices along the cubic spline through the other curve. A penalty on the detail that a
    warp would drop keeps enough vertices on thin parts. This search can miss the best warp. Its
    cost grows as m². On smooth curves at m = 100, warped copies are under 0.006 apart, and
    distances from 0.02 upward are within 2% of the exact ones.

    `log(x, y)` leads to y as sampled at the vertices of x. Its length differs a little from that
    of `log(y, x)`, and `dist` is the root mean square of the two. `exp(x, log(x, y))` misses parts
    of y that x has no vertices for, but `geodesic` resamples on the way and ends at y.

    A tangent may slide vertices along the curve, which hardly changes the shape. `log` undoes a
    slide of more than 0.5 / m, and then returns a shorter tangent than `exp` was given. In float64,
    `check_manifold` passes at these settings:

    | m | `radius` | `atol` | Derivatives checked |
    |---|---|---|---|
    | 12 | 0.003 | 1e-8 | yes |
    | 12 | 0.03 | 1e-7 | no |
    | 100 | 0.005 | 1e-7 | no |

    Args:
        m: The number of edges, from 8 to 2,000.
        mirror: Count a reflection as the same shape.

    Examples:
        >>> space = mn.ElasticCurves(32)
        >>> square = torch.tensor([[0.0, 0], [1, 0], [1, 1], [0, 1]])
        >>> x, y = space.from_outline([square, square * torch.tensor([3, 1])])
        >>> space.outline(space.geodesic(x, y, torch.linspace(0, 1, 5))).shape
        torch.Size([5, 32, 2])
    """

    names = ("elastic_curves", "elastic")
    resolution = 0.04

    def __init__(self, m: int, mirror: bool = False) -> None:
        self.m = size("m, the number of samples,", m, WARP_REACH, MAX_SAMPLES)
        self.mirror = mirror
        self.shape, self.dim = (self.m, 2), 2 * self.m - 4
        self.horizontal = _Closure(turning=True)
        near = self.flat_entries(self._circle(torch.empty(0, device="cpu")))
        # The closure has a kink where an edge vanishes, which high orders do not get past.
        self.preshapes = LevelSet(_Closure(), 2 * self.m, near=near, tol=1e-7)
        self._sphere = Sphere(2 * self.m)

    def from_outline(self, points: Outline) -> Tensor:
        """Convert raw outlines to shapes (..., *shape), sampled as by `resample_outline`.

        `points` is a polygon (n, 2), a batch (..., n, 2), or a list of polygons of any lengths.
        """
        edges, dtype = edges_of(points, self.m)
        # Central differences, so that a corner counts alike on a sample and between two.
        return view_as_real(velocity_root(edges + edges.roll(1, -1))).to(dtype)

    def outline(self, x: Tensor) -> Tensor:
        q = as_complex(x)
        return polygon_from(q * q.abs())

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The mean of the squared lengths of log(x, y) and log(y, x), which differ by sampling."""
        p, q = torch.broadcast_tensors(as_complex(x), as_complex(y))
        flipped, *places = self._match(p, q)
        ends = torch.stack([p, q])
        near = _onto(ends, ends.flip(0), flipped, torch.stack(places))[0]
        return self._length2(ends, exact_if_same(near, ends, ends.flip(0), 1)).mean(0)

    def geodesic(self, x: Tensor, y: Tensor, t: float | Tensor) -> Tensor:
        """The point at time t. Its vertices pass from x's to y's, so that no detail is lost."""
        p, q = torch.broadcast_tensors(as_complex(x), as_complex(y))
        flipped, places, _ = self._match(p, q)
        t = torch.as_tensor(t, dtype=x.dtype, device=x.device).unsqueeze(-1)
        own = torch.arange(self.m, dtype=x.dtype, device=x.device)
        on_p = inverse(own + t.detach().clamp(0, 1) * (places - places[..., :1].round() - own))
        p, q, places, on_p = torch.broadcast_tensors(p, q, places, on_p)
        on_q = places[..., :1] + integral(spans(places), on_p)
        start = resampled(p, on_p)
        x, y = view_as_real(start), view_as_real(_onto(start, q, flipped, on_q)[0])
        return self.exp(x, t.unsqueeze(-1) * self._log_aligned(x, y))

    def center_start(self, points: Tensor, weights: Tensor) -> Tensor:
        """The medoid, moved toward the mean and resampled until the average warp is the identity.

        Its vertices are then spread as all the curves need them. From there, the search for a mean
        stops once its steps are noise, at a `residual` of at most 16% of the spread.
        """
        x, weights = super().center_start(points, weights), weights.unsqueeze(-1)
        for _ in range(_TEMPLATE_ROUNDS):
            p, q = torch.broadcast_tensors(as_complex(x).unsqueeze(-2), as_complex(points))
            flipped, places, _ = self._match(p, q)
            average = (weights * _onto(p, q, flipped, places)[0]).sum(-2)
            edges = average * average.abs()
            closed = edges - edges.abs() * edges.sum(-1, True) / edges.abs().sum(-1, True)
            warp = (weights * (places - places[..., :1])).sum(-2)
            x = view_as_real(resampled(velocity_root(closed), inverse(warp)))
        return x

    def from_noise(self, noise: Tensor) -> Tensor:
        circle = as_complex(self._circle(noise))
        spread = noise.new_tensor([[0.1], [0.5]])  # of the logarithm of speed, and of direction
        edges = circle * torch.complex(*(smooth_noise(noise.mT) * spread).unbind(-2)).exp()
        return view_as_real(velocity_root(edges - edges.mean(-1, keepdim=True)))

    @property
    def table_cost(self) -> int:
        return 8 * self.m

    def _circle(self, like: Tensor) -> Tensor:
        angles = torch.arange(self.m, dtype=like.dtype, device=like.device) * 2 * torch.pi / self.m
        return torch.stack([angles.cos(), angles.sin()], -1) / self.m**0.5

    def _periodic(self, x: Tensor) -> Tensor:
        return as_complex(x)

    def _match(self, p: Tensor, q: Tensor) -> Match:
        ordered = self._roughness(view_as_real(p)) <= self._roughness(view_as_real(q))
        flipped, there, back = match(p.where(ordered, q), q.where(ordered, p), self.mirror)
        return Match(flipped, there.where(ordered, back), back.where(ordered, there))

    def _aligned(self, x: Tensor, y: Tensor) -> tuple[Tensor, Undo]:
        p, q = torch.broadcast_tensors(as_complex(x), as_complex(y))
        flipped, places, _ = self._match(p, q)
        near, turn = _onto(p, q, flipped, places)

        def undo(v: Tensor) -> Tensor:
            w, back = torch.broadcast_tensors(as_complex(v) * turn.conj(), inverse(places))
            ends = torch.cat([back, back[..., :1] + self.m], -1)
            w = integral(w, ends).diff() * ends.diff().rsqrt()
            return self.to_tangent(y, view_as_real(mirrored(w).where(flipped, w)))

        return view_as_real(near), undo

    def _length2(self, p: Tensor, q: Tensor) -> Tensor:
        """The great circle, plus the energy of a parabolic detour that closes its midpoint."""
        arc2 = self._sphere.dist2(
            self.flat_entries(view_as_real(p)), self.flat_entries(view_as_real(q))
        )
        middle = p + q
        squares = middle.real.square() + middle.imag.square()
        gap = (middle * squares.clamp_min(1e-30).sqrt()).sum(-1) / squares.sum(-1)
        slant = middle.square().sum(-1) / squares.sum(-1)
        # |J⁺ gap|² for the closure's Jacobian, where J Jᵀ = I + 3 Σ q qᵀ.
        detour2 = 2.5 * (gap * gap.conj()).real - 1.5 * (slant.conj() * gap * gap).real
        detour2 = detour2 / (6.25 - 2.25 * (slant * slant.conj()).real)
        return arc2 + (16 / 3 - 8 / 15 * arc2) * detour2 * (arc2 > 0)


def _onto(p: Tensor, q: Tensor, flipped: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """q mirrored, warped and then turned onto p, and that turn."""
    warped = resampled(mirrored(q).where(flipped, q), places)
    product = (warped.conj() * p).sum(-1, keepdim=True)
    turn = (product + (product == 0)).sgn()
    return warped * turn, turn


@dataclass(frozen=True)
class _Closure(Equations):
    """Σ|q|² = 1 and Σ q|q| = 0; with `turning`, also the row of rotation."""

    turning: bool = False

    def linearized(self, x: Tensor) -> tuple[Tensor, Tensor]:
        q = as_complex(x.unflatten(-1, (-1, 2)))
        length, way = _polar(q)
        gap = (q * length).sum(-1)
        value = [(x.square().sum(-1) - 1) / 2, gap.real, gap.imag]
        value += [0 * gap.real] * self.turning
        return torch.stack(value, -1), self._rows(
            q, length + q * way.real, length * 1j + q * way.imag
        )

    def bending(self, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        way, w = (
            _polar(as_complex(x.unflatten(-1, (-1, 2))))[1],
            as_complex(u.unflatten(-1, (-1, 2))),
        )
        along = (way.conj() * w).real
        across = w - way * along
        first = along + w * way.real + way * across.real
        second = along * 1j + w * way.imag + way * across.imag
        return self.linearized(x)[1], self._rows(w, first, second)

    def _rows(self, q: Tensor, first: Tensor, second: Tensor) -> Tensor:
        rows = torch.broadcast_tensors(q, first, second, *[q * 1j] * self.turning)
        return view_as_real(torch.stack(rows, -2)).flatten(-2)


def _polar(q: Tensor) -> tuple[Tensor, Tensor]:
    length = (q.real.square() + q.imag.square()).clamp_min(1e-30).sqrt()
    return length, q * length.reciprocal()
