"""All of `flow` on the CPU, for any traced formula.

One kernel interprets the instructions, each on a block of geodesics at once. So it runs at nearly
the speed of compiled code, and no function needs compiling.
"""

import functools
from typing import Any

import numba
import numpy as np

from manifoldnet._ops.cache import compiled
from manifoldnet.manifolds.level_set import formula

_LANES = 128
_NEWTON_STEPS = 20
_jit = numba.njit(error_model="numpy")


def follow(programs: Any, starts: Any, n: int, limits: Any, tableau: Any) -> Any:
    """The flat states (B, size) at time 1, from contiguous `starts` in float64."""
    return _entry()(*map(tuple, programs), starts, n, limits, tableau)


@functools.cache
def _entry() -> Any:
    program = "Tuple((i8[:, ::1], f8[::1], i8[::1]))"
    signature = f"({program}, {program}, f8[:, ::1], i8, Tuple((f8, f8, i8)), f8[:, ::1])"
    return compiled(numba.njit, _follow, signature, nogil=True)


@_jit
def _evaluate(code: Any, numbers: Any, start: Any, change: Any, terms: Any, lanes: int) -> None:
    """Fill `terms` (instructions, lanes) for the states start + change."""
    for i in range(len(code)):
        operation, a, b = code[i, 0], np.uint64(code[i, 1]), np.uint64(code[i, 2])
        if operation == formula.MULTIPLY:
            for lane in range(lanes):
                terms[i, lane] = terms[a, lane] * terms[b, lane]
        elif operation == formula.ADD:
            for lane in range(lanes):
                terms[i, lane] = terms[a, lane] + terms[b, lane]
        elif operation == formula.SUBTRACT:
            for lane in range(lanes):
                terms[i, lane] = terms[a, lane] - terms[b, lane]
        elif operation == formula.DIVIDE:
            for lane in range(lanes):
                terms[i, lane] = terms[a, lane] / terms[b, lane]
        elif operation == formula.INPUT:
            row = np.uint64(numbers[i])
            for lane in range(lanes):
                terms[i, lane] = start[row, lane] + change[row, lane]
        elif operation == formula.SQRT:
            for lane in range(lanes):
                terms[i, lane] = np.sqrt(terms[a, lane])
        elif operation != formula.CONSTANT:
            for lane in range(lanes):
                terms[i, lane] = _transcendental(operation, terms[a, lane], numbers[i])


@_jit
def _transcendental(operation: int, a: float, exponent: float) -> float:
    if operation == formula.SIN:
        return np.sin(a)
    if operation == formula.COS:
        return np.cos(a)
    if operation == formula.EXP:
        return np.exp(a)
    if operation == formula.LOG:
        return np.log(a)
    if operation == formula.TANH:
        return np.tanh(a)
    return a**exponent if operation == formula.POWER else np.nan


@_jit
def _loaded(program: Any, width: int) -> Any:
    """The program, with room for its terms, in which the constants already stand."""
    code, numbers, outputs = program
    terms = np.empty((len(code), width))
    for i in range(len(code)):
        for lane in range(width):
            terms[i, lane] = numbers[i]
    return code, numbers, outputs, terms


@_jit
def _length(rows: Any, vector: int, n: int, lane: int) -> float:
    square = 0.0
    for row in range(vector * n, (vector + 1) * n):
        square += rows[row, lane] ** 2
    return np.sqrt(square)


@_jit
def _extrapolate(program: Any, state: Any, steps: Any, tableau: Any, work: Any, lanes: int) -> None:
    """Put the change of the states over their steps in work[0], and its error in work[1]."""
    code, numbers, outputs, terms = program
    change, error, rate, previous, current = work[0], work[1], work[2], work[3], work[4]
    finest, size = work[5], len(state)
    for row in range(size):
        for lane in range(lanes):
            current[row, lane] = error[row, lane] = 0.0
    _evaluate(code, numbers, state, current, terms, lanes)
    for row in range(size):
        for lane in range(lanes):
            rate[row, lane] = terms[outputs[row], lane]
    for sequence in range(tableau.shape[1]):
        share = 1 / tableau[0, sequence]
        for row in range(size):
            for lane in range(lanes):
                previous[row, lane] = 0.0
                current[row, lane] = share * steps[lane] * rate[row, lane]
        for _ in range(int(tableau[0, sequence]) - 1):
            _evaluate(code, numbers, state, current, terms, lanes)
            for row in range(size):
                slope = terms[outputs[row]]
                for lane in range(lanes):
                    previous[row, lane] += 2 * share * steps[lane] * slope[lane]
            previous, current = current, previous
        for row in range(size):
            for lane in range(lanes):
                if sequence == 0:
                    finest[row, lane] = change[row, lane] = current[row, lane]
                gap = current[row, lane] - finest[row, lane]
                change[row, lane] += tableau[1, sequence] * gap
                error[row, lane] += tableau[2, sequence] * gap


