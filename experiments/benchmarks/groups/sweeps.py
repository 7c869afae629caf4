"""A sweep of twenty small trials

The target is 1.2 times the training time, beyond one start-up for each worker. Trials of under
half a second miss it. Each worker also scores the baselines once, which takes about two seconds,
and each trial is scored and saved.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from experiments.benchmarks.groups.commands import _write_planes
from experiments.benchmarks.row import Record
from experiments.benchmarks.timing import Clock, duration
from manifoldnet.training import sweep
from manifoldnet.training.config.settings import plan_run
from manifoldnet.training.selection.fitting import Training
from manifoldnet.training.selection.isolation import isolated

_RATES, _SEEDS = [0.001, 0.002, 0.004, 0.008, 0.016], 4
_ONE_STEP = """
import gc, os, sys
gc.disable()
from manifoldnet.training.config.settings import plan_run
from manifoldnet.training.selection.fitting import Training
Training(*plan_run(overrides=[*sys.argv[1:], "--trainer.max_steps=1"]), trial=True).run()
os._exit(0)
"""


@dataclass(frozen=True)
class Sweep:
    """Five rates and four seeds of the default network on 400 planes, in CPU time on one thread.

    Training is the loop alone, with no parsing, scoring or writing. A start-up is a new process
    that trains for one step, and skips the garbage collection and the teardown as a worker does.
    """

    name: str
    epochs: int
    workers: int

    def measure(self, clock: Clock) -> Record:
        rates, seeds = (_RATES[:2], 1) if clock.quick else (_RATES, _SEEDS)
        with tempfile.TemporaryDirectory() as folder:
            data, file = Path(folder, "planes.npz"), Path(folder, "sweep.yaml")
            _write_planes(data, 40 if clock.quick else 400)
            settings = {
                "data.path": str(data),
                "data.manifold": "grassmann",
                "trainer.accelerator": clock.device,
                "trainer.max_epochs": 1 if clock.quick else self.epochs,
            }
            grid = {"model.optimizer.lr": rates, "seed_everything": list(range(seeds))}
            file.write_text(json.dumps({"settings": settings, "grid": grid}))
            words = [f"--{key}={value}" for key, value in settings.items()]
            first = {"settings": settings, "grid": {"seed_everything": [0]}}
            sweep(first, Path(folder, "first"), workers=0)  # compiles what is not yet in the cache
            before = _training(words)
            command = f"sweep --config={file} --out={folder}/out --workers={self.workers}"
            record = {"sweep": _process("-m", "manifoldnet", *command.split())}
            record["start-up"] = _process("-c", _ONE_STEP, *words)
            each = [before, _training(words), _training(words)]
        return record | {"training": len(rates) * seeds * sum(each) / len(each)}

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        ratio = (record["sweep"] - self.workers * record["start-up"]) / record["training"]
        times = {key.capitalize(): duration(record[key]) for key in record}
        return [{"Trials": self.name, **times, "Less start-ups, over training": f"**{ratio:.2f}**"}]


@isolated()
def _training(words: list[str]) -> float:
    training, threads = Training(*plan_run(overrides=words), trial=True), torch.get_num_threads()
    torch.set_num_threads(1)
    start = time.process_time()
    training.run()
    seconds = time.process_time() - start
    torch.set_num_threads(threads)
    return seconds


def _process(*words: str) -> float:
    """With the processes that it starts."""
    before, one_thread = os.times(), os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, *words], check=True, capture_output=True, env=one_thread)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


ROWS = [
    Sweep("20 epochs, one worker", 20, 1),
    Sweep("60 epochs, two workers", 60, 2),
]
