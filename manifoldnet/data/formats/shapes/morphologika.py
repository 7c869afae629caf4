"""The text files of Morphologika: sections under headings such as [rawpoints]."""

import re
from pathlib import Path

import numpy as np

from manifoldnet.data.formats.number_lines import cells_of, numbers_in
from manifoldnet.data.formats.reading import distinct_labels
from manifoldnet.data.formats.shapes.specimens import (
    GROUP_COLUMNS,
    NAME_COLUMNS,
    Request,
    Specimen,
    chosen_column,
    stem_of,
)

_Section = list[tuple[int, str]]


def read_morphologika(path: Path, lines: list[str], request: Request) -> list[Specimen]:
    sections = _sections(lines)
    count, k, m = (_count(sections, name) for name in ("individuals", "landmarks", "dimensions"))
    if m not in (2, 3):
        raise ValueError(f"[dimensions] is {m}: it must be 2 or 3")
    points, comments = _points(sections.pop("rawpoints", []), count, k, m)

    columns = _labels(sections, count)
    if "groups" in sections:
        columns["group"] = _groups(_texts(sections.pop("groups")), count)
    if "names" in sections:
        columns["specimen"] = _texts(sections.pop("names"))
    name = chosen_column(list(columns), request.name, NAME_COLUMNS)
    group = chosen_column(list(columns), request.group, GROUP_COLUMNS)
    numbers = [stem_of(path)] if count == 1 else [str(n + 1) for n in range(count)]
    names = columns[name] if name else comments if len(set(comments)) == count else numbers
    if len(names) != count:
        raise ValueError(f"it has {len(names)} [names] for {count} [individuals]: give one each")
    groups = [None] * count
    if group:
        groups = distinct_labels(np.array(columns[group]), path, "groups").tolist()
    request.leave("labels", (label for label in columns if label not in (name, group)))
    request.leave("sections", (f"[{section}]" for section in sections))
    return list(map(Specimen, names, groups, points))


def _sections(lines: list[str]) -> dict[str, _Section]:
    sections: dict[str, _Section] = {}
    section: _Section = []  # a title
    for number, line in enumerate(lines, 1):
        if heading := re.match(r"\s*\[([a-z ]+)\](.*)", line, re.IGNORECASE):
            if (name := heading[1].lower().replace(" ", "")) in sections:
                raise ValueError(f"line {number} is a second [{name}]: save one data set a file")
            section, line = sections.setdefault(name, []), heading[2]
        if line.strip():
            section.append((number, line.strip()))
    return sections


def _texts(section: _Section) -> list[str]:
    return [text for _, text in section if not text.startswith("'")]


def _count(sections: dict[str, _Section], name: str) -> int:
    texts = _texts(sections.pop(name, []))
    if len(texts) != 1 or not texts[0].isdecimal() or not int(texts[0]):
        raise ValueError(f"a Morphologika file needs [{name}], and under it one count: repair it")
    return int(texts[0])


def _points(section: _Section, count: int, k: int, m: int) -> tuple[np.ndarray, list[str]]:
    """And the comments, of which one usually heads each specimen."""
    values: list[float] = []
    comments = []
    for number, text in section:
        if text[0] in "'\"#":
            comments.append((number, len(values), text.strip("'\"# ")))
        elif len(cells := cells_of(text.partition("'")[0])) % m:
            raise ValueError(f"line {number}: {text[:40]!r} is not {m} numbers: repair it")
        else:
            values += numbers_in(cells, number)
    for place, (number, before, _) in enumerate(comments if len(comments) == count else []):
        if before != place * k * m:
            raise ValueError(f"the specimen above line {number} has not {k} points: repair it")
    if len(values) != count * k * m:
        raise ValueError(
            f"[rawpoints] has {len(values) // m:,} points, not {count:,} times {k:,}: correct "
            "[individuals] or [landmarks], or restore the rest"
        )
    return np.array(values).reshape(count, k, m), [text for _, _, text in comments]


def _words(texts: list[str]) -> list[str]:
    """Between tabs, they may hold spaces."""
    return [word.strip() for text in texts for word in text.split("\t" if "\t" in text else None)]


def _labels(sections: dict[str, _Section], count: int) -> dict[str, list[str]]:
    """Labels that do not fit the specimens stay among the sections, which are named as left."""
    labels, values = (_texts(sections.get(name, [])) for name in ("labels", "labelvalues"))
    labels = list(filter(None, _words(labels)))
    if len(labels) != 1 or len(values) != count:
        values = _words(values)
    if not labels or len(values) != count * len(labels):
        return {}
    del sections["labels"], sections["labelvalues"]
    return {label: values[place :: len(labels)] for place, label in enumerate(labels)}


def _groups(texts: list[str], count: int) -> list[str]:
    """From each group's name and size, in the order of the specimens."""
    pairs = re.findall(r"(\S.*?)\s+(\d+)(?:\s+|$)", " ".join(texts))
    if sum(int(size) for _, size in pairs) != count:
        raise ValueError(f"[groups] must list names and sizes that add up to {count}: repair it")
    return [name for name, size in pairs for _ in range(int(size))]
