"""What the readers of landmarks and outlines are asked, and what they give."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from manifoldnet.data.formats.headers import column_among
from manifoldnet.data.formats.reading import files_under, listed, warn_of_data

SUFFIXES = {".tps", ".nts", ".dta", ".fcsv", ".json", ".csv", ".tsv", ".txt"}
NAME_COLUMNS = ["specimen", "specimenid", "id", "name", "individual", "sample", "shape", "outline"]
NAME_COLUMNS += ["file", "filename", "image"]
GROUP_COLUMNS = ["group", "class", "species", "population", "sex", "label"]
MISSING_CODES = [-9999, -999, 9999]


class Specimen(NamedTuple):
    """`points` (n, 2 or 3) are NaN where they are missing."""

    name: str
    group: str | None
    points: np.ndarray
    labels: tuple[str, ...] = ()
    """Of the points, where the file names them."""
    to_lps: tuple[float, ...] = ()
    """Factors from Slicer's axes and unit in this file to LPS in millimetres."""


@dataclass
class Request:
    """Landmarks correspond across specimens, and the points of outlines are only ordered."""

    as_outlines: bool
    curves: bool = True
    shape: Sequence[int] | None = None
    name: str | None = None
    group: str | None = None
    _left: dict[str, dict[str, None]] = field(default_factory=dict)

    def leave(self, kind: str, names: Iterable[str]) -> None:
        self._left.setdefault(kind, {}).update(dict.fromkeys(names))

    def name_what_is_left(self, path: Path) -> None:
        """In one warning, however many files of a folder leave the same."""
        if parts := [f"the {kind} {listed(list(n))}" for kind, n in self._left.items() if n]:
            warn_of_data(f"{path}: left out {'; '.join(parts)}")

    def files_in(self, folder: Path, suffixes: Collection[str]) -> list[Path]:
        """Those with one of the suffixes. If there are any, the others are left."""
        present = {file.suffix.lower() for file in folder.rglob("*")}
        files = [file for file in files_under(folder, {*suffixes, *present}) if not file.is_dir()]
        wanted = dict.fromkeys(
            file
            for file in files
            if file.suffix.lower() in suffixes
            and (file.suffix.lower() != ".json" or stem_of(file) != file.stem)
        )
        others = (file for file in files if wanted and file not in wanted)
        self.leave("files", (file.relative_to(folder).as_posix() for file in others))
        return list(wanted)


def mark_missing(points: np.ndarray, codes: Sequence[int]) -> None:
    """Make NaN of the points that have one of the codes in every coordinate."""
    points[np.isin(points[:, 0], codes) & (points == points[:, :1]).all(1)] = np.nan


def stem_of(file: Path) -> str:
    return file.stem[:-4] if file.stem.lower().endswith(".mrk") else file.stem


def chosen_column(names: Sequence[str], wanted: str | None, usual: Iterable[str]) -> str | None:
    """The column that the user names, which must exist, or else the first with a usual name."""
    if wanted is None:
        return column_among(names, usual)
    plain = "".join(filter(str.isalnum, wanted.lower()))
    if found := wanted if wanted in names else column_among(names, [plain]):
        return found
    raise ValueError(f"it has no column {wanted}, only {listed(names) or 'points'}: name one")


def placed(specimens: list[Specimen], file: Path, folder: Path) -> list[Specimen]:
    """The specimens of a file within a folder: named by its path, and grouped by its sub-folder."""
    parent = file.relative_to(folder).parent
    name, group = (parent / stem_of(file)).as_posix(), parent.as_posix()
    return [
        s._replace(name=name if len(specimens) == 1 else f"{name}/{s.name}", group=s.group or group)
        for s in specimens
    ]


def groups_of(specimens: Sequence[Specimen]) -> list[str] | None:
    groups = [specimen.group or "" for specimen in specimens]
    return groups if len(set(groups)) > 1 else None
