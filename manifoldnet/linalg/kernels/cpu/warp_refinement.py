"""The Gauss-Newton steps of `refine_warp`, with their cyclic system solved by elimination.

A curve is its corners and the length reached at each. A polygon on it is, for
each of its m + 1 vertices, the place, the edge of the curve there, and the chord and arc ahead.
"""

import math
from typing import Any

import numpy as np
from torch import Tensor

from manifoldnet.linalg.kernels.cpu.launch import helper, item, operand, output, plan, size, strides
from manifoldnet.linalg.kernels.layout import (
    CUT_PRICE,
    FIRST_DAMPING,
    LEAST_GAIN,
    LEAST_GAP,
    Plan,
    are_curves,
    describe,
)


def refine_warp(p: Tensor, q: Tensor, places: Tensor, steps: int) -> Plan | None:
    m = p.shape[-2]
    if not are_curves(p, q, places, m):
        return None
    return plan(_refine, describe([p, q, places]), p.dtype, [(m,)], [m, steps], 150 * m * steps)


@helper
def _sample(curve: Any, steps: Any, j: int) -> complex:
    return complex(curve[j * steps[0]], curve[j * steps[0] + steps[1]])


@helper
def _length(z: complex) -> float:
    return math.sqrt(z.real * z.real + z.imag * z.imag + 1e-24)


@helper
def _blank_polygon(m: int) -> Any:
    return np.empty(m + 1), np.empty(m + 1, np.int64), np.empty(m + 1, np.cdouble), np.empty(m + 1)


@helper
def _inscribe(p: Any, corners: Any, reached: Any, polygon: Any) -> tuple[float, complex, float]:
    """Complete a polygon from its places. Returns its score, its product with p and its length."""
    m, (places, edges, chords, arcs) = len(p), polygon
    places[m] = places[0] + m
    for j in range(m + 1):
        whole, laps = np.floor(places[j]), np.floor(places[j] / m)
        e = edges[j] = min(max(int(whole - m * laps), 0), m - 1)
        chords[j] = corners[e] + (places[j] - whole) * (corners[e + 1] - corners[e])
        arcs[j] = reached[e] + (places[j] - whole) * (reached[e + 1] - reached[e])
        chords[j], arcs[j] = chords[j] + laps * corners[m], arcs[j] + laps * reached[m]
    total, perimeter, cut = 0j, 0.0, 0.0
    for j in range(m):
        chords[j], arcs[j] = chords[j + 1] - chords[j], max(arcs[j + 1] - arcs[j], 1e-12)
        length = _length(chords[j])
        total += p[j].conjugate() * chords[j] * (1 / math.sqrt(length))
        perimeter, cut = perimeter + length, cut + (arcs[j] - length) ** 2 / arcs[j]
    total *= 1 / math.sqrt(perimeter)
    return _length(total) - CUT_PRICE / 2 * cut, total, perimeter


@helper
def _linearize(p: Any, corners: Any, reached: Any, polygon: Any, fit: Any, system: Any) -> None:
    """The matrix, and as one complex right side the forces on the places and those of a turn."""
    m, (places, edges, chords, arcs), (diagonal, upper, _, right) = len(p), polygon, system
    cosine, perimeter = _length(fit[1]), fit[2]
    diagonal[:], right[:] = 0, 0
    for j in range(m):
        length = _length(chords[j])
        weight, cut = length / perimeter, 1 - length / arcs[j]
        over = chords[j].conjugate() * (1 / (length * length))
        miss = p[j] * fit[1] * over * (length / (cosine * math.sqrt(weight))) - cosine
        spring = max(-miss.real, 0) / (2 * (places[j + 1] - places[j]) ** 2)
        rate = behind = 0j
        for side in range(2):
            e, sign, row = edges[j + side], 2 * side - 1, j + side if j + side < m else 0
            behind, rate = rate, sign * (corners[e + 1] - corners[e]) * over
            slope = (1 - cut / 2) * sign * (reached[e + 1] - reached[e]) - length * rate.real
            rate = complex(rate.real / 2, rate.imag)
            force = weight * (rate.conjugate() * miss).real - CUT_PRICE * cut * slope
            diagonal[row] += weight * (rate.real**2 + rate.imag**2 + spring)
            right[row] += complex(force, weight * rate.imag)
        upper[j] = weight * ((behind.conjugate() * rate).real - spring)


@helper
def _solve(system: Any, damping: float) -> float:
    """Overwrite the right side with the solution, and return the angle of the best turn."""
    diagonal, upper, border, right = system  # `border` gets the column of the last unknown
    last, coupled = len(right) - 1, 0j
    for j in range(last + 1):
        diagonal[j], border[j] = diagonal[j] * (1 + damping), 0
    border[0], border[last - 1], upper[last - 1] = upper[last], upper[last - 1], 0
    for j in range(last):
        inverse = 1 / diagonal[j]
        for row, entry in ((j + 1, upper[j]), (last, border[j])):
            diagonal[row] -= entry * entry * inverse
            right[row] -= entry * inverse * right[j]
        border[j + 1] -= upper[j] * inverse * border[j]
        coupled += right[j].imag * inverse * right[j]
        upper[j], border[j], right[j] = upper[j] * inverse, border[j] * inverse, right[j] * inverse
    coupled += right[last].imag / diagonal[last] * right[last]
    right[last] *= 1 / diagonal[last]
    for j in range(last - 1, -1, -1):
        right[j] -= upper[j] * right[j + 1] + border[j] * right[last]
    return coupled.real / (1 - coupled.imag)


@helper
def _keep_apart(places: Any, m: int) -> None:
    places[m] = places[0] + m
    center = offset = rise = 0.0
    for j in range(m):
        gap = max(places[j + 1] - places[j], LEAST_GAP)
        center, offset, places[j] = center + places[j] / m, offset + rise / m, rise
        rise += gap
    for j in range(m):
        places[j] = center + (places[j] - offset) * (m / rise)


def _refine(block: Any, start: int, stop: int, like: Any) -> None:
    m, steps = size(block, 0), size(block, 1)
    ps, qs, given = operand(block, 0, like), operand(block, 1, like), operand(block, 2, like)
    p, corners, reached = np.empty(m, np.cdouble), np.zeros(m + 1, np.cdouble), np.zeros(m + 1)
    moves, best, trial = np.empty(m, np.cdouble), _blank_polygon(m), _blank_polygon(m)
    system, out = (np.empty(m), np.empty(m), np.empty(m), moves), output(block, 3, like)
    for index in range(start, stop):
        for j in range(m):
            p[j] = _sample(item(ps, index), strides(block, 0), j)
            root = _sample(item(qs, index), strides(block, 1), j)
            corners[j + 1] = corners[j] + root * _length(root)
            reached[j + 1] = reached[j] + _length(root) ** 2
            best[0][j] = out[index * m + j] = item(given, index)[j * strides(block, 2)[1]]
        fit = _inscribe(p, corners, reached, best)
        first, damping = fit[0], FIRST_DAMPING
        for _ in range(steps):
            _linearize(p, corners, reached, best, fit, system)
            turn = _solve(system, damping)
            for j in range(m):
                trial[0][j] = best[0][j] + moves[j].real + turn * moves[j].imag
            _keep_apart(trial[0], m)
            new_fit = _inscribe(p, corners, reached, trial)
            if new_fit[0] > fit[0]:
                fit, best, trial, damping = new_fit, trial, best, damping / 2
            else:
                damping *= 4
        if fit[0] > first + LEAST_GAIN / m**2:
            for j in range(m):
                out[index * m + j] = best[0][j]
