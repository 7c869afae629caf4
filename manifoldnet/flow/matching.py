"""Flows in both directions, whether to trust them, and the distance that they give."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from manifoldnet._core.blocks import block_length
from manifoldnet.flow.checks import as_images
from manifoldnet.flow.solvers import Solver, in_image_blocks, optical_flow
from manifoldnet.flow.warping import compose, smooth, stays_inside, warp
from manifoldnet.linalg import safe_sqrt, widen

_PIXELS = (-3, -2, -1)
_FAINTEST = 1e-3  # images with less contrast than this are blank


class Tolerance(NamedTuple):
    """The limits within which a `Match` is accepted.

    Attributes:
        warp_error: The largest RMS residual on visible pixels, over the image's standard deviation.
        occluded: The largest share of the edges that may be hidden in the other image.
    """

    warp_error: float = 0.25
    occluded: float = 0.35


class Match(NamedTuple):
    """The flows between images a and b, and the evidence for them.

    Attributes:
        forward: (..., 2, H, W), the flow from a to b.
        backward: (..., 2, H, W), the flow from b to a.
        visible: (..., 2, H, W), the masks of the pixels of a and of b that the other image shows.
        warp_error: (...), the RMS residual of the warps on visible pixels, after a 3 x 3 blur, over
            the image's standard deviation.
        occluded: (...), the share of the edges that are not visible.
        distance: (...), the RMS length of both flows, in pixels, on edges where they agree.
        accepted: (...), whether `warp_error` and `occluded` are within the tolerance.
    """

    forward: Tensor
    backward: Tensor
    visible: Tensor
    warp_error: Tensor
    occluded: Tensor
    distance: Tensor
    accepted: Tensor


def match(
    a: Tensor, b: Tensor, solver: Solver | None = None, tolerance: Tolerance | None = None
) -> Match:
    """Solve the flows in both directions, and check them against each other and the images.

    A pixel is visible if it stays in the frame, and if the two flows bring it back to within about
    a pixel or a fifth of its motion. Averages weigh each pixel by the strength of its edge, less
    the level of the noise, because a flow is only a guess where the image is flat.

    Args:
        a: Images (..., C, H, W), grey or color, from 0 to 1.
        b: Images of the same size. Batch axes broadcast with those of `a`.
        solver: A callable from two batches (B, C, H, W) to flows (B, 2, H, W); None means `DIS()`.
        tolerance: The limits within which a pair of flows is accepted; None means `Tolerance()`.

    Returns:
        Both flows, the visible pixels, the errors and the distance of each pair.

    Examples:
        >>> a, b = mn.data.translating_disc(torch.tensor([[-2.0, 0], [2, 0]]), size=32)
        >>> mn.flow.match(a, torch.stack([b, torch.rand_like(b)])).accepted.tolist()
        [True, False]
    """
    a = as_images(a, "a")
    work = functools.partial(_match, solver=solver, most=tolerance or Tolerance())
    return Match(*in_image_blocks(work, a, as_images(b, "b", like=a)))


def _match(a: Tensor, b: Tensor, solver: Solver | None, most: Tolerance) -> Match:
    images = torch.stack([a, b])
    flows = optical_flow(images, images.flip(0), solver)
    squares = flows.square().sum(-3, keepdim=True)
    missed = compose(flows, flows.flip(0)).square().sum(-3, keepdim=True)
    returned = comes_back(missed, squares)
    visible = stays_inside(flows) & returned
    weights = edge_weights(images)
    occluded = (weights * ~visible).sum(_PIXELS).mean(0)
    error = warp_error(images, warp(images.flip(0), flows), visible).mean(0)
    # Edges that leave the frame move furthest, so leaving them out would shorten a rotation.
    length = safe_sqrt(_average(squares, weights * returned).mean(0))
    accepted = (error <= most.warp_error) & (occluded <= most.occluded)
    return Match(
        flows[0], flows[1], torch.cat(visible.unbind(), -3), error, occluded, length, accepted
    )


def comes_back(missed: Any, moved: Any) -> Any:
    """Whether two flows return a pixel, from the squares of what they miss by and of its motion."""
    return missed < 1 + 0.04 * moved


def distance(
    a: Tensor, b: Tensor, solver: Solver | None = None, tolerance: Tolerance | None = None
) -> Tensor:
    """How far the edges move between two images: the RMS length of the flows that `match` finds.

    Args:
        a: Images (..., C, H, W), grey or color, from 0 to 1.
        b: Images of the same size. Batch axes broadcast with those of `a`.
        solver: A callable from two batches (B, C, H, W) to flows (B, 2, H, W); None means `DIS()`.
        tolerance: The limits within which a pair of flows is accepted; None means `Tolerance()`.

    Returns:
        Distances (...) in pixels. They are infinite where the flows are not accepted.

    Examples:
        >>> a, b = mn.data.translating_disc(torch.tensor([[-2.0, 0], [2, 0]]), size=32)
        >>> round(mn.flow.distance(a, b).item(), 1)
        4.0
    """
    found = match(a, b, solver, tolerance)
    return torch.where(found.accepted, found.distance, torch.inf)


def edge_weights(images: Tensor) -> Tensor:
    """Weights (..., 1, H, W) that sum to 1 and lie on edges: elsewhere a flow is only a guess."""
    slopes = torch.gradient(smooth(images.detach()), dim=(-2, -1))
    strength = (slopes[0].square() + slopes[1].square()).sum(-3, keepdim=True).sqrt()
    # On a plain background, the median is that of the noise.
    values = strength.flatten(-3)[..., None, None, None, :]
    floor = torch.minimum(2 * values[..., ::7].median(-1).values, values.amax(-1) / 4)
    strength = (strength - floor).clamp_min(0) + 1e-9
    return strength / strength.sum(_PIXELS, keepdim=True)


def flow_norm(flow: Tensor, weights: Tensor) -> Tensor:
    """The RMS length of a flow under `edge_weights`."""
    return safe_sqrt((flow.square() * weights).sum(_PIXELS))


def warp_error(image: Tensor, copy: Tensor, mask: Tensor) -> Tensor:
    """The RMS difference within `mask` over the contrast, after a blur that forgives noise."""
    squares = smooth(image - copy).square().mean(-3, keepdim=True)
    contrast = (image - image.mean((-2, -1), keepdim=True)).square().mean(_PIXELS)
    return safe_sqrt(_average(squares, mask) / contrast.clamp_min(_FAINTEST**2))


def thumbnails(images: Tensor) -> Tensor:
    """Blurred vectors, whose distances saturate later than those of pixels: to pick candidates."""
    sides = min(images.shape[-2], 24), min(images.shape[-1], 24)
    return smooth(functional.adaptive_avg_pool2d(images, sides), 2).flatten(1)


def pixel_distances(images: Tensor, others: Tensor) -> Tensor:
    """The Euclidean distances (N, M) between two batches; doubles keep those of near copies."""
    rows, columns = images.flatten(1), others.flatten(1)
    table = rows.new_empty(len(rows), len(columns))
    length = min(block_length(rows, rows.shape[1]), math.isqrt(block_length(rows)))
    for i, j in itertools.product(*(range(0, count, length) for count in table.shape)):
        down, across = slice(i, i + length), slice(j, j + length)
        table[down, across] = torch.cdist(widen(rows[down]), widen(columns[across]))
    return table


def _average(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(_PIXELS) / (weights.sum(_PIXELS) + 1e-12)