@_jit
def _settle(program: Any, state: Any, n: int, eps: float, move: Any, lanes: int) -> None:
    """Shed the drift of the states by Newton steps. One that meets no regular zero is NaN."""
    code, numbers, outputs, terms = program
    for count in range(_NEWTON_STEPS, -1, -1):
        for row in range(len(state)):
            for lane in range(lanes):
                move[row, lane] = 0.0
        _evaluate(code, numbers, state, move, terms, lanes)
        done = True
        for lane in range(lanes):
            for row in range(n):
                move[row, lane] = terms[outputs[row], lane]
                state[row, lane] += move[row, lane]
            # At last, allow that f rounds as numbers of size 1 do, although x is near the origin.
            if _length(move, 0, n, lane) > eps**0.75 * (_length(state, 0, n, lane) + (count == 0)):
                done = False
                state[0, lane] *= 1.0 if count else np.nan
        if done:
            break
    for lane in range(lanes):
        for row in range(n, len(state)):
            state[row, lane] += terms[outputs[row], lane]
        for row in range(len(state), len(outputs)):
            if not terms[outputs[row], lane] > 100 * eps:
                state[0, lane] = np.nan


def _follow(rates: Any, settles: Any, starts: Any, n: int, limits: Any, tableau: Any) -> Any:
    """A lane whose geodesic has ended goes to the last one."""
    (count, size), (tol, eps, max_steps) = starts.shape, limits
    width, vectors, order = min(_LANES, count), size // n, 2 * tableau.shape[1] - 1
    rate, settle = _loaded(rates, width), _loaded(settles, width)
    ends, work = np.empty((count, size)), np.empty((6, size, width))
    change, error, held = work[0], work[1], np.empty((size + vectors + 3, width))
    state, allowed, left, steps, items = held[:size], held[size:-3], held[-3], held[-2], held[-1]
    for first in range(0, count, _LANES):
        lanes = min(_LANES, count - first)
        for lane in range(lanes):
            left[lane], steps[lane], items[lane] = 1.0, 1.0, first + lane
            for row in range(size):
                state[row, lane] = starts[first + lane, row]
        _settle(settle, state, n, eps, change, lanes)
        for lane in range(lanes):
            for vector in range(vectors):
                allowed[vector, lane] = tol * _length(state, max(vector, 1), n, lane) + 1e-300

        for spare in range(max_steps, -1, -1):
            _extrapolate(rate, state, steps, tableau, work, lanes)
            for lane in range(lanes):
                excess = 0.0
                for vector in range(vectors):
                    share = _length(error, vector, n, lane) / allowed[vector, lane]
                    excess = max(excess, share) if share < np.inf else np.inf
                if excess <= 1:
                    left[lane] -= steps[lane]
                    for row in range(size):
                        state[row, lane] += change[row, lane]
                steps[lane] *= min(max(0.85 * excess ** (-1 / order), 0.1), 4.0)
            _settle(settle, state, n, eps, change, lanes)
            for lane in range(lanes - 1, -1, -1):
                finite = True
                for row in range(size):
                    finite &= np.isfinite(state[row, lane])
                if finite and left[lane] and steps[lane] >= 1e-10 and spare:
                    steps[lane] = left[lane] / np.ceil(left[lane] / steps[lane])
                    continue
                for row in range(size):
                    arrived = finite and not left[lane]
                    ends[int(items[lane]), row] = state[row, lane] if arrived else np.nan
                lanes -= 1
                for row in range(len(held)):
                    held[row, lane] = held[row, lanes]
            if not lanes:
                break
    return ends
