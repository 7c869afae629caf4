"""A user's file or folder as named points of a manifold."""

import contextlib
import math
import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from manifoldnet.data.formats.headers import bare_header, column_among, find_header
from manifoldnet.data.formats.mass_files import read_mass
from manifoldnet.data.formats.poses.trajectories import is_trajectory, read_trajectory
from manifoldnet.data.formats.reading import (
    MOST_BYTES,
    abridged,
    distinct_labels,
    files_under,
    leave_out,
    listed,
    plain_label,
    reading,
)
from manifoldnet.data.formats.sample_axes import SampleAxis
from manifoldnet.data.formats.shapes.landmarks import read_landmarks
from manifoldnet.data.formats.shapes.masks import Foreground
from manifoldnet.data.formats.shapes.outlines import read_outlines
from manifoldnet.data.formats.shapes.specimens import GROUP_COLUMNS, NAME_COLUMNS
from manifoldnet.data.formats.tables import Table
from manifoldnet.data.user_files.arrays import Arrays, read_roles
from manifoldnet.data.user_files.checks import read_numbers
from manifoldnet.data.user_files.point_roles import GROUPS, NAMES, TITLES, PointRoles
from manifoldnet.data.user_files.roles import QUATERNION, spelt
from manifoldnet.data.user_files.sources import OPENERS
from manifoldnet.data.user_files.targets import target_form
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.names import manifold_class, manifold_name
from manifoldnet.manifolds.targets import NARROW_GAP, Targets
from manifoldnet.rotations import Order

_MOST_POINTS = 10**6  # far more than an analysis takes, which it says itself
_GROUP_COLUMNS = list(dict.fromkeys([*GROUP_COLUMNS, "genus"]))
_KEY_COLUMNS = [*NAME_COLUMNS, "subject", "subjectid", "participant", "participantid", "patient"]


class PointSet(NamedTuple):
    """Points (N, *shape) in double precision, and a line on each specimen that was `skipped`."""

    manifold: Manifold
    points: Tensor
    names: list[str]
    groups: list[str] | None
    skipped: list[str]
    summary: str = ""
    """What was taken from a file of columns or arrays, and what was left."""
    targets: Targets | None = None
    """The options that the file was read with, as they were settled."""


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
    angles: Literal["degrees", "radians"] | None = None
    mass: str | os.PathLike[str] | None = None


def read_points(
    path: str | os.PathLike[str], manifold: str, options: Reading | None = None
) -> PointSet:
    """The points in a file or folder, on the manifold of that name, with sizes from the data."""
    path, options = Path(path), options or Reading()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    name = manifold_name(manifold, also=())
    cls: Any = manifold_class(name)  # its arguments go with how it is stored
    if options.mass and cls.stored_as != "arrays":
        raise ValueError(f"--data.mass is for subspaces, not for {name}: leave it out")
    if cls.stored_as == "landmarks":
        found = _landmarks(name, path, options)
        return found._replace(manifold=cls(*found.manifold.shape, options.mirror))
    if cls.stored_as == "outlines":
        curves = cls(options.samples, options.mirror)
        read = read_outlines(
            path,
            foreground=options.foreground,
            skip_bad=options.skip_bad,
            group=options.group or None,
        )
        groups = None if options.group == "" else read.groups
        return PointSet(curves, curves.from_outline(read.points), read.names, groups, read.skipped)
    if options.mirror:
        raise ValueError(f"--mirror is for shapes, not for {name}: leave it out")
    if cls.stored_as != "arrays" and _is_plain_trajectory(path, cls.stored_as, options):
        return _poses(cls, path, options)
    return _from_arrays(name, path, options)


def read_groups(
    path: str | os.PathLike[str], names: list[str], column: str | None = None
) -> list[str]:
    """The group of each name, from a table. Folders and suffixes in its names need not match.

    The groups are in `column`, or else in the only other column, or in one with a usual name.
    """

    def has_names(names: list[str]) -> bool:
        return sum(map(bool, names)) > 1 and bool(column_among(names, _KEY_COLUMNS))

    with reading(path):
        header = find_header(Path(path), has_names, "head two of them name and group")
        others = [name for name in header.names if name]
        named = spelt(others, [column])[0] if column else ""
        others.remove(key := column_among([n for n in others if n != named], _KEY_COLUMNS) or "")
        usual = others if len(others) == 1 else [column_among(others, [n]) for n in _GROUP_COLUMNS]
        options = list(filter(None, [named] if column else usual))
        if not options or (options[1:] and options[0].lower() != "group"):
            raise ValueError(f"name its column of groups with --data.group: {' or '.join(others)}")
        table = Table(Path(path), header)
        keys, values = table.text(key), table.text(options[0])
    values = Arrays(Path(path), {"x": keys, "group": values}).labels("group")
    values = distinct_labels(values, path, "groups")
    known: dict[str, set[str]] = {}
    for key, group in zip(keys.tolist(), values.tolist(), strict=True):
        file = PurePosixPath(key.replace("\\", "/"))
        for spelling in {key, plain_label(key), str(file).removesuffix(file.suffix), file.stem}:
            known.setdefault(spelling, set()).update([group] if group else [])
    found = [known.get(name) or known.get(name.rpartition("/")[2], set()) for name in names]
    if unclear := [name for name, each in zip(names, found, strict=True) if len(each) != 1]:
        raise ValueError(f"{path} gives no group, or several, for {listed(unclear)}: give one each")
    return [min(each) for each in found]


