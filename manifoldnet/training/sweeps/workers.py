"""Where trials run: in worker processes, in this process, or as jobs of a cluster."""

import atexit
import gc
import os
import shutil
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from manifoldnet.training.sweeps.outcome import Outcome
from manifoldnet.training.sweeps.trial import Settings, Trial, grouped

_MOST_BY_DEFAULT, _JOBS_BY_DEFAULT = 8, 16
_PAUSE = 0.05
_LIBRARIES = ["manifoldnet.training.sweeps.training", "numba", "sklearn.base"]
_THREAD_COUNTS = [f"{name}_NUM_THREADS" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")]


@cache
def _plans() -> Any:
    from manifoldnet.training.sweeps.planning import Plans

    return Plans()


def _run_trial(trial: Trial, out: Path, effort: float) -> Outcome:
    from manifoldnet.training.sweeps.training import run_trial

    return run_trial(trial, out, effort, _plans())


class Worker:
    """Runs one trial at a time; this one does so in the caller's process."""

    crash: type[Exception] = BrokenProcessPool
    """What the end of its process raises. Other errors are no trial's, and stop the sweep."""

    def __init__(self) -> None:
        self.job: Any = None
        self.data_key = ""  # of its last trial

    def start(self, trial: Trial, out: Path, effort: float) -> None:
        self.job = Future()
        self.job.set_result(_run_trial(trial, out, effort))

    def outcome(self) -> Outcome:
        try:
            return self.job.result()
        except self.crash as error:
            self.close()
            complaint = "its process ended early, perhaps for lack of memory or time"
            return Outcome("failed", error=complaint, traceback=str(error))
        finally:
            self.job = None

    def close(self) -> None:
        _plans.cache_clear()


class ProcessWorker(Worker):
    """A pool of its own, as a crash would break a shared pool with every trial in it."""

    pool: Any = None

    def start(self, trial: Trial, out: Path, effort: float) -> None:
        threads = dict.fromkeys(_THREAD_COUNTS, str(trial.threads))
        self.pool = self.pool or ProcessPoolExecutor(
            1, initializer=_start_up, initargs=[os.getpid(), _LIBRARIES], env=threads
        )
        self.job = self.pool.submit(_run_trial, trial, out, effort)

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown(kill_workers=self.job is not None)
        self.pool = None


def _start_up(parent: int, libraries: list[str]) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    def skip_teardown() -> None:  # which takes torch most of a second
        sys.stdout.flush()
        os._exit(0)

    atexit.register(skip_teardown)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the sweep stops its workers
    threading.Thread(target=end_with_parent, daemon=True).start()
    gc.disable()  # searching the libraries' objects for garbage takes seconds, and finds none
    with suppress(Exception):  # the first trial reports it
        for name in libraries:
            import_module(name)
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()


class ClusterWorker(Worker):
    """One job for each trial, which submitit hands to SLURM."""

    def __init__(self, executor: Any) -> None:
        from submitit.core.utils import UncompletedJobError

        super().__init__()
        self.executor, self.crash = executor, UncompletedJobError

    def start(self, trial: Trial, out: Path, effort: float) -> None:
        self.job = self.executor.submit(_run_trial, trial, out, effort)

    def close(self) -> None:
        if self.job and not self.job.done():
            self.job.cancel(check=False)


def make_workers(count: int | None, threads: int, cluster: Settings, out: Path) -> list[Worker]:
    """None of them starts before it gets a trial."""
    if count is not None and count < 0:
        raise ValueError(f"workers is {count}: give 1 or more, or 0 to train in this process")
    if count == 0:
        return [Worker()]
    if cluster:
        executor = _cluster_executor(cluster, threads, out)
        return [ClusterWorker(executor) for _ in range(count or _JOBS_BY_DEFAULT)]
    # Trials would share a GPU's memory. Asking torch about one would cost a start-up.
    has_gpu = shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    usual = 1 if has_gpu else min(max(1, cpu_count() // threads), _MOST_BY_DEFAULT)
    return [ProcessWorker() for _ in range(count or usual)]


def _cluster_executor(cluster: Settings, threads: int, out: Path) -> Any:
    try:
        import submitit
    except ImportError as error:
        raise ValueError(
            "a cluster needs submitit: run pip install '.[sweep]' in a clone"
        ) from error
    parameters: Settings = {"cpus_per_task": threads, "timeout_min": 60} | cluster
    try:
        executor = submitit.AutoExecutor(out / "jobs", cluster=parameters.pop("engine", "slurm"))
        executor.update_parameters(**parameters)
    except (AssertionError, NameError, RuntimeError, ValueError) as error:
        raise ValueError(f"the cluster's settings do not work here: {error}") from error
    return executor


def run_trials(
    workers: Sequence[Worker], trials: Sequence[Trial], out: Path, effort: float
) -> Iterator[tuple[Trial, Outcome]]:
    """In the order in which they end. A worker stays with the data that it has read."""
    waiting = {key: deque(each) for key, each in grouped(trials, lambda t: t.data_key).items()}
    running: dict[Worker, Trial] = {}
    while waiting or running:
        for worker in workers:
            if worker not in running and waiting:
                if worker.data_key not in waiting:
                    taken = {each.data_key for each in workers}
                    worker.data_key = min(waiting, key=lambda key: key in taken)
                running[worker] = waiting[worker.data_key].popleft()
                if not waiting[worker.data_key]:
                    del waiting[worker.data_key]
                worker.start(running[worker], out, effort)
        ended = [worker for worker in running if worker.job.done()]
        for worker in ended:
            yield running.pop(worker), worker.outcome()
        time.sleep(0 if ended else _PAUSE)
