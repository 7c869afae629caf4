"""Runs a function and its backward pass once, and turns what they do into two programs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.torch_private import EagerDispatchMode, gradients
from manifoldnet._ops.cpu import entrywise
from manifoldnet._ops.cpu.entrywise import ASSIGNMENTS, CHECK, Assignment
from manifoldnet._ops.cpu.launch import Block
from manifoldnet._ops.cpu.program import FIRST_TENSOR, Places, Program, Step, lay_out, storage
from manifoldnet._ops.guard import listening

_ENTRIES_PER_OP = 2000  # so many, taken one at a time, cost what an op costs in Python and torch
_MOST_BYTES = 1 << 25  # a larger workspace would be mapped afresh on every call
_READ_SHAPES_ONLY = {"new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"}


class Recording(NamedTuple):
    """`forward` takes the inputs to one tensor of all else that `backward` reads, and the output.

    `backward` takes the inputs, that tensor if it has any bytes, and the output's gradient.
    """

    forward: Program
    backward: Program | None


class _Recorder(EagerDispatchMode):
    """Lets every op run, and notes a step for it. One that has no step spoils the recording."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.refusal: str | None = None
        self.spare_entries = 0
        self._varying = {storage(t) for t in inputs}
        self._constants: dict[int, Tensor] = {}

    def note(self, block: Block, reads: Sequence[Tensor], writes: Sequence[Tensor]) -> None:
        """Steps hold their tensors, so that no address is used twice."""
        if not all(storage(t) in self._varying or storage(t) in self._constants for t in reads):
            self.refusal = "a tensor from elsewhere"
        if not all(t.numel() for t in writes):
            self.refusal = "an empty tensor"
        self._varying.update(map(storage, writes))
        self.steps.append(Step(block, reads, writes))
        self.spare_entries += _ENTRIES_PER_OP

    def take(self, t: Tensor) -> Tensor:
        self._varying.add(storage(t))
        return t

    def own_copy(self, t: Tensor, taken: set[int]) -> Tensor:
        """`t`, or a copy unless it fills a storage that the steps write and that is not taken."""
        whole = t.is_contiguous() and t.nbytes == t.untyped_storage().nbytes()
        written = any(storage(t) == storage(w) for step in self.steps for w in step.writes)
        if not (whole and written) or storage(t) in taken:
            t, source = t.new_empty(t.shape), t
            self._assign(ASSIGNMENTS["clone"](t, source))
        taken.add(storage(t))
        return t

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out, name = op(*args, **(kwargs or {})), op.overloadpacket.__name__
        if name != "lift_fresh" and (op.is_view or name == "_unsafe_view" or "empty" in name):
            return out
        if self.refusal or (out.is_meta if isinstance(out, Tensor) else name == "promote_types"):
            return out
        flat = [t for a in (*args, *kwargs.values()) for t in (a if type(a) is list else [a])]
        read = [t for t in flat if isinstance(t, Tensor) and not t.is_meta]
        fixed = name in _READ_SHAPES_ONLY or name == "lift_fresh"
        if op._schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags:
            self.refusal = name
        elif fixed or all(storage(t) in self._constants for t in read):
            if isinstance(out, Tensor):
                self._constants[storage(out)] = out
        elif type(out) is bool and name == "_local_scalar_dense":
            self._assign([(torch.empty_like(args[0]), CHECK, args[0], out)])
        else:
            try:
                assignments = list(ASSIGNMENTS[name](out, *args, **kwargs))
            except (KeyError, TypeError):  # an op, or an option of one, that the kernel lacks
                self.refusal, assignments = name, []
            self._assign(assignments)
        return out

    def _assign(self, assignments: Any) -> None:
        for out, operation, *operands, factor in [Assignment(*each) for each in assignments]:
            # Torch rounds a number to the type of the tensors that it meets.
            types = {t.dtype for t in (out, *operands) if isinstance(t, Tensor)}
            dtype = torch.float64 if torch.float64 in types else torch.float32
            reads = [t if isinstance(t, Tensor) else self._number(t, dtype) for t in operands]
            if (found := entrywise.describe(operation, factor, [*reads, out])) is None:
                self.refusal = f"tensors of {types}"
                return
            self.note(found[0], reads, [out])
            self.spare_entries -= found[1]

    def _number(self, value: float, dtype: torch.dtype) -> Tensor:
        number = torch.tensor(value, dtype=dtype, device="cpu")
        return self._constants.setdefault(storage(number), number)


def record(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], needed: Sequence[bool]
) -> Recording | None:
    """None if an op has no step, or if the programs would be no faster than the function."""
    inputs = [t.detach().clone().requires_grad_(n) for t, n in zip(inputs, needed, strict=True)]
    recorder = _Recorder(inputs)
    out = _heard_by(recorder, lambda: function(*inputs))
    forward_steps, recorder.steps = recorder.steps, []
    if recorder.refusal or out.requires_grad != any(needed):
        return None

    backward, kept, places = None, [], Places()
    if any(needed):
        grad = recorder.take(out.new_ones(out.shape))
        wanted = [t for t in inputs if t.requires_grad]
        found = _heard_by(recorder, lambda: gradients(out, wanted, grad))
        if any(each is None for each in found):
            return None
        taken: set[int] = set()
        results = [recorder.own_copy(each, taken) for each in found]
        written = {storage(t) for step in forward_steps for t in step.writes}
        saved = [t for step in recorder.steps for t in step.reads if storage(t) in written]
        if length := lay_out(saved, FIRST_TENSOR + len(inputs), places):
            kept = [out.new_empty(length, dtype=torch.uint8)]
        backward = Program(recorder.steps, [*inputs, *kept, grad], results, places)

    recorder.steps = forward_steps
    out = recorder.own_copy(out.detach(), set(places))
    forward = Program(forward_steps, inputs, [*kept, out], places)
    room = forward.workspace + (length + backward.workspace if backward else 0)
    if recorder.refusal or recorder.spare_entries < 0 or room > _MOST_BYTES:
        return None
    return Recording(forward, backward)


def _heard_by(recorder: _Recorder, work: Callable[[], Any]) -> Any:
    listening.recorder = recorder
    try:
        with recorder:
            return work()
    finally:
        listening.recorder = None
