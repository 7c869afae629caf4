"""A trained model's answers for the inputs in a file. This does not import Lightning."""

import inspect
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.files import csv_header, csv_rows, replacing, require_new
from manifoldnet._core.messages import names_own_arguments
from manifoldnet.data.formats.reading import abridged, warn_of_data
from manifoldnet.data.stream import long_axes
from manifoldnet.data.user_files.arrays import Arrays, Names, SampleAxis, read_arrays
from manifoldnet.data.user_files.checks import read_inputs
from manifoldnet.manifolds import Manifold, Targets
from manifoldnet.manifolds.named_product import target_names
from manifoldnet.nn.heads.base import as_head
from manifoldnet.training.inference.calibration import COVERAGE
from manifoldnet.training.inference.checkpoint import HEADER, read_trusted, restore_model
from manifoldnet.training.inference.input_range import Watch, with_white
from manifoldnet.training.inference.model import ManifoldModel, model_blocks

Columns = dict[str, np.ndarray]


@names_own_arguments
def predict(
    run: str | os.PathLike[str],
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    x: Names = None,
    sample_axis: SampleAxis = None,
    coverage: float = COVERAGE,
    device: torch.device | str = "cpu",
    trust: Iterable[str] = (),
    overwrite: bool = False,
    rank: int | None = None,
    tell: Callable[[str], object] | None = None,
) -> int:
    """Write the predictions for the inputs in a file, as `manifoldnet predict` does.

    The output holds the points `y` and their `radius`. Each of several targets is written as NAME
    and NAME_radius. For arrays in memory, call the model that `mn.load` returns.

    Args:
        run: A run's folder, or its model.ckpt.
        path: The inputs, in any format that `fit` reads.
        out: A file that ends in .npz, .csv, .h5 or .mat. In CSV, a label that a spreadsheet would
            run as a formula gets a leading apostrophe.
        x: The names of the input arrays or columns, if they differ from those of training.
        sample_axis: `first` or `last`: the axis along which samples are stacked.
        coverage: The probability that a target lies within its radius.
        device: Where the model runs.
        trust: Packages of your own that the run may import.
        overwrite: Replace `out` if it exists.
        rank: For a spectral head, the dimension of the predicted subspaces.
        tell: A function such as `print`, called with a description of what was read.

    Returns:
        The number of predictions.
    """
    out = Path(out)
    if out.suffix.lower() not in _WRITERS:
        raise ValueError(f"{out} names no format: end it in one of {', '.join(_WRITERS)}")
    if out.exists() and Path(path).exists() and out.samefile(path):
        raise ValueError(f"{out} holds the inputs: choose another --out")
    require_new(out, overwrite)
    checkpoint = read_trusted(run, trust)
    model = restore_model(checkpoint, run).to(device)
    model.radius(coverage)  # it refuses what is no share
    if rank is not None and "rank" not in inspect.signature(model.head.forward).parameters:
        raise ValueError(
            f"the run's {type(model.head).__name__} predicts one rank only: leave out --rank, or "
            "train with --model.head manifoldnet.nn.SpectralHead"
        )
    if model.calibration and not model.calibration.suffices(coverage):
        warn_of_data(
            f"{run} was calibrated on too few samples or groups to promise {coverage:.4g} "
            f"coverage: its radius promises {model.calibration.promised(coverage):.2g}"
        )
    settings = checkpoint[HEADER].get("data", {}).get("init_args", {})
    arrays = read_arrays(
        path,
        {"x": x or settings.get("x"), "id": None},
        sample_axis=sample_axis,
        input_shape=model.packing or model.input_shape,
        exact={"x": model.columns} if model.columns and not x else None,
        patterns_by_name="format_1" in checkpoint[HEADER],
        keep_empty=True,
        **vars(model.files),
    )
    if tell:
        tell(arrays.summary())
        classes = model.classes or {}
        for name, each in (classes if isinstance(classes, dict) else {"y": classes}).items():
            tell(f"The classes of {name}, in the order of the probabilities: {abridged(each, 20)}")
    arrays = with_white(arrays, model.input_range)
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as partial:
        stored = checkpoint[HEADER].get("several_targets") or {"y": checkpoint[HEADER]}
        given = {"quaternion": settings.get("quaternion")}
        options = {name: given | each.get("targets", {}) for name, each in stored.items()}
        answers = _answers(model, arrays, coverage, rank, options)
        _WRITERS[out.suffix.lower()](answers, partial)
    return len(arrays)


