"""Camera paths in the text format of the TUM RGB-D benchmark."""

import array
import math
import os
import re
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet.data.reading import read_lines, reading
from manifoldnet.manifolds import SE3
from manifoldnet.rotations import from_quaternion

_COLUMNS = ["timestamp", "tx", "ty", "tz", "qx", "qy", "qz", "qw"]
_SYNONYMS = {"t": "timestamp", "time": "timestamp", "x": "tx", "y": "ty", "z": "tz"}
_LAYOUT = " ".join(_COLUMNS)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # a spreadsheet's #VALUE! is a damaged cell


class Trajectory(NamedTuple):
    """Ascending `times` (N,) in seconds and `poses` (N, 4, 4) of `SE3`, both in float64."""

    times: Tensor
    poses: Tensor


def read_trajectory(path: str | os.PathLike[str]) -> Trajectory:
    """Read lines of `timestamp tx ty tz qx qy qz qw`, where # starts a comment.

    Spaces, tabs, commas or semicolons separate the numbers. Text above the first pose is skipped,
    unless it names the columns: then they may come in any order, and with others among them.
    """
    numbers, names = array.array("d"), _COLUMNS
    with reading(path):
        for index, line in enumerate(read_lines(Path(path).expanduser()), 1):
            fields = _fields(_COMMENT.sub("", line))
            if not numbers and not _holds_numbers(fields):
                names = _header(line) or names
            elif fields:
                numbers.extend(_pose(fields, names, f"line {index}"))
    if not numbers:
        raise ValueError(f"{path} holds no poses: it needs lines of '{_LAYOUT}', in UTF-8")
    table = torch.frombuffer(numbers, dtype=torch.float64).view(-1, 8)
    times, rows = table[:, 0].sort(stable=True)
    rotations = from_quaternion(table[rows, 4:], order="xyzw")
    return Trajectory(times, SE3().join(rotations, table[rows, 1:4]))


def _fields(text: str) -> list[str]:
    """Where other separators already give eight fields, a comma inside one is a decimal mark."""
    text = text.replace('"', " ").replace("−", "-")
    fields = [field for part in re.split(r"[;\s]", text) if (field := part.strip(","))]
    if len(fields) == len(_COLUMNS):
        return [field.replace(",", ".") for field in fields]
    return [field for field in re.split(r"[,;\s]", text) if field]


def _holds_numbers(fields: list[str]) -> bool:
    """Mostly numbers: a damaged first pose must be reported, and not taken for a title."""
    return 2 * sum(bool(re.fullmatch(r"[-+]?[\d.]+([eE].*)?", f)) for f in fields) > len(fields)


def _header(line: str) -> list[str] | None:
    fields = [field.lower().replace("_", "") for field in _fields(line.replace("#", " "))]
    names = [_SYNONYMS.get(field, field) for field in fields]
    # In a comment, further words are prose such as "format:".
    names = [name for name in names if name in _COLUMNS] if "#" in line else names
    return names if all(names.count(name) == 1 for name in _COLUMNS) else None


def _pose(fields: list[str], names: list[str], where: str) -> list[float]:
    if len(fields) != len(names):
        raise ValueError(f"{where} has {len(fields)} fields, but a pose is '{' '.join(names)}'")
    try:
        pose = [float(fields[names.index(name)]) for name in _COLUMNS]
    except ValueError as error:
        raise ValueError(f"{where}: {error}; repair the line, or put # before it") from None
    if not all(map(math.isfinite, pose)):
        raise ValueError(f"{where} holds NaN or infinity: repair the line, or put # before it")
    if abs((length := math.hypot(*pose[4:])) - 1) > 0.02:
        raise ValueError(
            f"{where} has a quaternion of length {length:.3g}, not 1: the columns must be "
            f"'{_LAYOUT}'; if the pose was lost, put # before it"
        )
    return pose
