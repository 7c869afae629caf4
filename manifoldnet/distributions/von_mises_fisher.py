"""The von Mises-Fisher distribution of directions."""

import math

import torch
from torch import Tensor
from torch.distributions import register_kl

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.seeding import noise, normal
from manifoldnet._ops.rule import differentiating
from manifoldnet.distributions.bessel import Real, log_integral, mean_cosine
from manifoldnet.distributions.law import (
    Law,
    fitting_sample,
    last_size,
    real_like,
    refuse,
    until_accepted,
)
from manifoldnet.linalg import widen
from manifoldnet.linalg.products import einsum
from manifoldnet.manifolds import Manifold, Sphere
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.stats.sample import Points, as_tensor

_NODES = 48
_SHORT = 32  # up to this n, torch's cdist is quicker than the sphere's own distance


class VonMisesFisher(Law):
    """The von Mises-Fisher distribution of directions: a density ∝ exp(κ μᵀx) on `Sphere(n)`.

    For n = 2 it is the von Mises distribution. It supports `torch.distributions.kl_divergence`, and
    `log_prob` has derivatives of every order.

    The normalising constant comes from closed forms, Debye's expansion and a recurrence. It agrees
    with mpmath to 1e-11 for n up to 1,000 and κ up to 10⁷. Samples are exact, by inversion for
    n = 3 and otherwise by Wood's (1994) rejection method. `rsample` has implicit gradients in κ.

    Args:
        loc: The mean direction μ, a unit vector (..., n).
        concentration: κ ≥ 0, of shape (...). Zero gives the uniform distribution.
        validate_args: Whether to check values, as described in `Law`.

    Examples:
        >>> north = torch.tensor([0.0, 0.0, 1.0])
        >>> directions = mn.distributions.VonMisesFisher(north, 2.0)
        >>> directions.log_prob(north).exp()  # κ exp(κ) / (4π sinh κ)
        tensor(0.3242)
    """

    has_rsample = True
    loc: Tensor
    concentration: Tensor

    def __init__(
        self, loc: Points, concentration: Points, validate_args: bool | None = None
    ) -> None:
        loc = as_tensor(loc)
        self.n = last_size("loc", loc, 1)
        sphere = Sphere(self.n)
        (unit,) = prepare(sphere, ["loc"], [loc])
        if loc.element_size() < 4:
            unit = sphere.project(unit)
        kappa = real_like(concentration, unit)
        super().__init__(sphere, validate_args, loc=(unit, 1), concentration=(kappa, 0))

    @classmethod
    def fit(cls, points: Points, weights: Points | None = None) -> "VonMisesFisher":
        """The maximum-likelihood distribution of `points` (..., N, n) with `weights` (..., N)."""
        points = as_tensor(points)
        sphere = Sphere(last_size("points", points, 1))
        points, shares = fitting_sample(sphere, points, weights)
        # A sum, since a matrix product adds in a row and loses digits over many points.
        resultant = points.mean(-2) if weights is None else (shares[..., None] * points).sum(-2)
        loc, length = sphere.project(resultant), widen(resultant).norm(dim=-1)
        gap = 1 - length
        if (close := gap < 1e5 * torch.finfo(points.dtype).eps + 1e-4).any():
            # Rounding has eaten into 1 - length, which is also half the mean squared chord.
            chords = torch.linalg.vector_norm(points - loc.unsqueeze(-2), dim=-1)
            gap = torch.where(close, widen(shares * chords.square()).sum(-1) / 2, gap)
            length = torch.where(close, 1 - gap, length)
        coincide = gap < (4 * torch.finfo(points.dtype).eps) ** 2
        refuse(coincide, "points", "all coincide, so the concentration is infinite: add others")
        return cls(loc, _concentration(sphere.n, length, gap))

    @property
    def mode(self) -> Tensor:
        """`loc`, for each item of the batch."""
        return self.loc.expand(*self.batch_shape, self.n)

    @property
    def mean(self) -> Tensor:
        """The mean in Rⁿ, which lies inside the sphere."""
        return self.loc * mean_cosine(self.n, widen(self.concentration)).to(self.loc)[..., None]

    def entropy(self) -> Tensor:
        """Minus the mean of `log_prob`, for each item of the batch."""
        kappa = widen(self.concentration)
        entropy = log_integral(self.n, kappa) + kappa * (1 - mean_cosine(self.n, kappa))
        return entropy.to(self.loc).expand(self.batch_shape)

    def _log_prob(self, value: Tensor) -> Tensor:
        # μᵀx - 1 is minus half the squared chord, which keeps its digits as x nears μ.
        chord2 = _squared_chord(self.manifold, value, self.loc)
        constant = log_integral(self.n, widen(self.concentration)).to(chord2.dtype)
        return torch.addcmul(-constant, self.concentration, chord2, value=-0.5)

    def _draw(self, batch: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
        kappa = self.concentration
        versine = draw_versines(self.n, kappa.detach(), batch, generator)
        if differentiating(kappa):
            slope = _versine_slope(self.n, widen(kappa.detach()), widen(versine))
            versine = versine + slope.to(kappa) * (kappa - kappa.detach())
        sine = (versine * (2 - versine)).clamp_min(torch.finfo(kappa.dtype).tiny).sqrt()
        around = _around_by_rows if self.n > 3 else _around_by_components
        return around(self.loc, 1 - versine, sine, generator)

    def _check_parameters(self) -> None:
        self.manifold.validate(self.loc, "loc", allow_nan=True)
        kappa = self.concentration
        if kappa.ndim or kappa.item() < 0:
            refuse(kappa < 0, "concentration", "is negative: pass it through softplus")


@register_kl(VonMisesFisher, VonMisesFisher)
def _divergence(p: VonMisesFisher, q: VonMisesFisher) -> Tensor:
    ours, theirs = widen(p.concentration), widen(q.concentration)
    cosine, chord2 = mean_cosine(p.n, ours), widen(p.manifold.chordal_dist2(p.loc, q.loc))
    constants = log_integral(q.n, theirs) - log_integral(p.n, ours)
    return (constants + (theirs - ours) * (1 - cosine) + theirs * cosine * chord2 / 2).to(p.loc)


def draw_versines(
    n: int, kappa: Tensor, batch: tuple[int, ...], generator: torch.Generator | None
) -> Tensor:
    """Exact draws of 1 - μᵀx, by inversion for n = 3 and by Wood's (1994) rejection otherwise."""
    kappa = torch.where((kappa >= 0) & (kappa < math.inf), kappa.clamp_min(1e-20), math.nan)
    if n == 3:
        shares = noise(torch.rand, batch, kappa, generator)
        return shares.mul_(torch.expm1(-2 * kappa)).log1p_().div_(-kappa).clamp_max_(2)

    def propose(b: Tensor) -> tuple[Tensor, Tensor]:
        odds = _beta_odds((n - 1) / 2, b, generator)
        tangent2 = b * odds  # of half the angle
        level = odds.add_(1).mul_(b + 1).div_(tangent2 + 1).mul_(0.5)
        score = level.log().sub_(level).add_(1).mul_(n - 1)
        return tangent2, noise(torch.rand, b.shape, b, generator).log_() > score

    wide = widen(kappa) if n > 3 else kappa
    b = (n - 1) / (2 * wide + torch.hypot(2 * wide, torch.full_like(wide, n - 1)))
    tangent2 = until_accepted(propose, b.expand(batch).reshape(-1)).reshape(batch)
    return (2 * tangent2 / (1 + tangent2)).to(kappa.dtype)


def _reflection(loc: Tensor, cosine: Tensor, overlap: Tensor) -> tuple[Tensor, Tensor]:
    """A draw is made around the first axis, as (cosine, w), and reflected onto `loc`.

    From w · loc, this gives its new first entry, and the multiple of `loc` that the others gain.
    """
    first = loc[..., 0]
    head = torch.addcmul(first * cosine, overlap, 2 * (first < 0).to(first) - 1)
    return head, torch.addcdiv(cosine, overlap, -1 - first.abs())


def _around_by_rows(
    loc: Tensor, cosine: Tensor, sine: Tensor, generator: torch.Generator | None
) -> Tensor:
    """Points at these angles from `loc` in uniform directions, made in place of their noise."""
    way = normal((*sine.shape, loc.shape[-1]), sine, generator)
    way[..., 0] = 0
    scale = sine / torch.linalg.vector_norm(way, dim=-1)
    head, along = _reflection(loc, cosine, einsum("...i,...i->...", way, loc) * scale)
    x = way.clone() if differentiating(head) else way
    x.mul_(scale.unsqueeze(-1)).addcmul_(loc, along.unsqueeze(-1))[..., 0] = head
    return x


def _around_by_components(
    loc: Tensor, cosine: Tensor, sine: Tensor, generator: torch.Generator | None
) -> Tensor:
    """The same for n = 2 and 3, since torch is slow along so short an axis."""
    angle = noise(torch.rand, sine.shape, sine, generator).sub_(0.5).mul_(math.tau)
    ways = (
        [sine.copysign(angle)] if loc.shape[-1] == 2 else [sine * angle.cos(), sine * angle.sin()]
    )
    pairs = list(zip(ways, loc.unbind(-1)[1:], strict=True))
    overlaps = [way * entry for way, entry in pairs]
    head, along = _reflection(loc, cosine, sum(overlaps[1:], overlaps[0]))
    return torch.stack([head, *[way.addcmul(along, entry) for way, entry in pairs]], -1)


def _beta_odds(shape: float, like: Tensor, generator: torch.Generator | None) -> Tensor:
    """z / (1 - z) for z drawn from Beta(shape, shape)."""
    if shape == 0.5:
        return noise(torch.rand, like.shape, like, generator).mul_(math.pi / 2).tan_().square_()
    # 2z - 1 is one coordinate of an isotropic point of the disc, whose radius has a closed form.
    rim, turn = noise(torch.rand, (2, *like.shape), like, generator)
    radius = rim.log_().div_(shape - 0.5).expm1_().neg_().sqrt_()
    centered = radius.mul_(turn.mul_(math.pi).cos_())
    return (1 + centered).div_(1 - centered)


def _squared_chord(sphere: Manifold, x: Tensor, loc: Tensor) -> Tensor:
    """Without gradients, from one point to many on the CPU, no array of differences is needed."""
    one_to_many = loc.ndim == 1 and x.numel() > len(loc) and x.is_cpu and x.dtype == loc.dtype
    if not one_to_many or differentiating(x, loc):
        return (x - loc).square().sum(-1)
    if len(loc) > _SHORT:
        return sphere.dist(x, loc).div_(2).sin_().mul_(2).square_()
    chords = torch.cdist(x, loc[None], compute_mode="donot_use_mm_for_euclid_dist")
    return chords.squeeze(-1).square_()


def _concentration(n: int, length: Tensor, gap: Tensor) -> Tensor:
    """The κ whose mean cosine is `length`, which is 1 - `gap`.

    The formula of Banerjee et al. (2005) is near enough that its relative error at one κ corrects
    the next. Under a gap of 10⁻⁶ it is better as it stands than rounding lets the mean cosine be.
    """

    def guess(length: Real, gap: Real) -> Real:
        return length * (n - length * length) / (gap * (1 + length))

    def solve(first: Real) -> Real:
        kappa = first
        for _ in range(14):
            cosine = mean_cosine(n, kappa)
            correction = first / guess(cosine, 1 - cosine)
            kappa = kappa * correction
            if torch.as_tensor(abs(correction - 1) < 1e-11).all():
                break
        return kappa

    first, settled = guess(length, gap), (length == 0) | (gap < 1e-6)
    start = first.masked_fill(settled, 1)
    return torch.where(settled, first, solve(start.item()) if start.numel() == 1 else solve(start))


def _versine_slope(n: int, kappa: Tensor, versine: Tensor) -> Tensor:
    """How a draw moves with κ at a fixed quantile: -∂F/∂κ over the density, F being the CDF."""
    from numpy.polynomial.legendre import leggauss

    nodes, weights = (kappa.new_tensor(t) for t in leggauss(_NODES))
    # The nodes crowd toward the drawn angle, where in high dimension all the mass is.
    rest = (nodes + 1) / 2

    def block(versine: Tensor, kappa: Tensor, mean_versine: Tensor) -> Tensor:
        angle = 2 * (versine / 2).sqrt().clamp_min(1e-100).asin()
        inner = angle * (1 - rest.square())
        versines = 2 * (inner / 2).sin().square()
        ratio = ((n - 2) * (inner.sin() / angle.sin()).log() + kappa * (versine - versines)).exp()
        return (angle * angle.sin() * (versines - mean_versine) * ratio) @ (weights * rest)

    columns = torch.broadcast_tensors(versine, kappa, 1 - mean_cosine(n, kappa))
    slopes = in_blocks(block, 16 * _NODES, *[column.reshape(-1, 1) for column in columns])
    return slopes.reshape(versine.shape)
