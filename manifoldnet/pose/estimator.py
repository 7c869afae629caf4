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
from manifoldnet.distributions import TangentNormal
from manifoldnet.linalg import dot, full_precision, widen
from manifoldnet.manifolds.arguments import size
from manifoldnet.pose.grid import rotation_grid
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

_VOLUME = 8 * math.pi**2
_SEPARATION = 1 + 2 * math.cos(math.radians(30))  # as the trace of the turn between two starts
_WIDEST = 0.3  # radians: anything wider is left to the grid
_LARGEST_TABLE = 2**30


class Posterior(NamedTuple):
    """What an image tells of the pose. Each entry has the batch axes of the images."""

    mean: Tensor
    """The rotation with the least expected |R - estimate|² in the Frobenius norm."""
    risk: Tensor
    """That least value."""
    mode: Tensor
    """The maximum-likelihood rotation."""
    log_evidence: Tensor
    """log p(image | object), with the pose integrated out."""
    effective_samples: Tensor
    """How many equally weighted points the quadrature is worth."""


class PoseEstimator:
    """Finds the rotation of one object, given `render` from rotations (K, 3, 3) to images (K, ...).

    It renders `templates` views once. For each image, the `starts` best views that lie 30° apart
    are refined until a step is under `tol` radians. An object with more symmetries than `starts`
    needs more of them for a right `log_evidence` at low noise.
    """

    def __init__(
        self,
        render: Render,
        *,
        templates: int = 4096,
        starts: int = 8,
        tol: float = 1e-3,
        max_iter: int = 100,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        self.render, self.tol, self.max_iter = render, tol, size("max_iter", max_iter)
        self.grid = rotation_grid(size("templates", templates, 64), dtype=dtype, device=device)
        self.starts = size("starts", starts, most=64)
        with torch.no_grad(), full_precision(self.grid):
            self.image_shape = render(self.grid[:1]).shape[1:]
            self._pixels = self.image_shape.numel()
            if templates * self._pixels > _LARGEST_TABLE:
                raise ValueError(
                    f"{templates:,} templates of {self._pixels:,} numbers are over the limit of "
                    f"{_LARGEST_TABLE:,} in all: use fewer, or smaller images"
                )
            views = in_blocks(render, SCRATCH * self._pixels, self.grid)
        self._views = widen(views).reshape(templates, -1)
        self._energies = torch.linalg.vector_norm(self._views, dim=-1).square()
        if not self._energies.isfinite().all():
            raise ValueError("render gave NaN or infinity: it must be finite for every rotation")

    @torch.no_grad()
    def maximum_likelihood(self, images: Points) -> Estimate:
        """The rotation whose rendering is nearest to each of images (..., *image_shape)."""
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
        samples: int = 16,
        generator: torch.Generator | None = None,
    ) -> Posterior:
        """The posterior of the pose, where `noise` is the standard deviation of each pixel.

        The integrals run over the templates, which resolve wide posteriors, together with
        `samples` draws around the end of each descent, which resolve narrow ones.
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
        """Uniform rotations, and a noisy image of each."""
        like = self.grid
        poses = ROTATIONS.random(count, generator=generator, dtype=like.dtype, device=like.device)
        images = in_blocks(self.render, SCRATCH * self._pixels, poses)
        return poses, images + noise * seeding.noise(torch.randn, images.shape, images, generator)

    def hilbert_schmidt_bound(
        self, noise: float, trials: int = 256, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """The least mean |R - estimate|² of any estimator: the mean risk over simulated images.

        It rises from 0 to 6, and is about twice the mean squared angle where it is small.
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
        length = block_length(
            flat, self.starts + RESTARTS, max(samples * self._pixels, len(self.grid))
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
        # Twice Laplace's covariance, so that the proposal's tails are the heavier ones.
        covariance = 2 * torch.linalg.inv(precision).view_as(modes)
        proposal = TangentNormal(
            ROTATIONS, widen(modes), covariance=covariance, validate_args=False
        )
        drawn = proposal.sample((samples,), generator=generator).transpose(0, 1).flatten(1, 2)
        fits = in_blocks(
            lambda *pair: misfit(self.render, *pair),
            SCRATCH * self._pixels,
            drawn.flatten(0, 1).to(modes),
            images.repeat_interleave(drawn.shape[1], 0),
        )

        # Each point is weighted by the density of all the points together (the balance heuristic).
        nodes = torch.cat([widen(self.grid).expand(len(images), -1, -1, -1), drawn], 1)
        local = proposal.log_prob(nodes.transpose(0, 1).unsqueeze(2)).exp().sum(-1).mT
        log_weights = -torch.cat([misfits, fits.view(len(images), -1)], 1) / noise**2
        log_weights -= (len(self.grid) + samples * _VOLUME * local).log()
        weights = log_weights.softmax(-1)
        mean = ROTATIONS.project(torch.einsum("bk,bkij->bij", weights, nodes))
        risk = dot(weights, ROTATIONS.chordal_dist2(nodes, mean[:, None]), 1)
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
    """P(object | image), (..., len(objects)), from weights `prior` that are equal by default."""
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
