"""Growth

Ten times the data may take 12 times as long, or 120 times for all pairs, and may need under 1 GB
beyond its inputs and outputs. Memory is the rise in the peak resident size on the CPU (Linux
only), and in torch's peak allocation on CUDA.

*Growth of a copy* is that of `clone()` on the largest input. It shows what any code pays when its
data no longer fit in the cache.
"""

import ctypes
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from experiments.benchmarks.groups import headline, members, rotations
from experiments.benchmarks.row import Record, Row, tensors
from experiments.benchmarks.timing import Call, Clock, duration, figure

_MOST_MEGABYTES = 1000


@dataclass(frozen=True)
class Growth:
    """Our side of a row, on `count` items and on ten times as many."""

    row: Row
    count: int
    note: str = ""

    @property
    def name(self) -> str:
        return re.sub(r", [\d,]+( x|$)", r", N\1", self.row.name)

    def measure(self, clock: Clock) -> Record:
        count = clock.count(self.count)
        small, large = (self.row.arguments(k, clock.device) for k in (count, 10 * count))
        self.row.ours(*small)
        extra = extra_bytes(lambda: self.row.ours(*large), clock.device)
        timers = {
            "small": clock.timer(lambda: self.row.ours(*small)),
            "large": clock.timer(lambda: self.row.ours(*large)),
            "small copy": clock.timer(lambda: max(small, key=torch.numel).clone()),
            "large copy": clock.timer(lambda: max(large, key=torch.numel).clone()),
        }
        return clock.medians(timers) | {"bytes": extra}

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        growth, most = record["large"] / record["small"], 1.2 * 10**self.row.power
        megabytes = (record["bytes"] or 0) / 1e6
        return [
            {
                "Work": self.name,
                "N": f"{self.count:,}",
                "Time at N": duration(record["small"]),
                "At 10 N": duration(record["large"]),
                "Growth": f"**{figure(growth)}x**",
                "Limit": f"{most:g}x",
                "Growth of a copy": f"{figure(record['large copy'] / record['small copy'])}x",
                "Extra memory at 10 N": "" if record["bytes"] is None else f"{megabytes:,.0f} MB",
                "Met": "yes" if growth <= most and megabytes < _MOST_MEGABYTES else "no",
                "Note": self.note,
            }
        ]


def extra_bytes(call: Call, device: str) -> int | None:
    """The peak memory of a call, beyond what was held before and what it returns."""
    output: Any
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before, output = torch.cuda.memory_allocated(), call()
        peak = torch.cuda.max_memory_allocated()
    elif sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, output = _peak_resident(), call()
        peak = _peak_resident()
    else:
        return None
    return max(0, peak - before - sum(t.nbytes for t in tensors(output)))


def _peak_resident() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


# All pairs end at twice their usual size, and the rest start at it.
ROWS = [
    Growth(row, row.count // (5 if row.power == 2 else 1))
    for row in (*headline.ROWS, *members.ROWS, *rotations.ROWS)
    if "a base each" not in row.name
]
