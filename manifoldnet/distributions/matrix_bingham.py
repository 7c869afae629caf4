"""The matrix Bingham distribution of subspaces."""

import math

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_length
from manifoldnet._core.seeding import noise
from manifoldnet.distributions import givens
from manifoldnet.distributions.bessel import log_area
from manifoldnet.distributions.bingham import (
    fit_matrix,
    require_spread,
    scatter_axes,
    square_matrix,
)
from manifoldnet.distributions.contour import Contour
from manifoldnet.distributions.law import Law, fitting_sample
from manifoldnet.distributions.matrix_fisher import orthonormal_in_double
from manifoldnet.linalg import dot, matmul, sym, widen
from manifoldnet.linalg.factor import eigh, identity
from manifoldnet.linalg.spectral import compose
from manifoldnet.manifolds import Grassmann
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.volume import eigenvalues
from manifoldnet.stats.sample import Points, as_tensor


class MatrixBingham(Law):
    """The matrix Bingham distribution of subspaces: a density ∝ exp tr(UᵀAU) on `Grassmann(n, p)`.

    The normalising constant is exact for p = 1 and p = n - 1. Otherwise it is approximate, and only
    its first derivative is reliable. Samples come from Gibbs sampling.

    Args:
        matrix: Any real matrix A (..., n, n). Only its symmetric part counts.
        p: The dimension of the subspaces.
        validate_args: Whether to check values, as described in `Law`.
        sweeps: The length of each sample's own Gibbs chain, in sweeps. A chain starts at the
            mode, and a sweep rotates every pair of rows.

    Examples:
        >>> planes = mn.distributions.MatrixBingham(torch.diag(torch.tensor([9.0, 0.0, 5.0])), 2)
        >>> (planes.mode @ planes.mode.T).diag()  # the plane of the first and last axes
        tensor([1., 0., 1.])
    """

    matrix: Tensor

    def __init__(
        self, matrix: Points, p: int, validate_args: bool | None = None, *, sweeps: int = 16
    ) -> None:
        matrix = square_matrix(matrix)
        n = matrix.shape[-1]
        self.p, self.sweeps = size("p", p, most=n - 1), size("sweeps", sweeps)
        super().__init__(Grassmann(n, p), validate_args, matrix=(matrix, 2))

    @classmethod
    def fit(cls, points: Points, weights: Points | None = None) -> "MatrixBingham":
        """Fit a distribution to the frames `points` (..., N, n, p) with `weights` (..., N).

        For p = 1 and p = n - 1 it is the maximum-likelihood fit. Otherwise that holds for the
        eigenvectors of A. The eigenvalues then come from score matching (Hyvärinen 2005), which
        needs no normalising constant and converges to the true values as the sample grows.
        """
        points = as_tensor(points)
        if points.ndim < 3 or not 0 < points.shape[-1] < points.shape[-2]:
            raise ValueError(
                f"points has shape {tuple(points.shape)}, but needs (..., N, n, p) with 0 < p < n"
            )
        n, p = points.shape[-2:]
        points, weights = fitting_sample(Grassmann(n, p), points, weights)
        if p == 1:
            matrix = fit_matrix(scatter_axes(points, weights))
        elif p == n - 1:  # the normals follow the distribution of -A
            normals = torch.linalg.qr(points, "complete").Q[..., -1:]
            matrix = -fit_matrix(scatter_axes(normals, weights))
        else:
            matrix = _match_score(points, weights)
        return cls(matrix.to(points.dtype), p)

    @property
    def mode(self) -> Tensor:
        """The span of the top p eigenvectors."""
        return eigh(sym(widen(self.matrix))).vectors[..., : self.p].to(self.matrix.dtype)

    def _log_prob(self, value: Tensor) -> Tensor:
        a, frames = sym(widen(self.matrix)), orthonormal_in_double(value)
        log_prob = dot(frames, matmul(a, frames), 2) - _log_normalizer(eigenvalues(a), self.p)
        return log_prob.to(torch.promote_types(self.matrix.dtype, value.dtype))

    def _draw(self, batch: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
        values, vectors = eigh(sym(widen(self.matrix)))

        def conditional(y: Tensor, i: Tensor, j: Tensor) -> tuple[Tensor, Tensor]:
            gap, a, b = values[..., i] - values[..., j], y[..., i, :], y[..., j, :]
            return 0.5 * gap * dot(a - b, a + b, 1), -gap * dot(a, b, 1)

        start = identity(vectors)[:, : self.p].expand(*batch, -1, -1)
        frames = givens.sweep(start, conditional, 2, self.sweeps, generator)
        # The chain turns by less than a right angle. The density ignores the signs of rows.
        sides = noise(torch.rand, (*frames.shape[:-1], 1), frames, generator)
        return matmul(vectors, torch.where(sides < 0.5, frames, -frames)).to(self.matrix.dtype)


def _match_score(points: Tensor, weights: Tensor) -> Tensor:
    """The A that minimises the mean of ½|∇f|² + Δf, for f = tr(UᵀAU) (Hyvärinen 2005).

    With P = UUᵀ in the axes of its mean, the eigenvalues a of A solve
    Σⱼ mean(Pᵢⱼ²) (aᵢ - aⱼ) = (n mean(Pᵢᵢ) - p) / 2. The first is taken to be 0.
    """
    n, p = points.shape[-2:]
    means, vectors = scatter_axes(points, weights)
    frames = matmul(vectors.mT.unsqueeze(-3), orthonormal_in_double(points))
    frames = frames * widen(weights)[..., None, None] ** 0.25
    links = torch.zeros_like(vectors)
    for block in frames.split(block_length(frames, links.numel()), -3):
        links += (block @ block.mT).square_().sum(-3)
    links.diagonal(0, -2, -1).zero_()
    system = (links.sum(-1).diag_embed() - links)[..., 1:, 1:]
    require_spread(eigh(system).values[..., -1], points.dtype, math.ceil(n / min(p, n - p)))
    values = torch.linalg.solve(system, (n * means[..., 1:, None] - p) / 2)[..., 0]
    return compose(torch.nn.functional.pad(values, (1, 0)), vectors)


def _log_normalizer(values: Tensor, p: int) -> Tensor:
    """From descending eigenvalues, treating the p columns as independent.

    Each is given a Bingham distribution in which the top p eigenvalues all equal its own. That is
    right to first order at A = 0, and up to a known constant at high concentration; the constant is
    phased in as the columns settle in the top eigenspace.
    """
    n = values.shape[-1]
    if 2 * p > n:  # the complement follows the distribution of -A
        return values.sum(-1) + _log_normalizer(-values.flip(-1), n - p)
    top = values[..., :p]
    contour = Contour(torch.nn.functional.pad(top.unsqueeze(-1) - values[..., None, p:], (p, 0)))
    log_volume = sum([log_area(n - k) - log_area(p - k) for k in range(p)])
    uniform, concentrated = log_volume - p * log_area(n), -p * log_area(p)
    settled = ((n * contour.squares()[..., 0] - 1) * (p / (n - p))).square()
    constant = uniform + (concentrated - uniform) * (1.3 * settled / (1 + 0.3 * settled)).mean(-1)
    return (top + contour.log_integral).sum(-1) + constant
