"""Path straightening between closed angle functions. The samples of a curve lie across the lanes.

The nodes of a path are its chord plus G F, where G is the inverse of the energy's matrix and F
holds a normal force for each node. Every iteration solves for all forces at once, so that the
linearised closure holds at all nodes.
"""

import math
from typing import Any

import torch
from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, item, operand, output, plan, scratch, size
from manifoldnet._ops.cpu.simd import advance, total
from manifoldnet._ops.cpu.trig import cos_and_sin
from manifoldnet._ops.layout import Plan, are_rows, describe

_MOST_ITERATIONS = 100


def angle_geodesic(x: Tensor, y: Tensor, rule: Tensor, digits: int) -> Plan | None:
    nodes = math.isqrt(rule.shape[-1])
    fits = rule.shape == (nodes * (nodes + 1),) and rule.dtype == x.dtype == torch.float64
    if not (fits and are_rows(x, y)):
        return None
    m, layout = x.shape[-1], describe([x, y, rule], 1, dense=True)
    return plan(_geodesics, layout, x.dtype, [(m,), (), ()], [m, nodes, digits], 800 * m)


def close_angles(theta: Tensor) -> Plan | None:
    if theta.dtype != torch.float64 or not are_rows(theta, theta):
        return None
    m = theta.shape[-1]
    return plan(_closings, describe([theta], 1, dense=True), theta.dtype, [(m,)], [m], 50 * m)


