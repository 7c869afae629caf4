"""Adam on large orthogonal weights"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

import manifoldnet as mn
from experiments.benchmarks.peers import Lazy
from experiments.benchmarks.row import Record
from experiments.benchmarks.timing import Clock, Timer, duration, figure

geoopt, pogo, pogo_base = Lazy("geoopt"), Lazy("pogo"), Lazy("pogo.base")
_TARGETS = {"cpu": {"geoopt": 2.5, "pogo": 1.0}, "cuda": {"geoopt": 2.0, "pogo": 2.0}}
_RATES = (0.03, 0.1, 0.3, 1, 3, 10)


def libraries() -> list[str]:
    return ["ours", "geoopt", *["pogo"] * bool(find_spec("pogo"))]


def laid_out(library: str, frames: Tensor) -> Tensor:
    """Frames (count, n, p) as the library stores them, and back: pogo-torch wants rows."""
    return (frames.mT if library == "pogo" else frames).contiguous()


def adam(library: str, starts: Sequence[Tensor], lr: float) -> tuple[list[Any], Any]:
    """A parameter for each stack of frames, and the library's Adam for them."""
    starts = [laid_out(library, start).clone() for start in starts]
    points: list[Any]
    if library == "ours":
        points = [mn.optim.parameter(mn.Stiefel(*x.shape[-2:]), x) for x in starts]
        return points, mn.optim.RiemannianAdam(points, lr)
    if library == "geoopt":
        points = [geoopt.ManifoldParameter(x, manifold=geoopt.EuclideanStiefel()) for x in starts]
        return points, geoopt.optim.RiemannianAdam(points, lr)
    points = [nn.Parameter(x) for x in starts]
    return points, pogo.POGO(points, pogo_base.VectorAdam(), lr)


def random_frames(count: int, n: int, p: int, device: str) -> Tensor:
    torch.default_generator.manual_seed(0)
    return torch.linalg.qr(torch.randn(count, n, p)).Q.to(device)


def defect(frames: Tensor) -> float:
    frames = frames.detach().cpu().double()
    return float((frames.mT @ frames - torch.eye(frames.shape[-1])).abs().max())


@dataclass(frozen=True)
class Speed:
    """`count` frames with random gradients, as so many parameters or `stacked` in one."""

    count: int
    n: int
    p: int
    lr: float
    stacked: bool = False

    @property
    def name(self) -> str:
        frames = f"{self.count} x Stiefel({self.n}, {self.p}){' in one tensor' * self.stacked}"
        return f"A step of {frames}, lr = {self.lr:g}"

    def measure(self, clock: Clock) -> Record:
        sizes = (2, 64, 32) if clock.quick else (self.count, self.n, self.p)
        starts = random_frames(*sizes, clock.device)
        gradients, stack = torch.randn(8, *sizes).to(starts), len(starts) if self.stacked else 1

        def timer(library: str) -> Timer:
            points, optimizer = adam(library, starts.split(stack), self.lr)
            turns, step = itertools.cycle(laid_out(library, gradients)), clock.timer(optimizer.step)

            def timed() -> float:
                for point, gradient in zip(points, next(turns).split(stack), strict=True):
                    point.grad = gradient.clone()
                return step()

            timed()
            return timed

        return clock.medians({library: timer(library) for library in libraries()}, 1.5)

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        line = {"Work": self.name, "Ours": duration(record["ours"])}
        for name, target in _TARGETS[device].items():
            if name in record:
                ratio = record[name] / record["ours"]
                verdict = f"{'meets' if ratio >= target else 'misses'} {target:g}x"
                line[name] = f"{duration(record[name])}: **{figure(ratio)}x**, {verdict}"
        return [line]


def eigenvectors(start: Tensor) -> Callable[[Tensor], Tensor]:
    """Brockett's cost less its minimum, which the leading eigenvectors reach, in their order."""
    n, p = start.shape
    weights = (torch.linspace(1, 0.5, p) / (1 + torch.arange(n)[:, None] / p)).to(start)
    return lambda x: weights.to(x).diagonal().sum() - (weights * x.square()).sum()


