"""Which samples a run has met, and on which side of its split: a record that outlives its data."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.dtypes import as_real
from manifoldnet.data import Samples
from manifoldnet.data.formats.reading import group_key
from manifoldnet.data.splits import CALIBRATION, TEST, TRAIN, VALIDATION
from manifoldnet.data.stream import blocks, spread_over
from manifoldnet.data.user_files.dependence import LEFT_OUT
from manifoldnet.training.datamodules.base import ManifoldData

# How far a sample is from having shaped the model. It may never serve a later run as a fresher one.
LEARNT, BESIDE, VALIDATED, CALIBRATED, TESTED, NEW = range(6)
SIDE_OF = torch.tensor([TRAIN, LEFT_OUT, VALIDATION, CALIBRATION, TEST, TRAIN])

_AXES, _PROBED, _OWN_SCALES = 3, 256, 4096
_BY_CHANCE = 1e-4  # the share of new samples that are mistaken for an old one
_ROUNDING = (1e-6, 1e-2)  # in deviations: how far apart two copies always, and at most, may lie


@dataclass(frozen=True)
class Seen:
    """The freshness of each group by its name, and of each sample by a mark of three numbers.

    A mark is a fixed random projection of the input, so it survives another order of rows, another
    format and the rounding of a table. `rulers` holds the scale and the offset of that projection,
    and those for the target too where inputs repeat by design. `unmarked` says that some samples
    are known by the name of their group alone.
    """

    groups: dict[str, int] = field(default_factory=dict)
    marks: Tensor = field(default_factory=lambda: torch.zeros(0, _AXES))
    freshness: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.int8))
    rulers: list[list[Tensor]] = field(default_factory=list)
    unmarked: bool = False

    def including(self, data: ManifoldData, learnt_all: bool = False) -> "Seen":
        """With the samples of `data` too, as it is split or else all learnt from."""
        seen = self if self.rulers else self._ruled_by(data)
        groups, marks, levels = dict(seen.groups), [], []
        for level, part in _parts(data):
            if learnt_all and not (level == TESTED and data.test_is_given):
                level = LEARNT
            groups |= {key: min(level, groups.get(key, NEW)) for key in map(group_key, part.groups)}
            if seen.rulers:
                marks.append(seen._marks(part))
                levels.append(torch.full([len(part)], level, dtype=torch.int8))
        if not marks:
            return replace(seen, groups=groups)
        new = torch.cat(marks)
        places = seen._places(new)
        # Two of the numbers, read as one, tell marks apart far faster than unique rows would.
        keys = new[places < 0, :2].contiguous().view(torch.int64)[:, 0].numpy()
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        distinct = new[places < 0][first]
        places[places < 0] = len(seen.marks) + torch.from_numpy(index)
        freshness = torch.cat([seen.freshness, seen.freshness.new_full([len(distinct)], NEW)])
        freshness.scatter_reduce_(0, places, torch.cat(levels), "amin")
        marks = [seen.marks, distinct]
        return replace(seen, groups=groups, marks=torch.cat(marks), freshness=freshness)

    def _ruled_by(self, data: ManifoldData) -> "Seen":
        train, test = data.splits.train, data.splits.test
        seen = self
        for values in (train.inputs, train.points):
            seen = replace(seen, rulers=[*seen.rulers, _ruler(values)])
            # Inputs that are settings or categories come again in samples that are new.
            probe = seen._marks(test)
            if torch.isin(probe[:, 0], seen._marks(data.held)[:, 0]).float().mean() <= 0.5:
                return seen
        return replace(self, unmarked=True) if train.groups else seen

    def _marks(self, samples: Samples) -> Tensor:
        marks = _projected(samples.inputs, *self.rulers[0])
        for ruler in self.rulers[1:]:
            marks = marks + _projected(samples.points, *ruler)[samples.point_index].flip(1)
        return marks.float()

    def _places(self, marks: Tensor) -> Tensor:
        if not len(self.marks):
            return torch.full([len(marks)], -1)
        from scipy.spatial import KDTree

        tree = KDTree(self.marks.numpy())
        gaps = tree.query(self.marks[spread_over(len(self.marks), _PROBED)].numpy(), [2])[0]
        dimension = min(_AXES, len(self.rulers[0][0]))
        reach = np.clip(np.median(gaps) * _BY_CHANCE ** (1 / dimension), *_ROUNDING)
        places = torch.from_numpy(tree.query(marks.numpy(), distance_upper_bound=reach)[1]).long()
        return places.where(places < len(self.marks), -1)

    def places(self, samples: Samples) -> Tensor:
        """Each sample's place among the marks, or -1."""
        known = len(self.marks) > 0
        return self._places(self._marks(samples)) if known else torch.full([len(samples)], -1)

    def freshness_of(self, samples: Samples) -> Tensor:
        """For each sample. A group is no fresher than its samples, nor a copy than its twin."""
        last = self.freshness.new_tensor([NEW])
        own = torch.cat([self.freshness, last]).long()[self.places(samples)]
        if samples.units is None:
            return own
        units = samples.units.unique(return_inverse=True)[1]
        least = own.new_full([len(samples)], NEW)
        least.scatter_reduce_(0, units, own.where(own != BESIDE, NEW), "amin")
        if samples.group_index is None:
            return own.where(own != NEW, least[units])
        named = torch.tensor([self.groups.get(group_key(name), NEW) for name in samples.groups])
        return least[units].minimum(named[samples.group_index])

    def at_least(self, level: int, samples: Samples) -> Samples:
        """Those of the samples that are as fresh as `level`."""
        return samples.subset((self.freshness_of(samples) >= level).nonzero()[:, 0])


