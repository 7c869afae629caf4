"""Optical flow from OpenCV, torchvision or any callable."""

import numbers
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from manifoldnet._core.blocks import block_length
from manifoldnet._core.color import LUMA
from manifoldnet.flow.alignment import align, motion_flow, motion_matrix, opencv
from manifoldnet.flow.checks import as_flow, as_images
from manifoldnet.flow.refinement import without_sliding
from manifoldnet.flow.warping import compose, sharp_warp, smooth, stays_inside
from manifoldnet.manifolds.arguments import size

Solver = Callable[[Tensor, Tensor], Tensor]
"""Two batches of images (B, C, H, W) in [0, 1] -> the flows (B, 2, H, W) from first to second."""

# OpenCV checks none of these. Its patches have 8 pixels, and it indexes a padded image in 16 bits.
_PATCH, _MOST_SMOOTHNESS, _MOST_REFINEMENTS, _LONGEST_SIDE = 8, 1e6, 10_000, 32_000
_AFFINE = 6  # coordinates
_HELPFUL = 0.7  # an affine motion serves as the start if it leaves less than this of the residual
_LEAST_OVERLAP = 0.2
_BETTER = 1.25  # a ratio of RMS residuals
_ROUNDING = 0.4  # the squared shift, in pixels, that rounding the place of an edge may cause
_VISIBLE = 0.03  # a residual, as a share of the range of the images


