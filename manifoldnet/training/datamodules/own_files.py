"""A user's own file of inputs and targets, as a data module."""

import os
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from manifoldnet.data.formats.images import height_and_width
from manifoldnet.data.formats.mass_files import read_mass
from manifoldnet.data.formats.reading import warn_of_data
from manifoldnet.data.stream import blocks
from manifoldnet.data.user_files.arrays import Arrays, read_arrays
from manifoldnet.data.user_files.checks import Checked, Wanted, check_samples
from manifoldnet.data.user_files.matrix_files import FileOptions
from manifoldnet.data.user_files.packing import Packing
from manifoldnet.data.user_files.roles import option_of, quaternion_order
from manifoldnet.data.user_files.several_targets import PREFIX, target_roles
from manifoldnet.data.user_files.split_files import with_split_files
from manifoldnet.data.user_files.targets import Targets, manifold_name
from manifoldnet.manifolds import Manifold
from manifoldnet.nn import ProjectionHead, TangentHead
from manifoldnet.nn.layers.scaling import InputScaling, Layout, Scaling
from manifoldnet.nn.layers.several_inputs import PartScaling
from manifoldnet.training.datamodules.base import ManifoldData, Splits
from manifoldnet.training.datamodules.dealing import SPLIT_SETTINGS, DealtData
from manifoldnet.training.datamodules.defaults.mixed import for_several_inputs, splits_by_input
from manifoldnet.training.datamodules.defaults.settings import Defaults, choose_defaults
from manifoldnet.training.datamodules.defaults.targets import near_cut_locus
from manifoldnet.training.datamodules.input_kinds import InputKind, input_kind
from manifoldnet.training.datamodules.other_files import unseen_samples
from manifoldnet.training.inference import format_1
from manifoldnet.training.inference.input_range import InputRange, with_white
from manifoldnet.training.specs import build_nested


