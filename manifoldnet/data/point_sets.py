"""A user's file or folder as named points of a manifold."""

import contextlib
import math
import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from torch import Tensor

from manifoldnet.data import specimens
from manifoldnet.data.arrays import TABLES, SampleAxis, open_arrays, read_arrays
from manifoldnet.data.checks import read_numbers
from manifoldnet.data.landmarks import read_landmarks
from manifoldnet.data.masks import Foreground
from manifoldnet.data.outlines import read_outlines
from manifoldnet.data.reading import MOST_BYTES, distinct_labels, leave_out, listed, reading
from manifoldnet.data.specimens import GROUP_COLUMNS, NAME_COLUMNS
from manifoldnet.data.tables import Table, column_among, find_header
from manifoldnet.data.targets import NARROW_GAP, Targets, manifold_name, target_form
from manifoldnet.manifolds import AngleCurves, ElasticCurves, Kendall, Manifold
from manifoldnet.rotations import Order

_MOST_POINTS = 10**6  # far more than an analysis takes, which it says itself
_CURVES = {"angle_curves": AngleCurves, "elastic_curves": ElasticCurves}
_POSE_COLUMNS = {"so": ["qw", "qx", "qy", "qz"], "se3": ["tx", "ty", "tz", "qw", "qx", "qy", "qz"]}


class PointSet(NamedTuple):
    """Points (N, *shape) in double precision, and a line on each specimen that was `skipped`."""

    manifold: Manifold
    points: Tensor
    names: list[str]
    groups: list[str] | None
    skipped: list[str]


@dataclass(frozen=True)
class Reading:
    """How to read points. Each manifold looks at the options that concern it."""

    mirror: bool = False
    samples: int = 100
    foreground: Foreground = "auto"
    curves: bool = True
    skip_bad: bool = False
    x: str | None = None
    group: str | None = None
    shape: tuple[int, ...] | None = None
    rank: int | None = None
    quaternion: Order | None = None
    sample_axis: SampleAxis = None


def read_points(
    path: str | os.PathLike[str], manifold: str, options: Reading | None = None
) -> PointSet:
    """The points in a file or folder, on the manifold of that name, with sizes from the data."""
    path, options = Path(path), options or Reading()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    name = manifold_name(manifold, also=())
    if name == "kendall":
        return _landmarks(path, options)
    if name in _CURVES:
        curves = _CURVES[name](options.samples, options.mirror)
        found = read_outlines(path, foreground=options.foreground, skip_bad=options.skip_bad)
        return PointSet(curves, curves.from_outline(found.points), *found[1:])
    if options.mirror:
        raise ValueError(f"--mirror is for shapes, not for {name}: leave it out")
    return _from_arrays(name, path, options)


def read_groups(path: str | os.PathLike[str], names: list[str]) -> list[str]:
    """The group of each name, from a table. Folders and suffixes in its names need not match."""

    def columns(names: list[str]) -> list[str]:
        return [column_among(names, kind) or "" for kind in (NAME_COLUMNS, GROUP_COLUMNS)]

    with reading(path):
        remedy = "head two of them name and group"
        header = find_header(Path(path), lambda names: all(columns(names)), remedy)
        table = Table(Path(path), header, columns(header.names))
        keys, values = map(table.text, columns(header.names))
    values = distinct_labels(values, path, "groups")
    known: dict[str, set[str]] = {}
    for key, group in zip(keys.tolist(), values.tolist(), strict=True):
        file = PurePosixPath(key.replace("\\", "/"))
        for spelling in {key, str(file).removesuffix(file.suffix), file.stem}:
            known.setdefault(spelling, set()).update([group] if group else [])
    found = [known.get(name) or known.get(name.rpartition("/")[2], set()) for name in names]
    if unclear := [name for name, each in zip(names, found, strict=True) if len(each) != 1]:
        raise ValueError(f"{path} gives no group, or several, for {listed(unclear)}: give one each")
    return [min(each) for each in found]


def _landmarks(path: Path, options: Reading) -> PointSet:
    if path.is_dir() or path.suffix.lower() in specimens.SUFFIXES:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*landmarks are missing")  # named below
            raw, names, groups = read_landmarks(path, curves=options.curves)
        found = _converted("kendall", raw.numpy(), names, groups, options)
    else:
        found = _from_arrays("kendall", path, options)
    k, m = found.manifold.shape
    return found._replace(manifold=Kendall(k, m, options.mirror))


def _from_arrays(manifold: str, path: Path, options: Reading) -> PointSet:
    roles = {"x": options.x or _usual_points(manifold, path), "group": options.group, "id": None}
    arrays = read_arrays(path, roles, sample_axis=options.sample_axis)
    options = replace(options, quaternion=arrays.quaternion or options.quaternion)
    if (size := 8 * math.prod(arrays.found["x"].shape)) > MOST_BYTES or len(arrays) > _MOST_POINTS:
        raise ValueError(
            f"{path} holds {len(arrays):,} points in {size / 2**30:,.1f} GiB, too much for an "
            "analysis: take a random subset"
        )
    raw = read_numbers(arrays, "x", np.arange(len(arrays)))
    if "id" in arrays.found:
        names = arrays.labels("id").tolist()
    else:
        lines = arrays.lines
        names = list(map(str, range(len(raw)))) if lines is None else [f"line {n}" for n in lines]
    groups = None
    if "group" in arrays.found:
        groups = distinct_labels(arrays.labels("group"), path, "groups").tolist()
    return _converted(manifold, raw, names, groups, options)


def _usual_points(manifold: str, path: Path) -> str | None:
    """The array `points`, or the targets of a training file; a table's quaternions, or x, y, z."""
    if path.suffix.lower() not in TABLES:
        with reading(path):
            return column_among(list(open_arrays(path)), ["points", "y"])
    if columns := _POSE_COLUMNS.get(manifold):
        with contextlib.suppress(ValueError):
            find_header(path, lambda names: set(columns) <= set(map(str.lower, names)), "")
            return ",".join(columns)
    with contextlib.suppress(ValueError):
        find_header(path, specimens.is_long, "")
        return "[xyz]"
    return None


def _converted(
    manifold: str,
    raw: np.ndarray,
    names: list[str],
    groups: list[str] | None,
    options: Reading,
) -> PointSet:
    targets = Targets(options.shape or (), rank=options.rank, quaternion=options.quaternion)
    form = target_form(manifold, targets.like(raw))
    points, faults = form.points(raw)
    faults.pop(NARROW_GAP, None)
    problems = {row: f for f, rows in faults.items() for row in rows.nonzero()[:, 0].tolist()}
    skipped = [f"{names[row]} {problem}" for row, problem in sorted(problems.items())]
    kept = [row for row in range(len(raw)) if row not in problems]
    leave_out(skipped, options.skip_bad, len(kept))
    groups = groups and [groups[row] for row in kept]
    points = form.manifold.project(points[kept])
    return PointSet(form.manifold, points, [names[row] for row in kept], groups, skipped)
