"""Algebra in R³ with one item per SIMD lane.

A vector is a tuple of three sets of lanes, and a matrix is a tuple of its three rows.
"""

from typing import Any

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, item, operand, output, scratch, strides
from manifoldnet._ops.cpu.simd import absolute, advance, sqrt, where
from manifoldnet._ops.cpu.trig import angle_from_chords, half_angle


@helper
def workspace(block: Any, stop: int, like: Any) -> Any:
    """What `load` and `store` need, zeros, their number of lanes, and the owner of the room."""
    room, owner = scratch(9, like)
    zero = simd.wide_zeros(like)
    for i in range(9):
        simd.as_lanes(room, zero)[i] = zero
    return (block, stop, room), zero, simd.width(zero), owner


@helper
def load(work: Any, slot: int, first: int, rows: int, columns: int) -> Any:
    """The entries, row by row, of the items of an operand from `first` on; until the next load."""
    block, stop, room = work
    zero, items, steps = simd.wide_zeros(room), operand(block, slot, room), strides(block, slot)
    lanes, entries = simd.width(zero), rows * columns
    whole = first + lanes <= min(stop, items[1])
    if whole and items[3] == entries and steps[1] == 1 and (rows == 1 or steps[0] == columns):
        source = item(items, first)  # with fixed offsets, the copy is twice as fast
        for i in range(entries):
            for lane in range(lanes):
                room[i * lanes + lane] = source[lane * entries + i]
        return simd.as_lanes(room, zero)
    for lane in range(min(lanes, stop - first)):
        source = item(items, first + lane)
        for i in range(rows):
            for j in range(columns):
                room[(i * columns + j) * lanes + lane] = source[i * steps[0] + j * steps[1]]
    return simd.as_lanes(room, zero)


@helper
def load_vector(work: Any, slot: int, first: int) -> Any:
    a = load(work, slot, first, 1, 3)
    return a[0], a[1], a[2]


@helper
def load_matrix(work: Any, slot: int, first: int) -> Any:
    a = load(work, slot, first, 3, 3)
    return (a[0], a[1], a[2]), (a[3], a[4], a[5]), (a[6], a[7], a[8])


@helper
def store(work: Any, slot: int, first: int, entries: Any) -> None:
    block, stop, room = work
    lanes, count = simd.width(entries[0]), len(entries)
    for i in range(count):
        simd.as_lanes(room, entries[0])[i] = entries[i]
    for lane in range(min(lanes, stop - first)):
        to = advance(output(block, slot, room), (first + lane) * count)
        for i in range(count):
            to[i] = room[i * lanes + lane]


@helper
def store_matrix(work: Any, slot: int, first: int, a: Any) -> None:
    store(work, slot, first, a[0] + a[1] + a[2])


@helper
def choose(mask: Any, a: Any, b: Any) -> Any:
    return where(mask, a[0], b[0]), where(mask, a[1], b[1]), where(mask, a[2], b[2])


@helper
def axis(i: int, zero: Any) -> Any:
    return zero + 1.0 * (i == 0), zero + 1.0 * (i == 1), zero + 1.0 * (i == 2)


@helper
def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def cross(a: Any, b: Any) -> Any:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@helper
def times(s: Any, a: Any) -> Any:
    return s * a[0], s * a[1], s * a[2]


@helper
def plus(a: Any, s: Any, b: Any) -> Any:
    return a[0] + s * b[0], a[1] + s * b[1], a[2] + s * b[2]


@helper
def transposed(a: Any) -> Any:
    return (a[0][0], a[1][0], a[2][0]), (a[0][1], a[1][1], a[2][1]), (a[0][2], a[1][2], a[2][2])


@helper
def mix(weights: Any, rows: Any) -> Any:
    return plus(plus(times(weights[0], rows[0]), weights[1], rows[1]), weights[2], rows[2])


@helper
def product(a: Any, b: Any) -> Any:
    return mix(a[0], b), mix(a[1], b), mix(a[2], b)


@helper
def torque(x: Any, v: Any) -> Any:
    """2 vee(xᵀ v)."""
    return plus(plus(cross(v[0], x[0]), 1, cross(v[1], x[1])), 1, cross(v[2], x[2]))


@helper
def matrix(w: Any, v: Any) -> Any:
    """The rotation of the quaternion (w, v), of any length."""
    (x, y, z), (sx, sy, sz) = v, times(2 / (w * w + dot(v, v)), v)
    return (
        (1 - (sy * y + sz * z), sx * y - sz * w, sx * z + sy * w),
        (sx * y + sz * w, 1 - (sx * x + sz * z), sy * z - sx * w),
        (sx * z - sy * w, sy * z + sx * w, 1 - (sx * x + sy * y)),
    )


@helper
def quaternion(r: Any) -> Any:
    """A positive multiple of the quaternion (w, v) with w >= 0."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = r
    a, b, c, d, e, f = zy - yz, xz - zx, yx - xy, xy + yx, xz + zx, yz + zy
    total, gap = xx + yy, xx - yy
    w = where(zz < 0, where(gap < 0, b, a), where(total < 0, c, 1 + zz + total))
    lower = choose(gap < 0, (d, 1 - zz - gap, f), (1 - zz + gap, d, e))
    v = choose(zz < 0, lower, choose(total < 0, (e, f, 1 + zz - total), (a, b, c)))
    sign = where(w < 0, 0 * w - 1, 1) + 0 * (w + v[0] + v[1] + v[2])  # NaN for the whole item
    return sign * w, times(sign, v)


@helper
def exp(vector: Any) -> Any:
    _, cosine, sinc = half_angle(dot(vector, vector))
    return matrix(cosine, times(0.5 * sinc, vector))


@helper
def log(r: Any) -> Any:
    w, v = quaternion(r)
    sine2 = dot(v, v) + 1e-36
    return times(angle_from_chords(sine2, w * w) / sqrt(sine2), v)


@helper
def unit(a: Any, otherwise: Any) -> Any:
    scale = absolute(a[0]) + absolute(a[1]) + absolute(a[2])
    a = a[0] / scale, a[1] / scale, a[2] / scale
    return choose(vanishes(scale), otherwise, times(1 / sqrt(dot(a, a)), a))


@helper
def vanishes(size: Any) -> Any:
    """Where a number that is not negative is zero, and not NaN."""
    return where(size > 0, 1, size) < 1
