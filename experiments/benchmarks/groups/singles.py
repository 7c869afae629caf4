"""Single calls

Each call gets one item with no batch axis. The target is to take at most 1.5 times as long as the
fastest peer. The time goes to dispatch: 2 to 5 µs for a torch op, and 10 µs or more for a kernel.
"""

import dataclasses

from experiments.benchmarks.groups import members, rotations
from experiments.benchmarks.row import Row


def unbatched(row: Row) -> Row:
    """The same work on one item with no batch axis, where we may take 1.5 times a peer's time."""
    return dataclasses.replace(
        row,
        name=row.name.rsplit(", ", 1)[0],
        inputs=lambda _: [t[0] if t.ndim else t for t in row.inputs(1)],
        count=1,
        cpu=1 / 1.5,
        cuda=1 / 1.5,
        seconds=0.06,
        note="",
    )


ROWS = [unbatched(row) for row in (*members.POINTWISE, *members.ONLY_SINGLE, *rotations.POINTWISE)]
