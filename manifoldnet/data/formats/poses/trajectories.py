"""Camera paths in the formats of TUM RGB-D, EuRoC and KITTI, or in a table that names a pose."""

import csv
import os
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.formats.headers import find_header
from manifoldnet.data.formats.number_lines import (
    cells_of,
    is_number,
    mostly_numbers,
    numbers_in,
    rows_of_numbers,
    separator_of,
    uncommented,
)
from manifoldnet.data.formats.poses.pose_columns import (
    PER_SECOND,
    TUM,
    PoseColumns,
    in_order,
    names_in_comment,
    pose_columns,
    speaks_of_poses,
)
from manifoldnet.data.formats.reading import listed, read_lines, reading, warn_of_data
from manifoldnet.data.formats.tables import Table
from manifoldnet.manifolds import SE3, SO
from manifoldnet.rotations import Order, from_quaternion

TimeUnit = Literal["s", "ms", "us", "ns"]

_ROUNDING = 0.02  # by which a rotation of two decimals is off
_LATEST_SECOND = 1e11  # in the year 5138
_ONLY_NANOSECONDS = 1e17  # as microseconds, that year again
_FEWEST_COLUMNS, _EUROC_COLUMNS = 7, 17
_MATRIX_COLUMNS = (12, 13, 16, 17)  # 3 x 4 or 4 x 4, with or without a time before it
_LOOKED_AT = 20
_REMEDY = f"name them as in '{TUM}'"


class Trajectory(NamedTuple):
    """The poses that `read_trajectory` found, in the order of their times.

    Attributes:
        times: The times `(N,)` in seconds, in float64. They are 0, 1, 2, ... if the file has none.
        poses: Points `(N, 4, 4)` of `SE3`, in float64 and in the file's unit of length.
    """

    times: Tensor
    poses: Tensor


class _Start(NamedTuple):
    """The first row's line and cells, and the line above it that names the columns, if any."""

    line: int
    cells: list[str]
    header: str | None

    @property
    def is_table(self) -> bool:
        return self.header is not None and not self.header.startswith(("#", "% ", "//"))


def read_trajectory(
    path: str | os.PathLike[str],
    *,
    quaternion: Order | None = None,
    time_unit: TimeUnit | None = None,
) -> Trajectory:
    r"""Read poses from a TUM, EuRoC or KITTI file, or from a table whose header names them.

    Without a header, a line is `timestamp tx ty tz qx qy qz qw`, or a pose's matrix row by row.
    A `DataWarning` names the columns that are not used.

    Args:
        path: The file.
        quaternion: The order `"wxyz"` or `"xyzw"`, if the header does not tell it.
        time_unit: The unit of the times, if the header does not tell it. By default, times up to
            10¹¹ are seconds, those from 10¹⁷ on are nanoseconds, and others raise an error.

    Returns:
        The times and the poses.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("camera.txt").write_text("0.0 0 0 0 0 0 0 1\n0.5 1 2 3 0 0 0 1\n")
        >>> times, poses = mn.data.read_trajectory("camera.txt")
        >>> times.tolist(), poses[1, :3, 3].tolist()
        ([0.0, 0.5], [1.0, 2.0, 3.0])
    """
    path = Path(path).expanduser()
    if quaternion not in (None, "wxyz", "xyzw") or time_unit not in (None, *PER_SECOND):
        raise ValueError("quaternion must be wxyz or xyzw, and time_unit s, ms, us or ns")
    with reading(path):
        lines = read_lines(path)
        start = _start(lines)
        if start.is_table:
            header = find_header(path, _names_a_pose, _REMEDY)
            names, columns = header.names, pose_columns(header.names, quaternion)
            table = Table(path, header)
            values, where = table.numbers(*(names[p] for p in columns.places)), table.lines
        else:
            names, columns = _layout(lines, start, quaternion)
            values, where = _values(lines, start, columns.places)
        poses = _poses(values, where, len(columns.rotation))
        times = _seconds(values[:, 3 + len(columns.rotation) :], columns.unit or time_unit)
    if left := [name for place, name in enumerate(names) if name and place not in columns.places]:
        warn_of_data(f"{path}: left out the columns {listed(left)}")
    ascending, rows = torch.from_numpy(times).sort(stable=True)
    return Trajectory(ascending, poses[rows])


