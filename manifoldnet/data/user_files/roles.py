"""Which of a file's columns or arrays are the inputs, the targets, the groups and the ids."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import ClassVar

from manifoldnet.data.formats.reading import abridged, plain_label
from manifoldnet.data.user_files.given_splits import side_named
from manifoldnet.data.user_files.sample_files import names_file
from manifoldnet.rotations import Order

Names = str | Sequence[str] | None
TypicalCell = Callable[[str], object]
"""Of the column with that name."""

TITLES = {"x": "inputs", "y": "targets", "group": "groups", "id": "ids", "split": "splits"}
QUATERNION = ["qw", "qx", "qy", "qz"]
_FILES = ["image", "file", "filename", "path"]
_LABELS = ["label", "labels", "class"]
_SUBJECTS = ["group", "subject", "patient", "participant", "person"]
_GROUP_NAME = re.compile(rf"({'|'.join(_SUBJECTS)})(s|[\W_]*id)?", re.IGNORECASE)
_SPLIT_NAME = re.compile(r"((data(set)?|train\W*_?test)[\W_]*)?splits?", re.IGNORECASE)
_FOLD_NAME = re.compile(r"((k|cv)[\W_]*)?fold([\W_]*id)?", re.IGNORECASE)
_PERHAPS_SPLITS = ["set", "subset", "partition", "usage", "dataset"]
_ORDERS: dict[str, Order] = {"wxyz": "wxyz", "xyzw": "xyzw"}


@dataclass(frozen=True)
class Roles:
    """What is `wanted` for each role, as `read_arrays` describes it."""

    wanted: Mapping[str, Names]
    text: Collection[str] = ()
    exact: Mapping[str, Sequence[str]] = field(default_factory=dict)
    patterns_by_name: bool = False
    titles: ClassVar[Mapping[str, str]] = TITLES
    packs: ClassVar[bool] = True
    """Whether `x` may be several inputs of different shapes."""

    @property
    def has_targets(self) -> bool:
        return "y" in map(option_of, self.wanted)

    def has_inputs(self, names: Sequence[str]) -> bool:
        """Whether these names could be a header."""
        exact = self.exact.get("x", ())
        if self.wanted["x"] and not exact:
            return bool(self._matches(names, self.wanted["x"]))
        return bool(self._usual_columns(names, "x", None)) or any(spelt(names, exact))

    def headings(self) -> str:
        """The remedy for a table without such a header."""
        if given := abridged(self.exact.get("x", ())) or self.wanted["x"]:
            return f"it needs one with all of {given}, or other names in --data.x"
        if self.has_targets:
            return "head them x0, x1, ... and y0, y1, ..., or name them with --data.x and --data.y"
        return "head them x0, x1, ..., or name them with --data.x"

    def way_out(self, role: str) -> str:
        """To add to a complaint about an array that may never have been meant for the role."""
        if role not in ("group", "split") or self.wanted[role]:
            return ""
        return f'; or, if it holds no {TITLES[role]}, give --data.{role} ""'

    def is_named(self, role: str) -> bool:
        return bool(self.wanted[role] or self.exact.get(role))

    def choose_columns(self, names: Sequence[str], cell: TypicalCell) -> dict[str, list[str]]:
        """The columns that make up each role that is present."""
        chosen = self._choose(names, lambda role: self._usual_columns(names, role, cell))
        if "y" in chosen and not self.patterns_by_name:
            self._refuse_lone_axes(names, chosen)
        return chosen

    def choose_arrays(self, names: Sequence[str]) -> dict[str, list[str]]:
        """Likewise of arrays, where train/x has the usual name x unless there is a plain x."""
        folders: dict[str, list[str]] = {"": []}
        for name in names:
            folder, slash, leaf = name.rpartition("/")
            folders.setdefault(folder + slash, []).append(leaf)

        def usual(role: str) -> list[list[str]]:
            return self._usual_arrays(folders[""], role) or [
                [folder + name for name in option]
                for folder, leaves in folders.items()
                for option in self._usual_arrays(leaves, role)
            ]

        return self._choose(names, usual)

    def _choose(
        self, names: Sequence[str], usual: Callable[[str], list[list[str]]]
    ) -> dict[str, list[str]]:
        chosen: dict[str, list[str]] = {}
        for role in sorted(self.wanted, key=lambda role: not self.is_named(role)):
            wanted, taken = self.wanted[role], {name for each in chosen.values() for name in each}
            if wanted == "":
                chosen[role] = []
            elif wanted and not self.exact.get(role):
                chosen[role] = self._matches(names, wanted)
            else:
                options = usual(role)
                free = [option for option in options if taken.isdisjoint(option)]
                options = free or (options if role in ("x", "y") else [])
                chosen[role] = self._as_saved(names, role, options) or self._only(role, options)
            if not chosen[role] and (wanted or role in ("x", "y")):
                raise ValueError(
                    f"it has no {wanted or role}, only {abridged(names, 20) or 'nothing'}: "
                    f"name the right one with --data.{option_of(role)}"
                )
        targets = [name for role in chosen if option_of(role) == "y" for name in chosen[role]]
        if both := set(chosen["x"]) & set(targets):
            raise ValueError(f"{min(both)} is both an input and a target: take it out of one")
        return {role: chosen[role] for role in self.wanted if chosen[role]}

    def _as_saved(self, names: Sequence[str], role: str, usual: list[list[str]]) -> list[str]:
        """The names that a run was trained on, or nothing for a file of another kind."""
        exact = self.exact.get(role, ())
        if all(same := spelt(names, exact)):
            return same
        # One array may stand for many columns, but other columns are other quantities.
        if any(same) or (_are_columns(exact, role) and (not usual or _are_columns(usual[0], role))):
            lacking = [name for name, found in zip(exact, same, strict=True) if not found]
            role = option_of(role)
            raise ValueError(
                f"it has no {abridged(lacking)}, which the run had among its {TITLES[role]}: add "
                f"that, or give the new names, in the order of the old, with --data.{role}"
            )
        return []

    def _only(self, role: str, options: list[list[str]]) -> list[str]:
        if len(options) > 1 and not self.patterns_by_name:
            choice = " or ".join(f"[{abridged(option)}]" for option in options)
            raise ValueError(
                f"the {self.titles[role]} could be {choice}: "
                f"name those that you mean with --data.{role}"
            )
        return options[0] if options else []

    def _refuse_lone_axes(self, names: Sequence[str], chosen: dict[str, list[str]]) -> None:
        """A column y beside an unused x or z is a coordinate, rather than all of the targets."""
        unused = set(names).difference(*chosen.values())
        for role in filter(chosen.__contains__, "xy"):
            if not self.is_named(role) and all(name[0].lower() == role for name in chosen[role]):
                for axis in "xyz" if chosen[role][0][0] == role else "XYZ":
                    if unused.issuperset(others := [axis + name[1:] for name in chosen[role]]):
                        raise ValueError(
                            f"the {self.titles[role]} could be [{abridged(chosen[role])}] with or "
                            f"without [{abridged(others)}]: name them with --data.{role}"
                        )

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
        fitting = [name for name in names if name and fnmatchcase(_folded(name), _folded(pattern))]
        if self.patterns_by_name:
            return sorted(fitting, key=lambda n: (re.sub(r"\d+", "", n.lower()), indices(n)))
        splits = spelt(fitting, [str(self.wanted.get("split"))])
        fitting = [n for n in fitting if n not in splits and not _names_splits(n)]
        if sorted(_letters(fitting)) == list("wxyz") and not quaternion_order(fitting):
            fitting[-4:] = sorted(fitting[-4:], key=str.lower)  # into one of the two orders
        return fitting

    def _usual_columns(
        self, names: Sequence[str], role: str, cell: TypicalCell | None
    ) -> list[list[str]]:
        """Each set of columns that could play the role by custom."""
        if role == "group":
            options = [[name] for name in names if _GROUP_NAME.fullmatch(name)]
            return sorted(options, key=lambda option: option[0].lower() not in ("group", "groups"))
        if role == "split":
            return [[name] for name in _split_columns(names, cell)[:1]]
        own = _present([spelt(names, [role]), numbered(names, role) if role != "id" else []])
        if role == "x":
            files = _present([name] for name in spelt(names, _FILES))
            return own + [f for f in files if not cell or names_file(cell(f[0]))] or files
        if role == "y":
            labels = _present([name] for name in spelt(names, _LABELS))
            if role in self.text:
                return [option for option in own if len(option) == 1] + labels or own
            poses = (spelt(names, [*t, *QUATERNION]) for t in (["tx", "ty", "tz"], "xyz", ""))
            return own + _present(poses)[:1] or labels
        return own

    def _usual_arrays(self, names: Sequence[str], role: str) -> list[list[str]]:
        """An array named x is all of the inputs, whatever else there is."""
        options = self._usual_columns(names, role, None)
        return options if role == "group" else options[:1]


def option_of(role: str) -> str:
    """The role of one of several targets is "y:" and its name; this gives y for it."""
    return role.partition(":")[0]


def _names_splits(name: str) -> bool:
    """No pattern takes such a column, as it would give away which samples are tested."""
    return bool(_SPLIT_NAME.fullmatch(name) or _FOLD_NAME.fullmatch(name))


def _split_columns(names: Sequence[str], cell: TypicalCell | None) -> list[str]:
    """The likeliest first. Names that have other meanings too count only with fitting cells."""
    vague = filter(None, spelt(names, _PERHAPS_SPLITS))
    folds = filter(_FOLD_NAME.fullmatch, names)
    return [
        *filter(_SPLIT_NAME.fullmatch, names),
        *[name for name in vague if cell and side_named(str(cell(name))) is not None],
        *[name for name in folds if not cell or plain_label(str(cell(name))).isdigit()],
    ]


def spelt(names: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """Each of `wanted` as `names` has it, in any letter case, or "" where it is not there."""
    present, folded = set(names), {_folded(name): name for name in reversed(names)}
    return [each if each in present else folded.get(_folded(each), "") for each in wanted]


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


def _folded(name: str) -> str:
    """A field of a struct may be typed as in MATLAB."""
    return name.lower().replace("/", ".")


def _present(options: Iterable[list[str]]) -> list[list[str]]:
    return [option for option in options if option and all(option)]


def _are_columns(names: Sequence[str], role: str) -> bool:
    return len(names) > 1 or bool(numbered(names, role))
