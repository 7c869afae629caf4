"""A user's own file of inputs and targets, as a data module."""

import os
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from manifoldnet.data import Samples
from manifoldnet.data.formats.images import height_and_width
from manifoldnet.data.formats.mass_files import read_mass
from manifoldnet.data.formats.reading import warn_of_data
from manifoldnet.data.splits import SIDES, TEST, TRAIN, split_units
from manifoldnet.data.stream import blocks
from manifoldnet.data.user_files.arrays import Arrays, read_arrays
from manifoldnet.data.user_files.checks import Checked, check_samples
from manifoldnet.data.user_files.dependence import LEFT_OUT, Deal, Dealt, deal_samples
from manifoldnet.data.user_files.given_splits import deal_around, given_sides, leaks
from manifoldnet.data.user_files.split_files import join_files
from manifoldnet.data.user_files.targets import Targets, manifold_name
from manifoldnet.manifolds import Manifold
from manifoldnet.nn import ProjectionHead, TangentHead
from manifoldnet.nn.layers.scaling import InputScaling, Layout
from manifoldnet.training.datamodules.base import ManifoldData, Splits
from manifoldnet.training.datamodules.defaults.settings import Defaults, choose_defaults
from manifoldnet.training.datamodules.defaults.targets import near_cut_locus
from manifoldnet.training.datamodules.input_kinds import InputKind, input_kind
from manifoldnet.training.datamodules.other_files import unseen_samples
from manifoldnet.training.inference import format_1
from manifoldnet.training.inference.input_range import InputRange, with_white
from manifoldnet.training.specs import build_nested

_SPLIT_SETTINGS = ("fold", "folds", "validation", "calibration", "seed", "skip_bad", "split")
FEWEST_SAMPLES = 5


