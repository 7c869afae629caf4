"""The DataModule that `manifoldnet fit` trains on; a subclass only says how to read its data."""

import copy
import math
import zlib
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, DistributedSampler

from manifoldnet._core.convergence import roughly
from manifoldnet._core.dtypes import as_real
from manifoldnet.data import Samples
from manifoldnet.data.stream import Stream, blocks, spread_over
from manifoldnet.data.user_files.packing import Packing
from manifoldnet.data.user_files.targets import non_finite
from manifoldnet.manifolds import Manifold
from manifoldnet.nn.layers.scaling import Scaling, likely_layout
from manifoldnet.stats import karcher_mean
from manifoldnet.training.errors import EVALUATION_BATCH, Errors
from manifoldnet.training.inference.input_range import InputRange
from manifoldnet.training.specs import Spec, build

_PROBED = 64
_HELD_NUMBERS = 1 << 25
_FROM_THE_SPLITS = ("held", "mean", "scaling", "input_range", "training_samples", "baseline_errors")


class Splits(NamedTuple):
    """What `ManifoldData.read` returns: the targets' manifold, and the samples of each split.

    Attributes:
        manifold: The manifold of the targets.
        train: The samples that the model and the baselines learn from.
        val: Those that choose the epoch and the candidate.
        test: Those that are scored.
        calibration: Those that set the error radii. Without them, the validation split does.
    """

    manifold: Manifold
    train: Samples
    val: Samples
    test: Samples
    calibration: Samples | None = None


