"""The matrix Bingham law of subspaces."""

import torch
from torch import Tensor

from manifoldnet.distributions import givens
from manifoldnet.distributions.bessel import log_area
from manifoldnet.distributions.bingham import square_matrix
from manifoldnet.distributions.contour import Contour
from manifoldnet.distributions.law import Law
from manifoldnet.distributions.matrix_fisher import orthonormal_in_double
from manifoldnet.linalg import dot, eigh, matmul, sym, widen
from manifoldnet.linalg.factor import identity
from manifoldnet.manifolds import Grassmann
from manifoldnet.manifolds.arguments import size
from manifoldnet.seeding import noise
from manifoldnet.stats.sample import Points


class MatrixBingham(Law):
    """The density ∝ exp tr(UᵀAU) on the real `Grassmann(n, p)`; `matrix` (..., n, n) is A.

    Each sample is the end of its own Gibbs chain of `sweeps` sweeps. The constant in `log_prob`
    is exact for p = 1 and p = n - 1, and approximate otherwise.
    """

    matrix: Tensor

    def __init__(
        self, matrix: Points, p: int, validate_args: bool | None = None, *, sweeps: int = 16
    ) -> None:
        matrix = square_matrix(matrix)
        n = matrix.shape[-1]
        self.p, self.sweeps = size("p", p, most=n - 1), sweeps
        super().__init__(Grassmann(n, p), validate_args, matrix=(matrix, 2))

    @property
    def mode(self) -> Tensor:
        """The span of the top p eigenvectors."""
        return eigh(sym(widen(self.matrix))).vectors[..., : self.p].to(self.matrix.dtype)

    def _log_prob(self, value: Tensor) -> Tensor:
        a, frames = sym(widen(self.matrix)), orthonormal_in_double(value)
        vectors = eigh(a).vectors
        values = (vectors * matmul(a, vectors)).sum(-2)  # with their first derivative
        log_prob = dot(frames, matmul(a, frames), 2) - _log_normalizer(values, self.p)
        return log_prob.to(torch.promote_types(self.matrix.dtype, value.dtype))

    def _draw(self, batch: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
        values, vectors = eigh(sym(widen(self.matrix)))

        def conditional(y: Tensor, i: Tensor, j: Tensor) -> tuple[Tensor, Tensor]:
            gap, a, b = values[..., i] - values[..., j], y[..., i, :], y[..., j, :]
            return 0.5 * gap * dot(a - b, a + b, 1), -gap * dot(a, b, 1)

        start = identity(vectors)[:, : self.p].expand(*batch, -1, -1)
        frames = givens.sweep(start, conditional, 2, self.sweeps, generator)
        # The chain turns by less than a right angle. Signs of rows are a symmetry of the law.
        sides = noise(torch.rand, (*frames.shape[:-1], 1), frames, generator)
        return matmul(vectors, torch.where(sides < 0.5, frames, -frames)).to(self.matrix.dtype)


def _log_normalizer(values: Tensor, p: int) -> Tensor:
    """From descending eigenvalues, treating the p columns as independent.

    Each is given a Bingham law in which the top p eigenvalues all equal its own. That is right to
    first order at A = 0, and up to a known constant at high concentration; the constant is phased
    in as the columns settle in the top eigenspace.
    """
    n = values.shape[-1]
    if 2 * p > n:  # the complement has the law of -A
        return values.sum(-1) + _log_normalizer(-values.flip(-1), n - p)
    top = values[..., :p]
    contour = Contour(torch.nn.functional.pad(top.unsqueeze(-1) - values[..., None, p:], (p, 0)))
    log_volume = sum([log_area(n - k) - log_area(p - k) for k in range(p)])
    uniform, concentrated = log_volume - p * log_area(n), -p * log_area(p)
    settled = ((n * contour.squares()[..., 0] - 1) * (p / (n - p))).square()
    constant = uniform + (concentrated - uniform) * (1.3 * settled / (1 + 0.3 * settled)).mean(-1)
    return (top + contour.log_integral).sum(-1) + constant
