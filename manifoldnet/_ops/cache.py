"""Numba's cache on disk, made safe: it may lose compiled code, but never runs the wrong code.

Numba numbers the versions of a function, writes their index before their code and checks neither.
So a failed write or a race can pair a signature with another's code, and a damaged file is run.
Here each version has files of its own name, and a checksum.
"""

import contextlib
import functools
import gc
import hashlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.registry import cpu_target

_compiling = threading.Lock()


def compiled(decorator: Callable[..., Any], body: Any, signature: Any, **options: Any) -> Any:
    """`body` under `numba.cfunc` or `numba.njit`, for this one signature."""
    build = functools.partial(decorator, signature, error_model="numpy", **options)
    with _compiling, _without_collections():
        # Damage raises anything. If the cache was not at fault, the error comes again below.
        with contextlib.suppress(Exception):
            body.__qualname__ = f"{body.__name__}_{_key(body, signature, options)}"
            return _through_cache(build, body)
        return build()(body)


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Numba makes so many objects that Python would search all of torch's for cycles, often."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
        gc.disable()
        yield


def _through_cache(build: Callable[..., Any], body: Any) -> Any:
    folder = Path(numba.njit(body, cache=True).stats.cache_path)
    seal = folder / f"{body.__qualname__}.sha256"

    def files() -> list[Path]:
        return sorted(folder.glob(f"*.{body.__qualname__}-*.nb[ic]"))

    def checksum() -> bytes:
        return hashlib.sha256(b"".join(file.read_bytes() for file in files())).digest()

    sealed = seal.read_bytes() if seal.exists() else b""
    if sealed != checksum():
        for file in files():
            file.unlink(missing_ok=True)
    function = build(cache=True)(body)
    if sealed != (current := checksum()):
        seal.write_bytes(current)
    return function


def _key(body: Any, signature: Any, options: dict[str, Any]) -> str:
    """A digest of all that selects the machine code."""
    sources: dict[str, bytes] = {}
    _collect(body, sources)
    versions = sys.version, numba.__version__, llvmlite.__version__
    processor = cpu_target.target_context.codegen().magic_tuple()
    settings = [getattr(numba.config, name) for name in ("OPT", "BOUNDSCHECK")], options
    facts = str(signature), versions, processor, settings, sorted(sources.items())
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _collect(value: Any, sources: dict[str, bytes]) -> None:
    """Add the text and the constants of the module of `value`, and of ours that it refers to."""
    value = getattr(value, "py_func", value)
    module = inspect.getmodule(value) if inspect.isfunction(value) else value
    if not inspect.ismodule(module) or module.__name__ in sources:
        return
    if not sources or module.__name__.startswith("manifoldnet."):
        members = vars(module)
        constants = [v for key, v in members.items() if key.isupper() and _is_numeric(v)]
        sources[module.__name__] = _text(Path(inspect.getfile(module))) + repr(constants).encode()
        for member in members.values():
            _collect(member, sources)


def _is_numeric(value: Any) -> bool:
    """Numba compiles such globals in, wherever they were imported from."""
    return all(map(_is_numeric, value)) if type(value) is tuple else type(value) in (int, float)


_text = functools.cache(Path.read_bytes)
# Kernels compile long after their import, by when an upgrade may have replaced their files.
for _file in Path(__file__).parent.rglob("*.py"):
    _text(_file)
