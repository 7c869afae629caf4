"""A normal distribution of tangents, mapped onto any manifold by exp."""

import math
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from manifoldnet._core.messages import require_one_of
from manifoldnet._core.seeding import normal
from manifoldnet._ops.precision import has_room
from manifoldnet.distributions.law import Law, fitting_sample, real_like, refuse
from manifoldnet.linalg import cholesky, full_precision, gram, matmul, widen
from manifoldnet.linalg.factor import identity
from manifoldnet.linalg.products import einsum
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import prepare, size
from manifoldnet.stats.components.covariance import tangent_covariance
from manifoldnet.stats.sample import Points, as_tensor

Measure = Literal["volume", "tangent"]

_SINGULAR = "have a singular covariance: pass shrinkage='auto' or a lower rank, or give more points"


class TangentNormal(Law):
    """The wrapped normal distribution: exp(loc, v), where `to_coords(loc, v)` is normal.

    Give `scale`, with or without `factor`, or else give `covariance`.

    `log_prob` counts only the shortest tangent that leads to a point, so it omits the mass beyond
    the cut locus. It includes the factor by which exp changes volume. That factor has a closed form
    on spheres, Grassmannians, rotations, poses, planar landmarks, skeletons, SPD matrices,
    hyperbolic and flat spaces, and their products. Elsewhere it takes 2 dim evaluations of exp and
    log for each value, and is limited to dim ≤ 256. Only its first derivative is reliable.

    Args:
        manifold: Where the points lie.
        loc: The centre (..., *shape).
        scale: The standard deviation (...) of each coordinate.
        factor: A matrix F (..., dim, k), which makes the covariance scale² I + F Fᵀ. No dim x dim
            matrix is formed.
        covariance: A full covariance (..., dim, dim).
        measure: "tangent" omits the volume factor, so that `log_prob` is the ordinary normal
            density of the logarithms.
        validate_args: Whether to check values, as described in `Law`.

    Examples:
        >>> north = torch.tensor([0.0, 0.0, 1.0])
        >>> normal = mn.distributions.TangentNormal(mn.Sphere(3), north, scale=0.1)
        >>> normal.log_prob(north).exp()  # 1 / (2π scale²)
        tensor(15.9155)
    """

    has_rsample = True
    loc: Tensor
    scale: Tensor | None = None
    factor: Tensor | None = None
    covariance: Tensor | None = None

    def __init__(
        self,
        manifold: Manifold,
        loc: Points,
        scale: Points | None = None,
        *,
        factor: Points | None = None,
        covariance: Points | None = None,
        measure: Measure = "volume",
        validate_args: bool | None = None,
    ) -> None:
        if (scale is None) == (covariance is None) or (scale is None and factor is not None):
            raise ValueError("give scale, with or without a factor, or else covariance")
        require_one_of("measure", measure, get_args(Measure))
        loc = as_tensor(loc)
        (point,) = prepare(manifold, ["loc"], [loc])
        if loc.element_size() < 4:
            point = manifold.project(point)
        spread = {"scale": (scale, 0), "factor": (factor, 2), "covariance": (covariance, 2)}
        given = {k: (real_like(t, point), axes) for k, (t, axes) in spread.items() if t is not None}
        dim, self.measure = manifold.dim, measure
        for name, (tensor, axes) in given.items():
            columns = dim if name == "covariance" else "k"
            if axes and (tensor.shape[-2:-1] != (dim,) or columns not in ("k", tensor.shape[-1])):
                raise ValueError(
                    f"{name} has shape {tuple(tensor.shape)}, "
                    f"but {manifold} needs (..., {dim}, {columns})"
                )
        super().__init__(manifold, validate_args, loc=(point, len(manifold.shape)), **given)

    @classmethod
    def fit(
        cls,
        manifold: Manifold,
        points: Points,
        weights: Points | None = None,
        *,
        rank: int | None = None,
        shrinkage: float | Literal["auto"] = 0.0,
        measure: Measure = "volume",
    ) -> "TangentNormal":
        """Put `loc` at the Karcher mean, and take the maximum-likelihood covariance there.

        A full covariance needs more points than dimensions. With fewer, give `rank` or `shrinkage`.

        Args:
            manifold: Where the points lie.
            points: The sample (..., N, *shape).
            weights: Non-negative weights (..., N).
            rank: Keep this many principal axes, and one variance for all others. 0 is isotropic.
            shrinkage: The share, from 0 to 1, of the isotropic covariance with the same total
                variance. "auto" takes the oracle approximating shrinkage of Chen et al. (2010).
            measure: As in the constructor.

        Returns:
            The fitted distribution. It is in float64 if float32 could not hold the variances.
        """
        if shrinkage != "auto" and (isinstance(shrinkage, str) or not 0 <= shrinkage <= 1):
            raise ValueError(f"shrinkage must be 'auto' or between 0 and 1, not {shrinkage!r}")
        points, weights = fitting_sample(manifold, points, weights)
        count, dim, eps = weights.shape[-1], manifold.dim, torch.finfo(weights.dtype).eps
        with full_precision(points):
            spread = tangent_covariance(manifold, points, weights, correction=0)
            level = spread.trace() / dim
            flat = manifold.translation_mask()
            if flat.any() and not (points.is_mps or has_room(level.to(weights.dtype))):
                options: dict[str, Any] = {"rank": rank, "shrinkage": shrinkage, "measure": measure}
                return cls.fit(manifold, widen(points), weights, **options)
            steps = manifold.largest(points.diff(dim=manifold.sample_axis).abs()).sum(-1)
            refuse((steps == 0) | (level == 0), "points", "all coincide: add others")
            share = _oracle_share(spread.factor, weights) if shrinkage == "auto" else shrinkage
            share = real_like(share, level).expand_as(level)
            kept = (1 - share)[..., None, None]

            if rank is None and count > dim:
                covariance = kept * spread.matrix()
                covariance = covariance + (share * level)[..., None, None] * identity(covariance)
                pivots = cholesky(widen(covariance))[0].diagonal(0, -2, -1).square()
                sizes2 = level[..., None]
                if flat.all():  # such coordinates round apart, so each may have its own unit
                    sizes2 = manifold.to_coords(spread.mean, spread.mean).square()
                floor = 16 * eps * covariance.diagonal(0, -2, -1) + (16 * eps) ** 2 * sizes2
                refuse(~(pivots > floor).all(-1), "points", _SINGULAR)
                return cls(manifold, spread.mean, covariance=covariance, measure=measure)

            if rank is None:
                rest, factor = torch.zeros_like(level), spread.factor.mT
            elif size("rank", rank, 0, min(count, dim) - 1) == 0:
                return cls(manifold, spread.mean, level.sqrt(), measure=measure)
            else:
                variances, axes = spread.principal(rank)
                left = spread.factor - matmul(matmul(spread.factor, axes.mT), axes)
                rest = left.square().sum((-2, -1)) / (dim - rank)
                factor = axes.mT * (variances - rest.unsqueeze(-1)).relu().sqrt().unsqueeze(-2)
            variance = rest.lerp(level, share)
            refuse(variance <= eps * level, "points", _SINGULAR)
            factor = factor * kept.sqrt()
            return cls(manifold, spread.mean, variance.sqrt(), factor=factor, measure=measure)

    @property
    def mode(self) -> Tensor:
        """`loc`. It is the mode of the points too, unless the distribution is very wide."""
        return self.loc.expand(*self.batch_shape, *self.event_shape)

    def _log_prob(self, value: Tensor) -> Tensor:
        manifold, loc = self.manifold, self.loc
        v = manifold.log(loc, value)
        if self.covariance is not None:
            lower, inverse = cholesky(self.covariance)
            square = _times(inverse, manifold.to_coords(loc, v)).square().sum(-1)
            log_scales = lower.diagonal(0, -2, -1).log().sum(-1)
        else:
            assert self.scale is not None
            log_scales = manifold.dim * self.scale.log()
            if self.factor is None:
                square = manifold.wide_square(loc, v, v, of="inner")
                square = (square / self.scale / self.scale).to(v.real.dtype)
            else:
                c = manifold.to_coords(loc, v) / self.scale.unsqueeze(-1)
                square, extra = _low_rank(c, self.factor / self.scale[..., None, None])
                log_scales = log_scales + extra
        log_prob = -0.5 * square - (log_scales + manifold.dim / 2 * math.log(2 * math.pi))
        return log_prob - manifold.log_volume(loc, v) if self.measure == "volume" else log_prob

    def _draw(self, batch: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
        c = normal((*batch, self.manifold.dim), self.loc, generator)
        if self.covariance is not None:
            c = _times(cholesky(self.covariance)[0], c)
        if self.scale is not None:
            c = c * self.scale.unsqueeze(-1)
        if self.factor is not None:
            latent = normal((*batch, self.factor.shape[-1]), self.loc, generator)
            c = c + _times(self.factor, latent)
        return self.manifold.exp(self.loc, self.manifold.from_coords(self.loc, c))

    def _check_parameters(self) -> None:
        self.manifold.validate(self.loc, "loc", allow_nan=True)
        if self.scale is not None:
            refuse(self.scale <= 0, "scale", "is not positive: pass it through softplus")
        if self.covariance is not None:
            matrix = self.covariance.detach()
            failed = cholesky(matrix)[0][..., -1, -1].isnan() & ~matrix.isnan().any((-2, -1))
            refuse(failed, "covariance", "is not positive definite: add a multiple of the identity")


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    """Without one copy of the matrix for each vector, which `@` would make for batched ones."""
    return einsum("...ij,...j->...i", matrix.to(vector.dtype), vector)


def _low_rank(c: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
    """cᵀ(I + FFᵀ)⁻¹c and half the log determinant.

    The first is the least |c - Fz|² + |z|², which unlike Woodbury's form has nothing to cancel.
    """
    wide = widen(factor)
    lower, inverse = cholesky(gram(wide) + identity(wide))
    z = _times(matmul(matmul(wide, inverse.mT), inverse).mT, c)
    square = (c - _times(factor, z)).square().sum(-1) + z.square().sum(-1)
    return square, lower.diagonal(0, -2, -1).log().sum(-1).to(c.dtype)


def _oracle_share(factor: Tensor, weights: Tensor) -> Tensor:
    """For the covariance factorᵀ factor, by way of the smaller of its two Gram matrices."""
    count, dim = factor.shape[-2:]
    unit = factor / factor.norm(dim=(-2, -1), keepdim=True)
    energy = gram(unit if dim < count else unit.mT).square().sum((-2, -1))
    effective = 1 / weights.square().sum(-1)
    return ((energy + 1) / ((effective + 1) * (energy - 1 / dim).relu())).clamp_max(1)
