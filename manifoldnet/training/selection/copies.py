"""Augmentation for a head that is fitted at once: it learns from changed copies of the images."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.data.stream import blocks, spread_over
from manifoldnet.training.modules.augmentation import Augmentation
from manifoldnet.training.selection.solving import most_solved

_COPIES_OF_EACH = 7
_FILLED = 2000  # the samples that a Gaussian process fits exactly; its work grows with their cube


@torch.no_grad()
def with_copies(
    samples: Samples,
    augmentation: Augmentation,
    features: Callable[[Tensor], Tensor],
    effort: float,
) -> Samples:
    """The samples and their copies, with `features` for inputs; a copy is in its image's unit."""
    samples = samples.subset(spread_over(len(samples), most_solved(samples)))
    own, shape = torch.arange(len(samples)), samples.inputs.shape[1:]
    filled = int(_FILLED * effort ** (1 / 3))
    count = min(max(filled - len(own), filled // 2), _COPIES_OF_EACH * len(own))
    copied = torch.randperm(len(own))[torch.arange(count) % len(own)]
    values = [features(samples.inputs[part]) for part in blocks(samples.inputs.shape)]
    values += [features(augmentation(samples.inputs[copied[p]])) for p in blocks((count, *shape))]
    clusters = own if samples.units is None else samples.clusters
    repeated = replace(samples, inputs=own, clusters=clusters).subset(torch.cat([own, copied]))
    return replace(repeated, inputs=torch.cat(values))
