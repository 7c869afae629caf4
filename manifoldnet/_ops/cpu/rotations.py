"""Rotations of R³, one per SIMD lane."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd, trig, triples
from manifoldnet._ops.cpu.launch import helper, plan, size
from manifoldnet._ops.cpu.simd import absolute, sqrt, where
from manifoldnet._ops.cpu.triples import (
    axis,
    choose,
    cross,
    dot,
    load,
    load_matrix,
    load_vector,
    plus,
    store,
    store_matrix,
    times,
    torque,
    transposed,
    workspace,
)
from manifoldnet._ops.layout import Plan, alike, describe

_VECTOR, _QUATERNION, _MATRIX, _PAIR = (3,), (4,), (3, 3), (2, 3)
_Shape = tuple[int, ...]


def quaternion_to_matrix(q: Tensor, real_last: bool) -> Plan | None:
    return _plan(_from_quaternions, [q], [_QUATERNION], _MATRIX, real_last)


def quaternion_gradient(q: Tensor, grad: Tensor, real_last: bool) -> Plan | None:
    return _plan(_quaternion_gradients, [q, grad], [(1, 4), _MATRIX], (1, 4), real_last)


def matrix_to_quaternion(rotation: Tensor, real_last: bool) -> Plan | None:
    return _plan(_to_quaternions, [rotation], [_MATRIX], _QUATERNION, real_last)


def vector_to_matrix(vector: Tensor) -> Plan | None:
    return _plan(_from_vectors, [vector], [_VECTOR], _MATRIX)


def matrix_to_vector(rotation: Tensor) -> Plan | None:
    return _plan(_to_vectors, [rotation], [_MATRIX], _VECTOR)


def euler_to_matrix(angles: Tensor, *axes: int) -> Plan | None:
    return _plan(_from_angles, [angles], [_VECTOR], _MATRIX, *axes)


def matrix_to_euler(rotation: Tensor, *axes: int) -> Plan | None:
    return _plan(_to_angles, [rotation], [_MATRIX], _VECTOR, *axes)


def squared_turn(x: Tensor, y: Tensor) -> Plan | None:
    return _plan(_squared_turns, [x, y], [_MATRIX] * 2, ())


def rotation_defect(x: Tensor) -> Plan | None:
    return _plan(_defects, [x], [_MATRIX], ())


def turn_tangent(x: Tensor, y: Tensor, weight: Tensor | None) -> Plan | None:
    if weight is None:
        return _plan(_turn_tangents, [x, y], [_MATRIX] * 2, _MATRIX, 2)
    return _plan(_turn_tangents, [x, y, weight], [_MATRIX, _MATRIX, (1, 1)], _MATRIX, 3)


def turned(x: Tensor, v: Tensor) -> Plan | None:
    return _plan(_turned, [x, v], [_MATRIX] * 2, _MATRIX)


def mean_turn(vector: Tensor, a: Tensor, inverse: bool) -> Plan | None:
    return _plan(_mean_turns, [vector, a], [_VECTOR] * 2, _VECTOR, inverse)


def triad(pair: Tensor) -> Plan | None:
    return _plan(_triads, [pair], [_PAIR], _MATRIX)


def triad_gradient(pair: Tensor, rotation: Tensor, grad: Tensor) -> Plan | None:
    return _plan(_triad_gradients, [pair, rotation, grad], [_PAIR, _MATRIX, _MATRIX], _PAIR)


def _plan(
    body: Callable[..., None],
    operands: Sequence[Tensor],
    shapes: Sequence[_Shape],
    out: _Shape,
    *sizes: int,
) -> Plan | None:
    axes = len(shapes[0])
    if [t.shape[-axes:] for t in operands] != shapes or not alike(*operands):
        return None
    return plan(body, describe(operands, axes), operands[0].dtype, [out], sizes, 30, 16)


@helper
def _load_quaternion(work: Any, first: int, real_last: int) -> Any:
    """(w, v) at a scale whose squares are safe, and the factor that brought it there."""
    q = load(work, 0, first, 1, 4)
    scale = 1 / (absolute(q[0]) + absolute(q[1]) + absolute(q[2]) + absolute(q[3]))
    v = q[1 - real_last], q[2 - real_last], q[3 - real_last]
    return scale * q[3 * real_last], times(scale, v), scale


@helper
def _ordered(w: Any, v: Any, real_last: int) -> Any:
    return (v[0], v[1], v[2], w) if real_last else (w, v[0], v[1], v[2])


def _from_quaternions(block: Any, start: int, stop: int, like: Any) -> None:
    work, _, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        w, v, _scale = _load_quaternion(work, first, size(block, 0))
        store_matrix(work, 1, first, triples.matrix(w, v))
    simd.keep_until_here(owner)


def _quaternion_gradients(block: Any, start: int, stop: int, like: Any) -> None:
    work, _, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        w, v, scale = _load_quaternion(work, first, size(block, 0))
        spin = torque(triples.matrix(w, v), load_matrix(work, 1, first))
        spin = times(2 * scale / (w * w + dot(v, v)), spin)
        store(
            work,
            2,
            first,
            _ordered(0 - dot(v, spin), plus(cross(v, spin), w, spin), size(block, 0)),
        )
    simd.keep_until_here(owner)


def _to_quaternions(block: Any, start: int, stop: int, like: Any) -> None:
    work, _, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        w, v = triples.quaternion(load_matrix(work, 0, first))
        scale = 1 / sqrt(w * w + dot(v, v))
        store(work, 1, first, _ordered(scale * w, times(scale, v), size(block, 0)))
    simd.keep_until_here(owner)


def _from_vectors(block: Any, start: int, stop: int, like: Any) -> None:
    work, _, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        store_matrix(work, 1, first, triples.exp(load_vector(work, 0, first)))
    simd.keep_until_here(owner)


def _to_vectors(block: Any, start: int, stop: int, like: Any) -> None:
    work, _, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        store(work, 1, first, triples.log(load_matrix(work, 0, first)))
    simd.keep_until_here(owner)


def _from_angles(block: Any, start: int, stop: int, like: Any) -> None:
    work, zero, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        angles, w, v = load_vector(work, 0, first), zero + 1, (zero, zero, zero)
        sense = 1 - 2 * size(block, 3)  # a turn about a moving axis multiplies from the other side
        for turn in range(3):
            cosine, sine = trig.cos_and_sin(0.5 * angles[turn])
            u = times(sine, axis(size(block, turn), zero))
            w, v = cosine * w - dot(u, v), plus(plus(times(cosine, v), w, u), sense, cross(u, v))
        store_matrix(work, 1, first, triples.matrix(w, v))
    simd.keep_until_here(owner)


def _to_angles(block: Any, start: int, stop: int, like: Any) -> None:
    work, _, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        intrinsic = size(block, 3)
        i, j, k = size(block, 2 * intrinsic), size(block, 1), size(block, 2 - 2 * intrinsic)
        parity, lean = 1 if j == (i + 1) % 3 else -1, 2 * intrinsic - 1
        a, v = triples.quaternion(load_matrix(work, 0, first))
        noise = (4 * simd.epsilon(like)) ** 2 * (a * a + dot(v, v))
        b, c, d = v[i], v[j], parity * v[3 - i - j]
        if i != k:
            a, b, c, d = a - c, b + d, c + a, d - b
        cosine2, sine2 = a * a + b * b, c * c + d * d
        middle = 2 * trig.atan2(sqrt(sine2), sqrt(cosine2))
        a, b = where(cosine2 < noise, c, a), where(cosine2 < noise, lean * d, b)
        c, d = where(sine2 < noise, a, c), where(sine2 < noise, lean * b, d)
        inner = trig.atan2(b * c - a * d, a * c + b * d)
        outer = trig.atan2(b * c + a * d, a * c - b * d)
        if i != k:
            middle, outer = middle - math.pi / 2, parity * outer
        locked = (cosine2 < noise) | (sine2 < noise)  # a fused multiply-add would leave rounding
        last = where(locked, 0, inner if intrinsic else outer)
        store(work, 1, first, (outer if intrinsic else inner, middle, last))
    simd.keep_until_here(owner)


def _squared_turns(block: Any, start: int, stop: int, like: Any) -> None:
    work, _, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        x, y = load_matrix(work, 0, first), load_matrix(work, 1, first)
        step = plus(y[0], -1, x[0]), plus(y[1], -1, x[1]), plus(y[2], -1, x[2])
        axial = torque(x, step)
        chord2 = dot(step[0], step[0]) + dot(step[1], step[1]) + dot(step[2], step[2])
        angle = trig.atan2(sqrt(dot(axial, axial)), 2 - 0.5 * chord2)
        store(work, 2, first, (angle * angle,))
    simd.keep_until_here(owner)


def _defects(block: Any, start: int, stop: int, like: Any) -> None:
    work, zero, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        x, largest = transposed(load_matrix(work, 0, first)), zero
        for i in range(3):
            for j in range(i + 1):
                gap = absolute(dot(x[i], x[j]) - 1.0 * (i == j))
                largest = where(gap > largest, gap, largest)
        store(work, 1, first, (where(dot(x[0], cross(x[1], x[2])) > 0, largest, math.inf),))
    simd.keep_until_here(owner)


def _turn_tangents(block: Any, start: int, stop: int, like: Any) -> None:
    work, _, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        x, operands = load_matrix(work, 0, first), size(block, 0)
        vector = triples.log(triples.product(transposed(x), load_matrix(work, 1, first)))
        if operands == 3:
            vector = times(load(work, 2, first, 1, 1)[0], vector)
        rows = cross(x[0], vector), cross(x[1], vector), cross(x[2], vector)
        store_matrix(work, operands, first, rows)
    simd.keep_until_here(owner)


def _turned(block: Any, start: int, stop: int, like: Any) -> None:
    work, _, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        x = load_matrix(work, 0, first)
        turn = triples.exp(times(0.5, torque(x, load_matrix(work, 1, first))))
        store_matrix(work, 2, first, triples.product(x, turn))
    simd.keep_until_here(owner)


def _mean_turns(block: Any, start: int, stop: int, like: Any) -> None:
    work, zero, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        vector, a = load_vector(work, 0, first), load_vector(work, 1, first)
        half, cosine, sinc = trig.half_angle(dot(vector, vector))
        # The last factor cancels near 0, but its term only to within rounding of a.
        if size(block, 0):
            of_once, of_twice = zero - 0.5, 1 - cosine / sinc
        else:
            of_once, of_twice = 0.5 * sinc * sinc, 1 - cosine * sinc
        once = cross(vector, a)
        twice = times(of_twice / (4 * half * half), cross(vector, once))
        store(work, 2, first, plus(plus(a, of_once, once), 1, twice))
    simd.keep_until_here(owner)


def _triads(block: Any, start: int, stop: int, like: Any) -> None:
    work, zero, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        pair = load(work, 0, first, 2, 3)
        x = triples.unit((pair[0], pair[1], pair[2]), axis(0, zero))
        spare = choose(absolute(x[1]) < 0.9, axis(1, zero), axis(2, zero))
        normal = cross(x, triples.unit((pair[3], pair[4], pair[5]), spare))
        parallel = dot(normal, normal) < (4 * simd.epsilon(like)) ** 2
        y = cross(choose(parallel, cross(x, spare), normal), x)
        y = times(1 / sqrt(dot(y, y)), y)
        store_matrix(work, 1, first, transposed((x, y, cross(x, y))))
    simd.keep_until_here(owner)


def _triad_gradients(block: Any, start: int, stop: int, like: Any) -> None:
    work, _, lanes, owner = workspace(block, stop, like)
    for first in range(start, stop, lanes):
        r = load_matrix(work, 1, first)
        (x, y, z), (roll, pitch, yaw) = transposed(r), torque(r, load_matrix(work, 2, first))
        pair = load(work, 0, first, 2, 3)
        second = pair[3], pair[4], pair[5]
        length, along, across = dot((pair[0], pair[1], pair[2]), x), dot(second, x), dot(second, y)
        roll = roll / where(across > 8 * simd.epsilon(like) * absolute(along), across, 1)
        leading = plus(times(yaw, y), 0 - pitch - along * roll, z)
        store(work, 3, first, times(1 / where(length > 0, length, 1), leading) + times(roll, z))
    simd.keep_until_here(owner)
