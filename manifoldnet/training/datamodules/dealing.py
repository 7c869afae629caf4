"""How the samples of a user's file come to their splits: as given there, or else dealt."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.data.formats.reading import warn_of_data
from manifoldnet.data.splits import SIDES, TEST, TRAIN, VALIDATION, split_units
from manifoldnet.data.user_files.arrays import Arrays
from manifoldnet.data.user_files.checks import Checked
from manifoldnet.data.user_files.dependence import LEFT_OUT, Deal, Dealt, deal_samples
from manifoldnet.data.user_files.given_splits import deal_around, given_sides, leaks
from manifoldnet.data.user_files.several_targets import scaled_to
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.named_product import NamedProduct, target_names
from manifoldnet.training.datamodules.base import ManifoldData, Splits
from manifoldnet.training.inference import format_1

SPLIT_SETTINGS = ("fold", "folds", "validation", "calibration", "seed", "skip_bad", "split")
FEWEST_SAMPLES = 5


class DealtData(ManifoldData):
    """The splits of `checked` samples. `Files` reads those, and describes the settings."""

    path: str
    arrays: Arrays
    checked: Checked
    fold: int
    folds: int
    validation: float
    calibration: float
    seed: int
    split: str
    _fixed = False

    def read(self) -> Splits:
        samples = self.checked.samples
        if len(samples) < FEWEST_SAMPLES:
            raise ValueError(
                f"{self.path} holds {len(samples)} samples: give at least {FEWEST_SAMPLES}, "
                "along the first axis, or add --data.sample_axis last"
            )
        samples, sides = replace(samples, clusters=self._dealt.clusters), self._dealt.sides
        train, test, val, calibration = (
            samples.subset((sides == side).nonzero()[:, 0]) for side in range(len(SIDES))
        )
        return Splits(self._in_units_of(train), train, val, test, calibration or None)

    def _in_units_of(self, train: Samples) -> Manifold:
        """Each of several targets counts in units of its spread, which a run keeps."""
        manifold: Any = self.checked.manifold
        if not target_names(manifold):
            return manifold
        stored = (self.stored or {}).get("architecture", {}).get("manifold", {})
        if scales := stored.get("init_args", {}).get("scales"):
            return NamedProduct(manifold.factors, manifold.keys, scales, manifold.labelled)
        return scaled_to(manifold, train.points)

    def all_samples(self) -> Samples | None:
        """A validation or calibration split that the user gave keeps its one use."""
        if (self._given >= VALIDATION).any():
            return None
        samples = replace(self.checked.samples, clusters=self._dealt.clusters)
        return samples.subset((self._given == TRAIN).nonzero()[:, 0])

    def can_fold(self) -> bool:
        """Folds would not keep the margins of blocks of rows, nor deal within groups."""
        within = not set(self.splits.val.groups).isdisjoint(self.splits.train.groups)
        return not (self._fixed or within or (self._dealt.sides == LEFT_OUT).any())

    def sides(self) -> Tensor | None:
        return self._dealt.sides if (self._given == TRAIN).all() else None

    @cached_property
    def test_is_given(self) -> bool:  # type: ignore[override]
        return bool((self._given == TEST).any())

    @cached_property
    def _given(self) -> Tensor:
        """The side that the user gave each sample; without a word on it, training."""
        if (words := self.checked.splits) is None:
            return torch.full([len(self.checked.samples)], TRAIN)
        name = self.arrays.names.get("split", ["split"])[0]
        return given_sides(words, name, self.fold, partial(self._where, "split"))

    def _where(self, role: str, sample: int) -> str:
        return self.arrays.where(role, int(self.checked.rows[sample]))

    @cached_property
    def _dealt(self) -> Dealt:
        """A run keeps the split that it was trained on, however a later version would deal."""
        samples, stored, given = self.checked.samples, self.stored or {}, self._given
        deal = partial(
            split_units,
            fold=self.fold,
            folds=self.folds,
            shares=(self.validation, self.calibration),
            seed=self.seed,
            given=given.unique().tolist(),
        )
        if stored.get("identity") == self.identity():
            if "split" in stored:
                return Dealt(**stored["split"])
            return Dealt(format_1.sides(samples, stored["seen_groups"], deal))
        if (given == TRAIN).all():
            return self._deal(samples, deal)
        for leak in leaks(samples, given, partial(self._where, "x")):
            warn_of_data(leak)
        return deal_around(samples, given, partial(self._deal, deal=deal))

    def _deal(self, samples: Samples, deal: Deal) -> Dealt:
        if samples.group_index is not None:
            return Dealt(deal(len(samples.groups))[samples.group_index])
        if self.split == "random":
            return Dealt(deal(len(samples)))
        manifold = None if self.classes else self.checked.manifold
        return deal_samples(samples, manifold, deal, self.folds)

    def identity(self) -> dict[str, Any]:
        split = {name: getattr(self, name) for name in SPLIT_SETTINGS}
        if self.split == "auto":
            del split["split"]  # format 1 had no such setting
        return {"checksum": self.checked.checksum, "split": split}
