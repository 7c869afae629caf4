"""Settings by their keys on the command line, such as data.rank."""

from typing import Any


def flattened(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each setting under its key on the command line; a class is the value of its part."""
    found: dict[str, Any] = {}
    for name, value in tree.items():
        key = plain_key(f"{prefix}.{name}")
        found |= flattened(value, key) if isinstance(value, dict) else {key: value}
    return found


def plain_key(key: str) -> str:
    key = key.replace(".init_args", "").removesuffix(".class_path").lstrip(".-")
    return "data.manifold" if key == "manifold" else key


def is_under(key: str, *sections: str) -> bool:
    return f"{key}.".startswith(tuple(f"{section}." for section in sections))
