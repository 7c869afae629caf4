"""Read landmarks from TPS, NTS, Morphologika and Slicer files, and from tables."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.formats.reading import listed, warn_of_data
from manifoldnet.data.formats.shapes.landmark_formats import read_specimens
from manifoldnet.data.formats.shapes.specimens import (
    SUFFIXES,
    Request,
    Specimen,
    groups_of,
    placed,
    stem_of,
)

_FORMATS = "TPS, NTS, Morphologika, Slicer or CSV files"


class Landmarks(NamedTuple):
    """The specimens that `read_landmarks` found.

    Attributes:
        points: The raw coordinates `(N, k, m)` of k landmarks in m dimensions, in float64.
        names: The name of each specimen.
        groups: The group of each specimen, or None unless there are several groups.
    """

    points: Tensor
    names: list[str]
    groups: list[str] | None


def read_landmarks(
    path: str | os.PathLike[str],
    *,
    curves: bool = True,
    shape: Sequence[int] | None = None,
    name: str | None = None,
    group: str | None = None,
) -> Landmarks:
    r"""Read landmarks from a TPS, NTS, Morphologika or 3D Slicer file, or from a table.

    Missing landmarks become NaN. A `DataWarning` names their specimens, and any part of the file
    that is not used. The manual's page on shape and pose files describes each format.

    Args:
        path: A file, or a folder of files whose sub-folders are groups.
        curves: Append the points of a TPS file's curves to its landmarks.
        shape: `(k, m)`, for k landmarks in 2 or 3 dimensions, if the file does not tell it.
        name: The column of a table, or the label of a Morphologika file, that names the specimens.
        group: The column or label that holds the groups. By default it is the first that exists of
            `group`, `class`, `species`, `population`, `sex` and `label`.

    Returns:
        The coordinates, names and groups of the specimens.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("skull.tps").write_text("LM=3\n0 0\n4 0\n0 3\nID=first\n")
        >>> points, names, groups = mn.data.read_landmarks("skull.tps")
        >>> points.tolist(), names
        ([[[0.0, 0.0], [4.0, 0.0], [0.0, 3.0]]], ['first'])
    """
    path = Path(path)
    if shape is not None and (len(shape) != 2 or shape[0] < 1 or shape[1] not in (2, 3)):
        raise ValueError(f"shape is {list(shape)}: give [k, m], for k landmarks in 2-D or 3-D")
    request = Request(False, curves, shape, name, group)
    if path.is_dir():
        files = request.files_in(path, SUFFIXES)
        specimens = [s for f in files for s in placed(read_specimens(f, request), f, path)]
        places = Counter(str(file.with_name(stem_of(file)).relative_to(path)) for file in files)
        if twice := [place for place, count in places.items() if count > 1]:
            raise ValueError(f"{path} holds {listed(twice)} in several formats: keep one")
    else:
        specimens = read_specimens(path, request)
    sizes = Counter(s.points.shape for s in specimens if len(s.points))
    if not sizes:
        raise ValueError(f"{path} holds no landmarks: give {_FORMATS}")

    k, m = shape or max(sizes, key=sizes.__getitem__)
    if set(sizes) != {(k, m)}:
        odd = [s for s in specimens if len(s.points) and s.points.shape != (k, m)]
        raise ValueError(
            f"{path}: {'shape asks for' if shape else 'most specimens have'} {k} points in {m}-D, "
            f"but not {listed([f'{s.name} {s.points.shape}' for s in odd])}: "
            "mark missing ones as NA, or leave curves of unequal length out with curves=False"
        )
    specimens = _in_one_space(_in_one_order(specimens, path), path)
    points = np.stack([s.points if len(s.points) else np.full((k, m), np.nan) for s in specimens])
    missing = ~np.isfinite(points).all(-1)
    points[missing] = np.nan
    request.name_what_is_left(path)
    if gaps := [s.name for s, gone in zip(specimens, missing, strict=True) if gone.any()]:
        warn_of_data(f"{path}: landmarks are missing, and read as NaN, in {listed(gaps)}")
    return Landmarks(torch.from_numpy(points), [s.name for s in specimens], groups_of(specimens))


def _in_one_order(specimens: list[Specimen], path: Path) -> list[Specimen]:
    """Files that name the same landmarks in another order follow the first."""
    first = specimens[0].labels
    ordered, moved, known = [], [], set(first)
    for s in specimens:
        if s.labels != first and set(s.labels) == known and len(known) == len(s.points):
            s = s._replace(points=s.points[[s.labels.index(label) for label in first]])
            moved.append(s.name)
        ordered.append(s)
    if moved:
        warn_of_data(
            f"{path}: landmarks are matched by name to those of {specimens[0].name}, as they come "
            f"in another order in {listed(moved)}"
        )
    return ordered


def _in_one_space(specimens: list[Specimen], path: Path) -> list[Specimen]:
    if len({s.to_lps for s in specimens if s.to_lps}) < 2:
        return specimens
    warn_of_data(f"{path}: the files differ in their axes or units, so all are read as LPS in mm")
    return [s._replace(points=s.points * (s.to_lps or 1)) for s in specimens]
