"""A row: one piece of work, done by us and by each peer on the same inputs."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from experiments.benchmarks.timing import Clock, Timer, duration, figure

Record = dict[str, Any]
Function = Callable[..., Any]

_LONGEST_PEER_CALL = {"cpu": 0.7, "cuda": 0.25}
_LARGE_BATCH = 10_000
_SHORTEST_SCALED_CALL, _SURELY_SCALING_CALL = 0.03, 0.2


class Entry(Protocol):
    """What a group's `ROWS` holds."""

    @property
    def name(self) -> str: ...

    def measure(self, clock: Clock) -> Record:
        """The figures, ready for JSON."""

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        """The lines of the table, as cells by heading."""


@dataclass(frozen=True)
class Peer:
    """A rival. With `numpy` it gets arrays on the host, converted outside the timing."""

    name: str
    run: Function
    _: KW_ONLY
    numpy: bool = False
    devices: Sequence[str] = ("cpu", "cuda")
    fewest: int = 2  # items that it can be timed on
    compiles: ClassVar[bool] = False  # which takes seconds, so that a quick check leaves it out

    def start(self, inputs: Sequence[Tensor], clock: Clock) -> tuple[Any, Timer]:
        """The answer from a first call, and a timer of further ones."""
        arguments = [t.cpu().numpy().copy() if self.numpy else t for t in inputs]
        return self.run(*arguments), clock.timer(lambda: self.run(*arguments))


