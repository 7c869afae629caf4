"""Inference on SO(3) for the model image = render(R) + white normal noise, with R uniform.

This is the setting of Grenander, Miller and Srivastava (1998).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core import seeding
from manifoldnet._core.blocks import block_length, in_blocks
from manifoldnet._core.convergence import Estimate, first_item, warn_unconverged
from manifoldnet.linalg import full_precision, widen
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.rotations.quaternions import matrix_to_quaternion, quaternion_to_matrix
from manifoldnet.pose.grid import rotation_grid
from manifoldnet.pose.proposal import Proposal
from manifoldnet.pose.search import (
    RESTARTS,
    ROTATIONS,
    SCRATCH,
    Render,
    descend_from,
    information,
    misfit,
)
from manifoldnet.stats.sample import Points, as_tensor, normalized

_SEPARATION = 1 + 2 * math.cos(math.radians(30))  # as the trace of the turn between two starts
_WIDEST = 0.3  # radians: anything wider is left to the grid
_USUAL_TABLE, _LARGEST_TABLE = 2**26, 2**30  # numbers in all templates
_FEWEST_TEMPLATES, _MOST_TEMPLATES = 4096, 16384  # by default


class Posterior(NamedTuple):
    """What an image tells about the pose. Each entry has the batch axes of the images.

    Attributes:
        mean: The posterior mean projected onto SO(3), `(..., 3, 3)`. It has the least expected
            |R - estimate|² in the Frobenius norm.
        risk: That expected error `(...)`, from 0 to 6. Where it is small, it is about twice the
            squared angle in radians.
        mode: The maximum-likelihood rotation, `(..., 3, 3)`.
        log_evidence: log p(image | object), `(...)`, with the pose integrated out.
        effective_samples: The effective sample size of the integrals, `(...)`.
    """

    mean: Tensor
    risk: Tensor
    mode: Tensor
    log_evidence: Tensor
    effective_samples: Tensor


class PoseEstimator:
    """Finds the rotation of a known object in noisy images.

    The model is image = render(R) + white Gaussian noise, with R uniform on SO(3) (Grenander,
    Miller and Srivastava 1998). The estimator renders its templates once. For each image, the best
    templates that lie 30° apart start L-BFGS searches on SO(3). Four more searches start beside
    the best result, because a face seen edge on leaves a second minimum a few degrees away.

    Args:
        render: A differentiable function from rotations `(K, 3, 3)` to images `(K, ...)`.
        templates: The number of stored views, on `rotation_grid`. `None` takes 16,384, or as few
            as 4,096 for images of over 4,096 numbers. All views may hold 2³⁰ numbers together.
        starts: The number of searches from templates, at most 64. For a correct `log_evidence` at
            low noise, it must be at least the number of the object's symmetries.
        tol: A search stops when its step is under this angle, in radians.
        max_iter: The most steps of a search.
        dtype: That of the rotations given to `render`.
        device: Where the templates are kept and the work is done.

    Attributes:
        grid: The rotations of the templates, `(templates, 3, 3)`.
        image_shape: The shape of one image.

    Examples:
        >>> corners = torch.randn(3, 8)  # the "image" is a rotated point cloud
        >>> estimator = mn.pose.PoseEstimator(lambda r: r @ corners, templates=256, starts=1)
        >>> truth, images = estimator.simulate(2, noise=0.01)
        >>> mn.SO(3).dist(estimator.posterior(images, noise=0.01).mean, truth) < 0.02
        tensor([True, True])
    """

    def __init__(
        self,
        render: Render,
        *,
        templates: int | None = None,
        starts: int = 8,
        tol: float = 1e-3,
        max_iter: int = 100,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        self.render, self.tol, self.max_iter = render, tol, size("max_iter", max_iter)
        self.starts = size("starts", starts, most=64)
        probe = rotation_grid(1, dtype=dtype, device=device)
        with torch.no_grad(), full_precision(probe):
            self.image_shape = render(probe).shape[1:]
            self._pixels = self.image_shape.numel()
            if templates is None:
                affordable = _USUAL_TABLE // max(self._pixels, 1)
                templates = min(max(affordable, _FEWEST_TEMPLATES), _MOST_TEMPLATES)
            if size("templates", templates, 64) * self._pixels > _LARGEST_TABLE:
                raise ValueError(
                    f"{templates:,} templates of {self._pixels:,} numbers are over the limit of "
                    f"{_LARGEST_TABLE:,} in all: use fewer, or smaller images"
                )
            self.grid = rotation_grid(templates, dtype=dtype, device=device)
            views = in_blocks(render, SCRATCH * self._pixels, self.grid)
        self._views = widen(views).reshape(templates, -1)
        self._energies = torch.linalg.vector_norm(self._views, dim=-1).square()
        if not self._energies.isfinite().all():
            raise ValueError("render gave NaN or infinity: it must be finite for every rotation")

    @torch.no_grad()
    def maximum_likelihood(self, images: Points) -> Estimate:
        """Find the rotation whose rendering is nearest to each of `images` (..., *image_shape).

        Returns:
            `point` `(..., 3, 3)`, with `converged` and the last step's angle as `residual`.
        """
        batch, blocks = self._blocks(images, 1)
        with full_precision(self.grid):
            found = [self._search(block)[0] for block in blocks]
        return self._checked(Estimate(*_joined(found, batch)))

    @torch.no_grad()
    def posterior(
        self,
        images: Points,
        noise: float,
        *,
        samples: int = 32,
        generator: torch.Generator | None = None,
    ) -> Posterior:
        """Compute the posterior distribution of the pose, by multiple importance sampling.

        The templates resolve wide posteriors, and draws around the end of each search resolve
        narrow ones. All share one set of weights.

        Args:
            images: Floating-point images `(..., *image_shape)`, on the scale of `render`.
            noise: The standard deviation of each pixel.
            samples: The number of draws around the end of each search.
            generator: Seeds the draws.

        Returns:
            The mean, its expected error, the mode and the evidence of each image.
        """
        noise = _positive(noise)
        batch, blocks = self._blocks(images, size("samples", samples))
        with full_precision(self.grid):
            found = [self._integrate(block, noise, samples, generator) for block in blocks]
        self._checked(Estimate(*_joined([best for best, _ in found], batch)))
        return Posterior(*_joined([posterior for _, posterior in found], batch))

    @torch.no_grad()
    def simulate(
        self, count: int, noise: float, *, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Draw `count` uniform rotations (count, 3, 3), and return them with an image of each.

        `noise` is the standard deviation of each pixel, and `generator` seeds the draws.
        """
        like = self.grid
        poses = ROTATIONS.random(count, generator=generator, dtype=like.dtype, device=like.device)
        images = in_blocks(self.render, SCRATCH * self._pixels, poses)
        return poses, images + noise * seeding.noise(torch.randn, images.shape, images, generator)

    def hilbert_schmidt_bound(
        self, noise: float, trials: int = 256, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """Estimate the least mean |R - estimate|² that any estimator can have, from 0 to 6.

        It is the mean `risk` of `trials` images, simulated with this `noise` from `generator`.
        """
        _, images = self.simulate(size("trials", trials), noise, generator=generator)
        return self.posterior(images, noise, generator=generator).risk.mean()

    def _blocks(self, images: Points, samples: int) -> tuple[torch.Size, Sequence[Tensor]]:
        images = as_tensor(images)
        axes = images.ndim - len(self.image_shape)
        if axes < 0 or images.shape[axes:] != self.image_shape:
            raise ValueError(
                f"images has shape {tuple(images.shape)}, but render makes "
                f"{tuple(self.image_shape)}: put batch axes first, and match size and channels"
            )
        if not images.is_floating_point():
            raise TypeError(f"images holds {images.dtype}: convert it to the scale of render")
        flat = images.to(self.grid).reshape(*images.shape[:axes], self._pixels)
        if (bad := ~flat.isfinite().all(-1)).any():
            raise ValueError(f"images{first_item(bad)} holds NaN or infinity: drop or repair it")
        starts = self.starts + RESTARTS
        length = block_length(
            flat, max(starts * self._pixels, len(self.grid) + 9 * starts * samples)
        )
        return images.shape[:axes], flat.reshape(-1, self._pixels).split(length)

    def _search(self, images: Tensor) -> tuple[Estimate, Tensor, Tensor]:
        """The best fit, the end of each descent (B, K, 3, 3), and each template's misfit."""
        wide = widen(images)
        misfits = 0.5 * (wide.square().sum(-1, True) + self._energies) - wide @ self._views.mT
        open_, picks, grid = misfits, [], self.grid.flatten(1)
        for _ in range(self.starts):
            picks.append(open_.argmin(-1))
            open_ = open_.masked_fill(grid[picks[-1]] @ grid.mT > _SEPARATION, math.inf)
        starts = self.grid[torch.stack(picks, 1)]
        if not len(images):
            return Estimate(starts[:, 0], images[:, 0] > 0, images[:, 0]), starts, misfits
        return *descend_from(self.render, starts, images, self.tol, self.max_iter), misfits

    def _integrate(
        self, images: Tensor, noise: float, samples: int, generator: torch.Generator | None
    ) -> tuple[Estimate, Posterior]:
        best, modes, misfits = self._search(images)
        if not len(images):
            return best, Posterior(
                best.point, best.residual, best.point, misfits[:, 0], best.residual
            )
        precision = information(self.render, modes.flatten(0, 1), self._pixels) / noise**2
        precision = precision + torch.eye(3).to(precision) / _WIDEST**2
        proposal = Proposal.around(widen(modes), precision.view_as(modes))
        drawn = proposal.draw(samples, generator)
        poses = quaternion_to_matrix(drawn, True)
        owners = torch.arange(len(images), device=images.device).repeat_interleave(drawn.shape[1])
        fits = in_blocks(
            lambda rotations, rows: misfit(self.render, rotations, images[rows]),
            SCRATCH * self._pixels,
            poses.flatten(0, 1).to(modes),
            owners,
        )

        # Each point is weighted by the density of all the points together (the balance heuristic).
        grid = matrix_to_quaternion(widen(self.grid), True)
        grid = grid / grid.norm(dim=-1, keepdim=True)
        local = torch.cat([*map(proposal.density, (grid.expand(len(images), -1, -1), drawn))], 1)
        log_weights = -torch.cat([misfits, fits.view(len(images), -1)], 1) / noise**2
        log_weights -= (len(grid) + samples * local).log()
        weights = log_weights.softmax(-1)
        average = torch.einsum(
            "bk,kij->bij", weights[:, : len(grid)], quaternion_to_matrix(grid, True)
        )
        average += torch.einsum("bk,bkij->bij", weights[:, len(grid) :], poses)
        mean = ROTATIONS.project(average)
        risk = (6 - 2 * (mean * average).sum((-2, -1))).relu()
        evidence = log_weights.logsumexp(-1) - self._pixels * math.log(math.sqrt(math.tau) * noise)
        effective = 1 / weights.square().sum(-1)
        return best, Posterior(
            mean.to(modes), risk.to(modes), best.point, evidence, effective.to(modes)
        )

    @staticmethod
    def _checked(best: Estimate) -> Estimate:
        warn_unconverged("the pose search", best.converged, best.residual, "raise max_iter or tol")
        return best


def recognize(
    objects: Sequence[PoseEstimator],
    images: Points,
    noise: float,
    prior: Points | None = None,
    *,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Tell which object each image shows, by Bayes' rule with the pose integrated out.

    Args:
        objects: One estimator for each object. All render images of the same shape.
        images: Floating-point images `(..., *image_shape)`.
        noise: The standard deviation of each pixel.
        prior: A weight for each object. `None` makes them equally likely.
        generator: Seeds the integrals.

    Returns:
        P(object | image), `(..., len(objects))`.

    Examples:
        >>> a, b = torch.randn(2, 3, 8)  # the "images" are rotated point clouds
        >>> renders = [lambda r: r @ a, lambda r: r @ b]
        >>> objects = [mn.pose.PoseEstimator(f, templates=256, starts=1) for f in renders]
        >>> mn.pose.recognize(objects, b, noise=0.1).round(decimals=3)
        tensor([0., 1.])
    """
    if not objects:
        raise ValueError("objects is empty: give one PoseEstimator for each object")
    like = objects[0].grid
    prior = normalized(prior, len(objects), like, "prior")
    evidence = [each.posterior(images, noise, generator=generator).log_evidence for each in objects]
    return (torch.stack(evidence, -1) + prior.log()).softmax(-1).to(like)


def _positive(noise: float) -> float:
    if not 0 < float(noise) < math.inf:
        raise ValueError(
            f"noise must be positive, not {noise}: without any, use maximum_likelihood"
        )
    return float(noise)


def _joined(blocks: Sequence[Sequence[Tensor]], batch: torch.Size) -> list[Tensor]:
    columns = [torch.cat(column) for column in zip(*blocks, strict=True)]
    return [column.reshape((*batch, *column.shape[1:])) for column in columns]
