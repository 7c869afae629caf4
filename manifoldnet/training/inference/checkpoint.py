"""The checkpoint format. Reading it needs neither Lightning nor a pickled object.

A checkpoint is a dict. `state_dict` holds the model's tensors, `calibration` the held-out errors,
and `manifoldnet` the header, whose keys docs/reference/configuration.md lists.
"""

import io
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import torch

from manifoldnet._core.files import write_atomically
from manifoldnet._core.messages import names_own_arguments
from manifoldnet.data.user_files.matrix_files import FileOptions
from manifoldnet.data.user_files.packing import Packing
from manifoldnet.training.inference import format_1
from manifoldnet.training.inference.calibration import restore_calibration
from manifoldnet.training.inference.doubt import LearntDoubt
from manifoldnet.training.inference.input_range import InputRange
from manifoldnet.training.inference.model import ManifoldModel, build_model, weight_of
from manifoldnet.training.specs import require_trusted

FORMAT = 2
HEADER = "manifoldnet"
MODEL_FILE = "model.ckpt"
RESUME_FILE = "last.ckpt"

Checkpoint = dict[str, Any]


@names_own_arguments
def load(
    path: str | os.PathLike[str],
    device: torch.device | str = "cpu",
    trust: Iterable[str] = (),
) -> ManifoldModel:
    """Load a trained model. This does not import Lightning, and runs no code from the file.

    Args:
        path: A run's folder, or its model.ckpt.
        device: Where to put the model.
        trust: Packages of your own from which the run may import a backbone, a head or a manifold.

    Returns:
        A `ManifoldModel`, frozen and in evaluation mode. Call it on inputs in the units of
        training, and use its `radii` method for their error radii.

    Examples:
        >>> model = mn.load("runs/mine")  # doctest: +SKIP
        >>> points, radii = model(x), model.radii(x, coverage=0.9)  # doctest: +SKIP
    """
    return restore_model(read_trusted(path, trust), path).to(device)


def read_trusted(
    path: str | os.PathLike[str], trust: Iterable[str], parts: Iterable[str] = ("architecture",)
) -> Checkpoint:
    """A checkpoint whose header has those `parts`, and names no foreign class in them."""
    checkpoint = read_checkpoint(path)
    for part in parts:
        if part not in checkpoint[HEADER]:
            raise ValueError(f"{path} lacks its {part}: restore it from a copy")
        require_trusted(checkpoint[HEADER][part], path, trust)
    return checkpoint


def restore_model(checkpoint: Checkpoint, source: object) -> ManifoldModel:
    """The model in a checkpoint whose header is trusted."""
    try:
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
            model = build_model(checkpoint[HEADER]["architecture"])
        state = checkpoint["state_dict"].items()
        weights = {key: value for key, value in state if not key.startswith("loss.")}
        if doubt := checkpoint[HEADER].get("learnt_doubt"):
            model.learnt_doubt = LearntDoubt(**doubt)
        model.load_state_dict(weights, assign=True)
        if model.scaling:  # it hands on its output in the precision of the weights
            model.scaling.to(weight_of(model.head).dtype)
        header = checkpoint[HEADER]
        model.classes, model.columns = header.get("classes"), header.get("columns", {}).get("x")
        if several := header.get("several_targets"):
            model.classes = {n: each["classes"] for n, each in several.items() if each["classes"]}
        model.files = FileOptions.of_run(header, header.get("data", {}).get("init_args", {}))
        model.temperatures = dict(header.get("temperatures", {}))
        if shapes := header.get("packing"):
            model.packing = Packing(shapes, header.get("complex_inputs", ()))
        model.input_range = header.get("input_range") and InputRange(**header["input_range"])
        if held_out := checkpoint.get("calibration"):
            model.calibration = restore_calibration(held_out)
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{source} does not hold the model that it describes ({error}): restore it from a copy"
        ) from error
    return model.eval().requires_grad_(False)


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    if not file.exists():
        unfinished = (Path(path) / RESUME_FILE).exists()
        remedy = "finish its training with --resume" if unfinished else "give a run's folder"
        raise FileNotFoundError(f"{file} does not exist: {remedy}")
    with file.open("rb") as stream:
        try:
            checkpoint = _verified(stream)
        except Exception as error:  # torch and zipfile report damage by many types of exception
            remedy = "use a model.ckpt that `manifoldnet fit` wrote"
            raise ValueError(
                f"{file} is damaged or holds more than tensors and plain data, so it was not "
                f"loaded: {'remove it to start again' if file.name == RESUME_FILE else remedy}"
            ) from error
    header = checkpoint.get(HEADER) if isinstance(checkpoint, dict) else None
    if not isinstance(header, dict) or not isinstance(header.get("format"), int):
        raise ValueError(
            f"{file} was not written by `manifoldnet fit`: make its modules yourself and use "
            "load_state_dict"
        )
    if header["format"] > FORMAT:
        raise ValueError(
            f"{file} has format {header['format']}, and this version reads up to {FORMAT}: "
            "upgrade manifoldnet"
        )
    if header["format"] == 1:
        try:
            format_1.migrate(checkpoint, header)
        except (AttributeError, KeyError, TypeError, RuntimeError) as error:
            raise ValueError(f"{file} lacks a part ({error}): restore it from a copy") from error
    return checkpoint


def _verified(stream: BinaryIO) -> Any:
    """torch writes checksums but does not read them, so it would load damaged weights."""
    with zipfile.ZipFile(stream) as archive:
        # torch compresses nothing, so a file that unfolds to more than its size is not one of ours.
        if sum(item.file_size for item in archive.infolist()) > stream.seek(0, os.SEEK_END):
            raise ValueError("it is compressed")
        if damaged := archive.testzip():
            raise ValueError(f"the checksum of {damaged} is wrong")
    stream.seek(0)
    return torch.load(stream, map_location="cpu", weights_only=True)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    write_atomically(path, buffer.getbuffer())
