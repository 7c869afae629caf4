"""The Gauss-Newton steps of `refine_warp`, with their cyclic system solved by elimination.

A curve is, for each vertex, its corner, its velocity and the samples needed up to it. A polygon on
it is, for each of its m + 1 vertices, the place, the curve's velocity and need there, the chord
ahead, and the samples that this chord lacks.
"""

import math
from typing import Any

import numpy as np
from torch import Tensor

from manifoldnet._ops.cpu.launch import helper, item, operand, output, plan, size, strides
from manifoldnet._ops.layout import Plan, are_curves, describe
from manifoldnet._ops.warp_settings import (
    DETAIL_PRICE,
    FIRST_DAMPING,
    LEAST_GAIN,
    LEAST_GAP,
    ROUGH,
    VELOCITY_WEIGHTS,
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
    n = m + 1
    return np.empty(n), np.empty(n, np.cdouble), np.empty(n), np.empty(n, np.cdouble), np.empty(n)


@helper
def _through(roots: Any, curve: Any) -> None:
    """Fill the curve from its square-root velocity, of which only the directions are left."""
    m, (corners, velocities, needed) = len(roots), curve
    for j in range(m):
        size = _length(roots[j])
        corners[j + 1], roots[j] = corners[j] + roots[j] * size, roots[j] * (1 / size)
    for j in range(m):
        velocities[j] = 0
        for k, weight in enumerate(VELOCITY_WEIGHTS):
            ahead, behind = j + k if j + k < m else j + k - m, j - k if j > k else j - k + m
            edges = corners[ahead + 1] - corners[ahead] + corners[behind] - corners[behind - 1]
            velocities[j] += weight * edges
        roughness = _length(roots[j - 1] - 2 * roots[j] + roots[j + 1 - m])
        needed[j + 1] = needed[j] + min(roughness / ROUGH, 1) ** (1 / 3)
    velocities[m] = velocities[0]


@helper
def _inscribe(p: Any, curve: Any, polygon: Any) -> tuple[float, float, complex, float]:
    """Complete a polygon from its places. Returns its cost, factor, product with p and length."""
    m, (corners, velocities, needed) = len(p), curve
    places, tangents, needs, chords, lacks = polygon
    places[m] = places[0] + m
    for j in range(m + 1):
        whole, laps = np.floor(places[j]), np.floor(places[j] / m)
        e, s = min(max(int(whole - m * laps), 0), m - 1), places[j] - whole
        edge, needs[j] = corners[e + 1] - corners[e], needed[e + 1] - needed[e]
        leaving, arriving = velocities[e] - edge, velocities[e + 1] - edge
        bulge = s * (1 - s) * ((1 - s) * leaving - s * arriving)
        tangents[j] = edge + (1 - s) * (1 - 3 * s) * leaving - s * (2 - 3 * s) * arriving
        chords[j] = corners[e] + s * edge + bulge + laps * corners[m]
        lacks[j] = needed[e] + s * needs[j] + laps * needed[m]
    total, perimeter, factor = 0j, 0.0, 1.0
    for j in range(m):
        chords[j], lacks[j] = chords[j + 1] - chords[j], max(lacks[j + 1] - lacks[j] - 1, 0)
        length = _length(chords[j])
        total += p[j].conjugate() * chords[j] * (1 / math.sqrt(length))
        perimeter, factor = perimeter + length, factor + DETAIL_PRICE / m * lacks[j] ** 2
    total *= 1 / math.sqrt(perimeter)
    return max(1 - _length(total), 0) * factor, factor, total, perimeter


@helper
def _linearize(p: Any, polygon: Any, fit: Any, system: Any) -> None:
    """The matrix, and as one complex right side the forces on the places and those of a turn."""
    places, tangents, needs, chords, lacks = polygon
    m, (cost, factor, total, perimeter), (diagonal, upper, _, right) = len(p), fit, system
    cosine, full_price = _length(total), 2 * DETAIL_PRICE / m * cost / factor**2
    diagonal[:], right[:] = 0, 0
    for j in range(m):
        length = _length(chords[j])
        weight, price = length / perimeter, full_price * (lacks[j] > 0)
        over = chords[j].conjugate() * (1 / (length * length))
        miss = p[j] * total * over * (length / (cosine * math.sqrt(weight))) - cosine
        spring = max(-miss.real, 0) / (2 * (places[j + 1] - places[j]) ** 2)
        rate = behind = 0j
        for side in range(2):
            need, sign, row = needs[j + side], 2 * side - 1, j + side if j + side < m else 0
            behind, rate = rate, sign * tangents[j + side] * over
            rate = complex(rate.real / 2, rate.imag)
            force = weight * (rate.conjugate() * miss).real - sign * price * lacks[j] * need
            diagonal[row] += weight * (rate.real**2 + rate.imag**2 + spring) + price * need**2
            right[row] += complex(force, weight * rate.imag)
        upper[j] = weight * ((behind.conjugate() * rate).real - spring)
        upper[j] -= price * needs[j] * needs[j + 1]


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
    p, roots = np.empty(m, np.cdouble), np.empty(m, np.cdouble)
    curve = np.zeros(m + 1, np.cdouble), np.empty(m + 1, np.cdouble), np.zeros(m + 1)
    moves, best, trial = np.empty(m, np.cdouble), _blank_polygon(m), _blank_polygon(m)
    system, out = (np.empty(m), np.empty(m), np.empty(m), moves), output(block, 3, like)
    for index in range(start, stop):
        for j in range(m):
            p[j] = _sample(item(ps, index), strides(block, 0), j)
            roots[j] = _sample(item(qs, index), strides(block, 1), j)
            best[0][j] = out[index * m + j] = item(given, index)[j * strides(block, 2)[1]]
        _through(roots, curve)
        fit = _inscribe(p, curve, best)
        first, damping = fit[0], FIRST_DAMPING
        for _ in range(steps):
            _linearize(p, best, fit, system)
            turn = _solve(system, damping)
            for j in range(m):
                trial[0][j] = best[0][j] + moves[j].real + turn * moves[j].imag
            _keep_apart(trial[0], m)
            new_fit = _inscribe(p, curve, trial)
            if new_fit[0] < fit[0]:
                fit, best, trial, damping = new_fit, trial, best, damping / 2
            else:
                damping *= 4
        if fit[0] < first - LEAST_GAIN / m**2:
            for j in range(m):
                out[index * m + j] = best[0][j]
