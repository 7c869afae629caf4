"""Orthonormal frames. Every map is a few thin products around matrices of size 2p."""

import torch
from torch import Tensor

from manifoldnet._core.convergence import Estimate
from manifoldnet.linalg import (
    cholesky,
    dot,
    from_complement,
    gram,
    matmul,
    polar,
    skew,
    sym,
    to_complement,
    widen,
)
from manifoldnet.linalg.exponential import expm
from manifoldnet.linalg.factor import identity
from manifoldnet.linalg.frames import frame_defect, minus_product
from manifoldnet.linalg.skew_coords import hat, vee
from manifoldnet.manifolds.arguments import member, size
from manifoldnet.manifolds.base import Manifold, steady
from manifoldnet.manifolds.distance_rule import SquaredDistance
from manifoldnet.manifolds.stiefel.inverse import InverseOfExp, geodesic_system
from manifoldnet.manifolds.stiefel.search import shortest_tangent
from manifoldnet.manifolds.targets import (
    TargetForm,
    Targets,
    rounded_points,
)

_MAX_ITER = 500


class Stiefel(Manifold):
    """Matrices `(n, p)` with orthonormal columns, under the canonical metric.

    A tangent at X is XA + H, with A skew and XᵀH = 0. Its squared length is |A|² / 2 + |H|², so a
    rotation by θ in any plane has length θ (Edelman, Arias and Smith, 1998). So p = 1 gives
    `Sphere(n)`, and p = n - 1 gives `SO(n)`. `exp` is one matrix exponential of size 2p.

    `log` has no closed form, and `dist`, `geodesic` and `transport` depend on it. A search in
    float64 shortens the logarithm of a rotation that completes the two frames (Zimmermann, 2017).
    For distant frames it restarts from other completions; the geodesic that it finds is then
    likely, but not proven, to be the shortest.

    The gradient of `dist` is cheap, while derivatives of `log` cost O(p⁶). For n < 2p, they keep
    only three digits in float32 at a few distant pairs. For p = n, frames of opposite determinant
    are not connected: the result is NaN, with a warning.

    Args:
        n: The length of the columns.
        p: The number of columns.

    Examples:
        >>> axes = torch.eye(3)
        >>> mn.Stiefel(3, 2).dist(axes[:, :2], axes[:, ::2])
        tensor(1.5708)
    """

    names = ("stiefel",)
    drawn_as = "frame"
    distance_is_angle = True
    log_iterates = True

    def __init__(self, n: int, p: int) -> None:
        self.n = size("n", n)
        self.p = size("p, the number of columns,", p, most=n)
        self.shape = (self.n, self.p)
        self.dim = self.n * self.p - self.p * (self.p + 1) // 2

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """[X H] expm([[A, -HᵀH], [I, 0]]) [I; 0], which is smooth at any rank of H."""
        within = matmul(x.mT, v)
        across2 = gram(v) - gram(within)
        # Scaling H to unit size balances the blocks, which keeps the digits of long tangents.
        unit = (1 + across2.detach().abs().amax((-2, -1), keepdim=True)).sqrt()
        flow = expm(geodesic_system(skew(within), across2 / unit, unit))
        of_x, of_h = flow[..., : self.p, : self.p], flow[..., self.p :, : self.p] / unit
        return matmul(x, of_x - matmul(within, of_h), v, of_h)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """The tangent of `estimate_log`."""
        return self.estimate_log(x, y).point

    @member(2)
    def estimate_log(self, x: Tensor, y: Tensor, max_iter: int = _MAX_ITER) -> Estimate:
        """`log(x, y)` as `point`, with `converged` and `residual` for each item.

        The search takes at most `max_iter` steps, and warns if it does not converge. `residual`
        bounds the distance from y to the exp of the tangent.
        """
        v, converged, residual = shortest_tangent(x.detach(), y.detach(), max_iter)
        return Estimate(InverseOfExp.apply(None, x, y, v), converged, residual)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The squared length of the log. Its gradient is the log too, and needs no more search."""
        start, end = x.detach(), y.detach()
        there = shortest_tangent(start, end, _MAX_ITER)[0]
        across = there - matmul(start, matmul(start.mT, there))
        back = matmul(start, matmul(across.mT, end), there, -matmul(start.mT, end))
        return SquaredDistance.apply((_squared_length, _lowered_log, 2), x, y, there, back)

    @steady
    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return _inner(x, u, v)

    def project(self, a: Tensor) -> Tensor:
        """The polar factor."""
        return polar(a)

    def quick_retract(self, x: Tensor, v: Tensor) -> Tensor:
        """x + v has no singular value under 1, so Cholesky gives its QR, far faster than an SVD."""
        if type(self) is not Stiefel:
            return self.retract(x, v)
        moved = widen(x + v)
        return matmul(moved, cholesky(gram(moved))[1].mT).to(torch.result_type(x, v))

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return minus_product(a, x, sym(matmul(x.mT, a)))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """expm(Z) W(1), where the skew Z turns x along the geodesic and W' = -[Z, W] / 2 at x."""
        x, y, v = torch.broadcast_tensors(x, y, v)
        velocity, p = self.log(x, y), self.p
        spin, v_spin = matmul(x.mT, velocity), matmul(x.mT, v)
        across, v_across = velocity - matmul(x, spin), v - matmul(x, v_spin)
        across2, overlap = gram(across), matmul(across.mT, v_across)
        w_spin, of_h, of_v = _unwound(spin, across2, overlap, v_spin).split(p, -2)
        # The third block column is the pull on X of the part of v that lies outside the span of H.
        pad = torch.nn.functional.pad
        system = pad(geodesic_system(spin, across2), (0, p, 0, p))
        system = system - pad(matmul(overlap, of_v), (2 * p, 0, 0, 2 * p))
        start = torch.cat([w_spin, of_h, identity(x).expand_as(of_h)], -2)
        of_x, of_h, _ = matmul(expm(system), start).split(p, -2)
        return matmul(x, of_x, across, of_h) + matmul(v_across, of_v)

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        return torch.cat([vee(matmul(x.mT, v)), to_complement(x, v).flatten(-2)], -1)

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        turns = self.p * (self.p - 1) // 2
        across = from_complement(x, c[..., turns:].unflatten(-1, (self.n - self.p, self.p)))
        return across + matmul(x, hat(c[..., :turns], self.p))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        return frame_defect(x) <= self.tolerance(x, atol)

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return minus_product(gradient, x, matmul(gradient.mT, x))

    @property
    def has_canonical_frames(self) -> bool:
        return type(self) is Stiefel  # a subclass may have its own metric or steps

    @property
    def table_cost(self) -> int:
        return 2 * self.n * self.p + 16 * self.p * self.p

    @classmethod
    def from_targets(cls, targets: Targets) -> TargetForm:
        if len(targets.shape) != 2 or targets.shape[1] > targets.shape[0]:
            raise targets.refuse("a frame is a tall matrix: transpose it, or set --data.shape")
        frames = cls(targets.shape[0], targets.shape[1])
        what = "an orthonormal frame (if only its span matters, use --manifold grassmann)"
        return rounded_points(frames, what)


