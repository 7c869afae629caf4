"""Turns a short torch function into the formula of its geodesic equation, for the CPU kernel.

The function is traced anew for each batch of geodesics, so it may change between calls.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.torch_private import EagerDispatchMode
from manifoldnet.manifolds.level_set.formula import ADD, Formula, Instruction, Term, Unsupported

_MAX_OPERAND, _MAX_TRACED = 256, 1500  # beyond these, torch's own products are the faster way


def _summed(a: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return a.sum(tuple(dim) if dim else None, keepdims=keepdim)


def _mean(a: Any, *axes: Any, dtype: Any = None) -> Any:
    total = _summed(a, *axes)
    return total * (np.size(total) / a.size)


def _norm(a: Any, order: float = 2, *axes: Any, dtype: Any = None) -> Any:
    if order != 2:
        raise Unsupported
    return np.sqrt(_summed(a * a, *axes))


def _power(a: Any, exponent: Any) -> Any:
    if isinstance(exponent, np.ndarray):
        raise Unsupported
    return a**exponent


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "mul": np.multiply,
    "div": np.true_divide,
    "neg": np.negative,
    "reciprocal": lambda a: 1 / a,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sigmoid": lambda a: 0.5 + 0.5 * np.tanh(0.5 * a),
    "pow": _power,
    "sum": _summed,
    "mean": _mean,
    "linalg_vector_norm": _norm,
    "addmm": lambda c, a, b, beta=1, alpha=1: beta * c + alpha * (a @ b),
    **dict.fromkeys(["mm", "bmm", "mv", "dot"], np.matmul),
    **{name: getattr(np, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
}
_REARRANGING = {
    *("alias", "cat", "clone", "diagonal", "expand", "flip", "index", "permute", "repeat", "roll"),
    *("select", "slice", "split", "split_with_sizes", "squeeze", "stack", "t", "transpose"),
    *("unbind", "unsqueeze", "view", "_unsafe_view"),
}
_SHAPE_ONLY = {"new_zeros", "new_ones", "new_full", "ones_like", "zeros_like", "full_like"}


class Program(NamedTuple):
    """Rows (operation, left, right), their numbers, and the places of the outputs."""

    code: np.ndarray
    numbers: np.ndarray
    outputs: np.ndarray


class Programs(NamedTuple):
    """Two functions of a flat state (1 + m, n) of `flow`.

    `rate` is its derivative in time. `settle` is the Newton step that sheds its drift, and then
    for each gradient of f the squared sine of its angle with those before it.
    """

    rate: Program
    settle: Program


def geodesic_programs(f: Callable[[Tensor], Tensor], state: Tensor) -> Programs | None:
    """The programs for states (1 + m, B, n); None if f has no short formula."""
    rows, n = len(state), state.shape[-1]
    formula, x = Formula(), state.new_ones(1, 1, n)
    inputs = np.array([formula.input(i) for i in range(n)]).reshape(x.shape)
    try:
        with _Tracer(formula, x, inputs) as tracer:
            value = f(x)
        outputs = tuple(term.place for term in tracer.terms(value).flat)
        return _derive(tuple(formula.instructions), outputs, rows, n)
    except Unsupported:
        return None


class _Tracer(EagerDispatchMode):
    """Keeps an array of terms beside each tensor that depends on x."""

    def __init__(self, formula: Formula, x: Tensor, terms: np.ndarray) -> None:
        super().__init__()
        self.formula, self.known = formula, {id(x): (x, terms)}

    def terms(self, a: Any) -> Any:
        if not isinstance(a, Tensor):
            return a
        if id(a) in self.known:
            return self.known[id(a)][1]
        if a.numel() > _MAX_OPERAND or a.is_complex():
            raise Unsupported
        return np.array([*map(self.formula.constant, a.flatten().tolist())]).reshape(a.shape)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        operands = [a for arg in args for a in (arg if isinstance(arg, list) else [arg])]
        out = op(*args, **kwargs)
        if name in _SHAPE_ONLY or not any(id(a) in self.known for a in operands):
            return out
        if op.namespace != "aten" or kwargs.keys() - {"alpha", "beta"}:
            raise Unsupported
        if name in _ARITHMETIC:
            results = [_ARITHMETIC[name](*map(self.terms, args), **kwargs)]
        elif name in _REARRANGING:
            results = self._rearranged(op, *args)
        else:
            raise Unsupported
        for tensor, terms in zip(
            out if isinstance(out, list | tuple) else [out], results, strict=True
        ):
            self.known[id(tensor)] = tensor, np.asarray(terms, object).reshape(tensor.shape)
        if len(self.formula.instructions) > _MAX_TRACED:
            raise Unsupported
        return out

    def _rearranged(self, op: Any, first: Any, *options: Any) -> list[Any]:
        """The op itself says where each term goes, when it is run on their places."""

        def places(a: Tensor) -> Tensor:
            return torch.tensor([term.place for term in self.terms(a).flat], device="cpu").view(
                a.shape
            )

        moved = op([*map(places, first)] if isinstance(first, list) else places(first), *options)
        return [
            [Term(self.formula, place) for place in part.flatten().tolist()]
            for part in (moved if isinstance(moved, list | tuple) else [moved])
        ]


@functools.lru_cache(32)
def _derive(
    instructions: tuple[Instruction, ...], outputs: tuple[int, ...], rows: int, n: int
) -> Programs | None:
    formula = Formula(instructions)
    try:
        state = np.array([formula.input(i) for i in range(rows * n)]).reshape(rows, n)
        x, vectors, values = state[0], state[1:], [Term(formula, place) for place in outputs]
        jacobian = np.array([formula.gradient(value, x) for value in values])
        products = np.array([formula.gradient(row @ vectors[0], x) for row in jacobian])
        changes = np.column_stack([products @ vectors.T, np.array(values), jacobian @ vectors.T])
        undone, sines2 = _undoing(jacobian, changes)
    except Unsupported:
        return None
    rate, settle = [*vectors[0], *undone[: rows - 1].flat], [*undone[rows - 1 :].flat, *sines2]
    return Programs(*(_pruned(formula.instructions, [t.place for t in p]) for p in (rate, settle)))


def _undoing(jacobian: np.ndarray, changes: np.ndarray) -> tuple[np.ndarray, list[Term]]:
    """-J⁺ times each column of `changes`, by Gram-Schmidt on the rows of both; and the sines."""
    normals, undone, sines2 = jacobian.copy(), 0 * np.outer(changes[0], jacobian[0]), []
    for i, normal in enumerate(normals):
        dual = normal * (1 / (normal @ normal))
        undone = undone - np.outer(changes[i], dual)
        overlaps = normals[i + 1 :] @ dual
        normals[i + 1 :] -= np.outer(overlaps, normal)
        changes[i + 1 :] -= np.outer(overlaps, changes[i])
        sines2.append((normal @ normal) / (jacobian[i] @ jacobian[i]))
    return undone, sines2


def _pruned(instructions: list[Instruction], outputs: list[int]) -> Program:
    needed = np.zeros(len(instructions), bool)
    needed[outputs] = True
    for place in reversed(range(len(instructions))):
        if needed[place] and instructions[place].operation >= ADD:
            needed[[instructions[place].left, instructions[place].right]] = True
    table, renamed = np.array(instructions, float)[needed], needed.cumsum() - 1
    code = table[:, :3].astype(np.int64)
    code[:, 1:] = renamed[code[:, 1:]]
    return Program(code, table[:, 3].copy(), renamed[outputs])
