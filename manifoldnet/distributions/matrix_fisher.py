"""The matrix Fisher distribution of rotations."""

import math

import torch
from torch import Tensor

from manifoldnet.distributions import bingham, givens
from manifoldnet.distributions.bessel import log_area, log_integral, mean_cosine
from manifoldnet.distributions.law import Law, fitting_sample, last_size
from manifoldnet.distributions.von_mises_fisher import VonMisesFisher
from manifoldnet.linalg import dot, gram, matmul, safe_sqrt, widen
from manifoldnet.linalg.factor import eigh, identity, svd
from manifoldnet.linalg.skew_coords import hat, vee
from manifoldnet.manifolds import SO
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.rotations.quaternions import matrix_to_quaternion, quaternion_to_matrix
from manifoldnet.manifolds.rotations.so import planar
from manifoldnet.stats.sample import Points, as_tensor

# The sphere of quaternions has the area 2π², and SO(3) the volume 8π².
_LOG_VOLUME_RATIO = math.log(4)


class MatrixFisher(Law):
    """The matrix Fisher distribution of rotations: a density ∝ exp tr(AᵀR) on `SO(n)`.

    For n = 2 and 3 everything is exact. On SO(3) it is computed as the Bingham distribution of the
    quaternions, and `log_prob` has first and second derivatives.

    For n > 3, the normalising constant is a Laplace approximation, of which only the first
    derivative is reliable. Samples come from Gibbs sampling. `mean` and `entropy` raise an error.

    Args:
        matrix: Any real matrix A (..., n, n).
        validate_args: Whether to check values, as described in `Law`.
        sweeps: The length of each sample's own Gibbs chain, for n > 3. A chain starts at the
            mode, and a sweep rotates every pair of rows. Raise it for a concentrated distribution
            whose mode is not unique, because the chain moves slowly along a ridge of modes.

    Examples:
        >>> uniform = mn.distributions.MatrixFisher(torch.zeros(3, 3))
        >>> uniform.log_prob(torch.eye(3))  # -log 8π²
        tensor(-4.3689)
    """

    matrix: Tensor

    def __init__(
        self, matrix: Points, validate_args: bool | None = None, *, sweeps: int = 16
    ) -> None:
        matrix = bingham.square_matrix(matrix)
        self.n, self.sweeps = matrix.shape[-1], size("sweeps", sweeps)
        super().__init__(SO(self.n), validate_args, matrix=(matrix, 2))

    @classmethod
    def fit(cls, points: Points, weights: Points | None = None) -> "MatrixFisher":
        """Fit a distribution to the rotations `points` (..., N, n, n) with `weights` (..., N).

        For n ≤ 3 it is the maximum-likelihood fit. For n > 3 that holds for the singular vectors of
        A. The singular values then come from score matching (Hyvärinen 2005), which needs no
        normalising constant and converges to the true values as the sample grows.
        """
        points = as_tensor(points)
        n = last_size("points", points, 2)
        points, weights = fitting_sample(SO(n), points, weights)
        if n == 2:
            circle = VonMisesFisher.fit(points[..., 0], weights)
            return cls(planar(*circle.loc.unbind(-1)) * circle.concentration[..., None, None] / 2)
        if n > 3:
            return cls(_match_score(points, weights).to(points.dtype))
        quaternions = matrix_to_quaternion(points, False).unsqueeze(-1)
        quadratic = bingham.fit_matrix(bingham.scatter_axes(quaternions, weights))
        return cls((_from_quadratic(quadratic) / 4).to(points.dtype))

    @property
    def mode(self) -> Tensor:
        """The rotation nearest to A."""
        return self.manifold.project(self.matrix)

    @property
    def mean(self) -> Tensor:
        """The mean matrix, which is not a rotation."""
        _need_exact(self.n, "mean")
        a, dtype = widen(self.matrix), self.matrix.dtype
        if self.n == 3:
            return _from_quadratic(bingham.scatter(_to_quadratic(a), dtype)).to(dtype)
        length = mean_cosine(2, _planar_concentration(a))
        return self.mode * length[..., None, None].to(dtype)

    def entropy(self) -> Tensor:
        """Minus the mean of `log_prob`, for each item of the batch."""
        _need_exact(self.n, "entropy")
        a = widen(self.matrix)
        if self.n == 3:
            return (bingham.entropy(_to_quadratic(a)) + _LOG_VOLUME_RATIO).to(self.matrix)
        circle = VonMisesFisher(identity(a)[0], _planar_concentration(a), validate_args=False)
        return circle.entropy().to(self.matrix)

    def _log_prob(self, value: Tensor) -> Tensor:
        a, dtype = widen(self.matrix), torch.promote_types(self.matrix.dtype, value.dtype)
        if self.n == 3:
            quaternion = matrix_to_quaternion(value, False)
            return bingham.log_density(_to_quadratic(a), quaternion, dtype) - _LOG_VOLUME_RATIO
        return (dot(a, orthonormal_in_double(value), 2) - _log_normalizer(a)).to(dtype)

    def _draw(self, batch: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
        a, dtype = widen(self.matrix), self.matrix.dtype
        if self.n == 3:
            return quaternion_to_matrix(
                bingham.draw(_to_quadratic(a), batch, dtype, generator), False
            )
        u, s, v = svd(a, proper=True)

        def conditional(y: Tensor, i: Tensor, j: Tensor) -> tuple[Tensor, Tensor]:
            si, sj = s[..., i], s[..., j]
            return si * y[..., i, i] + sj * y[..., j, j], sj * y[..., i, j] - si * y[..., j, i]

        start, sweeps = identity(a).expand(*batch, -1, -1), self.sweeps if self.n > 2 else 1
        turned = givens.sweep(start, conditional, 1, sweeps, generator)
        return matmul(matmul(u, turned), v.mT).to(dtype)


def orthonormal_in_double(frames: Tensor) -> Tensor:
    """One Newton-Schulz step, since a large A would magnify the rounding of float32 frames."""
    frames = widen(frames)
    return matmul(frames, 1.5 * identity(frames) - 0.5 * gram(frames))


def _match_score(points: Tensor, weights: Tensor) -> Tensor:
    """The A that minimises the mean of ½|∇f|² + Δf, for f = tr(AᵀR) (Hyvärinen 2005).

    With Y a rotation in the singular axes of the mean, the singular values s of A solve
    sᵢ - Σⱼ mean(Yᵢⱼ Yⱼᵢ) sⱼ = (n - 1) mean(Yᵢᵢ).
    """
    n, x, weights = points.shape[-1], orthonormal_in_double(points), widen(weights)[..., None, None]
    u, means, v = svd((weights * x).sum(-3), proper=True)
    # 1 - Yᵢᵢ² is the sum of the other squares in its row, which keeps its digits.
    y = matmul(matmul(u.mT.unsqueeze(-3), x), v.unsqueeze(-3)) * (1 - identity(x))
    system = (weights * y.square()).sum((-3, -1)).diag_embed() - (weights * y * y.mT).sum(-3)
    bingham.require_spread(eigh(system).values[..., -1], points.dtype, n)
    values = torch.linalg.solve(system, (n - 1) * means.unsqueeze(-1))
    return matmul(u, values * v.mT)


def _need_exact(n: int, what: str) -> None:
    if n > 3:
        raise NotImplementedError(
            f"the matrix Fisher {what} needs an exact constant, known for n = 2 and 3: "
            f"on SO({n}), use TangentNormal"
        )


def _to_quadratic(a: Tensor) -> Tensor:
    """The symmetric K (..., 4, 4) with qᵀKq = tr(AᵀR), for R the rotation of the quaternion q."""
    trace = a.diagonal(0, -2, -1).sum(-1)[..., None, None]
    axial = 2 * vee(a).unsqueeze(-1)
    rows = [trace, axial.mT], [axial, a + a.mT - trace * identity(a)]
    return torch.cat([torch.cat(row, -1) for row in rows], -2)


def _from_quadratic(k: Tensor) -> Tensor:
    """The adjoint map, which takes qqᵀ to R; it is 4 times the inverse."""
    block = k[..., 1:, 1:]
    level = k[..., 0, 0] - block.diagonal(0, -2, -1).sum(-1)
    return level[..., None, None] * identity(block) + 2 * (block + hat(k[..., 0, 1:], 3))


def _planar_concentration(a: Tensor) -> Tensor:
    return safe_sqrt(
        (a[..., 0, 0] + a[..., 1, 1]).square() + (a[..., 1, 0] - a[..., 0, 1]).square()
    )


def _log_normalizer(a: Tensor) -> Tensor:
    """Exact for n = 2. Otherwise a Laplace approximation on O(n), times the share of SO(n).

    The first is for the Bessel function of a matrix. Its constant factor and the share are both
    interpolated between their limits at low and at high concentration.
    """
    n = a.shape[-1]
    if n == 2:
        kappa = _planar_concentration(a)
        return kappa + log_integral(2, kappa)
    u, _, v = svd(a, proper=True)
    s = (u * matmul(a, v)).sum(-2)  # the signed singular values, with their first derivative

    def cosine(s: Tensor, sizes: Tensor | int) -> Tensor:
        return 2 * s / (sizes + (sizes**2 + 4 * s.square()).sqrt())

    y = cosine(s, n)
    # 1 - y² without cancellation; 1 - yᵢ² yⱼ² follows from it.
    rest = 2 * n / (n + (n * n + 4 * s.square()).sqrt())
    pairs = (rest.unsqueeze(-1) + y.square().unsqueeze(-1) * rest.unsqueeze(-2)).log().triu()
    orthogonal = (s * y + n / 2 * rest.log()).sum(-1) - 0.5 * pairs.sum((-2, -1))
    sizes = torch.arange(n, 1, -1, dtype=s.dtype, device=s.device)
    odds = 2 * s[..., -1] * math.prod(cosine(s[..., :-1], sizes).unbind(-1))
    log_volume = sum([log_area(k) for k in range(2, n + 1)])
    dim, uniform = n * (n - 1) / 2, math.log(2) + log_volume
    concentrated = dim / 2 * math.log(2 * math.pi / n) + n / 2 * (n + math.log(2))
    both = (y.unsqueeze(-1) * y.unsqueeze(-2)).square().triu(1)
    settled = (2 * both / (1 + both)).sum((-2, -1)) / dim
    constant = uniform + (concentrated - uniform) * settled
    return orthogonal + torch.nn.functional.logsigmoid(odds) + constant
