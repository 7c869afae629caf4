"""Kernels and the machine's limits

*Plain torch* is the same call under `linalg.use_kernels(False)`. The limit is the longer of two
times. *Memory* is the time to read or copy as many bytes as the inputs and outputs hold. *GEMM* is
the standard algorithm's operation count at the rate of a large matrix product.

Iterative factorisations of small matrices come near neither, since they spend their time on square
roots, divisions and repeated sweeps. On CUDA these times come from graph replays, which leave out
the cost of launching.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks.inputs import Inputs, grassmann, normal, rotations, spd, sphere
from experiments.benchmarks.row import Function, Record, Row, tensors
from experiments.benchmarks.timing import Call, Clock, duration, figure
from manifoldnet import linalg
from manifoldnet.linalg import arcs, frames, spectral
from manifoldnet.manifolds.rotations import quaternions
from manifoldnet.manifolds.rotations import six_numbers as triad


@dataclass(frozen=True)
class Kernel:
    """A primitive, beside its plain torch reference and the least time that the machine allows."""

    name: str
    inputs: Inputs
    count: int
    run: Function
    flops: float  # per item, by the standard algorithm
    power: int = 1
    note: str = ""

    def measure(self, clock: Clock) -> Record:
        count = clock.count(self.count)
        inputs = Row(self.name, self.inputs, count, self.run, []).arguments(count, clock.device)

        def ours() -> Any:
            return self.run(*inputs)

        def plain() -> Any:
            with linalg.use_kernels(False):
                return ours()

        numbers = sum(t.numel() for t in tensors([inputs, ours()]))
        memory = torch.ones(2, numbers // 2, device=clock.device)
        side = 32 if clock.quick else 768 if clock.device == "cpu" else 4096
        square = torch.ones(side, side, device=clock.device)
        calls: dict[str, Call] = {
            "ours": ours,
            "copy": lambda: memory[0].copy_(memory[1]),
            "read": memory.sum,
            "gemm": lambda: square @ square,
        }
        # On a GPU the limits are those of the device, so launch costs are left out of them.
        graphs = {name: clock.replay(call, 10) for name, call in calls.items()}
        timers = {name: clock.timer(call) for name, call in (calls | {"plain": plain}).items()}
        timers |= {name: graph[0] for name, graph in graphs.items() if graph and name != "ours"}
        if graph := graphs["ours"]:
            timers["graph"] = graph[0]
        for timer in timers.values():
            timer()
        times = clock.medians(timers, 0.4)
        flops = self.flops * count**self.power
        return {
            "ours": times["ours"],
            "graph": times.get("graph"),
            "plain": times["plain"],
            "memory": min(times["copy"], times["read"]),
            "GEMM": times["gemm"] * flops / (2 * side**3),
        }

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        bound = max(["memory", "GEMM"], key=record.__getitem__)
        excess = (record["graph"] or record["ours"]) / record[bound]
        return [
            {
                "Kernel": self.name,
                "Ours": duration(record["ours"]),
                "Plain torch": duration(record["plain"]),
                "Gain": f"**{figure(record['plain'] / record['ours'])}x**",
                "Ours as a CUDA graph": duration(record["graph"]),
                "Limit": f"{duration(record[bound])} ({bound})",
                "Time over limit": f"{figure(excess)}x",
                "Note": self.note,
            }
        ]


def noise(*shapes: tuple[int, int]) -> Inputs:
    return lambda count: [normal(count, *shape) for shape in shapes]


def overlap(a: Tensor, b: Tensor) -> Tensor:
    return linalg.matmul(a.mT, b)


def chords(x: Tensor, a: Tensor, y: Tensor, b: Tensor) -> Tensor:
    return frames.squared_gaps(x, a, y, b, None)


def log_coefficients(u: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    return frames.coefficients(u, values.sigmoid(), u, None, True)


def slopes(values: Tensor) -> Tensor:
    return spectral.slopes(values.abs(), "sinc_sqrt")


def turn_tangent(x: Tensor, y: Tensor) -> Tensor:
    return quaternions.turn_tangent(x, y, None)


def block(count: int, n: int, p: int) -> Kernel:
    name = f"cdist block, {count} x {count} of ({n}, {p})"
    flops = 2 * n * p * p + 8 / 3 * p**3
    table = mn.Grassmann(n, p).dist_table
    return Kernel(name, grassmann("yy", n, p, shared=True), count, table, flops, power=2)


TALL, SMALL, THIN = (784, 5), (5, 5), 2 * 784 * 5 * 5
ROWS = [
    Kernel("gram, 256 x (784, 5)", noise(TALL), 256, linalg.gram, THIN * 3 / 5),
    Kernel("matmul AᵀB, 256 x (784, 5)", noise(TALL, TALL), 256, overlap, THIN),
    Kernel(
        "matmul AB + CD, 256 x (784, 5)", noise(*[TALL, SMALL] * 2), 256, linalg.matmul, 2 * THIN
    ),
    Kernel("matmul, 65,536 x (3, 3)", noise((3, 3), (3, 3)), 65536, linalg.matmul, 54),
    # Operation counts of the factorisations are those of Golub and Van Loan.
    *(
        Kernel(
            f"{name}, {count:,} x ({p}, {p})",
            noise((p, p)),
            count,
            getattr(linalg, name),
            cost * p**3,
        )
        for name, cost in [("svd", 21), ("svdvals", 8 / 3)]
        for count, p in [(65536, 3), (256, 5), (4096, 10)]
    ),
    Kernel("qr, 256 x (784, 5)", noise(TALL), 256, linalg.qr, 2 * THIN),
    Kernel("cholesky and inverse, 65,536 x (3, 3)", spd("x", 3), 65536, linalg.cholesky, 18),
    Kernel("squared arc, 4,096 x 128", sphere("xy", 128), 4096, arcs.squared_arc, 6 * 128),
    Kernel("arc tangent, 4,096 x 128", sphere("xy", 128), 4096, arcs.arc_tangent, 9 * 128),
    Kernel("unit vectors, 4,096 x 128", sphere("x", 128), 4096, arcs.unit, 3 * 128),
    Kernel("chords, 256 x (784, 5)", noise(*[TALL, SMALL] * 2), 256, chords, 2 * THIN),
    Kernel("log coefficients, 256 x (5, 5)", noise(SMALL, (1, 5)), 256, log_coefficients, 4 * 5**3),
    Kernel("divided differences, 256 x 5", noise((1, 5)), 256, slopes, 50, note="CUDA only"),
    Kernel("SO(3) log, 65,536", lambda n: [rotations(n), rotations(n)], 65536, turn_tangent, 120),
    Kernel("6-number rotation, 65,536", noise((2, 3)), 65536, triad.triad, 50),
    Kernel(
        "svdvals, 64 x (64, 64)",
        noise((64, 64)),
        64,
        linalg.svdvals,
        8 / 3 * 64**3,
        note="LAPACK on the CPU",
    ),
    block(100, 1024, 10),
    block(340, 64, 3),
]
