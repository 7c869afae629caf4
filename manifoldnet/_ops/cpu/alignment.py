"""The normal equations of `flow.alignment`, a block of pixels at a time."""

import functools
from typing import Any

import numba
import numpy as np

from manifoldnet._ops.cache import compiled
from manifoldnet._ops.cpu.compiler import helper

_SIGNATURE = (
    "void(f4[:, :, :, ::1], i8[::1], f8[:, ::1], f8[::1], f8[::1], f8[:, :, ::1], f8,"
    " f8[:, :, ::1], f8[:, ::1], f8[:, :, ::1], f4[:, :, ::1], f4[:, ::1])"
)
_BLOCK = 384  # pixels whose sums are taken in single precision


def linearize(
    generators: np.ndarray,
    outlier: float,
    pairs: np.ndarray,
    active: np.ndarray,
    now: np.ndarray,
    noise: np.ndarray,
    frame: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    count, free = now.shape
    rows, columns = pairs.shape[2:]
    out = np.zeros((count, free + 1, free + 1)), np.zeros((count, 10))
    work = (
        np.empty((5, 3, 3)),
        np.empty((3, rows, columns), np.float32),
        np.empty((16, _BLOCK + columns), np.float32),
    )
    now = np.ascontiguousarray(now)
    _kernel()(pairs, active, now, noise, frame, generators, outlier, *out, *work)
    return out


@functools.cache
def _kernel() -> Any:
    return compiled(numba.njit, _linearize, _SIGNATURE, nogil=True)


@helper
def _halves(now: Any, row: int, generators: Any, small: Any) -> None:
    """exp(-U / 2) and exp(U / 2) by their series, into small[0] and small[1]."""
    for i in range(3):
        for j in range(3):
            small[0, i, j] = small[1, i, j] = small[3, i, j] = 1.0 if i == j else 0.0
            small[2, i, j] = 0.0
            for k in range(2, now.shape[1]):
                small[2, i, j] += 0.5 * now[row, k] * generators[k - 2, i, j]
    for power in range(1, 16):
        last, new = 4 - power % 2, 3 + power % 2
        for i in range(3):
            for j in range(3):
                term = 0.0
                for k in range(3):
                    term += small[last, i, k] * small[2, k, j] / power
                small[new, i, j] = term
                small[0, i, j] += -term if power % 2 else term
                small[1, i, j] += term


def _sample(
    pairs: Any, index: int, side: int, small: Any, frame: Any, out: Any, table: Any
) -> None:
    """One image on the halfway grid, into out[side]; out[2] is the depth within both frames."""
    pixel, across, down = frame[0], frame[1], frame[2]
    right, bottom = np.float32(pairs.shape[3] - 1), np.float32(pairs.shape[2] - 1)
    zero, one, half = np.float32(0), np.float32(1), np.float32(0.5)
    u0, v0, shrink = np.float32(across / pixel), np.float32(down / pixel), np.float32(1 / pixel)
    du, dv = np.float32(small[side, 0, 0] * pixel), np.float32(small[side, 1, 0] * pixel)
    dw = np.float32(small[side, 2, 0] * pixel)
    for i in range(out.shape[1]):
        y = i * pixel - down
        u = np.float32(small[side, 0, 1] * y + small[side, 0, 2] - small[side, 0, 0] * across)
        v = np.float32(small[side, 1, 1] * y + small[side, 1, 2] - small[side, 1, 0] * across)
        w = np.float32(small[side, 2, 1] * y + small[side, 2, 2] - small[side, 2, 0] * across)
        # The places have a loop of their own, which the compiler can vectorize.
        for j in range(out.shape[2]):
            along = np.float32(np.int32(j))
            scale = shrink / max(w + along * dw, np.float32(1e-3))
            p, q = (u + along * du) * scale + u0, (v + along * dv) * scale + v0
            depth = min(min(p, right - p), min(q, bottom - q)) - half
            out[2, i, j] = min(depth, out[2, i, j] if side else one)
            # Written so that a NaN lands on the first pixel.
            table[0, j] = min(p, right) if p > zero else zero
            table[1, j] = min(q, bottom) if q > zero else zero
        for j in range(out.shape[2]):
            p, q = table[0, j], table[1, j]
            column = np.uint64(min(np.int64(p), pairs.shape[3] - 2))
            line = np.uint64(min(np.int64(q), pairs.shape[2] - 2))
            p, q = p - np.float32(np.int32(column)), q - np.float32(np.int32(line))
            beside, below = column + np.uint64(1), line + np.uint64(1)
            a, b = pairs[index, side, line, column], pairs[index, side, line, beside]
            c, d = pairs[index, side, below, column], pairs[index, side, below, beside]
            a, c = a + p * (b - a), c + p * (d - c)
            out[side, i, j] = a + q * (c - a)


def _fill(halfway: Any, i: int, at: int, frame: Any, light: Any, table: Any) -> None:
    """Append line i. The rows of `table` hold 10 derivatives and the residual, all weighted; then
    x, y, 1 and the residual on the edges; then the plain residual.
    """
    offset, gain, precision = light
    pixel, zero, half = np.float32(frame[0]), np.float32(0), np.float32(0.5)
    left, y = np.float32(frame[0] - frame[1]), np.float32(i * frame[0] - frame[2])
    line, above, below = np.uint64(i), np.uint64(i - 1), np.uint64(i + 1)
    count, quarter = halfway.shape[2] - 2, np.float32(0.25) / pixel
    # Each loop writes few rows, or the compiler would not prove that they are apart.
    for j in range(count):
        k, here = np.uint64(at + j), np.uint64(j + 1)
        a, b = halfway[0, line, here], halfway[1, line, here]
        mean, inside = half * (a + b), max(halfway[2, line, here], zero)
        residual = b - a + offset + gain * mean
        root = np.sqrt(inside / (np.float32(1) + residual * residual * precision))
        table[0, k], table[1, k], table[10, k] = root, root * mean, root * residual
        table[14, k], table[15, k] = residual, np.sqrt(inside) * residual
    for j in range(count):
        k, back, here, ahead = np.uint64(at + j), np.uint64(j), np.uint64(j + 1), np.uint64(j + 2)
        gx = halfway[0, line, ahead] - halfway[0, line, back]
        gx += halfway[1, line, ahead] - halfway[1, line, back]
        gy = halfway[0, below, here] - halfway[0, above, here]
        gy += halfway[1, below, here] - halfway[1, above, here]
        table[2, k], table[3, k] = gx * quarter * table[0, k], gy * quarter * table[0, k]
    for j in range(count):
        k, x = np.uint64(at + j), left + np.float32(np.int32(j)) * pixel
        gx, gy = table[2, k], table[3, k]
        table[4, k], table[5, k] = gy * x - gx * y, gx * x + gy * y
        table[6, k], table[7, k] = gx * x - gy * y, gx * y + gy * x
    for j in range(count):
        k, x = np.uint64(at + j), left + np.float32(np.int32(j)) * pixel
        table[8, k], table[9, k] = -table[5, k] * x, -table[5, k] * y
    for j in range(count):
        k, x = np.uint64(at + j), left + np.float32(np.int32(j)) * pixel
        edge = np.sqrt(table[2, k] * table[2, k] + table[3, k] * table[3, k])
        table[11, k], table[12, k], table[13, k] = edge * x, edge * y, edge
        table[14, k] *= edge


def _dot(table: Any, i: int, j: int, length: int) -> Any:
    total = np.float32(0)
    for k in range(length):
        total += table[i, k] * table[j, k]
    return total


for _function in (_sample, _fill, _dot):
    helper(_function, {"reassoc", "contract", "nsz"})


def _linearize(
    pairs: Any,
    active: Any,
    now: Any,
    noise: Any,
    frame: Any,
    generators: Any,
    outlier: float,
    grams: Any,
    moments: Any,
    small: Any,
    halfway: Any,
    table: Any,
) -> None:
    free = now.shape[1]
    for row in range(len(active)):
        index, filled, squares = active[row], 0, 0.0
        _halves(now, row, generators, small)
        for side in range(2):
            _sample(pairs, index, side, small, frame, halfway, table)
        light = np.float32(now[row, 0]), np.float32(now[row, 1]), np.float32(1 / noise[index])
        for line in range(1, halfway.shape[1] - 1):
            _fill(halfway, line, filled, frame, light, table)
            filled += halfway.shape[2] - 2
            if filled < _BLOCK and line < halfway.shape[1] - 2:
                continue
            for i in range(free + 1):
                for j in range(i + 1):
                    first, second = i if i < free else 10, j if j < free else 10
                    grams[row, i, j] += _dot(table, first, second, filled)
                    grams[row, j, i] = grams[row, i, j]
            for k in range(9):
                moments[row, k] += _dot(table, 11 + k // 3, 11 + k % 3, filled)
            moments[row, 9] += _dot(table, 15, 15, filled)
            squares += _dot(table, 14, 14, filled)
            filled = 0
        for i in range(free + 1):
            grams[row, i, i] += 1e-12
        for k in range(3):
            moments[row, 4 * k] += 1e-12
        noise[index] = outlier * squares / moments[row, 8] + 1e-6