def deal_around_seen(
    freshness: Tensor, samples: Samples, usual: Tensor, spare: float, seed: int
) -> Tensor:
    """Sides on which known samples stay where they were, and new ones fill the held-out splits.

    These are filled towards their sizes in the `usual` sides, with at most the share `spare` of
    the new groups or samples, but with one for the test and one for validation if they are empty.
    """
    units = samples.unit_index
    keys, index = (64 * units + 8 * (usual.long() + 1) + freshness).unique(return_inverse=True)
    usual, freshness = keys // 8 % 8 - 1, keys % 8
    sides = SIDE_OF[freshness].where((freshness != NEW) | (usual != LEFT_OUT), LEFT_OUT)
    free = (freshness == NEW) & (usual != LEFT_OUT)
    held_out = (TEST, VALIDATION, CALIBRATION)
    lacking = [max(0, int((usual == side).sum() - (sides == side).sum())) for side in held_out]
    share = min(1, spare * int(free.sum()) / max(1, sum(lacking)))
    order = torch.rand(len(sides), generator=torch.Generator().manual_seed(seed))
    if (usual == LEFT_OUT).any():  # rows resemble their neighbours, so they are taken in one run
        order = order.sort().values
    for side, count in zip(held_out, lacking, strict=True):
        count = max(int(share * count), side != CALIBRATION and not (sides == side).any())
        suits = (order + 2 * (usual == side) + (usual == TRAIN)).where(free, -1)
        chosen = suits.topk(min(int(count), int(free.sum()))).indices
        sides[chosen], free[chosen] = side, False
    return sides[index]


def _parts(data: ManifoldData) -> list[tuple[int, Samples]]:
    splits, sides = data.splits, data.sides()
    parts = [(LEARNT, splits.train), (VALIDATED, splits.val), (TESTED, splits.test)]
    parts += [(CALIBRATED, splits.calibration)] if splits.calibration else []
    if sides is not None and (sides == LEFT_OUT).any() and (samples := data.all_samples()):
        parts.append((BESIDE, samples.subset((sides == LEFT_OUT).nonzero()[:, 0])))
    return parts


def _entries(values: Tensor) -> Tensor:
    return as_real(values).reshape(len(values), -1).double()


def _ruler(values: Any) -> list[Tensor]:
    """The scale of the entries that gives marks a deviation of about 1, and the marks' mean."""
    count = min(_PROBED, max(2, next(blocks(values.shape)).stop))
    entries = _entries(values[spread_over(len(values), count)])
    scale = entries.std(0, correction=0)
    scale = scale if len(scale) <= _OWN_SCALES else scale.mean().repeat(_AXES)
    scale = scale.where(scale > 0, 1) * math.sqrt(entries.shape[1])
    return [scale, _projected(entries, scale, torch.zeros(_AXES)).mean(0)]


def _projected(values: Any, scale: Tensor, offset: Tensor) -> Tensor:
    width = _entries(values[:1]).shape[1]
    # RandomState, unlike the newer generators, is promised to stay the same.
    axes = torch.from_numpy(np.random.RandomState(0).normal(size=(width, _AXES)))
    axes /= scale[:, None] if width <= _OWN_SCALES else scale
    return torch.cat([_entries(values[part]) @ axes for part in blocks(values.shape)]) - offset
