"""What the names in the header of a trajectory say about its columns."""

import re
from typing import NamedTuple

from manifoldnet.data.formats.reading import listed
from manifoldnet.rotations import Order

PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
TUM = "timestamp tx ty tz qx qy qz qw"
_UNITS = {
    spelling: unit
    for unit, prefixes in {"s": [""], "ms": ["m", "milli"], "ns": ["n", "nano"]}.items()
    for prefix in prefixes
    for spelling in (prefix + end for end in ("s", "sec", "secs", "second", "seconds"))
}
_UNITS |= {"u" + name: "us" for name, unit in _UNITS.items() if unit == "s"}
_UNITS |= dict.fromkeys(["μs", "μsec", "micros", "microsec", "microsecond", "microseconds"], "us")
_TIMES = {"t", "ts", "time", "times", "stamp", "timestamp", "timestamps"}
_POSITIONS = {"t", "p", "pos", "position", "trans", "translation", "loc", "location"}
_BRACKETS = re.compile(r"\s*[\[(]([^\])]*)[\])]")


class PoseColumns(NamedTuple):
    """Places in a row. `rotation` is a quaternion as x, y, z, w, or a matrix by rows."""

    time: list[int]
    """None, one, or whole seconds and then nanoseconds."""
    position: list[int]
    rotation: list[int]
    unit: str | None = None

    @property
    def places(self) -> list[int]:
        return self.position + self.rotation + self.time


def names_in_comment(line: str) -> list[str]:
    """Each with its unit. What comes before a colon is prose, such as `format:`."""
    line = re.sub(r"^[#%/\s]*([^:,;]*[:=])?", "", line)
    separated = re.search(r"[,;]|\t.*\t", _BRACKETS.sub("", line).strip())
    name = r"(?:[^,;\t\[(]|[\[(][^\])]*[\])])+" if separated else r"[^\s\[(]+(?:\s*[\[(].*?[\])])?"
    return [each.strip() for each in re.findall(name, line) if each.strip()]


def speaks_of_poses(line: str) -> bool:
    """Whether a line that is not understood may yet tell another order than the usual one."""
    words = re.findall(r"[^\W_]+", line.casefold())
    distinct = set(words)
    parts = sum(bool(re.fullmatch(r"[tpqr]?[wxyz]|[qr]\d\d?", word)) for word in words)
    triple = any({word[:-1] + axis for axis in "xyz"} <= distinct for word in distinct)
    return parts >= 3 or triple or bool({"wxyz", "qw", "yaw"} & distinct)


def in_order(four: list[int], order: Order | None) -> list[int]:
    if order is None:
        raise ValueError(
            "nothing says where the w of its quaternions is: name the columns in a first line, "
            f"such as '# {TUM}', or give quaternion (--data.quaternion)"
        )
    return [four[order.index(axis)] for axis in "xyzw"]


def pose_columns(names: list[str], order: Order | None) -> PoseColumns:
    """`order` is that of numbered parts, such as q1 to q4."""
    families: dict[tuple[str, ...], dict[str, int]] = {}
    for place, name in enumerate(names):
        if found := _stem_and_part(name):
            if found[1] in families.setdefault(found[0], {}):
                raise ValueError(f"two columns are named {name}: name them as in '{TUM}'")
            families[found[0]][found[1]] = place
    positions, rotations = [], []
    for stem, parts in families.items():
        numbered = [parts[part] for part in sorted(parts) if part.isdecimal()]
        if set(parts) >= set("wxyz"):
            rotations.append([parts[axis] for axis in "xyzw"])
        elif set(parts) >= set("xyz") and (not stem or {stem[0], stem[-1]} & _POSITIONS):
            positions.append([parts[axis] for axis in "xyz"])
        elif len(numbered) == 4 and stem in {("q",), ("quat",), ("quaternion",)}:
            rotations.append(in_order(numbered, order))
        elif len(numbered) == 9 and stem in {("r",), ("rot",)}:
            rotations.append(numbered)
    for kind, each in {"position": positions, "rotation": rotations}.items():
        if len(each) != 1:
            raise ValueError(
                f"its columns {listed(names)} name {len(each) or 'no'} whole {kind}"
                f"{'s' * bool(each)}: name those of one pose as in '{TUM}'"
            )
    time, unit = _time(names)
    if time and not unit and "p_RS_R_x" in "".join(names):  # EuRoC leaves the unit out
        unit = "ns"
    return PoseColumns(time, positions[0], rotations[0], unit)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _stem_and_part(name: str) -> tuple[tuple[str, ...], str] | None:
    """As (q, rs) and w for `q_RS_w []`, and (t,) and x for `tx`."""
    words = _words(_BRACKETS.sub("", name))
    if len(words) > 1 and words[-1] in ("m", "cm", "mm"):
        words.pop()
    if not words:
        return None
    if words[-1].isdecimal():
        return tuple(words[:-1]), words[-1]
    if len(words) > 1 and words[0] in set("xyz"):
        return tuple(words[1:]), words[0]
    *stem, last = words
    return (tuple(filter(None, [*stem, last[:-1]])), last[-1]) if last[-1] in "wxyz" else None


def _time(names: list[str]) -> tuple[list[int], str | None]:
    """The first column of times, and its unit."""
    for place, name in enumerate(names):
        *stem, last = words = _words(name) or [""]
        if not ({*words} & _TIMES or (not stem and last in _UNITS)) or _is_axis(name):
            continue
        unit = next((_UNITS[word] for word in reversed(words) if word in _UNITS), None)
        if not unit and (written := _BRACKETS.search(name)) and written[1].strip():
            raise ValueError(f"the unit of {name} is unknown: use one of {', '.join(PER_SECOND)}")
        *other, rest = _words("".join(names[place + 1 : place + 2])) or [""]
        split = last.startswith("sec") and other == stem and _UNITS.get(rest) == "ns"
        return [place, place + 1][: 1 + split], unit
    return [], None


def _is_axis(name: str) -> bool:
    found = _stem_and_part(name)
    return found is not None and found[1] in set("wxyz")
