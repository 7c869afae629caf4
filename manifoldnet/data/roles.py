"""Which of a file's columns or arrays are the inputs, the targets, the groups and the ids."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from manifoldnet.data.reading import abridged
from manifoldnet.rotations import Order

Names = str | Sequence[str] | None

TITLES = {"x": "inputs", "y": "targets", "group": "groups", "id": "ids"}
FILE_COLUMNS = ["image", "file", "filename", "path"]
QUATERNION = ["qw", "qx", "qy", "qz"]
_SUBJECTS = ["group", "subject", "patient", "participant", "person"]
_GROUP_NAME = re.compile(rf"(.*/)?({'|'.join(_SUBJECTS)})(s|[\W_]*id)?", re.IGNORECASE)
_ORDERS: dict[str, Order] = {"wxyz": "wxyz", "xyzw": "xyzw"}


@dataclass(frozen=True)
class Roles:
    """What is `wanted` for each role, as `read_arrays` describes it."""

    wanted: Mapping[str, Names]
    text: Collection[str] = ()
    exact: Mapping[str, Sequence[str]] = field(default_factory=dict)
    patterns_by_name: bool = False

    def has_inputs(self, names: Sequence[str]) -> bool:
        """Whether these names could be a header."""
        exact = self.exact.get("x", ())
        if self.wanted["x"] and not exact:
            return bool(self._matches(names, self.wanted["x"]))
        return bool(self._usual(names, "x")) or not _folded(exact).isdisjoint(_folded(names))

    def headings(self) -> str:
        """The remedy for a table without such a header."""
        if given := abridged(self.exact.get("x", ())) or self.wanted["x"]:
            return f"it needs one with all of {given}, or other names in --data.x"
        if "y" in self.wanted:
            return "head them x0, x1, ... and y0, y1, ..., or name them with --data.x and --data.y"
        return "head them x0, x1, ..., or name them with --data.x"

    def choose(
        self, names: Sequence[str], lists_files: Callable[[str], bool] | None = None
    ) -> dict[str, list[str]]:
        """The names that make up each role that is present. A table says which list files."""
        chosen: dict[str, list[str]] = {}
        for role in sorted(self.wanted, key=lambda role: not self._is_named(role)):
            if self.wanted[role] != "":
                taken = {name for each in chosen.values() for name in each}
                chosen[role] = self._choose(names, role, taken, lists_files)
        for role, wanted in self.wanted.items():
            if not chosen.get(role) and (wanted or role in ("x", "y")):
                raise ValueError(
                    f"it has no {wanted or role}, only {abridged(names, 20) or 'nothing'}: "
                    f"name the right one with --data.{role}"
                )
        if both := set(chosen["x"]) & set(chosen.get("y", [])):
            raise ValueError(f"{min(both)} is both an input and a target: take it out of one")
        return {role: chosen[role] for role in self.wanted if chosen.get(role)}

    def _is_named(self, role: str) -> bool:
        return bool(self.wanted[role] or self.exact.get(role))

    def _choose(
        self,
        names: Sequence[str],
        role: str,
        taken: Collection[str],
        lists_files: Callable[[str], bool] | None,
    ) -> list[str]:
        exact = self.exact.get(role, ())
        if self.wanted[role] and not exact:
            return self._matches(names, self.wanted[role])
        same = spelt(names, exact)
        if exact and all(same):
            return same
        usual = self._usual(names, role)
        # One array may stand for several columns, but other columns are other quantities.
        if any(same) or (len(exact) > 1 and len(next(iter(usual), exact)) > 1):
            lacking = [name for name, found in zip(exact, same, strict=True) if not found]
            raise ValueError(
                f"it has no {abridged(lacking)}, which the run had among its {TITLES[role]}: add "
                f"that, or give the new names, in the order of the old, with --data.{role}"
            )
        return usual[0] if usual else []

    def _matches(self, names: Sequence[str], wanted: Names) -> list[str]:
        """Nothing unless every name or pattern has a match."""
        patterns = wanted.split(",") if isinstance(wanted, str) else wanted or []
        patterns = [each.strip().lstrip("/") for each in patterns]
        matches = [
            [same] if same else self._fitting(names, pattern)
            for pattern, same in zip(patterns, spelt(names, patterns), strict=True)
        ]
        return [name for match in matches for name in match] if all(matches) else []

    def _fitting(self, names: Sequence[str], pattern: str) -> list[str]:
        fitting = [name for name in names if name and fnmatchcase(name.lower(), pattern.lower())]
        if self.patterns_by_name:
            return sorted(fitting, key=lambda n: (re.sub(r"\d+", "", n.lower()), indices(n)))
        if sorted(_letters(fitting)) == list("wxyz") and not quaternion_order(fitting):
            fitting[-4:] = sorted(fitting[-4:], key=str.lower)  # into one of the two orders
        return fitting

    def _usual(self, names: Sequence[str], role: str) -> list[list[str]]:
        """Each set of names that could play the role by custom."""
        if role == "group":
            return [[name] for name in names if _GROUP_NAME.fullmatch(name)]
        options = [spelt(names, [role]), numbered(names, role) if role != "id" else []]
        if role == "x":
            options += [spelt(names, [name]) for name in FILE_COLUMNS]
        if role == "y":
            options += [spelt(names, ["tx", "ty", "tz", *QUATERNION]), spelt(names, QUATERNION)]
            options += [spelt(names, ["label"]), spelt(names, ["class"])]
        return [option for option in options if option and all(option)]


def spelt(names: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """Each of `wanted` as `names` has it, in any letter case, or "" where it is not there."""
    present, folded = set(names), {name.lower(): name for name in reversed(names)}
    return [each if each in present else folded.get(each.lower(), "") for each in wanted]


def numbered(names: Sequence[str], stem: str) -> list[str]:
    """Such as x0, x1, ... or x_0_0, x_0_1, ..., in the order of their numbers."""
    return sorted(filter(re.compile(rf"(?i){stem}([\W_]*\d++)+\W*").fullmatch, names), key=indices)


def indices(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]


def quaternion_order(names: Sequence[str]) -> Order | None:
    """That of the last four names, if they differ only by the letters w, x, y and z."""
    return _ORDERS.get("".join(_letters(names)))


def _letters(names: Sequence[str]) -> list[str]:
    """What is left of the last four names without the start and the end that they share."""
    parts = [name.lower() for name in names[-4:]]
    for _ in range(2):
        shared = len(os.path.commonprefix(parts))  # noqa: RUF071
        parts = [part[shared:][::-1] for part in parts]
    return parts if all(len(part) == 1 for part in parts) else []


def _folded(names: Iterable[str]) -> set[str]:
    return {name.lower() for name in names}
