"""Geodesics between two images."""

import functools
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet.flow.checks import as_images
from manifoldnet.flow.matching import Tolerance, match
from manifoldnet.flow.refinement import nudge
from manifoldnet.flow.solvers import Solver, in_image_blocks, optical_flow
from manifoldnet.flow.warping import invert, smooth, warp

Times = float | Sequence[float] | Tensor

# Two views that disagree in a third of their area still morph well; a lost flow is far beyond.
_LENIENT = Tolerance(warp_error=0.5, occluded=0.7)
_ROUNDS = 2
_DOUBTFUL = 0.15  # a difference of grey levels at which the two ends are wholly at odds


class FlowWarning(RuntimeWarning):
    """Optical flow failed for some of the images, so their results are missing or unreliable."""


def interpolate(
    a: Tensor,
    b: Tensor,
    t: Times = 0.5,
    solver: Solver | None = None,
    *,
    beyond: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Images on the geodesic from a to b, made by moving both towards each other and blending.

    It solves two flows, and four more for each time. Where the flows are unreliable, it gives a
    `FlowWarning`. `FlowGraph.interpolate` reaches such distant images by way of others.

    Args:
        a: Images (..., C, H, W), grey or color, from 0 to 1.
        b: Images of the same size. Batch axes broadcast with those of `a`.
        t: One or more fractions of the way, from 0 to 1.
        solver: A callable from two batches (B, C, H, W) to flows (B, 2, H, W); None means `DIS()`.
        beyond: The views before `a` and after `b`, in a sequence of equal steps. Points then move
            on parabolas instead of straight lines, which takes two more flows.

    Returns:
        Images (*t.shape, ..., C, H, W).

    Examples:
        >>> a, b = mn.data.translating_disc(torch.tensor([[-2.0, 0], [2, 0]]), size=32)
        >>> middle = mn.data.translating_disc(torch.zeros(2), size=32)
        >>> bool((mn.flow.interpolate(a, b) - middle).abs().mean() < 0.005)
        True
    """
    found = match(a, b, solver, _LENIENT)
    if (failed := ~found.accepted).any():
        warnings.warn(
            f"the flow between a{first_item(failed)} and b{first_item(failed)} is not reliable, so "
            "the images between them are not: go by way of nearer views, with FlowGraph",
            FlowWarning,
            stacklevel=2,
        )
    times = as_times(t, found.forward)
    bends = []
    if beyond is not None:
        if len(beyond) != 2:
            raise ValueError(f"beyond has {len(beyond)} views: give one before a and one after b")
        before, after = (as_images(view, "beyond", like=a) for view in beyond)
        bends = [
            found.forward + optical_flow(a, before, solver),
            found.backward + optical_flow(b, after, solver),
        ]
    shares = times.reshape(*times.shape, *[1] * found.forward.ndim)
    work = functools.partial(morph, solver)
    return in_image_blocks(work, a, b, found.forward, found.backward, shares, *bends)[0]


def morph(
    solver: Solver | None,
    a: Tensor,
    b: Tensor,
    forward: Tensor,
    backward: Tensor,
    t: Tensor,
    *bends: Tensor,
) -> tuple[Tensor]:
    """Images at times t (B, 1, 1, 1), given both flows and perhaps the accelerations at a and b."""
    # The whole motion, on the pixels of the new image: a is t of it back, and b the rest ahead.
    motion = (1 - t) * warp(forward, invert(t * forward, 3))
    motion = motion - t * warp(backward, invert((1 - t) * backward, 3))
    sag: Tensor | float = 0.0
    if bends:
        first, second = warp(bends[0], -t * motion), warp(bends[1], (1 - t) * motion)
        # Only what both ends agree on, so that a lost flow or a jolt at one of them bends nothing.
        agreed = first.clamp(second.clamp_max(0), second.clamp_min(0))
        sag = t * (1 - t) / 2 * smooth(agreed, 4)
    frames = []
    for done in range(_ROUNDS + 1):
        early, late = warp(a, sag - t * motion), warp(b, sag + (1 - t) * motion)
        frames.append(early.lerp(late, t.to(early)))
        if done < _ROUNDS:
            # Brought to the same time, both are half as deformed: a flow finds what they lack.
            ends = torch.stack([early, late])
            flows = optical_flow(ends, ends.flip(0), solver)
            ahead, back = nudge(ends, warp(ends.flip(0), flows), flows)
            rest = (ahead - back) / 2
            motion = rest + warp(motion, -t * rest).lerp(warp(motion, (1 - t) * rest), t.to(rest))
    frame = torch.stack(frames).mean(0)
    # Where the ends still disagree, the place of an edge is uncertain, and it is drawn softer.
    discord = smooth((early - late).detach().square().mean(-3, keepdim=True), 8).sqrt()
    softening = (discord / _DOUBTFUL).clamp_max(1) * 4 * t * (1 - t)
    return (frame.lerp(smooth(frame, 4), softening),)


def as_times(t: Times, like: Tensor) -> Tensor:
    """Shares from 0 to 1, as a tensor of the type of `like`."""
    times = torch.as_tensor(t, dtype=like.dtype, device=like.device)
    if not times.numel() or not ((times >= 0) & (times <= 1)).all():
        raise ValueError(f"t must be one or more shares from 0 to 1, not {t}")
    return times
