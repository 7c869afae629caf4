"""Open what format 1 stored: its checkpoints, and its runs' data as they read and split it."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.formats.reading import group_key
from manifoldnet.data.samples import Samples
from manifoldnet.data.stream import blocks
from manifoldnet.data.user_files.arrays import Arrays
from manifoldnet.data.user_files.dependence import Deal
from manifoldnet.training.specs import Spec

_MEAN, _SCALE = "backbone.scaling.mean", "backbone.scaling.scale"
_DEVIATIONS = 3.3  # on each side of the mean, so that inputs are far at ten


def migrate(checkpoint: dict[str, Any], header: dict[str, Any]) -> None:
    """Make it a checkpoint of format 2, in place, that gives the same answers."""
    architecture, units = header.get("architecture"), header.pop("units", None)
    state, were_bytes = checkpoint["state_dict"], units and units["stored"] == "bytes"
    header.update(format=2, format_1={"bytes": were_bytes}, white=1)
    if architecture is None:
        return
    architecture["backbone"] = _backbone_as_trained(architecture["backbone"])
    if units is None:
        # Nothing says whether it was trained on bytes, which it read with 255 for 1.
        architecture["bytes_as_pixels"] = _MEAN not in state or not (state[_MEAN] > 1).any()
        return
    if were_bytes:
        for weights in _state_dicts(checkpoint):
            weights.update({key: weights[key] * torch.tensor([255.0]) for key in (_MEAN, _SCALE)})
    header["input_range"] = _range(state[_MEAN].double(), state[_SCALE].double(), units)


def carry_over(stored: dict[str, Any], header: dict[str, Any]) -> None:
    """Give the new `header` of a resumed run the model that the run began with."""
    began, architecture = stored["architecture"], header["architecture"]
    architecture.update(
        backbone=_backbone_as_trained(architecture["backbone"]),
        scaling=architecture["scaling"] if began.get("scaling") else None,
        target_scaling=False,
        bytes_as_pixels=bool(began.get("bytes_as_pixels")),
    )
    header["format_1"] = stored["format_1"]


def _backbone_as_trained(spec: Spec) -> Spec:
    """A Torchvision network got neither antialiasing nor the normalisation of its weights."""
    if not spec["class_path"].endswith(".Torchvision"):
        return spec
    return spec | {"init_args": spec.get("init_args", {}) | {"weights": None, "antialias": False}}


def _state_dicts(tree: dict[str, Any]) -> Iterator[dict[str, Tensor]]:
    """An unfinished run also holds its best weights so far, and any averages."""
    if _MEAN in tree:
        yield tree
    for value in tree.values():
        if isinstance(value, dict):
            yield from _state_dicts(value)


def _range(mean: Tensor, scale: Tensor, units: dict[str, Any]) -> dict[str, Any] | None:
    """As far as the largest input and the scaling tell it."""
    facts = {"whole": units["fit_bytes"], "pixels": units["stored"] == "images"}
    if mean.ndim == 1 and mean.any() and not facts["whole"]:
        typical = torch.hypot(mean, scale) / 4
        low, high = mean - _DEVIATIONS * scale, mean + _DEVIATIONS * scale
        return {"low": low, "high": high, "typical": typical, "axis": 0, **facts}
    high = mean.new_tensor([units["largest"]])
    if not (facts["whole"] or facts["pixels"]):
        high = high.maximum((mean.abs() + _DEVIATIONS * scale).max())
    low = high * 0 if facts["whole"] or facts["pixels"] else -high
    return {"low": low, "high": high, "typical": mean.abs().mean()[None], "axis": None, **facts}


def checksum(arrays: Arrays, classes: bool, were_bytes: bool | None) -> int:
    """Of numbers in single precision or as bytes, and of labels as they were typed."""
    found = 0
    for role in (role for role in ("x", "y", "group") if role in arrays.found):
        array = arrays.found[role]
        if role == "group" or (role == "y" and classes):
            labels = array[np.arange(len(arrays))].reshape(-1)
            typed = np.char.decode(labels) if labels.dtype.kind == "S" else labels.astype(str)
            ending = ".0" if labels.dtype.kind == "f" else ""
            words = (word.strip().removesuffix(ending) for word in typed.tolist())
            found = zlib.crc32("\n".join(words).encode(), found)
            continue
        for block in blocks(array.shape):
            values = array[np.arange(block.start, block.stop)]
            known = role == "x" and were_bytes is not None
            as_bytes = were_bytes if known else values.dtype == np.uint8
            dtype = "u1" if as_bytes else "c8" if np.iscomplexobj(values) else "f4"
            found = zlib.crc32(np.ascontiguousarray(values, dtype).data, found)
    return found


def sides(samples: Samples, seen_groups: Sequence[str], deal: Deal) -> Tensor:
    """Samples were dealt one by one. Groups were listed: training, validation, calibration."""
    if samples.group_index is None:
        return deal(len(samples))
    listed = deal(len(samples.groups)).sort().values.tolist()
    seen = dict(zip(map(group_key, seen_groups), (s for s in listed if s != 1), strict=False))
    return torch.tensor([seen.get(group_key(name), 1) for name in samples.groups])[
        samples.group_index
    ]