@helper
def _load(source: Any, m: int, to: Any) -> None:
    """m numbers into whole vectors, filled up with zeros."""
    zero = simd.wide_zeros(source)
    lanes = simd.width(zero)
    for v in range(-(-m // lanes)):
        real = simd.first_lanes(m - v * lanes, zero)
        to[v] = simd.load_masked(advance(source, v * lanes), real, zero)


@helper
def _solve(matrix: Any, vector: Any, n: int) -> None:
    """Overwrite `vector` with the solution of a definite system, given by its lower triangle."""
    for k in range(n):
        for i in range(k + 1, n):
            factor = matrix[i * n + k] / matrix[k * n + k]
            for j in range(k + 1, i + 1):
                matrix[i * n + j] -= factor * matrix[j * n + k]
            vector[i] -= factor * vector[k]
    for k in range(n - 1, -1, -1):
        for i in range(k + 1, n):
            vector[k] -= matrix[i * n + k] * vector[i]
        vector[k] /= matrix[k * n + k]


@helper
def _linearize(rows: Any, m: int, count: int, nodes: int, green: Any, matrix: Any) -> None:
    """The system for the forces: its matrix, and after that its right side."""
    zero, n, span = simd.wide_zeros(matrix), 2 * nodes, nodes * count
    anchors, offsets = rows, advance(rows, span)
    cosines, sines = advance(rows, 2 * span), advance(rows, 3 * span)
    for k in range(nodes):
        first = second = zero
        for v in range(count):
            at = k * count + v
            c, s = cos_and_sin(0.5 * (anchors[at] + offsets[at]))
            real = simd.first_lanes(m - v * simd.width(zero), zero)
            c, s = simd.where(real, c * c - s * s, 0), simd.where(real, 2 * c * s, 0)
            cosines[at], sines[at] = c, s
            first, second = first + (c * offsets[at] - s), second + (s * offsets[at] + c)
        matrix[n * n + 2 * k], matrix[n * n + 2 * k + 1] = total(first), total(second)
        for j in range(k + 1):
            cc = cs = sc = ss = zero
            for v in range(count):
                c, s = cosines[k * count + v], sines[k * count + v]
                cc, cs = cc + c * cosines[j * count + v], cs + c * sines[j * count + v]
                sc, ss = sc + s * cosines[j * count + v], ss + s * sines[j * count + v]
            block, weight = advance(matrix, 2 * k * n + 2 * j), green[k * nodes + j]
            block[0], block[1] = weight * total(cc), weight * total(cs)
            block[n], block[n + 1] = weight * total(sc), weight * total(ss)


@helper
def _relax(rows: Any, m: int, count: int, nodes: int, green: Any, matrix: Any, goal: float) -> bool:
    """Whether offsets were found. `rows` holds anchors, offsets, then forces over the cosines."""
    zero, span = simd.wide_zeros(matrix), nodes * count
    offsets, forces, sines = advance(rows, span), advance(rows, 2 * span), advance(rows, 3 * span)
    weights = advance(matrix, 4 * nodes * nodes)
    for at in range(span):
        offsets[at] = zero
    pace, before = 1.0, math.inf
    for _ in range(_MOST_ITERATIONS):
        _linearize(rows, m, count, nodes, green, matrix)
        _solve(matrix, weights, 2 * nodes)
        for k in range(nodes):
            for at in range(k * count, (k + 1) * count):
                forces[at] = weights[2 * k] * forces[at] + weights[2 * k + 1] * sines[at]
        squares = zero
        for k in range(nodes):
            for v in range(count):
                step = zero - offsets[k * count + v]
                for j in range(nodes):
                    step = step + green[k * nodes + j] * forces[j * count + v]
                offsets[k * count + v] = offsets[k * count + v] + pace * step
                squares = squares + step * step
        change = total(squares)
        if not change > goal:
            return change <= goal
        if change > 0.5 * before:
            pace = max(0.8 * pace, 0.4)  # it overshoots where the chord is far from closed
        before = change
    return False


def _closings(block: Any, start: int, stop: int, like: Any) -> None:
    """Whole Newton steps; NaN as soon as one of them widens the gap."""
    m, thetas, zero = size(block, 0), operand(block, 0, like), simd.wide_zeros(like)
    count = -(-m // simd.width(zero))
    numbers, owner = scratch(4 * count + 1, like)
    rows, matrix = simd.as_lanes(numbers, zero), advance(numbers, 4 * count * simd.width(zero))
    one, weights = advance(matrix, 6), advance(matrix, 4)
    one[0] = 1
    for index in range(start, stop):
        _load(item(thetas, index), m, rows)
        for v in range(count):
            rows[count + v] = zero
        gap, before = 2.0, 3.0
        while 1e-20 < gap < before:
            _linearize(rows, m, count, 1, one, matrix)
            c, s = weights[1] / m, -weights[0] / m  # the means, which a step must leave out
            gap, before = c * c + s * s, 0.9 * gap
            matrix[0], matrix[2] = matrix[0] - m * c * c, matrix[2] - m * c * s
            matrix[3] -= m * s * s
            _solve(matrix, weights, 2)
            for v in range(count):
                cosine, sine = rows[2 * count + v] - c, rows[3 * count + v] - s
                rows[v] = rows[v] + weights[0] * cosine + weights[1] * sine
        for j in range(m):
            output(block, 1, like)[index * m + j] = numbers[j] if gap <= 1e-20 else math.nan
    simd.keep_until_here(owner)


def _geodesics(block: Any, start: int, stop: int, like: Any) -> None:
    m, nodes, tol = size(block, 0), size(block, 1), 10.0 ** -size(block, 2)
    xs, ys, times = operand(block, 0, like), operand(block, 1, like), output(block, 2, like)
    velocities, lengths = output(block, 3, like), output(block, 4, like)
    zero = simd.wide_zeros(like)
    lanes = simd.width(zero)
    count = -(-m // lanes)
    vectors = (4 * nodes + 2) * count
    numbers, owner = scratch(vectors + nodes * (nodes + 1), like)
    x = simd.as_lanes(numbers, zero)
    chord, rows = advance(x, count), advance(x, 2 * count)
    one, matrix = advance(numbers, vectors * lanes), advance(numbers, vectors * lanes + 1)
    one[0] = 1

    for index in range(start, stop):
        _load(item(xs, index), m, x)
        _load(item(ys, index), m, rows)
        found, length2, rounding = True, zero, 1e-28 * m
        for stage in range(2):  # y is closed as a path of one node, and then joined to x
            used, green = (nodes, advance(times, nodes)) if stage else (1, one)
            goal = tol * tol * total(length2) + rounding if stage else tol**2 * 1e-2 + rounding
            found &= _relax(rows, m, count, used, green, matrix, goal)
            if not stage:
                for v in range(count):
                    chord[v] = rows[v] + rows[count + v] - x[v]
                    length2 = length2 + chord[v] * chord[v]
                for k in range(nodes):
                    for v in range(count):
                        rows[k * count + v] = x[v] + times[k] * chord[v]

        for v in range(count):
            velocity = chord[v]
            for k in range(nodes):
                force = rows[(2 * nodes + k) * count + v]
                velocity = velocity + (1 - times[k]) * force
                length2 = length2 + force * rows[(nodes + k) * count + v]
            real = simd.first_lanes(m - v * lanes, zero)
            simd.store_masked(advance(velocities, index * m + v * lanes), real, velocity)
        lengths[index], output(block, 5, like)[index] = total(length2), found
    simd.keep_until_here(owner)