@dataclass(frozen=True)
class DIS:
    """The default flow solver: an affine alignment, then OpenCV's dense inverse search.

    The dense search (Kroeger et al. 2016) runs on grey levels, down to single pixels, and ends with
    a variational refinement. It starts from the affine motion if that reduces the residual. Along
    a straight edge without texture, the flow is then interpolated from the corners nearby. If the
    dense flow fits no better than the affine one, the affine one is returned.

    It runs on the CPU, on `torch.get_num_threads()` pairs at once, and returns the flows on the
    images' device. Images may have up to 32,000 pixels a side. There is no gradient.

    Args:
        stride: Pixels between patches, from 1 to 8. A smaller stride is slower and finer.
        smoothness: The weight of smoothness in the variational refinement, from 0 to 1e6.
        refinements: Iterations of the variational refinement, from 0 to 10,000.
    """

    stride: int = 3
    smoothness: float = 20
    refinements: int = 5

    def __post_init__(self) -> None:
        size("stride", self.stride, most=_PATCH)
        size("refinements", self.refinements, 0, _MOST_REFINEMENTS)
        smoothness = self.smoothness
        if not (
            isinstance(smoothness, numbers.Real) and 0 <= float(smoothness) <= _MOST_SMOOTHNESS
        ):
            raise ValueError(
                f"smoothness must be between 0 and {_MOST_SMOOTHNESS:g}, not {smoothness!r}"
            )

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        a, b = _as_pairs(a, b)
        size("the longer side of the images", max(a.shape[-2:]), most=_LONGEST_SIDE)
        gray = gray_pairs(a, b)
        coords = torch.from_numpy(align(gray.numpy(), _AFFINE, rough=True)[0]).float()
        affine = motion_flow(motion_matrix(coords), *a.shape[-2:])
        # A motion that leaves hardly any overlap would fit any two images.
        affine = affine.where(_mean(stays_inside(affine).float()) > _LEAST_OVERLAP, 0)
        first, second = gray.split(1, 1)
        moved, inside = sharp_warp(second, affine), stays_inside(affine)
        misfit = _misfit(first, moved, inside)
        helps = _mean(misfit) < _HELPFUL**2 * _mean(_misfit(first, second, inside))
        levels = (255 * torch.cat([first, moved.where(helps, second)], 1)).round().byte()
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            rest = torch.from_numpy(np.stack(list(pool.map(self._solve, levels.numpy()))))
        dense = compose(without_sliding(rest, first), affine * helps)
        # A dense flow also fits noise, so it must be clearly better: overall, or in some patch.
        left = _misfit(first, sharp_warp(second, dense), stays_inside(dense))
        misfit = (misfit - _jaggedness(gray)).clamp_min(0)
        better = _mean(misfit) > _BETTER**2 * _mean(left)
        better |= (misfit - 4 * left).amax((2, 3), True) > _VISIBLE**2
        return dense.where(better, affine).to(a)

    def _solve(self, pair: np.ndarray) -> np.ndarray:
        cv2 = opencv()
        solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        solver.setFinestScale(0)
        solver.setPatchStride(self.stride)
        solver.setVariationalRefinementIterations(self.refinements)
        solver.setVariationalRefinementAlpha(self.smoothness)
        solver.setVariationalRefinementDelta(15)  # the weight of constant brightness
        solver.setVariationalRefinementGamma(5)  # and of a constant gradient
        # A margin lets patches follow content to the border, and gives tiny images a pyramid.
        side = min(pair.shape[1:])
        margin = max(8, min(32, side // 4), (41 - side) // 2)
        a, b = np.pad(pair, [(0, 0), (margin, margin), (margin, margin)], "edge")
        flow = solver.calc(a, b, None)  # type: ignore[call-overload]
        return np.ascontiguousarray(flow[margin:-margin, margin:-margin].transpose(2, 0, 1))


def _as_pairs(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """What a solver takes, checked, as it may be called by itself."""
    a, b = as_images(a, "a"), as_images(b, "b")
    if a.ndim != 4 or a.shape != b.shape or not len(a):
        raise ValueError(
            f"a solver needs two batches (B, C, H, W) of one shape, not {tuple(a.shape)} and "
            f"{tuple(b.shape)}: call optical_flow(a, b, solver), which takes any batch axes"
        )
    return a, b


def gray_pairs(a: Tensor, b: Tensor) -> Tensor:
    """Grey pairs (B, 2, H, W) on the CPU, each stretched from 0 to 1 so that 8 bits hold it."""
    pairs = torch.stack([a, b], 1).detach()
    gray = pairs[:, :, 0] if a.shape[1] == 1 else _gray(pairs)
    gray -= gray.amin((1, 2, 3), keepdim=True)
    gray /= gray.amax((1, 2, 3), keepdim=True).clamp_min(1e-6)
    return gray.to("cpu", torch.float32)


def _misfit(image: Tensor, copy: Tensor, mask: Tensor) -> Tensor:
    """The mean squared residual (B, 1, h, w) within `mask` of overlapping patches."""
    return _patches(smooth((image - copy) * mask).square())


def _jaggedness(gray: Tensor) -> Tensor | float:
    """The misfit that is due to edges which lie on whole pixels, as those of a binary mask do."""
    steps = [gray.diff(dim=-1).abs(), gray.diff(dim=-2).abs().mT]
    ramps = [(step[..., 1:] * step[..., :-1]).sum((1, 2, 3), True) for step in steps]
    squares = [step.square().sum((1, 2, 3), True) for step in steps]
    jagged = ramps[0] + ramps[1] < 0.05 * (squares[0] + squares[1])
    if not jagged.any():
        return 0.0
    down, across = torch.gradient(smooth(gray[:, :1]), dim=(-2, -1))
    return jagged * _ROUNDING * _patches(down * down + across * across)


def _patches(fields: Tensor) -> Tensor:
    return functional.avg_pool2d(fields, min(_PATCH, *fields.shape[-2:]), 4, ceil_mode=True)


def _mean(fields: Tensor) -> Tensor:
    return fields.mean((2, 3), True)


def _gray(pairs: Tensor) -> Tensor:
    """The luma of pairs (B, 2, 3, H, W) or, where colours are equally bright, the best channel."""
    luma = pairs.movedim(2, -1) @ pairs.new_tensor(LUMA)
    contrast, best = pairs.std((-2, -1)).mean(1).max(1)
    flat = luma.std((-2, -1)).mean(1) < 0.1 * contrast  # pure blue on black has 0.114
    return pairs[range(len(pairs)), :, best].where(flat[:, None, None, None], luma)


class RAFT(nn.Module):
    """torchvision's RAFT network as a flow solver, batched on the device of the images.

    It is tested with random weights only, so its accuracy has not been measured here.

    Args:
        model: A torchvision RAFT. None means `raft_large`, whose weights torchvision downloads.
        updates: The number of recurrent updates of the flow.
    """

    def __init__(self, model: nn.Module | None = None, updates: int = 12) -> None:
        super().__init__()
        self.updates = size("updates", updates)
        if model is None:
            from torchvision.models.optical_flow import raft_large

            model = raft_large(weights="DEFAULT")
        self.model = model.eval()

    @torch.no_grad()
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """The flows (B, 2, H, W) from images a to b (B, C, H, W)."""
        a, b = _as_pairs(a, b)
        height, width = a.shape[-2:]
        # The network takes colour in [-1, 1], with sides that are multiples of 8 from 128 up.
        right, below = (max(128 - side, -side % 8) for side in (width, height))
        first, second = (
            functional.pad(2 * x.float() - 1, [0, right, 0, below], "replicate").expand(
                -1, 3, -1, -1
            )
            for x in (a, b)
        )
        flows = self.model.to(a.device)(first, second, num_flow_updates=self.updates)[-1]
        return flows[..., :height, :width].to(a)


def optical_flow(
    a: Tensor, b: Tensor, solver: Solver | None = None, *, start: Tensor | None = None
) -> Tensor:
    """The flow f with a(p) = b(p + f(p)): the logarithm of an image manifold.

    Nothing checks that the flow is right. Use `match` for that.

    Args:
        a: Images (..., C, H, W), grey or color, from 0 to 1.
        b: Images of the same size. Batch axes broadcast with those of `a`.
        solver: A callable from two batches (B, C, H, W) to flows (B, 2, H, W); None means `DIS()`.
        start: A rough flow (..., 2, H, W). The solver then finds only the remaining motion.

    Returns:
        The flow (..., 2, H, W) on the pixels of `a`: x to the right and y down, in pixels.

    Examples:
        >>> a, b = mn.data.translating_disc(torch.tensor([[-2.0, 0], [2, 0]]), size=32)
        >>> round(mn.flow.optical_flow(a, b)[0, 16, 14].item(), 1)
        4.0
    """
    a = as_images(a, "a")
    b = as_images(b, "b", like=a)
    b = b.to(a.dtype)
    solve = DIS() if solver is None else solver

    def log(a: Tensor, b: Tensor, start: Tensor | None = None) -> tuple[Tensor]:
        if start is not None:
            return (compose(*log(a, sharp_warp(b, start).to(a.dtype)), start),)
        if not len(a):
            return (a.new_zeros(0, 2, *a.shape[-2:]),)
        flows = as_flow(solve(a, b), "the solver's flow", a)
        if flows.shape[:-3] != a.shape[:1]:
            raise ValueError(
                f"the solver's flow has shape {tuple(flows.shape)}: return one for each of the "
                f"{len(a)} pairs, as (B, 2, H, W)"
            )
        return (flows,)

    return in_image_blocks(log, a, b, *([] if start is None else [as_flow(start, "start", a)]))[0]


def in_image_blocks(routine: Callable[..., Any], *fields: Tensor) -> list[Tensor]:
    """The outputs of `routine` on blocks (B, C, H, W) of fields, whose batch axes broadcast."""
    if all(each.ndim == 3 for each in fields):
        return [part[0] for part in routine(*(each[None] for each in fields))]
    alike = all(each.shape[:-3] == fields[0].shape[:1] for each in fields)
    if alike and len(fields[0]) <= block_size(fields[0]):
        return list(routine(*fields))
    batch = torch.broadcast_tensors(*(each[..., 0, 0, 0] for each in fields))[0].shape
    flat = (each.expand(*batch, -1, -1, -1).reshape(-1, *each.shape[-3:]) for each in fields)
    length, outputs = block_size(fields[0]), list[Tensor]()
    for number, block in enumerate(zip(*(each.split(length) for each in flat), strict=True)):
        parts = routine(*block)
        outputs = outputs or [part.new_empty(batch.numel(), *part.shape[1:]) for part in parts]
        for output, part in zip(outputs, parts, strict=True):
            output[number * length : (number + 1) * length] = part
    return [output.reshape((*batch, *output.shape[1:])) for output in outputs]


def block_size(images: Tensor) -> int:
    """How many such images to work on at once: on a CPU, at least one for each thread."""
    pixels = images.shape[-2:].numel()
    if not images.is_cpu:
        return block_length(images, 32, pixels)  # with room for a network
    return max(torch.get_num_threads(), block_length(images, 8, pixels))
