"""Convolution of points, with weighted means in place of sums (Chakraborty et al. 2020)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.nn.layers.pooling import KarcherPooling, MeanMethod

Sizes = int | Sequence[int]


class KarcherConv(nn.Module):
    """Convolution of points, with learnt weighted Karcher means in place of weighted sums.

    It maps `points` (..., in_channels, *grid, *shape) to (..., out_channels, *new_grid, *shape),
    with the grid sizes of torch's convolutions. It commutes with every isometry of the manifold
    (ManifoldNet; Chakraborty et al., 2020).

    Args:
        manifold: The manifold of the points.
        in_channels: The number of points at each position of the input.
        out_channels: The number of points at each position of the output.
        kernel_size: One number for a sequence, or one for each axis of a grid, such as (3, 3).
        stride: The step between windows, for all axes or for each.
        padding: How far windows reach past each end. Positions out there have no weight.
        method: As for `KarcherPooling`: `pairwise` is a fast approximation of the `exact` mean.

    Examples:
        >>> layer = mn.nn.KarcherConv(mn.Sphere(3), 1, 4, 3, method="pairwise")
        >>> layer(mn.Sphere(3).random(2, 1, 10)).shape
        torch.Size([2, 4, 8, 3])
    """

    def __init__(
        self,
        manifold: Manifold,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        method: MeanMethod = "exact",
    ) -> None:
        super().__init__()
        axes = max(1, len(kernel_size)) if isinstance(kernel_size, Sequence) else 1
        self.manifold, self.in_channels = manifold, size("in_channels", in_channels)
        self.kernel_size = _for_each_axis("kernel_size", kernel_size, axes, 1)
        self.stride = _for_each_axis("stride", stride, axes, 1)
        self.padding = _for_each_axis("padding", padding, axes, 0)
        if any(pad >= width for pad, width in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError("a window would hold padding alone: keep padding under kernel_size")
        window = in_channels * math.prod(self.kernel_size)
        self.pooling = KarcherPooling(
            manifold, window, size("out_channels", out_channels), method=method
        )

    def forward(self, points: Tensor) -> Tensor:
        shape = self.manifold.shape
        last = points.ndim - len(shape) - 1
        first = last - len(self.kernel_size)  # the axis of the channels
        ends_right = points.shape[last + 1 :] == shape
        if first < 0 or points.shape[first] != self.in_channels or not ends_right:
            axes = ", ".join(map(str, [self.in_channels, *["size"] * (last - first), *shape]))
            raise ValueError(f"points have shape {tuple(points.shape)}, but must be (..., {axes})")
        index = self._windows(points.shape[first : last + 1], points.device)
        windows = points.flatten(first, last).index_select(first, index.clamp_min(0).flatten())
        inside = index >= 0 if any(self.padding) else None
        return self.pooling(windows.unflatten(first, index.shape), inside).movedim(last, first)

    def _windows(self, sizes: torch.Size, device: torch.device) -> Tensor:
        """The flat places (*new_grid, window) that each window reads, with -1 for padding."""
        index = torch.arange(math.prod(sizes), device=device).reshape(sizes)
        ends = [pad for pad in reversed(self.padding) for _ in range(2)]
        index = nn.functional.pad(index, ends, value=-1)
        for axis, (width, step) in enumerate(zip(self.kernel_size, self.stride, strict=True), 1):
            if index.shape[axis] < width:
                raise ValueError(
                    f"the grid {tuple(sizes[1:])} is smaller than the kernel {self.kernel_size}: "
                    "add padding"
                )
            index = index.unfold(axis, width, step)
        axes = len(self.kernel_size)
        return index.movedim(0, axes).flatten(axes)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


def _for_each_axis(name: str, sizes: Sizes, axes: int, least: int) -> tuple[int, ...]:
    sizes = sizes if isinstance(sizes, Sequence) else [sizes] * axes
    if len(sizes) != axes:
        raise ValueError(f"{name} is {sizes}, but the grid has {axes} axes: give one for each")
    return tuple(size(name, each, least) for each in sizes)
