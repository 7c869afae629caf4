"""Objects as plain data: `{"class_path": ..., "init_args": {...}}`, as in Lightning's configs."""

import inspect
import pkgutil
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from manifoldnet.manifolds import Manifold

Spec = dict[str, Any]

KNOWN_PACKAGES = (
    "manifoldnet",
    "torch.nn",
    "torch.optim",
    "torchvision.models",
    "torchvision.transforms",
    "lightning.pytorch",
)
_MOST_SETTINGS = 10**6


def build(spec: Spec, kind: type | tuple[type, ...] = object, **context: Any) -> Any:
    """Make the `kind` of object that `spec` describes.

    Its constructor also gets those items of `context` that it names: that is how sizes found in the
    data reach a backbone or a head.
    """
    cls = find_class(spec["class_path"], kind)
    parameters = _parameters(cls)
    given = {**spec.get("init_args", {}), **spec.get("dict_kwargs", {})}
    arguments = {name: build_nested(value, kind) for name, value in given.items()}
    arguments |= {name: value for name, value in context.items() if name in parameters}
    starred = [name for name, each in parameters.items() if each.kind is each.VAR_POSITIONAL]
    return cls(*(arguments.pop(starred[0], ()) if starred else ()), **arguments)


def _parameters(cls: type) -> dict[str, inspect.Parameter]:
    """Those of `__init__`, as a class's own `__new__` may take anything."""
    own = inspect.signature(cls.__init__).parameters  # type: ignore[misc]
    return dict(list(own.items())[1:]) if cls.__init__ is not object.__init__ else {}  # type: ignore[misc]


def build_nested(value: Any, kind: type | tuple[type, ...] = object) -> Any:
    """`value`, with every spec in it built."""
    if isinstance(value, dict) and "class_path" in value:
        return build(value, kind)
    if isinstance(value, dict) and "sparse_coo" in value:
        return torch.sparse_coo_tensor(*value["sparse_coo"], check_invariants=True)
    if isinstance(value, dict):
        return {key: build_nested(item, kind) for key, item in value.items()}
    if isinstance(value, list):
        return [build_nested(item, kind) for item in value]
    return value


def find_class(path: str, kind: type | tuple[type, ...]) -> type:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import {path} ({error}): install its package") from error
    if not (isinstance(found, type) and issubclass(found, kind)):
        raise ValueError(f"{path} is not a class that can be used here")
    return found


def describe(value: Any) -> Any:
    """The spec of a manifold or a layer, from attributes named like the constructor's."""
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if isinstance(value, Tensor) and value.is_sparse:  # which torch warns of when it is loaded
        value = value.coalesce()
        return {"sparse_coo": [value.indices(), value.values(), list(value.shape)]}
    if not isinstance(value, Manifold | nn.Module):
        if callable(value):
            raise ValueError(
                f"the function {value!r} cannot be saved in a checkpoint: put it in a subclass "
                "whose constructor takes only plain values"
            )
        return value
    cls = type(value)
    names = _parameters(cls)
    if missing := [name for name in names if not hasattr(value, name)]:
        raise ValueError(
            f"{cls.__name__} cannot be saved: keep its argument {missing[0]!r} as an attribute"
        )
    init_args = {name: describe(getattr(value, name)) for name in names}
    return {"class_path": public_path(cls), "init_args": init_args}


def without_arrays(tree: Any) -> Any:
    """A spec to show or to write as text, with only the shape of each tensor in it."""
    if isinstance(tree, dict):
        return {key: without_arrays(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [without_arrays(item) for item in tree]
    return f"an array of shape {tuple(tree.shape)}" if isinstance(tree, Tensor) else tree


def public_path(cls: type) -> str:
    """The shortest path that imports `cls`; unlike its own module, that one does not move."""
    parts = cls.__module__.split(".")
    for length in range(1, len(parts)):
        package = ".".join(parts[:length])
        if getattr(import_module(package), cls.__name__, None) is cls:
            return f"{package}.{cls.__name__}"
    return f"{cls.__module__}.{cls.__qualname__}"


def require_trusted(tree: Any, source: object, trust: Iterable[str] = ()) -> None:
    """Refuse stored settings that would import anything beyond known and trusted packages."""
    own = tuple(f"{name}." for name in trust)
    known = tuple(f"{name}." for name in KNOWN_PACKAGES)
    for path in _import_paths(tree, source):
        # A path can lead out of a known package, through a module that it imports.
        home = _defined_in(path) if path.startswith(known) else path
        if not home.startswith(known + own):
            package = home.partition(".")[0]
            raise ValueError(
                f"{source} names {path}, and importing that would run code from {package}: "
                f"if you trust it, pass --trust {package}"
            )


def _defined_in(path: str) -> str:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError):
        return path  # `find_class` says what is missing
    return f"{getattr(found, '__module__', None) or getattr(found, '__name__', path)}."


def leaves(tree: Any, source: object) -> list[tuple[Any, Any]]:
    """Each plain value with its own key. A few aliases can make a small file endless."""
    found = [(None, tree)]
    for _, value in found:  # which grows meanwhile
        if isinstance(value, dict):
            found += value.items()
        elif isinstance(value, list | tuple):
            found += [(None, item) for item in value]
        if len(found) > _MOST_SETTINGS:
            raise ValueError(f"{source} unfolds into too many settings: remove its aliases")
    return [(key, value) for key, value in found if not isinstance(value, dict | list | tuple)]


def _import_paths(tree: Any, source: object) -> Iterator[str]:
    for key, value in leaves(tree, source):
        if isinstance(value, str):
            # A config may give a class or a function as a bare string.
            dotted = re.fullmatch(r"(\w+)(\.\w+)+", value)
            if key == "class_path" or (dotted and find_spec(dotted[1])):
                yield value