class Files(ManifoldData):
    """Inputs `x`, targets `y` and optionally `group`, from a file of arrays or a table.

    Args:
        path: The file, or a folder with x.npy and y.npy.
        manifold: A name such as grassmann, so or classes, whose sizes come from the data; or any
            manifold, with its sizes.
        x: The names of the arrays or columns that hold inputs, if not x or x0, x1, ...
        y: The same for targets.
        group: The name of the labels that keep samples on one side of every split, if not group
            or subject. An empty name says that there are none.
        rank: Read each target as snapshots in columns, or as a covariance, and take its leading
            subspace of this dimension.
        quaternion: The order of the numbers in targets that are quaternions.
        shape: The shape of targets that were flattened row by row.
        size: The height and width that image files are resized to.
        sample_axis: Where samples lie: first, but for MATLAB files, which are looked at.
        skip_bad: Leave out samples that fail the checks, and do not stop.
        standardize: Centre and scale the inputs.
        fold: Which share of the data is the test split, from 0 to folds - 1, or which number in a
            column of folds.
        folds: The number of such shares.
        validation: The share of the data that chooses the best epoch.
        calibration: The share of the data that sets the radius of predictions.
        seed: Decides the split, whatever the seed of training.
        memory: The GiB of samples to hold. Larger arrays are read from disk, batch by batch.
        batch_size: Samples in a training step, on each device.
        split: The name of the labels that say which split each sample is in. `auto` looks for
            them under the usual names, and an empty name says that there are none. Other samples
            are dealt by groups, repeated inputs and blocks of rows, or with `random` one by one.
        angles: The unit of targets that are angles; by default degrees if any is beyond 2π.
        mass: A file with the matrix M of the inner product, for subspaces with frames X'MX = I.
        x_layout: The axes of an input, if they should not be guessed: `array` for plain numbers,
            `hw`, `chw` or `hwc` for images, and `ct` or `tc` for channels and time.
        x_manifold: The manifold that the inputs are points of. Covariances need not be named.
        test_path: A file like `path` that is the test split.
        val_path: Likewise for the validation split.
        calibration_path: Likewise for the calibration split.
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
        split: str = "auto",
        angles: Literal["degrees", "radians"] | None = None,
        mass: str | None = None,
        x_layout: Layout | None = None,
        x_manifold: str | Manifold | dict[str, Any] | None = None,
        test_path: str | None = None,
        val_path: str | None = None,
        calibration_path: str | None = None,
    ) -> None:
        super().__init__(batch_size)
        self.path = os.fspath(path)
        self.manifold: str | Manifold = (
            manifold_name(manifold)
            if isinstance(manifold, str)
            else build_nested(manifold, Manifold)
        )
        paths = {"test": test_path, "val": val_path, "calibration": calibration_path}
        self.split_paths = {side: os.fspath(each) for side, each in paths.items() if each}
        column = {"auto": None, "random": ""}.get(split, split)
        self.names = {"x": x, "y": y, "group": group, "split": column}
        self.rank, self.quaternion, self.shape = rank, quaternion, tuple(shape or ())
        self.angles, self.mass = angles, mass
        self.x_layout, self.x_manifold = x_layout, build_nested(x_manifold, Manifold)
        self.size = None if size is None else height_and_width(size)
        self.sample_axis, self.skip_bad, self.standardize = sample_axis, skip_bad, standardize
        self.fold, self.folds, self.seed, self.split = fold, folds, seed, split
        self.validation, self.calibration, self.memory = validation, calibration, memory
        self._trained_on: Files | None = None
        self._fixed = False

    @cached_property
    def arrays(self) -> Arrays:
        run, stored, names = self._trained_on, self.stored or {}, dict(self.names)
        settings = stored.get("data", {}).get("init_args", {})
        exact = stored.get("columns", {})
        if "format_1" in stored and not names["group"]:  # it knew no other names for groups
            names["group"], exact = (
                None if stored["seen_groups"] else "",
                {"group": ["group"]} | exact,
            )
        exact = {
            role: exact[role]
            for role in exact
            if role == "split" or self.names[role] == settings.get(role)
        }
        if stored:  # a run keeps its way of splitting, and another file needs none
            names["split"] = None if "split" in exact else ""
        text = ["group", "split", *["y"] * (self.manifold == "classes")]
        read = partial(read_arrays, text=text, sample_axis=self.sample_axis, size=self.size)
        arrays = read(
            self.path,
            names,
            input_shape=run.splits.train.inputs.shape[1:] if run else None,
            exact=exact,
            patterns_by_name="format_1" in stored,
            white=stored.get("white"),
        )
        if run:
            return with_white(arrays, run.input_range)
        held_out = {}
        for side, path in self.split_paths.items():
            if not Path(path).exists():
                raise FileNotFoundError(f"{path} does not exist: check --data.{side}_path")
            held_out[side] = read(
                path,
                {role: None if role in arrays.names else "" for role in names} | {"split": ""},
                input_shape=arrays.found["x"].shape[1:],
                exact=arrays.names,
                white=arrays.white,
            )
        return join_files(arrays, held_out, text) if held_out else arrays

    @cached_property
    def checked(self) -> Checked:
        y = self.arrays.found["y"][np.arange(1)]
        numbered = self.manifold == "sphere" and y.size == 1 and y.dtype.kind in "iub"
        if numbered:
            warn_of_data(f"{self.path}: each y is one whole number, which is read as a class label")
        # A few angles that are scored later need not show their unit.
        angles = self.angles or (self.stored or {}).get("targets", {}).get("angles")
        quaternion = self.arrays.quaternion or self.quaternion
        checked = check_samples(
            self.arrays,
            None if numbered or self.manifold == "classes" else self.manifold,
            Targets(self.shape, False, self.rank, quaternion, angles=angles, mass=self._mass()),
            self.memory * 2**30,
            self.skip_bad,
            (self.stored or {}).get("classes"),
        )
        if old := (self.stored or {}).get("format_1"):
            checksum = format_1.checksum(self.arrays, bool(checked.classes), old["bytes"])
            checked = replace(checked, checksum=checksum)
        held = isinstance(checked.samples.points, Tensor) and checked.samples.snapshots is None
        if held and isinstance(self.arrays.found["y"], np.ndarray):
            del self.arrays.found["y"]  # or large targets would take their room twice
        return checked

    def _mass(self) -> Tensor | None:
        """A run's checkpoint holds the matrix, whose file may since have gone."""
        if self.mass is None:
            return None
        stored = (self.stored or {}).get("architecture", {}).get("manifold", {})
        mass = stored.get("init_args", {}).get("mass")
        if isinstance(mass, dict) and list(mass) == ["sparse_coo"]:  # and so names no class
            return build_nested(mass)
        return mass if isinstance(mass, Tensor) else read_mass(self.mass)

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
        return Splits(self.checked.manifold, train, val, test, calibration or None)

    def all_samples(self) -> Samples | None:
        """A validation or calibration split that the user gave keeps its one use."""
        if (self._given != TRAIN).any():
            return None
        samples = replace(self.checked.samples, clusters=self._dealt.clusters)
        return samples.subset((self._given == TRAIN).nonzero()[:, 0])

    def can_fold(self) -> bool:
        """Blocks of rows need their margins, which folds would not keep."""
        return not (self._fixed or (self._dealt.sides == LEFT_OUT).any())

    def sides(self) -> Tensor | None:
        return self._dealt.sides if (self._given == TRAIN).all() else None

    def with_sides(self, sides: Tensor) -> "Files":
        twin = self._forgetting("splits", "_far", "_defaults")
        twin._dealt, twin._fixed = replace(self._dealt, sides=sides), True
        return twin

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

    def to_store(self) -> dict[str, Any]:
        split = asdict(replace(self._dealt, sides=self._dealt.sides.to(torch.int8)))
        options = self.checked.form.options if self.checked.form else {}
        targets = {name: value for name, value in options.items() if isinstance(value, str)}
        arrays = self.arrays
        return {"columns": arrays.names, "white": arrays.white, "split": split, "targets": targets}

    def summary(self) -> list[str]:
        note = self.checked.form.note if self.checked.form else ""
        return [*self.arrays.summary().splitlines(), *note.splitlines(), *self._notes]

    @cached_property
    def _notes(self) -> tuple[str, ...]:
        return self._dealt.notes

    def validate(self, splits: Splits) -> None:
        """Every sample was checked as it was read."""

    @cached_property
    def input_kind(self) -> InputKind:
        inputs, pictures = self.checked.samples.inputs, self.arrays.holds_images
        return input_kind(inputs, self.x_layout, self.x_manifold, pictures, self.quaternion)

    @cached_property
    def scaling(self) -> InputScaling:  # type: ignore[override]
        inputs = self.splits.train.inputs
        shape, is_complex = inputs.shape[1:], inputs[:1].is_complex()
        scaling = InputScaling(shape, self.input_kind.layout, is_complex)
        if self.standardize:
            scaling.fit(inputs[block] for block in blocks(inputs.shape))
        return scaling

    @cached_property
    def input_range(self) -> InputRange:
        return replace(super().input_range, pixels=self.arrays.holds_images)

    def comparable(self, inputs: Tensor) -> Tensor:
        return self.scaling(inputs).flatten(1)

    def settings(self) -> dict[str, Any]:
        return self._defaults.settings

    def candidates(self) -> list[str]:
        return self._defaults.candidates

    @cached_property
    def _defaults(self) -> Defaults:
        wide = not self.classes and bool(self._far[1].any())
        return choose_defaults(self, self.input_kind, wide)

    @cached_property
    def _far(self) -> tuple[Tensor, Tensor]:
        return near_cut_locus(self)

    def warn_about(self, head: nn.Module) -> None:
        if self.classes or not isinstance(head, TangentHead | ProjectionHead):
            return
        inspected, far = self._far
        if far.any():
            rows = self.checked.rows[self._dealt.sides == 0]
            first = self.arrays.where("y", int(rows[inspected[far][0]]))
            outcome = "ProjectionHead, which has no pole, is used for them"
            if isinstance(head, TangentHead):
                outcome = "TangentHead learns them badly, so use --model.head ProjectionHead"
            warn_of_data(
                f"{self.path}: {int(far.sum()):,} of {len(far):,} training targets, first {first}, "
                f"lie near the cut locus of their mean: {outcome}"
            )

    def identity(self) -> dict[str, Any]:
        split = {name: getattr(self, name) for name in _SPLIT_SETTINGS}
        if self.split == "auto":
            del split["split"]  # format 1 had no such setting
        return {"checksum": self.checked.checksum, "split": split}

    @property
    def classes(self) -> list[str] | None:  # type: ignore[override]
        return self.checked.classes

    def as_test_of(self, run: ManifoldData, identity: dict[str, Any]) -> ManifoldData:
        """The run's own file keeps its split. Any other is a test split as a whole."""
        if not isinstance(run, Files):
            return self
        test, before = (data.split_paths.get("test") for data in (self, run))
        if test and test != before and Path(before or run.path).exists():
            self.path = test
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
        splits = run.splits._replace(manifold=self.checked.manifold)
        if (self.stored or {}).get("refit"):
            splits = splits._replace(train=run.all_samples())
        unseen = unseen_samples(self.arrays, self.checked, run, splits)
        joined: Any = run.with_splits(splits._replace(test=unseen))
        joined.arrays, joined._notes, joined.test_is_given = self.arrays, (), False
        return joined
