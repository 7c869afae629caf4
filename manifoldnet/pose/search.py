"""Least squares between images and renderings, over SO(3)."""

from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet.blocks import in_blocks
from manifoldnet.convergence import Estimate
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

    Steps follow the Riemannian gradient, in a metric that starts as the Fisher information and
    learns the rest of the curvature by BFGS. The residual is the length of the last step.
    """
    pixels, eye = images.shape[-1], torch.eye(3).to(widen(images))

    def with_gradient(rotations: Tensor, images: Tensor) -> Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            leaf = rotations.clone().requires_grad_()
            cost = misfit(render, leaf, images)
            if not cost.requires_grad:
                raise ValueError(
                    "render must be differentiable in the rotations: do not detach them"
                )
            (gradient,) = torch.autograd.grad(cost.sum(), leaf)
        tangent = ROTATIONS.riemannian_gradient(rotations, gradient)
        return torch.cat([cost.detach()[:, None], ROTATIONS.to_coords(rotations, tangent)], -1)

    x, state = rotations.clone(), in_blocks(with_gradient, SCRATCH * pixels, rotations, images)
    metric = information(render, x, pixels)
    metric = metric + (1e-3 * metric.amax((1, 2), keepdim=True) + 1e-30) * eye
    reach, residual = (torch.full_like(state[:, 0], _LONGEST_STEP) for _ in range(2))
    active = torch.arange(len(x), device=x.device)
    for _ in range(max_iter):
        step = -torch.linalg.solve(metric[active], state[active, 1:])
        step = step * (reach[active] / step.norm(dim=-1)).clamp_max(1)[:, None]
        trial = turned(x[active], step.to(x))
        new = in_blocks(with_gradient, SCRATCH * pixels, trial, images[active])
        change, length = new - state[active], step.norm(dim=-1)
        metric[active] = _bfgs(metric[active], step, change[:, 1:])
        better = change[:, 0] < 0
        x[active[better]], state[active[better]] = trial[better], new[better]
        reach[active] = torch.where(
            better, (2 * reach[active]).clamp_max(_LONGEST_STEP), length / 3
        )
        residual[active] = length
        active = active[length > tol]
        if not len(active):
            break
    return Estimate(ROTATIONS.project(x), residual <= tol, residual.to(x)), state[:, 0]


def _bfgs(metric: Tensor, step: Tensor, change: Tensor) -> Tensor:
    """With Powell's damping, which keeps the metric definite where the cost is not convex."""
    step, change = step.unsqueeze(-1), change.unsqueeze(-1)
    expected = metric @ step
    curvature = step.mT @ expected
    ratio = step.mT @ change / curvature
    change = expected.lerp(change, torch.where(ratio < 0.2, 0.8 / (1 - ratio), 1))
    update = change @ change.mT / (step.mT @ change) - expected @ expected.mT / curvature
    return metric + update.nan_to_num(0, 0, 0)