def _landmarks(manifold: str, path: Path, options: Reading) -> PointSet:
    if not _holds_arrays(path) and not options.x:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*landmarks are missing")  # named below
            raw, names, groups = read_landmarks(
                path, curves=options.curves, shape=options.shape, group=options.group or None
            )
        groups = None if options.group == "" else groups
        return _converted(manifold, raw.numpy(), names, groups, options)
    return _from_arrays(manifold, path, options)


def _holds_arrays(path: Path) -> bool:
    return bool(files_under(path, OPENERS)) if path.is_dir() else path.suffix.lower() in OPENERS


def _is_plain_trajectory(path: Path, stored_as: str, options: Reading) -> bool:
    """Its reader knows no groups, names or skipping, which a table of tx, ty, ... may want."""
    if options.x or options.group or options.shape or not is_trajectory(path):
        return False
    with contextlib.suppress(ValueError):
        if bare := bare_header(path):
            return stored_as == "poses" or len(bare.names) != 9  # the entries of a rotation matrix
        names = find_header(path, lambda names: all(spelt(names, QUATERNION)), "").names
        return not (options.skip_bad or any(spelt(names, [*GROUPS, *NAMES])))
    return True


def _poses(cls: type[Manifold], path: Path, options: Reading) -> PointSet:
    times, poses = read_trajectory(path, quaternion=options.quaternion)
    names = [plain_label(repr(time)) for time in times.tolist()]
    summary = f"Read {len(poses):,} poses from the trajectory {path.name}, named by their times"
    points = poses if cls.stored_as == "poses" else poses[:, :3, :3].contiguous()
    manifold = cls.from_targets(Targets(tuple(points.shape[1:]))).manifold
    return PointSet(manifold, points, names, None, [], summary)


def _from_arrays(manifold: str, path: Path, options: Reading) -> PointSet:
    wanted = {"x": options.x, "group": options.group, "id": None}
    roles = PointRoles(wanted, ("group", "id"), stored_as=manifold_class(manifold).stored_as)
    arrays = read_roles(path, roles, options.sample_axis)
    if arrays.holds_images and manifold != "euclidean":
        raise ValueError(f"{path} holds images, not points: use --manifold flow, angle or elastic")
    options = replace(options, quaternion=arrays.quaternion or options.quaternion)
    if (size := 8 * math.prod(arrays.found["x"].shape)) > MOST_BYTES or len(arrays) > _MOST_POINTS:
        raise ValueError(
            f"{path} holds {len(arrays):,} points in {size / 2**30:,.1f} GiB, too much for an "
            "analysis: take a random subset"
        )
    raw = read_numbers(arrays, "x", np.arange(len(arrays)))
    lines = arrays.lines
    names = list(map(str, range(len(raw)))) if lines is None else [f"line {n}" for n in lines]
    if "id" in arrays.found:
        names = [own or name for own, name in zip(arrays.labels("id").tolist(), names, strict=True)]
    groups = None
    if "group" in arrays.found:
        groups = distinct_labels(arrays.labels("group"), path, "groups").tolist()
    try:
        found = _converted(manifold, raw, names, groups, options)
    except ValueError as error:
        taken = abridged(arrays.names["x"])
        raise ValueError(f"{error} (the points were read from {taken}: see --data.x)") from error
    return found._replace(summary=f"{arrays.summary(TITLES)}\n{found.summary}".strip())


def _converted(
    manifold: str,
    raw: np.ndarray,
    names: list[str],
    groups: list[str] | None,
    options: Reading,
) -> PointSet:
    targets = Targets(
        options.shape or (), False, options.rank, options.quaternion, angles=options.angles
    ).like(raw)
    if options.mass:
        targets = replace(targets, mass=read_mass(options.mass))
    form = target_form(manifold, targets)
    points, faults = form.points(raw)
    faults.pop(NARROW_GAP, None)
    problems = {row: f for f, rows in faults.items() for row in rows.nonzero()[:, 0].tolist()}
    ungrouped = [row for row, group in enumerate(groups or []) if not group]
    problems = dict.fromkeys(ungrouped, "has no group: give every specimen one") | problems
    skipped = [f"{names[row]} {problem}" for row, problem in sorted(problems.items())]
    kept = [row for row in range(len(raw)) if row not in problems]
    leave_out(skipped, options.skip_bad, len(kept))
    groups = groups and [groups[row] for row in kept]
    points = form.manifold.project(points[kept])
    names = [names[row] for row in kept]
    return PointSet(
        form.manifold, points, names, groups, skipped, form.note, replace(targets, **form.options)
    )
