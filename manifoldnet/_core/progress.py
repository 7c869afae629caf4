"""Progress bars, which show only where someone is watching."""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
SECONDS_BEFORE_PROGRESS = 3


def is_watched() -> bool:
    """Whether stderr is a terminal or a notebook, and not a log file."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def with_progress(
    items: Iterable[Item], count: int, title: str, shown: bool = True
) -> Iterator[Item]:
    """`items`, with a bar if those after the first take long. The first may compile a kernel."""
    rest = iter(items)
    yield from islice(rest, 1)
    if not (shown and count > 1 and is_watched()):
        yield from rest
        return
    from tqdm.auto import tqdm  # slow to import

    yield from tqdm(rest, title, count, initial=1, delay=SECONDS_BEFORE_PROGRESS, leave=False)
