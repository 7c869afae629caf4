"""Least squares between images and renderings, over SO(3)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.convergence import Estimate
from manifoldnet._solvers.line_search import Problem, search, shortened
from manifoldnet.linalg import eigh, gram, widen
from manifoldnet.manifolds import SO

Render = Callable[[Tensor], Tensor]

ROTATIONS = SO(3)
RESTARTS = 4
_LONGEST_STEP, _HOP, _DIFFERENCE = 0.3, 0.15, 0.02  # radians
SCRATCH = 64  # about how many numbers a renderer holds for each pixel


def turned(rotations: Tensor, coords: Tensor) -> Tensor:
    return ROTATIONS.exp(rotations, ROTATIONS.from_coords(rotations, coords))


def misfit(render: Render, rotations: Tensor, images: Tensor) -> Tensor:
    """Half the squared distance of each rendering (K, 3, 3) from its image (K, pixels)."""
    return 0.5 * widen(render(rotations).flatten(1) - images).square().sum(-1)


def information(render: Render, rotations: Tensor, pixels: int) -> Tensor:
    """The Fisher information (K, 3, 3) at unit noise: JᵀJ, for J the derivative of the image."""

    def block(rotations: Tensor) -> Tensor:
        steps = _DIFFERENCE * torch.eye(4, 3).to(rotations)
        views = render(turned(rotations[:, None], steps).flatten(0, 1)).reshape(-1, 4, pixels)
        return gram(widen(views[:, :3] - views[:, 3:]).mT / _DIFFERENCE)

    return in_blocks(block, 4 * SCRATCH * pixels, rotations)


def descend_from(
    render: Render, starts: Tensor, images: Tensor, tol: float, max_iter: int
) -> tuple[Estimate, Tensor]:
    """The best fit to each image from starts (B, K, 3, 3), and all K + RESTARTS local ones.

    Where a face is seen edge on, the misfit has a ridge with a minimum on each side, a few degrees
    apart. So the search starts again around the best, along the axes that the image fixes least.
    """

    def from_each(starts: Tensor) -> list[Tensor]:
        copies = images.repeat_interleave(starts.shape[1], 0)
        ends, costs = _refine(render, starts.flatten(0, 1), copies, tol, max_iter)
        return [part.unflatten(0, starts.shape[:2]) for part in (*ends, costs)]

    rows, first = torch.arange(len(images), device=images.device), from_each(starts)
    leader = first[0][rows, first[-1].argmin(-1)]
    axes = eigh(information(render, leader, images.shape[-1])).vectors.mT[:, -RESTARTS // 2 :]
    second = from_each(turned(leader[:, None], _HOP * torch.cat([axes, -axes], 1).to(leader)))
    *ends, costs = (torch.cat(pair, 1) for pair in zip(first, second, strict=True))
    return Estimate(*[part[rows, costs.argmin(-1)] for part in ends]), ends[0]


def _refine(
    render: Render, rotations: Tensor, images: Tensor, tol: float, max_iter: int
) -> tuple[Estimate, Tensor]:
    """Descend from each rotation, and return where that ends and the misfit there.

    L-BFGS starts from the Fisher information. The residual is the length of the last step.
    """
    metric = information(render, rotations, images.shape[-1])
    metric += (1e-3 * metric.amax((1, 2), keepdim=True) + 1e-30) * torch.eye(3).to(metric)
    problem = _Fitting(render, images, tol)
    rows = torch.arange(len(images), device=images.device)
    far = metric.new_full(rows.shape, _LONGEST_STEP)
    at = problem.visit(rows, torch.linalg.inv_ex(metric).inverse, rotations, far)
    first = -problem.precondition(at, at.gradient)
    at = search(problem, at, first, torch.zeros_like(far), max_iter)
    residual = at.last_step.to(rotations)
    return Estimate(ROTATIONS.project(at.rotations), residual <= tol, residual), at.value


class _Place(NamedTuple):
    """Tangents are angular velocities in the axes of each rotation."""

    rows: Tensor
    covariance: Tensor
    rotations: Tensor
    last_step: Tensor
    value: Tensor
    gradient: Tensor


@dataclass
class _Fitting(Problem):
    render: Render
    images: Tensor
    tol: float

    def visit(self, rows: Tensor, covariance: Tensor, rotations: Tensor, step: Tensor) -> _Place:
        found = in_blocks(self._with_gradient, SCRATCH * self.images.shape[-1], rotations, rows)
        return _Place(rows, covariance, rotations, step, found[:, 0], found[:, 1:])

    def move(self, at: _Place, way: Tensor) -> _Place:
        trial = turned(at.rotations, way.to(at.rotations))
        return self.visit(at.rows, at.covariance, trial, way.norm(dim=-1))

    def going(self, at: _Place, way: Tensor) -> Tensor:
        return at.last_step > self.tol

    def stay(self, at: _Place, refused: _Place) -> _Place:
        return at._replace(last_step=refused.last_step)

    def precondition(self, at: _Place, v: Tensor) -> Tensor:
        return (at.covariance @ v.unsqueeze(-1)).squeeze(-1)

    def admit(self, at: _Place, way: Tensor) -> Tensor:
        return shortened(way, _LONGEST_STEP)

    def _with_gradient(self, rotations: Tensor, rows: Tensor) -> Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            leaf = rotations.clone().requires_grad_()
            cost = misfit(self.render, leaf, self.images[rows])
            if not cost.requires_grad:
                raise ValueError(
                    "render must be differentiable in the rotations: do not detach them"
                )
            (gradient,) = torch.autograd.grad(cost.sum(), leaf)
        tangent = ROTATIONS.riemannian_gradient(rotations, gradient)
        return torch.cat([cost.detach()[:, None], ROTATIONS.to_coords(rotations, tangent)], -1)