def is_trajectory(path: str | os.PathLike[str]) -> bool:
    """Whether a text file has a header that names times and poses, or the rows of a pose format.

    `read_trajectory` then reads it, or says what is wrong with it.
    """
    path = Path(path).expanduser()
    if not path.is_file() or path.suffix.lower() not in (
        "",
        ".txt",
        ".csv",
        ".tsv",
        ".tum",
        ".kitti",
    ):
        return False
    try:
        start = _start(read_lines(path))
    except (ValueError, csv.Error):
        return False
    if start.header is None:
        return len(start.cells) > _FEWEST_COLUMNS
    if columns := _understood(start.header):
        return bool(columns.time) or not start.is_table
    # The entries of a matrix may be named in ways that only the reader of tables knows.
    is_wide = len(start.cells) > _FEWEST_COLUMNS and len(start.cells) not in (9, 12, 16)
    return is_wide and not start.is_table


def _names_a_pose(names: list[str]) -> bool:
    return len(names) >= _FEWEST_COLUMNS and speaks_of_poses(" ".join(names))


def _is_row(cells: list[str]) -> bool:
    numbers = sum(map(is_number, cells))
    return numbers >= _FEWEST_COLUMNS or (numbers > 2 and mostly_numbers(cells))


def _rows(lines: list[str], first: int = 1) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(islice(lines, first - 1, None), first):
        if cells := cells_of(uncommented(line)):
            yield number, cells


def _start(lines: list[str]) -> _Start:
    line, cells = next((row for row in _rows(lines) if _is_row(row[1])), (0, []))
    if not cells:
        raise ValueError(f"it holds no poses: it needs lines of '{TUM}', in UTF-8")
    above = [text.strip() for text in reversed(lines[: line - 1])]
    headers = [text for text in above if speaks_of_poses(text)]
    headers += [text for text in above if len(cells_of(uncommented(text))) >= len(cells)]
    # Prose may speak of poses too, so a line that is understood comes first.
    return _Start(line, cells, next(chain(filter(_understood, headers), headers), None))


def _understood(header: str) -> PoseColumns | None:
    try:
        return pose_columns(names_in_comment(header.replace('"', "")), "xyzw")
    except ValueError:
        return None


def _layout(lines: list[str], start: _Start, order: Order | None) -> tuple[list[str], PoseColumns]:
    """The names of the columns, and the places of a pose among them."""
    width = len(start.cells)
    names = [str(place + 1) for place in range(width)]
    if start.header is not None and (not order or _understood(start.header)):
        named = names_in_comment(start.header)
        if len(named) > width:  # the further words are prose
            places = pose_columns(named, order).places
            named = [name for place, name in enumerate(named) if place in places]
            if len(named) != width:
                raise ValueError(f"line {start.line} has {width} fields, unlike {start.header!r}")
        return named + names[len(named) :], pose_columns(named, order)

    if matrix := _matrix_columns(lines, start):
        return names[: width % 4 + 12], matrix
    if width < _FEWEST_COLUMNS:
        raise ValueError(f"line {start.line} has {width} fields, but a pose is '{TUM}'")
    if width == _FEWEST_COLUMNS:
        return names, PoseColumns([], [0, 1, 2], in_order([3, 4, 5, 6], order))
    # Nanoseconds between commas are EuRoC's habit, and its w comes first.
    stamp = numbers_in(start.cells[:1], start.line)[0]
    if not (stamp >= _ONLY_NANOSECONDS and separator_of(uncommented(lines[start.line - 1]))):
        order = order or "xyzw"
    elif width == _EUROC_COLUMNS:
        order = order or "wxyz"
    return names, PoseColumns([0], [1, 2, 3], in_order([4, 5, 6, 7], order))


