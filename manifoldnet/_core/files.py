"""Write files whole or not at all, and tables in which text stays text."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Content = str | bytes | memoryview | Iterator[str]


def write_atomically(path: Path, content: Content) -> None:
    """A kill or a full disk leaves the earlier file at `path` as it was."""
    with replacing(path) as partial, partial.open("wb") as file:
        for piece in content if isinstance(content, Iterator) else [content]:
            file.write(piece.encode() if isinstance(piece, str) else piece)


def write_folder(folder: Path, files: Mapping[str, Content]) -> None:
    """If one of the files fails, the new ones go, so that the command can simply be run again."""
    folder.mkdir(parents=True, exist_ok=True)
    new = [folder / name for name in files if not (folder / name).exists()]
    try:
        for name, content in files.items():
            write_atomically(folder / name, content)
    except BaseException:
        for path in new:
            path.unlink(missing_ok=True)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file, which becomes `path` once the block has ended well."""
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def csv_header(names: Iterable[str]) -> str:
    return ",".join(map(_text_cell, names)) + "\n"


def csv_rows(*columns: Any) -> str:
    """The lines of arrays side by side: text (N,), or numbers (N, ...) with NaN blank."""

    def cells(values: Any) -> Iterable[str]:
        if values.dtype.kind == "U":
            return map(_text_cell, values.tolist())
        rows = values.reshape(len(values), -1)
        cell = "%r" if values.dtype == "f8" else "%.9g"  # both keep every digit
        form = ",".join([cell] * rows.shape[1])  # a row at once is four times as fast as csv
        return ((form % tuple(row)).replace("nan", "") for row in rows.tolist())

    return "".join(",".join(line) + "\n" for line in zip(*map(cells, columns), strict=True))


def _text_cell(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if re.match(r"\s*[=@+-]", text) and not re.fullmatch(r"[+-]\d*\.?\d+", text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def require_new(path: Path, overwrite: bool) -> None:
    if path.is_dir() or (path.exists() and not overwrite):
        remedy = "" if path.is_dir() else ", or add --overwrite"
        raise FileExistsError(f"{path} exists: choose another --out{remedy}")


def require_empty(folder: Path, remedy: str) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.glob("[!.]*"))):
        raise FileExistsError(f"{folder} is not an empty folder: {remedy}")
