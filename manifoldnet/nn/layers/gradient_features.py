"""Features of images that need no training: histograms of gradients, and patterns among them.

The histograms follow Dalal and Triggs (2005). The patterns are whitened patches of the training
images' own histograms, used as filters as in Coates and Ng (2011).
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.dtypes import at_least_single
from manifoldnet.nn.layers.scaling import Layout, Scaling, channels_first

_SIDE, _CELLS, _BINS, _PATCH = 64, 16, 12, 5
_FINE, _COARSE, _PATTERN_GRID = 8, 4, 5
_SHARES = (0.2, 0.2, 0.6)  # of the variance, for those three grids
_FITTED = 128  # images
_TINY = 1e-12


class GradientFeatures(Scaling):
    """Image features that need no gradient training, for any head. Call `fit` first.

    The features are histograms of oriented gradients (Dalal and Triggs, 2005), and their responses
    to whitened patches of the training images' histograms (Coates and Ng, 2011). They ignore
    exposure and colour, and change little under small shifts. Images are first averaged down to at
    most 64 pixels a side.

    Args:
        input_shape: The shape of one image.
        layout: The order of its axes: `hw`, `chw` or `hwc`.
        patterns: The number of patches that serve as filters. Each gives 25 features, in addition
            to the 960 of the histograms.

    Examples:
        >>> images = torch.rand(4, 16, 16)
        >>> layer = mn.nn.GradientFeatures((16, 16), "hw", patterns=8)
        >>> layer.fit(images)
        >>> layer(images).shape
        torch.Size([4, 1160])
    """

    filters: Tensor
    thresholds: Tensor
    mean: Tensor
    weights: Tensor

    def __init__(
        self, input_shape: Sequence[int], layout: Layout = "chw", patterns: int = 256
    ) -> None:
        super().__init__()
        if layout not in ("hw", "chw", "hwc") or len(input_shape) != len(layout):
            raise ValueError(
                f"GradientFeatures takes images in the layout hw, chw or hwc, but shape "
                f"{tuple(input_shape)} is not {layout!r}: name the order of its axes"
            )
        if patterns < 1:
            raise ValueError(f"patterns is {patterns}: give 1 or more")
        self.input_shape, self.layout = tuple(input_shape), layout
        width = _BINS * (_FINE**2 + _COARSE**2) + patterns * _PATTERN_GRID**2
        self.patterns, self.output_shape = patterns, (width,)
        self.register_buffer("filters", torch.zeros(patterns, _BINS, _PATCH, _PATCH))
        self.register_buffer("thresholds", torch.zeros(patterns))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("weights", torch.ones(width))

    def forward(self, images: Tensor) -> Tensor:
        """From `images` (N, *input_shape), in any dtype and units, to (N, *output_shape)."""

        def features(block: Tensor) -> Tensor:
            return (torch.cat(self._parts(block), 1) - self.mean) * self.weights

        return in_blocks(features, self._cost, images).to(self.like.dtype)

    @torch.no_grad()
    def fit(self, images: Tensor, /) -> None:
        """Take the patterns and the scales from `images` (N, *input_shape), deterministically."""
        generator = torch.Generator().manual_seed(0)
        order = torch.randperm(len(images), generator=generator)[:_FITTED]
        images = images[order].to(self.like.device)
        histograms = in_blocks(self._histograms, self._cost, images)
        if not histograms.isfinite().all():
            raise ValueError("some images hold NaN or infinity: give finite ones")
        self._find_patterns(_normalized(histograms), generator)
        parts = in_blocks(self._parts, self._cost, images)
        self.mean.copy_(torch.cat(parts, 1).mean(0))
        weights = self.weights.split([part.shape[1] for part in parts])
        for weight, part, share in zip(weights, parts, _SHARES, strict=True):
            variance = part.var(0, correction=0).sum().clamp_min(1e-6)
            weight.fill_((share * len(self.weights) / variance).sqrt())

    def examples(self, count: int) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        return torch.rand(count, *self.input_shape, generator=generator).to(self.like.device)

    @property
    def _cost(self) -> int:
        return math.prod(self.input_shape) + _BINS * _SIDE**2 + self.patterns * _CELLS**2

    def _histograms(self, images: Tensor) -> Tensor:
        """The strength of each direction of the gradient, (N, bins, cells, cells)."""
        if images.shape[1:] != self.input_shape or images.is_complex():
            raise ValueError(
                f"inputs are {images.dtype} of shape {tuple(images.shape)}, but must be real and "
                f"end with {self.input_shape}"
            )
        images = at_least_single(images)
        grey = channels_first(images, self.layout).mean(1, keepdim=True)
        grey = grey - grey.mean((2, 3), keepdim=True)
        largest = grey.abs().amax((2, 3), keepdim=True)
        grey = (grey / largest.where(largest > 0, 1)).to(self.filters.dtype)
        if max(grey.shape[2:]) > _SIDE:
            grey = _pooled(grey, _SIDE)
        padded = F.pad(grey, (1, 1, 1, 1), "replicate")
        across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
        down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
        step = 2 * math.pi / _BINS
        angles = step * torch.arange(_BINS).to(grey)[:, None, None]
        # A gradient counts for the two nearest directions, with no arctangent.
        floor = math.cos(step) * (across.square() + down.square() + _TINY).sqrt()
        votes = torch.addcmul(-floor, across, angles.cos()).addcmul_(down, angles.sin()).relu_()
        return _pooled(votes, _CELLS, 0.75)

    def _parts(self, images: Tensor) -> tuple[Tensor, ...]:
        """Fine and coarse histograms, and how strongly each pattern shows in each region."""
        histograms = self._histograms(images)
        maps = _normalized(histograms)
        padded = F.pad(maps, [_PATCH // 2] * 4, "replicate")
        found = _pooled(F.conv2d(padded, self.filters, -self.thresholds).relu_(), _PATTERN_GRID)
        coarse = _normalized(_pooled(histograms, _COARSE))
        return tuple(each.flatten(1) for each in (_pooled(maps, _FINE), coarse, _root(found)))

    def _find_patterns(self, maps: Tensor, generator: torch.Generator) -> None:
        patches = F.unfold(maps, _PATCH).mT.flatten(0, 1)
        mean = patches.mean(0)
        patches = patches - mean
        variances, axes = torch.linalg.eigh((patches.mT @ patches).double() / len(patches))
        # Only the strong components are whitened, as the weak ones are mostly noise.
        whitener = (axes * (variances + variances.mean() + _TINY).rsqrt()).to(patches)
        drawn = patches[torch.randint(len(patches), (self.patterns,), generator=generator)]
        filters = F.normalize(drawn @ whitener) @ whitener.mT
        self.filters.copy_(filters.view_as(self.filters))
        self.thresholds.copy_(filters @ mean + 1)

    def extra_repr(self) -> str:
        return f"layout={self.layout!r}, patterns={self.patterns}"


def _pooled(maps: Tensor, cells: int, reach: float = 1.0) -> Tensor:
    """Means (..., cells, cells) under tents that fall to zero `reach` cells from their centres."""

    def tents(length: int) -> Tensor:
        places, centers = ((torch.arange(n).to(maps) + 0.5) / n for n in (length, cells))
        weights = (max(reach / cells, 1 / length) - (places - centers[:, None]).abs()).relu()
        return weights / weights.sum(1, keepdim=True)

    return tents(maps.shape[-2]) @ (maps @ tents(maps.shape[-1]).mT)


def _normalized(histograms: Tensor) -> Tensor:
    """Relative to the contrast nearby. Which side of an edge is the brighter counts for less."""
    forward, backward = histograms.chunk(2, 1)
    energy = (forward + backward).square().sum(1, keepdim=True)
    nearby = F.avg_pool2d(energy, 3, 1, 1, count_include_pad=False)
    scale = (nearby + 0.5 * nearby.mean((2, 3), keepdim=True) + _TINY).rsqrt()
    forward, backward = forward * scale, backward * scale
    return torch.cat([_root(forward + backward), (_root(forward) - _root(backward)) / 2], 1)


def _root(values: Tensor) -> Tensor:
    return (values + _TINY).sqrt()