def _matrix_columns(lines: list[str], start: _Start) -> PoseColumns | None:
    """Of rows that hold a rotation matrix, four of whose entries may pass for a quaternion."""
    width = len(start.cells)
    grid = np.arange(width % 4, width).reshape(-1, 4)
    packed = np.arange(9).reshape(3, 3) + np.arange(min(5, width - 8)).reshape(-1, 1, 1)
    for line, cells in islice(_rows(lines, start.line), _LOOKED_AT):
        if len(cells) != width or not all(map(is_number, cells)):
            continue
        row = np.array(numbers_in(cells, line))
        if width in _MATRIX_COLUMNS and _distortion(row[grid[None, :3, :3]])[0] < _ROUNDING:
            if np.allclose(row[grid[3:]], [0, 0, 0, 1], atol=_ROUNDING):
                places = grid[:3, 3].tolist(), grid[:3, :3].ravel().tolist()
                return PoseColumns([0][: width % 4], *places)
        elif not (_distortion(row[packed]) < _ROUNDING).any():
            continue
        raise ValueError(
            f"line {line} holds a rotation matrix, but not as a pose's matrix by rows: write it "
            "so, or head the columns r11 to r33 and tx, ty, tz"
        )
    return None


def _values(lines: list[str], start: _Start, places: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The numbers at those places, and the line of each row."""
    where = []

    def wanted() -> Iterator[tuple[int, list[str]]]:
        for line, cells in _rows(lines):
            if line < start.line and not (cells[1:] and all(map(is_number, cells))):
                continue  # a title
            if len(cells) != len(start.cells):
                raise ValueError(
                    f"line {line} has {len(cells)} fields, but line {start.line} has "
                    f"{len(start.cells)}: repair it, or put # before it"
                )
            where.append(line)
            yield line, [cells[place] for place in places]

    values = rows_of_numbers(wanted(), separator_of(uncommented(lines[start.line - 1])))
    return values, np.array(where)


def _distortion(matrices: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.abs(matrices @ matrices.swapaxes(1, 2) - np.eye(3)).max((1, 2))


def _poses(values: np.ndarray, lines: np.ndarray, entries: int) -> Tensor:
    def refuse(bad: np.ndarray, fault: str) -> None:
        if bad.any():
            raise ValueError(f"line {lines[bad.argmax()]} {fault}: repair or remove it")

    refuse(~np.isfinite(values).all(1), "holds NaN, infinity or an empty cell")
    parts = values[:, 3 : 3 + entries]
    if entries == 4:
        lengths = np.hypot.reduce(parts, 1)
        bad = np.abs(lengths - 1) > _ROUNDING
        length = lengths[bad.argmax()]
        refuse(bad, f"has a quaternion of length {length:.3g}, not 1, or its columns need names")
        rotations = from_quaternion(torch.from_numpy(parts), order="xyzw")
    else:
        matrices = parts.reshape(-1, 3, 3)
        refuse(~(_distortion(matrices) < _ROUNDING), "has a matrix that is no rotation")
        refuse(np.linalg.det(matrices) < 0, "has a matrix that mirrors")
        rotations = SO(3).project(torch.from_numpy(matrices))
    return SE3().join(rotations, torch.from_numpy(values[:, :3]))


def _seconds(stamps: np.ndarray, unit: str | None) -> np.ndarray:
    if stamps.shape[1] != 1:
        return stamps @ [1, 1e-9] if stamps.size else np.arange(len(stamps), dtype=float)
    latest = np.abs(stamps).max()
    if not unit and _LATEST_SECOND < latest < _ONLY_NANOSECONDS:
        raise ValueError(
            f"times such as {latest:.0f} are not in seconds: head their column as "
            "'timestamp [ms]', [us] or [ns], or give time_unit"
        )
    return stamps[:, 0] / PER_SECOND[unit or ("ns" if latest > _LATEST_SECOND else "s")]