def _inner(x: Tensor, u: Tensor, v: Tensor) -> Tensor:
    spin = matmul(x.mT, u)
    return torch.sub(dot(u, v, 2), dot(spin, spin if v is u else matmul(x.mT, v), 2), alpha=0.5)


def _squared_length(x: Tensor, y: Tensor, there: Tensor, back: Tensor) -> Tensor:
    return _inner(x, there, there)


def _lowered_log(
    x: Tensor, y: Tensor, weight: Tensor | None, there: Tensor, back: Tensor
) -> Tensor:
    """The matrix whose Frobenius product with a tangent is the metric's product with the log."""
    v = InverseOfExp.apply(None, x, y, there)
    lowered = minus_product(v, x, 0.5 * matmul(x.mT, v))
    return lowered if weight is None else weight * lowered


def _unwound(spin: Tensor, across2: Tensor, overlap: Tensor, v_spin: Tensor) -> Tensor:
    """[a; K; U] in W(1) = X a + H K + (the part of v across X) U, by a Taylor series.

    A logarithm turns no plane by more than π, so the terms fall as πᵏ / k!.
    """
    p = spin.shape[-1]
    coupling = torch.cat([-spin, across2, overlap], -1)
    term = total = torch.cat([v_spin, 0 * v_spin, identity(spin).expand_as(spin)], -2)
    for k in range(1, 19 if spin.dtype == torch.float32 else 32):
        pulled = matmul(coupling, term)
        turned = matmul(term[..., p:, :], spin)
        rates = [pulled - pulled.mT, turned[..., :p, :] - term[..., :p, :], turned[..., p:, :]]
        term = torch.cat(rates, -2) / (2 * k)
        total = total + term
    return total