@dataclass(frozen=True)
class Row:
    """`ours(*inputs(count))` beside the peers, which take the same arguments.

    `inputs(k)` makes CPU tensors for k items, under a fixed seed; they are moved to the device and
    cast to `dtype`. A slow peer is timed on a smaller k and scaled by (count / k) ** `power`.
    Outputs (tensors, arrays or tuples of them) must agree to a relative `tol`, after
    `answer(output, *inputs)` has removed what may differ, such as a choice of basis.
    """

    name: str
    inputs: Callable[[int], Sequence[Tensor]]
    count: int
    ours: Function
    peers: Sequence[Peer]
    _: KW_ONLY
    cpu: float | None = 2  # the targets
    cuda: float | None = 2
    dtype: torch.dtype = torch.float32
    power: int = 1
    answer: Function = lambda output, *inputs: output
    tol: float | None = None
    seconds: float = 0.25  # how long to go on repeating
    note: str = ""  # what the profile shows

    def arguments(self, count: int, device: str) -> list[Tensor]:
        torch.default_generator.manual_seed(0)
        return [
            t.to(device, self.dtype if t.is_floating_point() else t.dtype).contiguous()
            for t in self.inputs(count)
        ]

    def measure(self, clock: Clock) -> Record:
        count = clock.count(self.count)
        inputs = functools.cache(lambda items: self.arguments(items, clock.device))
        expected = functools.cache(lambda items: self.ours(*inputs(items)))
        full = inputs(count)
        expected(count)
        timers = {"ours": clock.timer(lambda: self.ours(*full))}
        graph = clock.replay(lambda: self.ours(*full))
        if graph and self._agrees(self._difference(graph[1], expected(count), full)):
            timers["graph"] = graph[0]

        peers: dict[str, Record] = {}
        for peer in self.peers:
            if clock.device not in peer.devices or (clock.quick and peer.compiles):
                continue
            try:
                items, output, timer, seconds = self._start(peer, inputs, count, clock)
                difference = self._difference(output, expected(items), inputs(items))
            except Exception as error:
                peers[peer.name] = {"left out": left_out(error)}
            else:
                if self._agrees(difference):
                    timers[peer.name] = timer
                    peers[peer.name] = {"seconds": seconds, "items": items}
                else:
                    peers[peer.name] = {"left out": f"differs by {difference:.0e}"}

        def scaled(name: str, seconds: float) -> float:
            return seconds * (count / peers[name]["items"]) ** self.power

        first = {name: scaled(name, p["seconds"]) for name, p in peers.items() if name in timers}
        for name, seconds in first.items():
            if seconds > 3 * min(first.values()) and peers[name]["seconds"] > 0.02:
                del timers[name]  # slow, and cannot be the fastest: one sample will do
        medians = clock.medians(timers, self.seconds)
        for name in first:
            peers[name]["seconds"] = scaled(name, medians[name]) if name in medians else first[name]
        return {
            "ours": medians["ours"],
            "graph": medians.get("graph"),
            "count": count,
            "peers": peers,
        }

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        def shown(name: str) -> str:
            peer = record["peers"][name]
            if "left out" in peer:
                return f"{name}: {peer['left out']}"
            scaled = f" (scaled from {peer['items']:,})" * (peer["items"] < record["count"])
            return f"{name} {duration(peer['seconds'])}{scaled}"

        best, ratio = fastest(record)
        target = self.target(device)
        return [
            {
                "Work": self.name,
                "Ours": duration(record["ours"]),
                "Fastest peer": shown(best) if best else "none",
                "Ratio": f"**{figure(ratio)}x**" if best else "",
                "Target": f"{round(target, 2):g}x" if target else "",
                "Met": ("yes" if ratio >= target else "no") if best and target else "",
                "Ours as a CUDA graph": duration(record["graph"]),
                "Other peers": "; ".join(shown(name) for name in record["peers"] if name != best),
                "Note": self.note,
            }
        ]

    def target(self, device: str) -> float | None:
        return self.cuda if device == "cuda" else self.cpu

    def _start(
        self, peer: Peer, inputs: Function, count: int, clock: Clock
    ) -> tuple[int, Any, Timer, float]:
        """Try ever more items, until they are all in or all would take too long."""
        longest, before = 0 if clock.quick else _LONGEST_PEER_CALL[clock.device], math.inf
        for more in sorted({min(count, max(peer.fewest, count // 4**k)) for k in range(6)}):
            try:
                output, timer = peer.start(inputs(more), clock)
            except RuntimeError:
                if before == math.inf or more < _LARGE_BATCH:
                    raise
                break  # cuSOLVER refuses some large batches, which a user would then split
            items, seconds = more, timer()
            if items < count and _SHORTEST_SCALED_CALL < seconds < _SURELY_SCALING_CALL:
                seconds = min(seconds, timer())  # it may have been a hiccup
            # Fixed costs must not be scaled up: the time has to be seen growing with the work.
            scales = seconds > min(max(_SHORTEST_SCALED_CALL, 3 * before), _SURELY_SCALING_CALL)
            if scales and seconds * (count / items) ** self.power > longest:
                break
            before = seconds
        return items, output, timer, seconds

    def _difference(self, output: Any, expected: Any, inputs: Sequence[Tensor]) -> float:
        inputs = [t.cpu().double() if t.is_floating_point() else t.cpu() for t in inputs]
        theirs, ours = (tensors(self.answer(_on_host(o), *inputs)) for o in (output, expected))
        gaps = [
            float((a.reshape(b.shape) - b).norm() / b.norm().clamp_min(1e-30))
            for a, b in zip(theirs, ours, strict=True)
        ]
        return math.nan if any(map(math.isnan, gaps)) else max(gaps)

    def _agrees(self, difference: float) -> bool:
        return difference <= (self.tol or (1e-8 if self.dtype == torch.float64 else 1e-3))


def fastest(record: Record) -> tuple[str | None, float]:
    """The fastest peer with the right answer, and its time over ours."""
    times = {name: p["seconds"] for name, p in record.get("peers", {}).items() if "seconds" in p}
    best = min(times, key=times.__getitem__, default=None)
    return best, times[best] / record["ours"] if best else math.nan


def backward(function: Function, wrt: int = 0) -> Function:
    """`function` and its gradient in one argument. A last input is the gradient of the output."""

    def both(*inputs: Tensor) -> tuple[Tensor, Tensor]:
        *arguments, cotangent = inputs
        arguments[wrt] = arguments[wrt].detach().requires_grad_()
        output = function(*arguments)
        return output.detach(), torch.autograd.grad(output, arguments[wrt], cotangent)[0]

    return both


def tensors(output: Any) -> Iterator[Tensor]:
    if isinstance(output, tuple | list):
        for part in output:
            yield from tensors(part)
    elif isinstance(output, Tensor):
        yield output


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"


def left_out(error: Exception) -> str:
    return (
        "not installed" if isinstance(error, ModuleNotFoundError) else f"fails ({describe(error)})"
    )


def _on_host(output: Any) -> Any:
    if isinstance(output, tuple | list):
        return tuple(map(_on_host, output))
    output = torch.as_tensor(output).detach().cpu()
    return output.to(torch.promote_types(output.dtype, torch.float64))
