"""Corrections to a dense flow, and to the brightness of what it warps."""

import torch
from torch import Tensor
from torch.nn import functional

from manifoldnet.flow.warping import compose, pixel_grid, smooth

_WINDOW, _WIDE = 2, 8  # passes of the blur, over pixels and over cells
_CELL = 4  # pixels along a side
_FAINT = 0.004  # a slope of one grey level in 8 bits
_CURVED, _STRAIGHT = 0.88, 0.97
_MOST_GAIN = 4.0
_RIDGE = 1e-4


def nudge(images: Tensor, copies: Tensor, flows: Tensor) -> Tensor:
    """`flows` (..., 2, H, W), by which `copies` were warped, after one step towards `images`.

    It is a damped Lucas-Kanade step on all channels. It moves edges only across themselves, and
    leaves flat regions as they are.
    """
    down, across = torch.gradient((images + copies).detach() / 2, dim=(-2, -1))
    misses = (images - copies).detach()
    products = [(across, across), (across, down), (down, down), (across, misses), (down, misses)]
    sums = torch.stack([(p * q).sum(-3) for p, q in [*products, (misses, misses)]])
    xx, xy, yy, x, y, squares = smooth(sums, _WINDOW)
    # As in Thirion's demons, the residual itself bounds the step.
    damping = 0.1 * squares + 0.05 * (xx + yy) + 0.005 * (xx + yy).amax((-2, -1), True) + 1e-9
    return compose(_solve(xx + damping, xy, yy + damping, x, y), flows)


def without_sliding(flows: Tensor, gray: Tensor) -> Tensor:
    """`flows` (B, 2, H, W) of grey images, corrected along straight edges, where they are noise.

    The motion along such an edge is taken from the corners nearby. Without any, it is zero.
    """
    down, across = torch.gradient(smooth(gray[:, 0]), dim=(-2, -1))
    scale = (down * down + across * across + _FAINT**2).rsqrt()  # faint texture counts too
    down, across, (u, v) = down * scale, across * scale, flows.unbind(1)
    normal, energy = across * u + down * v, across * across + down * down
    fields = [energy, across * across, across * down, across * normal, down * normal]
    cells = functional.avg_pool2d(
        torch.stack([*fields, energy * u, energy * v], 1), _CELL, ceil_mode=True
    )
    # Lucas and Kanade's least squares in a wide window, which see only the motion across edges.
    energy, xx, xy, x, y = smooth(cells[:, :5], _WIDE).unbind(1)
    wide = _solve(xx + 0.05 * energy + 1e-9, xy, 1.05 * energy - xx + 1e-9, x, y)
    near = smooth(cells)
    energy, near = near[:, :1], near[:, 1:] / (near[:, :1] + 1e-9)
    cos, sin = 2 * near[:, :1] - 1, 2 * near[:, 1:2]  # of twice the angle of the edge's normal
    straight = torch.hypot(cos, sin)  # 1 for stripes, 0 for a corner
    share = ((straight - _CURVED) / (_STRAIGHT - _CURVED)).clamp(0, 1) * (energy > 1e-4)
    x, y = (wide - near[:, 4:]).split(1, 1)
    along = torch.cat([x - cos * x - sin * y, y + cos * y - sin * x], 1) * share / 2
    along = functional.interpolate(along, scale_factor=_CELL, mode="bilinear")
    return flows + along[..., : flows.shape[-2], : flows.shape[-1]]


def _solve(xx: Tensor, xy: Tensor, yy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The solutions (..., 2, H, W) of a symmetric 2 x 2 system at each pixel."""
    return torch.stack([yy * x - xy * y, xx * y - xy * x], -3) / (xx * yy - xy * xy).unsqueeze(-3)


def fit_gains(images: Tensor, copies: Tensor) -> Tensor:
    """The factors (B, 1, H, W) of brightness that bring `copies` nearest to `images`.

    A factor is quadratic in a pixel's place, and linear in its brightness and chromaticity, so that
    the faces of an object may differ. So few numbers can draw no new edge, and change no hue.
    """
    grid = pixel_grid(copies)
    x, y = 2 * grid / grid[:, -1:, -1:] - 1
    level = copies.abs().mean(1, keepdim=True)
    place = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y])
    peak = level.amax((2, 3), True) + 1e-6
    chroma = (copies - level)[:, 1:] / (level + 0.02 * peak)
    terms = torch.cat([place.expand(len(copies), -1, -1, -1), level / peak, chroma], 1).flatten(2)
    energy = copies.square().sum(1, keepdim=True).flatten(2)
    ridge = (_RIDGE * energy.sum(2, keepdim=True) + 1e-12) * torch.eye(terms.shape[1]).to(terms)
    wanted = terms @ (copies * (images - copies)).sum(1).flatten(1)[..., None]
    weights = torch.linalg.solve((terms * energy) @ terms.mT + ridge, wanted)
    return (1 + weights.mT @ terms).view_as(level).clamp(1 / _MOST_GAIN, _MOST_GAIN)
