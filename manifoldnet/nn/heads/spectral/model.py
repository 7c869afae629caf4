"""The model that `SpectralHead.solve` fits, its prior, and the ways in which it can grow.

An input x has the features φ = [1, z, tanh([1, z] hidden)], where z is a whitened projection of
the warped input. Its subspace is the leading eigenspace of the pencil (Σ φₖ termsₖ, metric).
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from manifoldnet._core.seeding import host_noise

_OWN_WARPS = 16  # so many inputs get a warp each; more share one
# A looser prior lets entries that no sample sees grow, until they raise false eigenvalues.
_CONSTANT_SPREAD, _FIRST_SPREAD = 0.05, 0.1


def hermitian(packed: Tensor, is_complex: bool) -> Tensor:
    """Real matrices to Hermitian ones: the skew part becomes imaginary, or is dropped."""
    real = (packed + packed.mT) / 2
    return torch.complex(real, packed - real) if is_complex else real


def packed(matrices: Tensor) -> Tensor:
    """The adjoint of `hermitian`, and its inverse."""
    part = (matrices + matrices.mH) / 2
    return part.real + part.imag if part.is_complex() else part


def warped(x: Tensor, rates: Tensor) -> Tensor:
    """(exp(rate x) - 1) / rate: x at rate 0. Far out it goes on as a line, and cannot overflow."""
    power = (rates * x).clamp(-8, 8)
    small = power.abs() < 0.03
    large = torch.where(small, 1, power)
    series = 1 + power * (1 / 2 + power * (1 / 6 + power * (1 / 24 + power / 120)))
    return x * torch.where(small, series, (large.exp() - 1) / large)


def encoded(x: Tensor, rates: Tensor, directions: Tensor, offset: Tensor, hidden: Tensor) -> Tensor:
    """The features φ of inputs (..., F), without the leading 1."""
    z = warped(x, rates) @ directions - offset
    return torch.cat([z, torch.tanh(z @ hidden[1:] + hidden[0])], -1)


def resting_levels(shares: Tensor, p: int) -> Tensor:
    """Eigenvalues for the span's directions that put the best constant subspace on top.

    They pass 0 after the first p, and fall the lower the less the targets use a direction.
    """
    shares = (shares * (p / shares.sum())).clamp(1e-9, 1 - 1e-3)
    depths = ((1 - shares) / shares) ** 0.25
    depths = depths * (1 + 1e-2 * torch.arange(len(depths), device=shares.device))  # no ties
    return 1 - depths / depths[p - 1 : p + 1].mean()


@dataclass(frozen=True)
class Model:
    """With F inputs, K components of z, H hidden units and r directions of the span."""

    rates: Tensor  # (F,)
    directions: Tensor  # (F, K)
    offset: Tensor  # (K,)
    hidden: Tensor  # (1 + K, H)
    terms: Tensor  # (1 + K + H, r, r), packed
    metric: Tensor  # (r, r), Hermitian
    # The prior is normal. It is centred on the resting levels and on the first hidden weights,
    # and each spread is a factor of a covariance.
    levels: Tensor  # (r,)
    spread: Tensor  # (1 + K + H, 1 + K + H)
    reach: Tensor  # (r,), a factor on the spread of each row and column
    first_hidden: Tensor  # (1 + K, H)
    hidden_spread: Tensor  # (1 + K, 1 + K)
    has_metric: bool = False  # whether the metric may leave the identity
    gap_floor: float = 1.0  # in the weights of the errors, relative to a usual gap

    @classmethod
    def constant(cls, inputs: int, levels: Tensor, dtype: torch.dtype) -> "Model":
        """The model that ignores its inputs."""
        zeros, one = levels.new_zeros, levels.new_ones(1, 1)
        metric = torch.eye(len(levels), dtype=dtype, device=levels.device)
        encoder = zeros(inputs), zeros(inputs, 0), zeros(0), zeros(1, 0)
        return cls(
            *encoder,
            levels.diag()[None],
            metric,
            levels,
            _CONSTANT_SPREAD * one,
            1 + 0 * levels,
            zeros(1, 0),
            one,
        )

    @property
    def size(self) -> int:
        return len(self.levels)

    @property
    def components(self) -> int:
        return len(self.offset)

    @property
    def units(self) -> int:
        return self.hidden.shape[1]

    @property
    def entry_spread(self) -> Tensor:
        """How freely each entry (r, r) of a term varies: with the depth of its row and column."""
        roots = self.reach * (1 - self.levels).clamp_min(1).sqrt()
        return roots[:, None] * roots

    @property
    def rate_spread(self) -> Tensor:
        """A factor (F, m) of the covariance of the rates: a shared part, and one for each."""
        shared = torch.full_like(self.rates[:, None], 0.5)
        if not 1 < len(shared) <= _OWN_WARPS:
            return shared
        return torch.cat([shared, (0.3 * shared[:, 0]).diag()], 1)

    def features(self, x: Tensor) -> Tensor:
        """φ, (N, 1 + K + H)."""
        return pad(
            encoded(x, self.rates, self.directions, self.offset, self.hidden), (1, 0), value=1
        )

    def standard_form(self) -> tuple[Tensor, Tensor]:
        """Hermitian terms without a metric, and the matrix that maps their eigenvectors back."""
        inverse = torch.linalg.inv(torch.linalg.cholesky(self.metric))
        return inverse @ hermitian(self.terms, inverse.is_complex()) @ inverse.mH, inverse.mH

    def with_size(self, levels: Tensor) -> "Model":
        """The same model in a larger span, whose new directions lie under all the old ones."""
        old, more = self.size, len(levels) - self.size
        terms, metric = (pad(a, (0, more, 0, more)) for a in (self.terms, self.metric))
        lowest = (self.terms[0].diagonal() / self.metric.diagonal().real).min()
        terms[0].diagonal()[old:] = levels[old:] + (lowest - self.levels[-1]).clamp_max(0)
        metric.diagonal()[old:] = 1
        reach = torch.cat([self.reach, self.reach[-4:].mean().expand(more)])
        return replace(self, terms=terms, metric=metric, levels=levels, reach=reach)

    def with_components(self, x: Tensor, projectors: Tensor, count: int, draw: "Draw") -> "Model":
        """The same model with up to `count` components, adding those that it has not yet seen.

        They are the principal components of what is left of the inputs, tilted towards those that
        vary with `projectors` (N, d).
        """
        old, inputs = self.components, warped(x, self.rates).double()
        mean = inputs.mean(0)
        inputs = inputs - mean
        known = self.directions.double()
        explained = torch.linalg.pinv(inputs @ known) @ inputs
        left = inputs - (inputs @ known) @ explained
        projectors = projectors.double() - projectors.mean(0)
        tilt = 30 / projectors.square().sum().clamp_min(1e-12)
        width = min(count - old, *left.shape)
        if width <= 0:
            return self
        axes = draw(left.shape[1], width).double()
        for _ in range(4):
            scores = left @ axes
            axes = torch.linalg.qr(
                left.mT @ (scores + tilt * projectors @ (projectors.mT @ scores))
            ).Q
        _, sizes, turn = torch.linalg.svd(left @ axes, full_matrices=False)
        total = inputs.norm()
        kept = sizes > 1e-3 * total
        axes = axes @ turn.mT[:, kept] * (len(x) ** 0.5 / sizes[kept])
        directions = axes - known @ (explained @ axes)
        if old:  # as free as the weakest of the old ones
            free = self.spread[1 : 1 + old].norm(dim=1).min() * (sizes[kept] / sizes[0]).sqrt()
        else:
            free = _FIRST_SPREAD * (sizes[kept] / sizes[0]).sqrt() / max(1, kept.sum() / 12) ** 0.5
        grown = self._with_features(1 + old, free.to(x))
        rows = (0, 0, 0, len(free))
        return replace(
            grown,
            directions=torch.cat([self.directions, directions.to(x)], 1),
            offset=torch.cat([self.offset, (mean @ directions).to(x)]),
            hidden=pad(self.hidden, rows),
            first_hidden=pad(self.first_hidden, rows),
            hidden_spread=torch.block_diag(self.hidden_spread, 0.1 * free.to(x).diag()),
        )

    def with_units(self, x: Tensor, count: int, draw: "Draw") -> "Model":
        """The same model with `count` hidden units; new ones look where it is most sensitive."""
        linear = 1 + self.components
        features = self.features(x)
        probes = draw(len(x), len(self.spread)) @ self.spread.mT
        slopes = probes[:, linear:] * (1 - features[:, linear:].square())
        gradients = probes[:, 1:linear] + slopes @ self.hidden[1:].mT
        moments = gradients.mT @ gradients / gradients.square().sum()
        moments.diagonal().add_(0.05 / self.components)
        spread = torch.block_diag(self.hidden_spread[:1, :1], torch.linalg.cholesky(moments))
        hidden = torch.cat([self.hidden, spread @ draw(linear, count - self.units)], 1)
        free = self.spread[1:].norm() / count**0.5
        grown = self._with_features(len(self.terms), free.expand(count - self.units))
        return replace(grown, hidden=hidden, first_hidden=hidden, hidden_spread=spread)

    def _with_features(self, place: int, spreads: Tensor) -> "Model":
        """Insert terms of zeros before the one at `place`."""
        order = torch.arange(len(self.terms) + len(spreads), device=spreads.device)
        order = torch.cat([order[:place], order[len(self.terms) :], order[place : len(self.terms)]])
        terms = pad(self.terms, (0, 0, 0, 0, 0, len(spreads)))[order]
        spread = torch.block_diag(self.spread, spreads.diag())[order][:, order]
        return replace(self, terms=terms, spread=spread)


class Draw:
    """Normal numbers like `like`, the same on every device and in every run."""

    def __init__(self, like: Tensor) -> None:
        self.like, self.generator = like, torch.Generator().manual_seed(0)

    def __call__(self, *shape: int) -> Tensor:
        return host_noise(shape, self.like, self.generator)
