"""The other libraries, imported on first use so that a missing one costs only its own figure."""

import functools
import importlib
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from experiments.benchmarks.row import Function, Peer, backward
from experiments.benchmarks.textbook import GRAM
from experiments.benchmarks.timing import Clock, Timer

GEOMSTATS_PYTHON = Path(__file__).parents[2] / ".venv-geomstats" / "bin" / "python"
_ALL = sys.maxsize  # items: each smaller batch would be compiled anew


class Lazy:
    """Stands for the module of this name, or for `make(module)`, and builds it on first use."""

    def __init__(self, module: str, make: Callable[[Any], Any] = lambda module: module) -> None:
        self._module, self._make = module, make

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        with warnings.catch_warnings(action="ignore"):
            value = getattr(self._make(importlib.import_module(self._module)), name)
        setattr(self, name, value)
        return value

    def __getitem__(self, name: str) -> Function:
        """The function of this name, without importing anything yet."""
        return lambda *arguments, **options: getattr(self, name)(*arguments, **options)


jax, jaxlie, roma = Lazy("jax"), Lazy("jaxlie"), Lazy("roma")
geoopt_sphere = Lazy("geoopt", lambda geoopt: geoopt.SphereExact())
geoopt_spd = Lazy("geoopt", lambda geoopt: geoopt.SymmetricPositiveDefinite())
riemann_distance = Lazy("pyriemann.geometry.distance")
riemann_mean = Lazy("pyriemann.geometry.mean")


def scipy_rotation(matrices: Any) -> Any:
    """Without SciPy's own check and projection, which take most of its time."""
    return Rotation.from_matrix(matrices, assume_valid=True)


def equal_weights(matrices: Any) -> Any:
    """In the type of the matrices: pyRiemann's default weights are float64."""
    return 1 + 0 * matrices[:, 0, 0]


def by_hand(function: Function, wrap: Function = lambda function: function) -> list[Peer]:
    """A formula with the default SVD, with the Gram matrix, and on CUDA with the fast drivers."""

    def peer(name: str, driver: str | None, **options: Any) -> Peer:
        return Peer(name, wrap(functools.partial(function, driver=driver)), **options)

    on_cuda = [peer(f"textbook ({d})", d, devices=["cuda"]) for d in ("gesvda", "gesvdj")]
    return [peer("textbook", None), peer("Gram formula", GRAM), *on_cuda]


def compiled(function: Function, wrt: int | None = None) -> list[Peer]:
    """A formula under `torch.compile` and `jax.jit`; with `wrt`, as in `backward`."""

    def differentiated(*arrays: Any) -> Any:
        *arguments, cotangent = arrays
        before, after = arguments[:wrt], arguments[wrt:][1:]
        output, pull = jax.vjp(lambda a: function(*before, a, *after), arguments[wrt or 0])
        return output, pull(cotangent)[0]

    in_torch = _Compiled("compiled torch", function, fewest=_ALL, wrt=wrt)
    return [in_torch, in_jax("JAX", function if wrt is None else differentiated)]


def in_jax(name: str, function: Function) -> Peer:
    return _InJax(name, function, devices=["cpu"], fewest=_ALL)


@dataclass(frozen=True, kw_only=True)
class _Compiled(Peer):
    wrt: int | None
    compiles = True

    def start(self, inputs: Sequence[Tensor], clock: Clock) -> tuple[Any, Timer]:
        torch.compiler.reset()  # rows share formulas, and each gets code for its own shapes
        run = torch.compile(self.run, dynamic=False)
        run = run if self.wrt is None else backward(run, self.wrt)
        return run(*inputs), clock.timer(lambda: run(*inputs))


@dataclass(frozen=True)
class _InJax(Peer):
    compiles = True

    def start(self, inputs: Sequence[Tensor], clock: Clock) -> tuple[Any, Timer]:
        arrays, run = [jax.device_put(t.numpy()) for t in inputs], jax.jit(self.run)
        output = jax.tree.map(np.array, run(*arrays))
        return output, clock.timer(lambda: jax.block_until_ready(run(*arrays)))


def pyriemann(function: Function) -> list[Peer]:
    """pyRiemann computes in the array library of its inputs."""
    return [on_host("pyRiemann (NumPy)", function), Peer("pyRiemann (torch)", function)]


def on_host(name: str, function: Function) -> Peer:
    """A NumPy library. Runs on CUDA compare only what runs there."""
    return Peer(name, function, numpy=True, devices=["cpu"])


def pymanopt(manifold: str, member: str, *sizes: int) -> Peer:
    """For members whose NumPy code happens to take a batch."""
    lazy = Lazy("pymanopt.manifolds", lambda module: getattr(module, manifold)(*sizes))
    return on_host("pymanopt", lazy[member])


def looped(peer: Peer, point_axes: int) -> Peer:
    """A NumPy peer that takes one item a call."""

    def run(*arrays: Any) -> Any:
        if arrays[0].ndim == point_axes:
            return peer.run(*arrays)
        return np.array([peer.run(*item) for item in zip(*arrays, strict=True)])

    return on_host(peer.name, run)


def geomstats(operation: str) -> Peer:
    """An operation of `geomstats_worker`."""
    ask = functools.partial(_ask_geomstats, operation)
    return _InWorker("geomstats", ask, devices=["cpu"], fewest=1)


@dataclass(frozen=True)
class _InWorker(Peer):
    """The worker times the call itself, so transfers and conversions are not counted."""

    def start(self, inputs: Sequence[Tensor], clock: Clock) -> tuple[Any, Timer]:
        arrays = [t.numpy() for t in inputs]
        return self.run(arrays)[0], lambda: self.run(arrays)[1]


def _ask_geomstats(operation: str, arrays: list[Any]) -> tuple[Any, float]:
    if not GEOMSTATS_PYTHON.exists():
        raise ModuleNotFoundError("geomstats")
    worker = _worker()
    pickle.dump((operation, arrays), worker.stdin)
    worker.stdin.flush()
    reply = pickle.load(worker.stdout)
    if isinstance(reply, str):
        raise RuntimeError(reply)
    return reply


@functools.cache
def _worker() -> Any:
    """It ends when this process closes the pipe."""
    command = [str(GEOMSTATS_PYTHON), "-P", str(Path(__file__).with_name("geomstats_worker.py"))]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
