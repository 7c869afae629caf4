"""Tell the format of a file of landmarks or outlines, and hand it to that format's reader."""

import re
from collections.abc import Callable
from pathlib import Path

from manifoldnet.data.formats.headers import WORKBOOKS
from manifoldnet.data.formats.reading import read_lines, reading
from manifoldnet.data.formats.shapes.landmark_tables import is_header, read_table
from manifoldnet.data.formats.shapes.morphologika import read_morphologika
from manifoldnet.data.formats.shapes.nts import read_nts
from manifoldnet.data.formats.shapes.point_lists import is_point_list, read_point_list
from manifoldnet.data.formats.shapes.slicer import read_fcsv, read_markups
from manifoldnet.data.formats.shapes.specimens import MISSING_CODES, Request, Specimen, mark_missing
from manifoldnet.data.formats.shapes.tps import read_tps

_Reader = Callable[[Path, list[str], Request], list[Specimen]]

_BY_SUFFIX: dict[str, _Reader] = {
    ".tps": read_tps,
    ".nts": read_nts,
    ".dta": read_nts,
    ".fcsv": read_fcsv,
    ".json": read_markups,
}
_BY_LINE: dict[str, _Reader] = {
    r"\[(individuals|landmarks|rawpoints)\]": read_morphologika,
    r"lm3?\s*=\s*\d": read_tps,
    r"1[\s,]+\d+[lbe]?[\s,]+\d+l?[\s,].*dim\s*=": read_nts,
    r'"?#\s*(markups fiducial file|fiducial list file|columns\s*=\s*(id|label),x,y,z)': read_fcsv,
}
_WITH_COLUMNS = (read_table, read_morphologika)
_FIRST_LINES = 100


def read_specimens(path: Path, request: Request) -> list[Specimen]:
    with reading(path):
        lines = [] if path.suffix.lower() in WORKBOOKS else read_lines(path)
        reader = _reader_of(path, lines)
        if (column := request.name or request.group) and reader not in _WITH_COLUMNS:
            raise ValueError(f"its format has no columns, so none is {column}: leave that out")
        specimens = reader(path, lines, request)
    for specimen in specimens:
        mark_missing(specimen.points, MISSING_CODES)
    return specimens


def _reader_of(path: Path, lines: list[str]) -> _Reader:
    if reader := _BY_SUFFIX.get(path.suffix.lower()):
        return reader
    for mark, reader in _BY_LINE.items():
        if any(re.match(mark, line.strip(), re.IGNORECASE) for line in lines[:_FIRST_LINES]):
            return reader
    return read_point_list if is_point_list(lines, is_header) else read_table
