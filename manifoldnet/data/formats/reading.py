"""What all readers share: finding files, limits of size, and how they say what is wrong."""

import glob
import importlib
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

MOST_BYTES = 1 << 33
"""Of a table, or an array, in a file that can only be read whole."""
MOST_TEXT = 1 << 30
"""Of a file that is parsed line by line."""
_SHOWN = 10
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.0+|,00?)|-?\d(\.\d+)?[eE]\+\d\d")


class DataWarning(UserWarning):
    """A warning that the data can be used, but that something about it may mislead."""


def warn_of_data(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)


def listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else ""
    return ", ".join(items[:_SHOWN]) + more


def abridged(names: Sequence[str], most: int = 8) -> str:
    """A list of names, with the middle of a long one left out."""
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 2])}, ..., {names[-1]} ({len(names):,} in all)"


def leave_out(skipped: Sequence[str], skip_bad: bool, kept: int) -> None:
    """Name what cannot be used: in a warning if that is allowed and some is left, else an error."""
    if skipped and not (skip_bad and kept):
        raise ValueError(listed(skipped) + ("; --skip_bad leaves these out" if kept else ""))
    if skipped:
        warn_of_data(f"left out {listed(skipped)}")


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Turn whatever goes wrong within into one ValueError that names the file."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, PermissionError, ModuleNotFoundError):
        raise
    except UnicodeError as error:
        raise ValueError(f"{path} is not in UTF-8: save it as UTF-8") from error
    except Exception as error:  # each library reports damage by exceptions of its own
        reason = str(error) or type(error).__name__
        if "allow_pickle" in reason or "Python objects" in reason:
            reason = (
                "it holds pickled Python objects, which could run code: save plain arrays, and "
                "text with .astype(str)"
            )
        elif isinstance(error, MemoryError):
            reason = f"it needs more memory than is free ({reason})"
        elif not isinstance(error, ValueError):
            reason += ": the file may be damaged, or of another format than its name says"
        raise ValueError(f"cannot read {path}: {reason}") from error


def optional_module(name: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        package = name.partition(".")[0]
        raise ModuleNotFoundError(
            f"reading {purpose} needs {package}: pip install {package}"
        ) from error


def require_loadable(size: int, what: object) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"{what} takes {size / 2**30:,.0f} GiB, and this format is read whole, up to "
            f"{MOST_BYTES / 2**30:.0f} GiB: save it as HDF5, as MATLAB's -v7.3 or as a folder of "
            ".npy files, which stream"
        )


def read_lines(path: Path) -> list[str]:
    """Of a file of numbers and keywords, in which an undecodable name does no harm."""
    if (size := path.stat().st_size) > MOST_TEXT:
        raise ValueError(
            f"it takes {size / 2**30:,.1f} GiB, over the limit of {MOST_TEXT >> 30} GiB: split it"
        )
    return path.read_text(encoding="utf-8-sig", errors="replace").split("\n")


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Those that are not hidden, at any depth and through links, with 2 before 10."""
    names = glob.glob("**", root_dir=folder, recursive=True)  # noqa: PTH207  # rglob skips links
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [folder / name for name in names if Path(name).suffix.lower() in suffixes]


def plain_label(label: str) -> str:
    """3.0 is 3, however a program wrote it; but 007 is not 7, nor 1.10 the same as 1.1."""
    if _WHOLE_NUMBER.fullmatch(label) and (n := Decimal(label.replace(",", "."))) == int(n):
        return str(int(n))
    return label


def group_key(label: str) -> str:
    """What all spellings of a label have in common."""
    return plain_label(unicodedata.normalize("NFKC", label)).casefold().rstrip(".")


def spellings(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels in one Unicode form; and again, joining those that differ in case or a stop."""
    typed, index = np.unique(labels, return_inverse=True)
    names = [plain_label(unicodedata.normalize("NFKC", name)) for name in typed.tolist()]
    usual = {group_key(name): name for name in names}
    joined = [usual[group_key(name)] for name in names]
    return np.array(names)[index], np.array(joined)[index]


def distinct_labels(labels: np.ndarray, path: object, kind: str) -> np.ndarray:
    """The labels in one Unicode form. Aa is not aa, but that may be a slip, so it warns."""
    names, joined = spellings(labels)
    if (twins := names != joined).any():
        first, second = (str(each[twins][0]) for each in (names, joined))
        warn_of_data(
            f"{path}: {first!r} and {second!r} are two {kind}: spell them alike if they are one"
        )
    return names


def whole(array: Any) -> np.ndarray:
    """In memory, also if it is a dataset of HDF5."""
    return np.asarray(array[np.arange(array.shape[0])] if array.shape else array)