def least_squares(start: Tensor) -> Callable[[Tensor], Tensor]:
    """Regression on features of unequal scales, which some frame fits exactly."""
    (n, p), noise = start.shape, torch.randn(start.shape).to(start)
    features = (torch.randn(2 * n, n) * torch.logspace(0, -1, n)).to(start)
    frames = mn.Stiefel(n, p)
    best = frames.exp(start, frames.to_tangent(start, noise / n**0.5))
    return lambda x: (features.to(x) @ (x - best)).square().sum()


@dataclass(frozen=True)
class Quality:
    """The share of the loss that is left after 150 steps, at each library's best of `_RATES`.

    It is taken at the nearest frame in double precision, so that drift cannot lower it.
    """

    problem: Callable[[Tensor], Callable[[Tensor], Tensor]]
    n: int
    p: int

    @property
    def name(self) -> str:
        problem = self.problem.__name__.replace("_", " ")
        return f"Loss left after 150 steps, {problem} on Stiefel({self.n}, {self.p})"

    def measure(self, clock: Clock) -> Record:
        start, steps = random_frames(1, self.n, self.p, clock.device), clock.count(150)
        cost = self.problem(start[0])

        def left(library: str, lr: float) -> float:
            (point,), optimizer = adam(library, [start], lr)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
            for _ in range(steps):
                optimizer.zero_grad()
                cost(laid_out(library, point)[0]).backward()
                optimizer.step()
                schedule.step()
            end = mn.linalg.polar(laid_out(library, point.detach())[0].double())
            return float(cost(end) / cost(start[0]))

        rates = _RATES[: 1 if clock.quick else None]
        ends = {name: [left(name, lr) for lr in rates] for name in libraries()}
        return {name: min(filter(math.isfinite, losses)) for name, losses in ends.items()}

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        return _figures(self.name, record)


@dataclass(frozen=True)
class Drift:
    """The largest entry of XᵀX - I at every tenth of 10,000 steps with random gradients."""

    n: int
    p: int
    lr: float

    @property
    def name(self) -> str:
        return f"Worst XᵀX - I in 10,000 steps on Stiefel({self.n}, {self.p}), lr = {self.lr:g}"

    def measure(self, clock: Clock) -> Record:
        start, record = random_frames(1, self.n, self.p, clock.device), {}
        gradients = torch.randn(101, *start.shape).to(start)
        for library in libraries():
            (point,), optimizer = adam(library, [start], self.lr)
            turns, worst = itertools.cycle(laid_out(library, gradients)), 0.0
            for _ in range(1 if clock.quick else 1000):
                for gradient in itertools.islice(turns, 10):
                    point.grad = gradient.clone()
                    optimizer.step()
                if not point.isfinite().all():
                    break
                worst = max(worst, defect(laid_out(library, point)))
            else:
                record[library] = worst
        return dict.fromkeys(libraries()) | record

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        return _figures(self.name, record)


def _figures(name: str, record: Record) -> list[dict[str, str]]:
    cells = {key: "NaN" if value is None else f"{value:.1e}" for key, value in record.items()}
    return [{"Work": name, "Ours": cells.pop("ours")} | cells]


_SIZES = [(48, 768, 16), (12, 768, 64), (2, 1024, 256), (1, 512, 512)]
ROWS = [
    *(Speed(*sizes, lr) for lr in (1e-3, 0.1) for sizes in _SIZES),
    *(Speed(*sizes, 1e-3, stacked=True) for sizes in _SIZES[:2]),
    Speed(6, 300, 200, 0.03),
    *(
        Quality(cost, *sizes)
        for cost in (eigenvectors, least_squares)
        for sizes in [(192, 12), (56, 56)]
    ),
    Drift(768, 16, 1e-3),
    Drift(64, 64, 10),
]