class ManifoldData(LightningDataModule, ABC):
    """The base class of data modules. A subclass defines `read`; all else has a default.

    Args:
        batch_size: Samples in a training step.

    Examples:
        >>> class Directions(mn.training.ManifoldData):
        ...     def read(self):
        ...         x = torch.randn(30, 3).split([20, 5, 5])
        ...         parts = [mn.data.Samples.from_pairs(a, mn.Sphere(3).project(a)) for a in x]
        ...         return mn.training.Splits(mn.Sphere(3), *parts)
        >>> len(Directions().splits.train)
        20
    """

    image_shape: tuple[int, int] | None = None
    """(height, width), if each column of a target is an image that the report should show."""
    scaling: Scaling | None = None
    """Fitted to the training inputs, to become the model's first layer."""
    classes: list[str] | None = None
    """The names of the axes, if targets are classes."""
    packing: Packing | None = None
    """For several inputs, how they are joined in one vector."""
    test_is_given = False
    """Whether the user chose the test samples, which no fold and no refit may then learn from."""
    stored: dict[str, Any] | None = None
    """The header of the run that this data belongs to, if it is to be read and split as then."""
    start: Any = None
    """The `Start` of a run that continues from a finished one."""

    def __init__(self, batch_size: int = 64) -> None:
        super().__init__()
        if batch_size < 1:
            raise ValueError(f"batch_size is {batch_size}: give 1 or more")
        self.batch_size = batch_size

    @abstractmethod
    def read(self) -> Splits:
        """Read and split the data. Called once."""

    @cached_property
    def splits(self) -> Splits:
        """What `read` gives, once it is checked."""
        splits = self.read()
        self.validate(splits)
        return splits

    def validate(self, splits: Splits) -> None:
        """Raise an error if `splits` has an empty split, NaN inputs or targets off the manifold."""
        for name in Splits._fields[1:]:
            if getattr(splits, name) is not None:
                _validate(getattr(splits, name), name, splits)

    def settings(self) -> dict[str, Any]:
        """The `model`, `trainer` and `candidate_settings` for a user who gives none."""
        return {}

    def candidates(self) -> list[str]:
        """The models to choose among if the user names none; by default only the network."""
        return []

    def all_samples(self) -> Samples | None:
        """The samples that a chosen model may be refitted to; None if it may not be refitted."""
        return None

    def can_fold(self) -> bool:
        """Whether `all_samples` may be cross-validated."""
        return True

    def sides(self) -> Tensor | None:
        """The split of each of `all_samples`, or None if they may not be split again.

        0 is training, 1 test, 2 validation, 3 calibration and -1 unused.
        """
        return None

    def with_sides(self, sides: Tensor) -> "ManifoldData":
        """A copy with those `sides`, which no cross-validation may change."""
        raise NotImplementedError

    def with_splits(self, splits: Splits) -> Self:
        """A copy with other `splits`. What was fitted to the training split is computed again."""
        twin = self._forgetting()
        twin.splits = splits
        return twin

    def _forgetting(self, *also: str) -> Self:
        twin = copy.copy(self)
        for name in (*_FROM_THE_SPLITS, *also):
            if isinstance(getattr(type(self), name), cached_property):
                vars(twin).pop(name, None)
        return twin

    def warn_about(self, head: nn.Module) -> None:
        """Before training, warn if the targets do not suit `head`."""

    def identity(self) -> dict[str, Any]:
        """Plain data that changes whenever the samples or their split change."""
        return {}

    def fingerprint(self) -> int:
        """A checksum of some training inputs, which recognises data that has moved."""
        inputs = self.splits.train.inputs
        some = inputs[spread_over(len(inputs), min(_PROBED, next(blocks(inputs.shape)).stop))]
        return zlib.crc32(some.contiguous().view(torch.uint8).numpy().data)

    def to_store(self) -> dict[str, Any]:
        """What a checkpoint's header keeps of how the data was read and split, for `stored`."""
        return {}

    def summary(self) -> list[str]:
        """Lines that tell the user what was read, and how it was split."""
        return []

    def input_text(self) -> str:
        """The shape of an input, in words."""
        return str(self.packing or f"shape {tuple(self.splits.train.inputs.shape[1:])}")

    @cached_property
    def input_range(self) -> InputRange:
        """Of the training inputs: by entry for vectors, by channel for images."""
        inputs = self.held.inputs
        if self.packing:
            arrays = [math.prod(shape) for shape in self.packing.parts if len(shape) > 1]
            return InputRange.of(inputs, 0, arrays=arrays)
        shape = inputs.shape[1:]
        axes = {"chw": 0, "hwc": 2, "hw": None, "array": None}
        return InputRange.of(inputs, 0 if len(shape) == 1 else axes[likely_layout(shape)])

    def as_test_of(self, run: "ManifoldData", identity: dict[str, Any]) -> "ManifoldData":
        """The data to score a run on. `run` is its training data, and `identity` was stored."""
        return self

    @cached_property
    def held(self) -> Samples:
        """The training split in memory; of one that streams, a random part of 128 MB or so."""
        train = self.splits.train
        if not isinstance(train.inputs, Stream) and not isinstance(train.points, Stream):
            return train
        numbers = math.prod(train.inputs.shape[1:]) + math.prod(train.points.shape[1:])
        part = train.subset(spread_over(len(train), max(64, _HELD_NUMBERS // numbers)))
        return replace(part, inputs=part.inputs[:], points=part.points[:])

    def some_targets(self) -> Tensor:
        """The training targets that a head starts from: all, or a random 256 MB or so."""
        train, numbers = self.held, math.prod(self.splits.manifold.shape)
        return train.subset(spread_over(len(train), 256 + 2 * _HELD_NUMBERS // numbers)).targets()

    def pole(self, kind: str) -> Tensor:
        """A central point of the training targets. `kind` is `frechet`, or one of a subclass."""
        if kind != "frechet":
            raise ValueError(f"{type(self).__name__} has no pole {kind!r}: use frechet")
        return self.mean

    @cached_property
    def mean(self) -> Tensor:
        """The Fréchet mean of the training targets."""
        train = self.held
        uses = train.point_index.bincount(minlength=len(train.points))
        with roughly("karcher_mean"):
            return karcher_mean(self.splits.manifold, train.points[:], uses / uses.sum()).point

    @cached_property
    def baseline_errors(self) -> dict[tuple[str, bool], Errors]:
        """Those found so far, by name and by whether targets are classes; a sweep shares them."""
        return {}

    def comparable(self, inputs: Tensor) -> Tensor:
        """`inputs` (N, ...) as the vectors (N, F) in which baselines look for neighbours."""
        rows = as_real(inputs).flatten(1)
        return rows if rows.is_floating_point() else rows.float()

    @cached_property
    def training_samples(self) -> Samples:
        """What training draws its batches from; a subclass may enlarge the training split."""
        return self.splits.train

    def train_dataloader(self) -> DataLoader[Any]:
        samples = self.training_samples
        # This sampler's order follows from the seed and the epoch, so a resumed run repeats it.
        order: DistributedSampler[int] = DistributedSampler(
            samples, *self._ranks(), seed=torch.initial_seed() % 2**32
        )
        # A last batch of one sample would stop batch normalisation.
        lone_last = len(order) > self.batch_size and len(order) % self.batch_size == 1
        return _loader(samples, self.batch_size, sampler=order, drop_last=lone_last)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._own_share(self.splits.val)

    def test_dataloader(self) -> DataLoader[Any]:
        return self._own_share(self.splits.test)

    def _own_share(self, samples: Samples) -> DataLoader[Any]:
        """Processes divide the samples with none twice, which would bias the mean."""
        processes, rank = self._ranks() if len(samples) >= self._ranks()[0] else (1, 0)
        return _loader(samples, EVALUATION_BATCH, sampler=range(rank, len(samples), processes))

    def _ranks(self) -> tuple[int, int]:
        return (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)


def _loader(samples: Samples, batch_size: int, **options: Any) -> DataLoader[Any]:
    """The loader draws only indices; `take` then gathers the whole batch at once."""
    indices: Any = range(len(samples))
    return DataLoader(
        indices, batch_size, collate_fn=samples.take, generator=torch.Generator(), **options
    )


def _validate(samples: Samples, name: str, splits: Splits) -> None:
    if not len(samples):
        raise ValueError(f"the {name} split is empty: add data, or split it differently")
    shape, expected = samples.inputs.shape[1:], splits.train.inputs.shape[1:]
    if shape != expected:
        raise ValueError(
            f"{name} inputs have shape {tuple(shape)} but training inputs {tuple(expected)}: "
            "give all the same shape"
        )
    broken = torch.cat([non_finite(samples.inputs[part]) for part in blocks(samples.inputs.shape)])
    if broken.any():
        first = int(broken.int().argmax())
        raise ValueError(f"{name} input {first} holds NaN or infinity: repair or remove it")
    splits.manifold.validate(samples.points[:], name=f"{name} targets")


def build_data(spec: Spec, stored: dict[str, Any] | None = None) -> ManifoldData:
    data = build(spec, (ManifoldData, Manifold))
    if not isinstance(data, ManifoldData):
        raise ValueError(f"{spec['class_path']} is not a class that can be used here")
    data.stored = stored
    return data
