"""Manifolds by name. Defining a subclass of `Manifold` is all that it takes to have one."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from typing import Any

from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.targets import TargetForm, Targets


def named_classes() -> dict[str, type[Manifold]]:
    """Each class under its first name. Of two with one name, ours counts, or else the later."""
    classes = sorted(_subclasses(Manifold), key=lambda cls: cls.__module__.startswith(__package__))
    return dict(sorted({names[0]: cls for cls in classes if (names := _names(cls))}.items()))


def manifold_name(name: str, also: tuple[str, ...] = ("classes",)) -> str:
    """The first name of the manifold, or the one of `also`, that `name` spells in any letter case.

    The import path of a class, such as `my_package.Simplex`, is a name too.
    """
    if _is_path(name):
        return name
    classes = named_classes()
    spellings = {_plain(each): key for key, cls in classes.items() for each in _names(cls)}
    spellings |= {_plain(key): key for key in [*classes, *also]}
    if _plain(name) not in spellings:
        raise ValueError(
            f"there is no manifold {name}: use one of {', '.join([*classes, *also])}, or the "
            "import path of a class of your own"
        )
    return spellings[_plain(name)]


def manifold_class(name: str) -> type[Manifold]:
    """The class that `name` stands for, as in `manifold_name`."""
    if not _is_path(name):
        return named_classes()[manifold_name(name, also=())]
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import {name} ({error}): install its package") from error
    if not (isinstance(found, type) and issubclass(found, Manifold)):
        raise ValueError(f"{name} is no manifold: name a subclass of manifoldnet.Manifold")
    return found


def point_form(manifold: str | Manifold, targets: Targets) -> TargetForm:
    """How raw arrays become points of a manifold that is named, or given with its sizes."""
    if isinstance(manifold, str):
        return manifold_class(manifold).from_targets(targets)
    return manifold.read_targets(targets)


def _is_path(name: str) -> bool:
    """Dots alone, as that is the form of path which stored settings are searched for."""
    return bool(re.fullmatch(r"\w+(\.\w+)+", name))


def _subclasses(cls: Any) -> Iterator[type[Manifold]]:
    for each in cls.__subclasses__():
        yield each
        yield from _subclasses(each)


def _names(cls: type[Manifold]) -> tuple[str, ...]:
    if inspect.isabstract(cls) or cls.__name__.startswith("_"):
        return ()
    return vars(cls).get("names", (re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower(),))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
