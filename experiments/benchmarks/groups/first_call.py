"""First calls

Kernels are compiled on first use and cached on disk. These times leave out `import torch`, and
include the import of Numba or Triton.

The README's example misses its target of 2 s. It compiles nine kernels, and about two thirds of
that time is Numba's own Python code. Plain torch could answer while they compile, but it rounds
differently, so results would depend on timing.
"""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from experiments.benchmarks.row import Record
from experiments.benchmarks.timing import Clock, duration

ROOT = Path(__file__).parents[3]
EXAMPLE = "The README's example"


@dataclass(frozen=True)
class FirstCall:
    """Work in a new process with empty compiler caches, then in a second process."""

    name: str

    def measure(self, clock: Clock) -> Record:
        command = [sys.executable, "-m", __name__, self.name, clock.device]
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
            cold, cached = (
                json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))
                for _ in range(2)
            )
        return {"cold": cold[0], "cached": cached[0], "later": cached[1]}

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        return [
            {
                "Work": self.name,
                "First call, empty cache": duration(record["cold"]),
                "First call, second process": duration(record["cached"]),
                "Second call": duration(record["later"]),
            }
        ]


def _first_two_calls(name: str, clock: Clock) -> list[float]:
    if name == EXAMPLE:
        readme = (ROOT / "README.md").read_text(encoding="utf-8")
        code = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0]
        timer = clock.timer(lambda: exec(code, {}))
    else:
        from experiments.benchmarks.groups import headline  # the example imports the package itself

        (row,) = (row for row in headline.ROWS if row.name == name)
        timer = clock.timer(functools.partial(row.ours, *row.arguments(row.count, clock.device)))
    return [timer(), timer()]


ROWS = [
    FirstCall(EXAMPLE),
    FirstCall("Grassmann exp and backward, 256 x (784, 5), one pole"),
    FirstCall("SPD(3) distance, 65,536"),
]

if __name__ == "__main__":
    print(json.dumps(_first_two_calls(sys.argv[1], Clock(sys.argv[2]))))