class Files(DealtData):
    """The data module for your own files. Its arguments are the `--data.*` options of `fit`.

    Args:
        path: A file of arrays; a table, which may name a file for each sample; or a folder.
        manifold: A name such as grassmann, so or classes, whose sizes come from the data; or a
            manifold object. For several targets, a list of names.
        x: The names of the input arrays or columns, if not x or x0, x1, ... They may differ in
            shape, as an image and a vector do.
        y: The same for targets. For several targets, a list or dict with an entry for each.
        group: The column whose samples stay together in every split, if not group or subject.
            An empty name means that there are no groups.
        rank: Read each target as snapshots in columns, or as a covariance, and take its leading
            subspace of this dimension.
        quaternion: The component order of targets that are quaternions.
        shape: The shape of targets that were flattened row by row.
        size: The height and width that image files are resized to.
        sample_axis: The axis along which samples are stacked. It is the first, except in MATLAB
            files, where it is detected.
        skip_bad: Skip invalid samples instead of raising an error.
        standardize: Centre and scale the inputs. A matrix or a complex input gets one scale for all
            entries, except for rows or columns whose range is under a tenth of the whole.
        fold: Which fold is the test split: 0 to folds - 1, or a number in the file's fold column.
        folds: The number of folds, so that the test split is 1 / folds of the data.
        validation: The fraction of the data that chooses the candidate and the epoch.
        calibration: The fraction of the data that sets the error radius.
        seed: The seed of the split, which is independent of the seed of training.
        memory: The GiB of samples to hold. Larger arrays are read from disk, batch by batch.
        batch_size: Samples in a training step, on each device.
        split: The column that gives each sample's split. `auto` looks for the usual names, and an
            empty name means that there is none. Without one, groups, repeated inputs and runs of
            similar rows stay together; `random` splits the samples one by one.
        angles: The unit of targets that are angles; by default degrees if any is beyond 2π.
        mass: A file with the matrix M of the inner product, for subspaces with frames X'MX = I.
        x_layout: The axes of an input, if they should not be guessed: `array` for plain numbers,
            `hw`, `chw` or `hwc` for images, and `ct` or `tc` for channels and time.
        x_manifold: The manifold that the inputs are points of. Covariances are detected.
        test_path: A file like `path` that is the test split.
        val_path: Likewise for the validation split.
        calibration_path: Likewise for the calibration split.
        variables: If each sample has its own file, the names or patterns of the columns or the
            array to read from it. By default, its only matrix, or its numeric columns other than
            time stamps and labels.
        length: If each recording has its own file, the number of steps that it is cut or repeated
            to. By default that of the longest, up to twice the median.
    """

    def __init__(
        self,
        path: str,
        manifold: str | list[str] | Manifold | dict[str, Any],
        x: str | list[str] | None = None,
        y: str | list[str | list[str]] | dict[str, str | list[str]] | None = None,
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
        variables: str | list[str] | None = None,
        length: int | None = None,
    ) -> None:
        super().__init__(batch_size)
        self.path = os.fspath(path)
        self.manifold = _one_or_several(manifold)
        paths = {"test": test_path, "val": val_path, "calibration": calibration_path}
        self.split_paths = {side: os.fspath(each) for side, each in paths.items() if each}
        column = {"auto": None, "random": ""}.get(split, split)
        if not isinstance(self.manifold, list) and not isinstance(y, str | None):
            y = _flat_names(y)
        self.names: dict[str, Any] = {"x": x, "y": y, "group": group, "split": column}
        self.rank, self.quaternion, self.shape = rank, quaternion, tuple(shape or ())
        if length is not None and length < 1:
            raise ValueError(f"--data.length is {length}: give a positive number of steps")
        self.angles, self.mass, self.variables, self.length = angles, mass, variables, length
        self.x_layout, self.x_manifold = x_layout, build_nested(x_manifold, Manifold)
        self.size = None if size is None else height_and_width(size)
        self.sample_axis, self.skip_bad, self.standardize = sample_axis, skip_bad, standardize
        self.fold, self.folds, self.seed, self.split = fold, folds, seed, split
        self.validation, self.calibration, self.memory = validation, calibration, memory
        self._trained_on: Files | None = None

    @cached_property
    def _manifolds(self) -> dict[str, str | Manifold]:
        """That of each target, by its role."""
        if not isinstance(self.manifold, list):
            return {"y": self.manifold}
        return dict(zip(target_roles(self.names["y"], self.manifold), self.manifold, strict=True))

    @cached_property
    def arrays(self) -> Arrays:  # type: ignore[override]
        run, stored, names = self._trained_on, self.stored or {}, dict(self.names)
        settings = stored.get("data", {}).get("init_args", {})
        exact = stored.get("columns", {})
        if "format_1" in stored and not names["group"]:  # it knew no other names for groups
            names["group"], exact = (
                None if stored["seen_groups"] else "",
                {"group": ["group"]} | exact,
            )
        kept = [name for name in names if name == "split" or self.names[name] == settings.get(name)]
        if "identity" in stored:  # a run keeps its way of splitting, and another file needs none
            names["split"] = None if "split" in exact else ""
        if isinstance(self.manifold, list):
            names = {"x": names.pop("x")} | target_roles(names.pop("y"), self.manifold) | names
        labels = [role for role, manifold in self._manifolds.items() if manifold == "classes"]
        options: dict[str, Any] = {"sample_axis": self.sample_axis}
        options["text"] = ["group", "split", *labels]
        options |= vars(FileOptions.of_run(stored, vars(self)))
        arrays = read_arrays(
            self.path,
            names,
            input_shape=(run.packing or run.splits.train.inputs.shape[1:]) if run else None,
            exact={role: exact[role] for role in exact if option_of(role) in kept},
            patterns_by_name="format_1" in stored,
            **options,
        )
        if run:
            return with_white(arrays, run.input_range)
        return with_split_files(arrays, self.split_paths, names, **options)

    def _wanted(self, role: str) -> Wanted:
        manifold, stored = self._manifolds[role], self.stored or {}
        stored = stored.get("several_targets", {}).get(role.removeprefix(PREFIX), stored)
        y = self.arrays.found[role][np.arange(1)]
        numbered = manifold == "sphere" and y.size == 1 and y.dtype.kind in "iub"
        if numbered:
            warn_of_data(f"{self.path}: each y is one whole number, which is read as a class label")
        # A few angles that are scored later need not show their unit.
        angles = self.angles or stored.get("targets", {}).get("angles")
        quaternion = quaternion_order(self.arrays.names.get(role, ())) or self.quaternion
        return Wanted(
            None if numbered or manifold == "classes" else manifold,
            Targets(self.shape, False, self.rank, quaternion, angles=angles, mass=self._mass()),
            stored.get("classes"),
        )

    @cached_property
    def checked(self) -> Checked:  # type: ignore[override]
        wanted = {role: self._wanted(role) for role in self._manifolds}
        checked = check_samples(self.arrays, wanted, self.memory * 2**30, self.skip_bad)
        if old := (self.stored or {}).get("format_1"):
            checksum = format_1.checksum(self.arrays, bool(checked.classes), old["bytes"])
            checked = replace(checked, checksum=checksum)
        held = isinstance(checked.samples.points, Tensor) and checked.samples.snapshots is None
        if held and isinstance(self.arrays.found.get("y"), np.ndarray):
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

    def with_sides(self, sides: Tensor) -> "Files":
        twin = self._forgetting("splits", "_far", "_defaults")
        twin._dealt, twin._fixed = replace(self._dealt, sides=sides), True
        return twin

    def to_store(self) -> dict[str, Any]:
        split = asdict(replace(self._dealt, sides=self._dealt.sides.to(torch.int8)))
        arrays, checked = self.arrays, self.checked
        stored: dict[str, Any] = {"columns": arrays.names, "white": arrays.white, "split": split}
        stored["sample_files"] = dict(arrays.layouts)
        if packing := arrays.packing:
            stored |= {"packing": dict(packing.shapes), "complex_inputs": list(packing.complex)}
        targets = {}
        for role in self._manifolds:
            options = checked.forms[role].options if role in checked.forms else {}
            words = {name: value for name, value in options.items() if isinstance(value, str)}
            targets[role.removeprefix(PREFIX)] = {
                "targets": words,
                "classes": checked.labels.get(role),
            }
        return stored | (targets["y"] if "y" in self._manifolds else {"several_targets": targets})

    def summary(self) -> list[str]:
        notes = [line for form in self.checked.forms.values() for line in form.note.splitlines()]
        kinds = [each.input_kind for each in self._by_input() or [self]]
        notes += [kind.note for kind in kinds if kind.note]
        return [*self.arrays.summary().splitlines(), *notes, *self._notes]

    @cached_property
    def _notes(self) -> tuple[str, ...]:
        return self._dealt.notes

    def validate(self, splits: Splits) -> None:
        """Every sample was checked as it was read."""

    @cached_property
    def packing(self) -> Packing | None:  # type: ignore[override]
        return self.arrays.packing

    @cached_property
    def input_kind(self) -> InputKind:
        if self.packing:
            return InputKind("array")
        return self._kind_of(self.checked.samples.inputs, self.arrays.holds_images)

    def _kind_of(self, inputs: Any, pictures: bool) -> InputKind:
        return input_kind(inputs, self.x_layout, self.x_manifold, pictures, self.quaternion)

    def _by_input(self) -> list["Files"]:
        """For each of several inputs, the data as it would be with that input alone."""
        views = []
        for splits in splits_by_input(self.splits, self.packing) if self.packing else ():
            inputs = splits.train.inputs
            views.append(view := self.with_splits(splits))
            view.packing, view.x_manifold, view.input_kind = None, None, InputKind("array")
            if len(inputs.shape) > 2:  # what the user says of inputs is about these
                view.input_kind = self._kind_of(inputs, self.arrays.white is not None)
        return views

    @cached_property
    def _as_points(self) -> Scaling | None:
        return self.input_kind.fitted_to(self.held.inputs[:]) if self.input_kind.points else None

    def _forgetting(self, *also: str) -> Self:
        return super()._forgetting("_as_points", *also)

    @cached_property
    def scaling(self) -> Scaling:  # type: ignore[override]
        if self.packing:
            return PartScaling([view._as_points or view.scaling for view in self._by_input()])
        if self.x_manifold and self._as_points:
            return self._as_points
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
        return (self._as_points or self.scaling)(inputs).flatten(1)

    def settings(self) -> dict[str, Any]:
        return self._defaults.settings

    def candidates(self) -> list[str]:
        return self._defaults.candidates

    @cached_property
    def _defaults(self) -> Defaults:
        wide = not self.classes and bool(self._far[1].any())
        alone = [(view, choose_defaults(view, view.input_kind, wide)) for view in self._by_input()]
        flat = choose_defaults(self, self.input_kind, wide)
        return for_several_inputs(self, flat, alone) if alone else flat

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
            outcome = "the network uses ProjectionHead, which handles such targets"
            if isinstance(head, TangentHead):
                outcome = "TangentHead learns them badly, so use --model.head ProjectionHead"
            warn_of_data(
                f"{self.path}: {int(far.sum()):,} of {len(far):,} training targets, first {first}, "
                f"lie near the cut locus of their mean (they are widely spread): {outcome}"
            )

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
                    f"the run's {', '.join(SPLIT_SETTINGS)}"
                )
            return self
        if self._trained_on is None or run.identity() != identity:
            raise ValueError(
                f"{run.path} is gone or has changed since training, and the baselines learn from "
                "it: restore it, or give --data.path where it is now"
            )
        splits = run.splits._replace(manifold=self._in_units_of(run.splits.train))
        if (self.stored or {}).get("refit"):
            splits = splits._replace(train=run.all_samples() or splits.train)
        unseen = unseen_samples(self.arrays, self.checked, run, splits)
        joined: Any = run.with_splits(splits._replace(test=unseen))
        joined.arrays, joined._notes, joined.test_is_given = self.arrays, (), False
        return joined


def _one_or_several(manifold: Any) -> str | Manifold | list[Any]:
    if not isinstance(manifold, str | list | tuple):
        return build_nested(manifold, Manifold)
    names = manifold.split(",") if isinstance(manifold, str) else manifold
    found = [manifold_name(name.strip()) if isinstance(name, str) else name for name in names]
    return found[0] if len(found) == 1 else found


def _flat_names(y: Any) -> Any:
    if isinstance(y, dict) or not all(isinstance(name, str) for name in y):
        raise ValueError(
            "--data.y names several targets: give a manifold for each, as in --manifold "
            "[so,euclidean], or list the columns of one target"
        )
    return y
