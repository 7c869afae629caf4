"""Each held-out sample's error, kept beside a run so that runs can be compared without the data."""

import hashlib
import io
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from manifoldnet._core.files import write_atomically
from manifoldnet.data import Samples
from manifoldnet.data.stream import blocks
from manifoldnet.training.errors import Errors
from manifoldnet.training.selection.evaluation import Evaluation

ERRORS_FILE = "errors.npz"


def as_arrays(errors: Errors) -> dict[str, np.ndarray]:
    """The `error` of each sample, its `row` among those held out, and its `unit` of dependence."""
    columns = {"error": errors.losses, "row": errors.rows, "unit": errors.units}
    return {name: column.numpy() for name, column in columns.items()}


def sample_errors(evaluation: Evaluation) -> dict[str, np.ndarray]:
    """`as_arrays`, and a `key` for each sample by which it is known again in another run."""
    arrays = as_arrays(evaluation.test)
    return arrays | {"key": _keys(evaluation.samples)[arrays["row"]]}


def write_sample_errors(evaluation: Evaluation, folder: Path) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **sample_errors(evaluation))  # type: ignore[arg-type]
    write_atomically(folder / ERRORS_FILE, buffer.getbuffer())


def _keys(samples: Samples) -> np.ndarray:
    """A hash of each input; copies of an input are counted up from it."""
    keys, copies = [], Counter[int]()
    for block in blocks(samples.inputs.shape):
        inputs = samples.inputs[block].contiguous()
        for row in inputs.view(len(inputs), -1).view(torch.uint8).numpy():
            key = int.from_bytes(hashlib.sha256(row).digest()[:7])
            keys.append(key + copies[key])
            copies[key] += 1
    return np.array(keys, dtype=np.int64)
