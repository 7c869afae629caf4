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
    """Raw polygons (n, 2) in double precision, for `from_outline`, and what could not be used."""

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
    """The outlines in a mask, in a file that `read_landmarks` reads, or in a folder of these.

    Sub-folders are groups, and a folder that holds images is read for those alone. A mask gives the
    outer boundary of its largest part; its background is the shade in the corners, unless
    `foreground` is "light" or "dark". `name` and `group` choose those columns of a table. Specimens
    that cannot be used are named in an error or, with `skip_bad`, in a `DataWarning`.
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
