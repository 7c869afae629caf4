"""Read closed outlines from masks and point lists."""

import os
from pathlib import Path
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from manifoldnet.data.formats import images
from manifoldnet.data.formats.reading import leave_out, listed, warn_of_data
from manifoldnet.data.formats.shapes.landmark_formats import read_specimens
from manifoldnet.data.formats.shapes.masks import Foreground, trace_mask
from manifoldnet.data.formats.shapes.specimens import SUFFIXES, Request, Specimen, groups_of, placed
from manifoldnet.manifolds.shapes.polygons import resample_outline

_WHOLE = 0.95  # smaller specks are not worth a warning


class Outlines(NamedTuple):
    """The closed outlines that `read_outlines` found.

    Attributes:
        points: A raw polygon `(n, 2)` in float64 for each specimen; n may differ. The method
            `from_outline` of a manifold of curves turns one into a point.
        names: The name of each specimen.
        groups: The group of each specimen, or None unless there are several groups.
        skipped: A message for each specimen that was left out.
    """

    points: list[Tensor]
    names: list[str]
    groups: list[str] | None
    skipped: list[str]


def read_outlines(
    path: str | os.PathLike[str],
    *,
    foreground: Foreground = "auto",
    skip_bad: bool = False,
    name: str | None = None,
    group: str | None = None,
) -> Outlines:
    r"""Read closed outlines from mask images, or from any file that `read_landmarks` reads.

    The outline of a mask is the outer boundary of its largest connected part.

    Args:
        path: A file, or a folder of files whose sub-folders are groups. If a folder holds images,
            only those are read.
        foreground: Whether the shape in a mask is `"light"` or `"dark"`. With `"auto"`, the shade
            in the corners is the background.
        skip_bad: Leave out unusable specimens with a `DataWarning`. Otherwise they raise an error.
        name: The column of a table that names the specimens.
        group: The column of a table that holds the groups.

    Returns:
        The polygons, their names and groups, and what was left out.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("square.csv").write_text("x,y\n0,0\n1,0\n1,1\n0,1\n")
        >>> mn.data.read_outlines("square.csv").points[0].shape
        torch.Size([4, 2])
    """
    path = Path(path)
    if foreground not in get_args(Foreground):
        raise ValueError(f"foreground must be auto, light or dark, not {foreground!r}")
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    files, request = [path], Request(as_outlines=True, name=name, group=group)
    if path.is_dir():
        files = request.files_in(path, images.SUFFIXES) or request.files_in(path, SUFFIXES)

    sound: list[Specimen] = []
    skipped, split = list[str](), list[str]()
    for file in files:
        try:
            found = _read_file(file, request, foreground, split)
        except ValueError as error:
            skipped.append(str(error))
            continue
        for specimen in placed(found, file, path) if path.is_dir() else found:
            try:
                resample_outline(specimen.points, 3)
                sound.append(specimen)
            except ValueError as error:
                skipped.append(f"{specimen.name} in {path}: {error}")

    leave_out(skipped, skip_bad, len(sound))
    if not sound:
        raise ValueError(f"{path} holds no outlines: give mask images, or TPS or CSV files")
    request.name_what_is_left(path)
    if split:
        warn_of_data(f"only the largest part is used of {listed(split)}")
    points = [torch.from_numpy(specimen.points) for specimen in sound]
    return Outlines(points, [specimen.name for specimen in sound], groups_of(sound), skipped)


def _read_file(
    file: Path, request: Request, foreground: Foreground, split: list[str]
) -> list[Specimen]:
    if file.suffix.lower() not in images.SUFFIXES:
        return read_specimens(file, request)
    points, share = trace_mask(file, foreground)
    if share < _WHOLE:
        split.append(f"{file.name} ({share:.0%})")
    return [Specimen(file.stem, None, points)]
