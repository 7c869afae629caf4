"""Which of a file's columns or arrays are the points of an analysis, their groups and names."""

from collections.abc import Sequence
from dataclasses import dataclass

from manifoldnet.data.formats.cells import is_word
from manifoldnet.data.user_files.roles import QUATERNION, Roles, TypicalCell, numbered, spelt

TITLES = {"x": "points", "group": "groups", "id": "names"}
GROUPS, NAMES = ["group", "groups"], ["id", "name", "specimen"]


@dataclass(frozen=True)
class PointRoles(Roles):
    """The groups here are compared, so a column of subjects is not taken for them."""

    stored_as: str = "arrays"
    titles = TITLES
    packs = False

    def headings(self) -> str:
        if self.wanted["x"]:
            return super().headings()
        return "head them x, y, z or x0, x1, ..., or name them with --data.x"

    def choose_columns(self, names: Sequence[str], cell: TypicalCell) -> dict[str, list[str]]:
        self._refuse_lone_axes(names, chosen := super().choose_columns(names, cell))
        return chosen

    def choose_arrays(self, names: Sequence[str]) -> dict[str, list[str]]:
        is_alone = len(names) == 1 and not any(self.wanted.values())
        return {"x": list(names)} if is_alone else super().choose_arrays(names)

    def _usual_arrays(self, names: Sequence[str], role: str) -> list[list[str]]:
        if role != "x":
            return self._usual_columns(names, role, None)
        options = [spelt(names, [name]) for name in ("points", "y", "x", "file")]
        options.append(numbered(names, "x"))
        return [option for option in options if option and all(option)][:1]

    def _usual_columns(
        self, names: Sequence[str], role: str, cell: TypicalCell | None
    ) -> list[list[str]]:
        if role != "x":
            usual = GROUPS if role == "group" else NAMES
            return [[name] for name in spelt(names, usual) if name][:1]
        if names and list(names) == [f"column{place + 1}" for place in range(len(names))]:
            return [[n for n in names if not cell or (cell(n) and not is_word(str(cell(n))))]]
        rotation = [spelt(names, QUATERNION)] if self.stored_as in ("rotations", "poses") else []
        if self.stored_as == "poses":
            rotation = [spelt(names, [*t, *QUATERNION]) for t in (["tx", "ty", "tz"], "xyz")]
        if rotation := list(filter(all, rotation)):
            return rotation
        axes = spelt(names, "xyz")
        if all(axes[:2]):
            return list(filter(None, [list(filter(None, axes)), numbered(names, "x")]))
        return super()._usual_columns(names, role, cell)
