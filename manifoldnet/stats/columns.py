"""The columns of a DataFrame are matched by name, not by position."""

from collections import Counter
from typing import Any

Names = list[Any] | None


def column_names(table: Any) -> Names:
    """None for an array, a tensor or a list."""
    return list(table.columns) if hasattr(table, "columns") else None


def in_order(table: Any, names: Names, name: str = "X", strict: bool = True) -> Any:
    """A table with its columns in the order of `names`. What has no names is taken as it is.

    A table with other names is refused if `strict`, and else taken as it is too.
    """
    given = column_names(table)
    if names is None or given is None or given == names:
        return table
    if Counter(given) == Counter(names) and len(set(names)) == len(names):
        return table[names]
    if not strict or list(range(len(names))) in (given, names):  # as pandas numbers unnamed ones
        return table
    missing, unknown = ([c for c in a if c not in b] for a, b in [(names, given), (given, names)])
    raise ValueError(
        f"{name} must have the columns {_some(names)}, but "
        + (f"lacks {_some(missing)}" if missing else f"has {_some(unknown or given)}")
        + ": rename or select them, or pass an array to take them by position"
    )


def _some(names: list[Any]) -> str:
    return ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")