def _answers(
    model: ManifoldModel, arrays: Arrays, coverage: float, rank: int | None, options: dict[str, Any]
) -> Iterator[Columns]:
    names = arrays.labels("id") if "id" in arrays.found else None
    watch, blanks = model.input_range and Watch(model.input_range), []
    for block in model_blocks(model, len(arrays)):
        inputs, blank = read_inputs(arrays, np.arange(block.start, block.stop))
        inputs = _shaped(inputs, model)
        if watch:
            watch.see(inputs)
        inputs = inputs.nan_to_num() if blank.any() else inputs
        features = model.features(inputs)
        points = model.points(features) if rank is None else model.head(features, rank=rank)
        assert model.calibration is not None
        radii = model.calibration.radii(model.doubts(inputs, features), coverage)
        radii, details = radii.to(points.real.dtype), as_head(model.head).details(features)
        if model.target_scaling and "deviation" in details:  # a length in the head's own units
            details["deviation"] = details["deviation"] * model.target_scaling.scale
        if target_names(model.manifold):
            found = _each_target(model, points, radii, options) | _as_arrays(details)
        else:
            more = details | {"radius": radii}
            found = _one_target(model.manifold, points, options["y"], more, model.classes)
        if rows := blank.nonzero()[:, 0].tolist():
            blanks += [block.start + row for row in rows]
            for values in found.values():
                values[rows] = "" if values.dtype.kind == "U" else np.nan
        yield found if names is None else {"id": names[block], **found}
    if blanks:
        warn_of_data(
            f"{len(blanks):,} of {len(arrays):,} inputs, first {arrays.where('x', blanks[0])}, are "
            "empty, and so are their predictions: remove such rows if they are no samples"
        )
    if watch:
        watch.warn(lambda row: arrays.where("x", row), arrays.names["x"])


def _one_target(
    manifold: Manifold, points: Tensor, options: Any, more: dict[str, Tensor], classes: Any
) -> Columns:
    forms = manifold.other_forms(points, Targets(manifold.shape, **options))
    found = _as_arrays({"y": points, **forms, **more})
    return found | ({"label": np.array(classes)[found["y"].argmax(1)]} if classes else {})


def _each_target(model: Any, points: Tensor, radii: Tensor, options: dict[str, Any]) -> Columns:
    """What each would have alone, with its name for y and before the others."""
    found: Columns = {}
    for place, (name, own) in enumerate(model.by_name(points).items()):
        classes, more = model.classes.get(name), {"radius": radii[:, place]}
        more |= {"probabilities": own.square()} if classes else {}
        alone = _one_target(model.manifold.factors[place], own, options[name], more, classes)
        found |= {name if key == "y" else f"{name}_{key}": each for key, each in alone.items()}
    return found


def _as_arrays(columns: dict[str, Tensor]) -> Columns:
    return {name: values.numpy(force=True) for name, values in columns.items()}


def _shaped(inputs: Tensor, model: ManifoldModel) -> Tensor:
    """Axes of length 1 may come and go."""
    given, needed = inputs.shape[1:], model.input_shape
    if long_axes(given) != long_axes(needed):
        raise ValueError(
            f"each x has shape {tuple(given)}, but the model takes {needed}: give inputs as in "
            "training, with samples along the first axis, or add --data.sample_axis last"
        )
    return inputs.reshape(-1, *needed)


def _whole(write: Callable[[Columns, Path], None]) -> Callable[[Iterator[Columns], Path], None]:
    """For a format that takes whole arrays: gather them on disk, as they may exceed memory."""

    def gather(answers: Iterator[Columns], path: Path) -> None:
        with ExitStack() as stack:
            files: dict[str, Any] = {}
            for block in answers:
                for name, values in block.items():
                    if name not in files:  # they have no names, so a kill leaves none behind
                        files[name] = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
                    files[name].write(values.tobytes())
            arrays = {
                name: np.memmap(files[name], last.dtype, "r").reshape(-1, *last.shape[1:])
                for name, last in block.items()
            }
            write(arrays, path)
            arrays.clear()  # Windows cannot remove a file that is mapped

    return gather


def _write_npz(arrays: Any, path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, **arrays)


def _write_mat(arrays: Columns, path: Path) -> None:
    from scipy.io import savemat

    if any(values.nbytes >= 2**31 for values in arrays.values()):
        raise ValueError("the predictions are over the 2 GiB of a MATLAB file: write .h5 instead")
    savemat(path, arrays, appendmat=False, oned_as="column")


def _write_hdf5(arrays: Columns, path: Path) -> None:
    import h5py

    with path.open("wb+") as stream, h5py.File(stream, "w") as file:
        for name, values in arrays.items():
            file[name] = values.astype(h5py.string_dtype()) if values.dtype.kind == "U" else values


def _write_csv(answers: Iterator[Columns], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, block in enumerate(answers):
            if any(values.dtype.kind == "c" for values in block.values()):
                raise ValueError("CSV has no complex numbers: write .npz, .h5 or .mat instead")
            if number == 0:
                names = (
                    "_".join(map(str, [name, *index]))
                    for name, values in block.items()
                    for index in np.ndindex(values.shape[1:])
                )
                file.write(csv_header(names))
            file.write(csv_rows(*block.values()))


_WRITERS = {
    ".npz": _whole(_write_npz),
    ".csv": _write_csv,
    ".mat": _whole(_write_mat),
    **dict.fromkeys([".h5", ".hdf5"], _whole(_write_hdf5)),
}
