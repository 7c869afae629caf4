"""Errors and warnings name each setting as their reader would type it.

A message is written once, with the setting's key as an option: "give --data.rank". The outermost
caller says how it is spelt: a command keeps it, and a Python function has "give rank".
"""

import inspect
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Naming = Callable[[str], str | None]
"""From an option's key to the argument that stands for it, or None if there is none."""

_OPTION = re.compile(
    r"(?P<verb>\b(?:add|give|pass|use|with) )?(?<![^\s(])--(?P<key>[a-z]\w*(?:\.\w+)*)"
    r'(?: (?P<value>\[[^]]*]|""|\w+(?:\.\w+)*))?'
)
_LITERALS = {"true": "True", "false": "False", "null": "None", '""': "''"}
_PROSE = {"and", "or", "to", "for", "if", "in", "as", "where", "with", "when", "instead"}
_SWITCHES = {"overwrite", "resume", "skip_bad"}
_decided = ContextVar("decided", default=False)


def require_one_of(name: str, value: object, choices: Collection[object]) -> None:
    """Raise a ValueError that lists the `choices`, unless `value` is among them."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def respelt(message: str, naming: Naming) -> str:
    """`message` with "add --data.skip_bad true" as "add skip_bad=True", and so on."""

    def argument(option: re.Match[str]) -> str:
        verb, value, name = option["verb"] or "", option["value"], naming(option["key"])
        if name is None:
            return option[0]
        if value in _LITERALS:
            return f"{verb}{name}={_LITERALS[value]}"
        if name in _SWITCHES:
            name += "=True"
        elif verb and value and value not in _PROSE:
            listed = value.strip("[]").split(",") if value[0] == "[" or name == "trust" else None
            return f"{verb}{name}={value if value.isdigit() else repr(listed or value)}"
        return f"{verb}{name} {value}" if value else verb + name

    return _OPTION.sub(argument, message)


@contextmanager
def naming_settings(naming: Naming = lambda _: None) -> Iterator[None]:
    """Respell the errors and warnings from within, unless a caller further out does."""
    if _decided.get():
        yield
        return

    def respell(problem: Any) -> Any:
        if len(getattr(problem, "args", ())) == 1 and isinstance(problem.args[0], str):
            problem.args = (respelt(problem.args[0], naming),)
        return problem

    show, token = warnings.showwarning, _decided.set(True)
    warnings.showwarning = lambda warning, *rest, **more: show(respell(warning), *rest, **more)  # type: ignore[assignment]
    try:
        yield
    except Exception as error:
        respell(error)
        raise
    finally:
        warnings.showwarning = show
        _decided.reset(token)


def names_own_arguments(function: Function) -> Function:
    """In its messages, an option that the function has an argument for is that argument."""
    own = inspect.signature(function).parameters

    def naming(key: str) -> str | None:
        name = key.removeprefix("data.")
        return name if name in own else None

    @wraps(function)
    def named(*args: Any, **kwargs: Any) -> Any:
        with naming_settings(naming):
            return function(*args, **kwargs)

    return cast(Function, named)
