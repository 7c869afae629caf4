"""One module per table. Each has a list `ROWS`, and a docstring with its title and text."""

import importlib
import pkgutil
from types import ModuleType

_FIRST = [
    "headline",
    "fixed_cost",
    "kernels",
    "accuracy",
    "members",
    "rotations",
    "layers",
    "singles",
    "growth",
]


def names() -> list[str]:
    """All groups, with those that matter most first, in case a run is cut short."""
    found = [module.name for module in pkgutil.iter_modules(__path__)]
    return _FIRST + sorted(set(found) - set(_FIRST))


def load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
