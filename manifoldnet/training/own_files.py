"""A user's own file of inputs and targets, as a data module."""

import copy
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from manifoldnet.data import Samples
from manifoldnet.data.arrays import FEWEST_SAMPLES, Arrays, read_arrays
from manifoldnet.data.checks import Checked, check_samples
from manifoldnet.data.images import height_and_width
from manifoldnet.data.reading import warn_of_data
from manifoldnet.data.splits import split_units
from manifoldnet.data.stream import blocks
from manifoldnet.data.targets import Targets, manifold_name
from manifoldnet.data.units import Units, as_in_training, units_of
from manifoldnet.manifolds import Manifold
from manifoldnet.nn import ProjectionHead, TangentHead
from manifoldnet.nn.scaling import InputScaling, likely_layout
from manifoldnet.training.datamodule import ManifoldData, Splits
from manifoldnet.training.defaults import choose_settings, near_cut_locus
from manifoldnet.training.model import as_inputs
from manifoldnet.training.specs import build_nested

_SPLIT_SETTINGS = ("fold", "folds", "validation", "calibration", "seed", "skip_bad")


class Files(ManifoldData):
    """Inputs `x`, targets `y` and optionally `group`, from npz, npy, mat, HDF5 or CSV.

    Args:
        path: The file, or a folder with x.npy and y.npy.
        manifold: A name such as grassmann, so or classes, whose sizes come from the data; or any
            manifold, with its sizes.
        x: The names of the arrays or columns that hold inputs, if not x or x0, x1, ...
        y: The same for targets.
        group: The name of the labels that keep samples on one side of every split, if not group.
        rank: Read each target as snapshots in columns, or as a covariance, and take its leading
            subspace of this dimension.
        quaternion: The order of the numbers in targets that are quaternions.
        shape: The shape of targets that were flattened row by row.
        size: The height and width that image files are resized to.
        sample_axis: Where samples lie: first, but for MATLAB files, which are looked at.
        skip_bad: Leave out samples that fail the checks, and do not stop.
        standardize: Centre and scale the inputs.
        fold: Which share of the data is the test split, from 0 to folds - 1.
        folds: The number of such shares.
        validation: The share of the data that chooses the best epoch.
        calibration: The share of the data that sets the radius of predictions.
        seed: Decides the split, whatever the seed of training.
        memory: The GiB of samples to hold. Larger arrays are read from disk, batch by batch.
        batch_size: Samples in a training step, on each device.
    """

    def __init__(
        self,
        path: str,
        manifold: str | Manifold | dict[str, Any],
        x: str | list[str] | None = None,
        y: str | list[str] | None = None,
        group: str | None = None,
        rank: int | None = None,
        quaternion: Literal["wxyz", "xyzw"] | None = None,
        shape: list[int] | None = None,
        size: int | list[int] | None = None,
        sample_axis: Literal["first", "last"] | None = None,
        skip_bad: bool = False,
        standardize: bool = True,
        fold: int = 0,
        folds: int = 8,
        validation: float = 0.075,
        calibration: float = 0.125,
        seed: int = 0,
        memory: float = 2.0,
        batch_size: int = 64,
    ) -> None:
        super().__init__(batch_size)
        self.path = os.fspath(path)
        self.manifold: str | Manifold = (
            manifold_name(manifold)
            if isinstance(manifold, str)
            else build_nested(manifold, Manifold)
        )
        self.names = {"x": x, "y": y, "group": group}
        self.rank, self.quaternion, self.shape = rank, quaternion, tuple(shape or ())
        self.size = None if size is None else height_and_width(size)
        self.sample_axis, self.skip_bad, self.standardize = sample_axis, skip_bad, standardize
        self.fold, self.folds, self.seed = fold, folds, seed
        self.validation, self.calibration, self.memory = validation, calibration, memory
        self._trained_on: Files | None = None

    @cached_property
    def arrays(self) -> Arrays:
        run = self._trained_on
        arrays = read_arrays(
            self.path,
            self.names,
            text=["group", "y"] if self.manifold == "classes" else ["group"],
            sample_axis=self.sample_axis,
            size=self.size,
            input_shape=run.splits.train.inputs.shape[1:] if run else None,
        )
        return as_in_training(arrays, run.units) if run else arrays

    @cached_property
    def checked(self) -> Checked:
        y = self.arrays.found["y"][np.arange(1)]
        numbered = self.manifold == "sphere" and y.size == 1 and y.dtype.kind in "iub"
        if numbered:
            warn_of_data(f"{self.path}: each y is one whole number, which is read as a class label")
        return check_samples(
            self.arrays,
            None if numbered or self.manifold == "classes" else self.manifold,
            Targets(self.shape, False, self.rank, self.arrays.quaternion or self.quaternion),
            self.memory * 2**30,
            self.skip_bad,
            self._trained_on.classes if self._trained_on else None,
        )

    def read(self) -> Splits:
        samples = self.checked.samples
        if len(samples) < FEWEST_SAMPLES:
            raise ValueError(
                f"{self.path} holds {len(samples)} samples: give at least {FEWEST_SAMPLES}, "
                "along the first axis, or add --data.sample_axis last"
            )
        units = torch.arange(len(samples)) if samples.group_index is None else samples.group_index
        shares = (self.validation, self.calibration)
        side = split_units(int(units.max()) + 1, self.fold, self.folds, shares, self.seed)[units]
        train, test, val, calibration = (
            samples.subset((side == k).nonzero()[:, 0]) for k in range(4)
        )
        self._training_rows = self.checked.rows[side == 0]
        return Splits(self.checked.manifold, train, val, test, calibration or None)

    def validate(self, splits: Splits) -> None:
        """Every sample was checked as it was read."""

    @cached_property
    def scaling(self) -> InputScaling:  # type: ignore[override]
        inputs = self.splits.train.inputs
        shape, is_complex = inputs.shape[1:], inputs[:1].is_complex()
        scaling = InputScaling(shape, likely_layout(shape), is_complex)
        if self.standardize:
            scaling.fit(as_inputs(inputs[block], scaling) for block in blocks(inputs.shape))
        self._require_resolution()
        return scaling

    @cached_property
    def units(self) -> Units:  # type: ignore[override]
        return units_of(self.arrays, self.held.inputs)

    def _require_resolution(self) -> None:
        """Refuse inputs that vary by too little of their size for single precision to show."""
        x = self.arrays.found["x"]
        rows = self.checked.rows[:: 1 + len(self.checked.rows) // 64].numpy()
        if len(x.shape) > 2 or (values := x[rows]).dtype.itemsize < 8 or values.dtype.kind == "c":
            return
        spread, size = values.std(0), abs(values.mean(0))
        if (lost := (spread < 1e-5 * size) & (spread > 1e-13 * size)).any():
            raise ValueError(
                f"{self.path}: input number {lost.argmax() + 1} varies by under 1e-5 of its size, "
                "which single precision would lose: subtract its offset"
            )

    def comparable(self, inputs: Tensor) -> Tensor:
        return self.scaling(as_inputs(inputs, self.scaling)).flatten(1)

    def settings(self) -> dict[str, Any]:
        return choose_settings(self, wide=not self.classes and bool(self._far[1].any()))

    @cached_property
    def _far(self) -> tuple[Tensor, Tensor]:
        return near_cut_locus(self.splits.manifold, self.mean, self.splits.train)

    def warn_about(self, head: nn.Module) -> None:
        if self.classes or not isinstance(head, TangentHead | ProjectionHead):
            return
        inspected, far = self._far
        if far.any():
            first = self.arrays.where("y", int(self._training_rows[inspected[far][0]]))
            outcome = "ProjectionHead, which has no pole, is used for them"
            if isinstance(head, TangentHead):
                outcome = "TangentHead learns them badly, so use --model.head ProjectionHead"
            warn_of_data(
                f"{self.path}: {int(far.sum()):,} of {len(far):,} training targets, first {first}, "
                f"lie near the cut locus of their mean: {outcome}"
            )

    def identity(self) -> dict[str, Any]:
        split = {name: getattr(self, name) for name in _SPLIT_SETTINGS}
        return {"checksum": self.checked.checksum, "split": split}

    @property
    def classes(self) -> list[str] | None:  # type: ignore[override]
        return self.checked.classes

    def as_test_of(self, run: ManifoldData, identity: dict[str, Any]) -> ManifoldData:
        """The run's own file keeps its split. Any other is a test split as a whole."""
        if not isinstance(run, Files):
            return self
        if self.path != run.path and Path(run.path).exists():
            self._trained_on = run
        if self.checked.checksum == identity["checksum"]:
            if self.identity() != identity:
                raise ValueError(
                    "another split would test the model on samples that it was trained on: keep "
                    f"the run's {', '.join(_SPLIT_SETTINGS)}"
                )
            return self
        if self._trained_on is None or run.identity() != identity:
            raise ValueError(
                f"{run.path} is gone or has changed since training, and the baselines learn from "
                "it: restore it, or give --data.path where it is now"
            )
        seen = set(_row_hashes(run.splits.train))
        if repeated := sum(each in seen for each in _row_hashes(self.checked.samples)):
            warn_of_data(
                f"{repeated:,} inputs of {self.path} were also in training, which flatters the "
                "errors: remove them"
            )
        # In the run's spelling, by which a group that it has seen is refused.
        parts = (run.splits.train, run.splits.val, run.splits.calibration)
        spelt = {_plain(name): name for part in parts if part for name in part.groups}
        groups = [spelt.get(_plain(name), name) for name in self.checked.samples.groups]
        test = replace(self.checked.samples, groups=groups)
        joined = copy.copy(run)
        joined.splits = run.splits._replace(manifold=self.checked.manifold, test=test)
        return joined


def _plain(group: str) -> str:
    return group.casefold().removesuffix(".0").rstrip(".")


def _row_hashes(samples: Samples) -> Iterator[int]:
    for block in blocks(samples.inputs.shape):
        yield from (hash(row.tobytes()) for row in samples.inputs[block].numpy())
