"""Symmetric eigenproblems by Householder's reduction to a tridiagonal matrix, then QL sweeps.

The reduction and the sweeps run in double precision, so small eigenvalues of float32 matrices keep
their digits. Most of the work is turning the eigenvectors, for which their own dtype is enough.
They are held in strips of as many rows as a vector has lanes, and a strip fits the fastest cache.
"""

import math
from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, item, operand, output, plan, scratch, size, strides
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.cpu.squares import copy, mirror, multiply, work_space
from manifoldnet._ops.layout import MAX_SWEEPS, Plan, alike, describe, is_square

LARGEST = 512  # beyond this, LAPACK's divide and conquer is as fast
_QUEUED = 32  # sweeps that turn a strip while it is in the cache
_NEGLIGIBLE = 1e-120  # a square, in a matrix whose largest entry is about 1
_RANGE = 1e100  # which leaves room for one more factor of _NEGLIGIBLE


def eigh(a: Tensor) -> Plan | None:
    return decomposition(a, False, True) if is_square(a, LARGEST) and alike(a) else None


def decomposition(a: Tensor, singular: bool, with_vectors: bool) -> Plan:
    """Eigenvalues, descending, and their vectors; if `singular`, those of the root of aᵀa."""
    n = a.shape[-1]
    outputs, sizes = [(n,), *[(n, n)] * with_vectors], (n, singular, with_vectors)
    return plan(_decompose, describe([a]), a.dtype, outputs, sizes, n * n * (30 + n // 3))


@helper
def _rank(keys: Any, n: int, order: Any) -> None:
    """Fill `order` with the indices by ascending key."""
    for i in range(n):
        place = 0
        for j in range(i):
            place += keys[j] <= keys[i]
        for j in range(i + 1, n):
            place += keys[j] < keys[i]
        order[place] = i


@helper
def _normalize(a: Any, n: int, step: int) -> float:
    """Scale the entries to about 1; return the inverse of the factor, or NaN if not finite."""
    zero = simd.narrow_zeros(a)
    quads, largest, poison = simd.as_lanes(a, zero), zero, zero
    for i in range(0, n * step // 4, 2):
        x, y = simd.absolute(quads[i]), simd.absolute(quads[i + 1])
        larger = simd.where(x > y, x, y)
        largest, poison = simd.where(larger > largest, larger, largest), poison + (x * 0 + y * 0)
    unit = math.ldexp(1.0, max(math.frexp(simd.total(largest * 0.25))[1] - 1, -1022))
    for i in range(n * step // 4):
        quads[i] = quads[i] * (1 / unit)
    return unit + simd.total(poison)


@helper
def _arrange(source: Any, n: int, step: int, keys: Any, order: Any, to: Any) -> None:
    """The lower blocks of the symmetric part, reordered so that its diagonal ascends.

    The reduction then meets rows in large units first, and they do not swamp those in small ones.
    """
    for i in range(n):
        keys[i] = abs(source[i * step + i])
    _rank(keys, n, order)
    for i in range(n):
        row, column = advance(source, order[i] * step), advance(source, order[i])
        for j in range(min((i | 3) + 1, n)):
            to[i * step + j] = 0.5 * (row[order[j]] + column[order[j] * step])


@helper
def _update_and_multiply(a: Any, step: int, rows: int, u: Any, w: Any, v: Any, y: Any) -> None:
    """A -= u wᵀ + w uᵀ, then y = A v, in one pass over the blocks of 4 x 4 up to the diagonal."""
    zero = simd.narrow_zeros(a)
    us, ws = simd.as_lanes(u, zero), simd.as_lanes(w, zero)
    vs, ys = simd.as_lanes(v, zero), simd.as_lanes(y, zero)
    for i in range(0, rows, 4):
        r0 = simd.as_lanes(advance(a, i * step), zero)
        r1, r2, r3 = advance(r0, step // 4), advance(r0, step // 2), advance(r0, 3 * step // 4)
        u0, u1, u2, u3 = u[i], u[i + 1], u[i + 2], u[i + 3]
        w0, w1, w2, w3 = w[i], w[i + 1], w[i + 2], w[i + 3]
        v0, v1, v2, v3 = v[i], v[i + 1], v[i + 2], v[i + 3]
        y0 = y1 = y2 = y3 = zero
        for j in range(i // 4 + 1):
            uj, wj, vj = us[j], ws[j], vs[j]
            a0, a1 = r0[j] - wj * u0 - uj * w0, r1[j] - wj * u1 - uj * w1
            a2, a3 = r2[j] - wj * u2 - uj * w2, r3[j] - wj * u3 - uj * w3
            r0[j], r1[j], r2[j], r3[j] = a0, a1, a2, a3
            y0, y1, y2, y3 = y0 + a0 * vj, y1 + a1 * vj, y2 + a2 * vj, y3 + a3 * vj
            ys[j] = ys[j] + a0 * v0 + a1 * v1 + a2 * v2 + a3 * v3
        # This overwrites what the block on the diagonal added, which its rows have counted.
        y[i], y[i + 1] = simd.total(y0), simd.total(y1)
        y[i + 2], y[i + 3] = simd.total(y2), simd.total(y3)


@helper
def _reduce(a: Any, step: int, n: int, d: Any, e: Any, spare: Any, normals: Any) -> None:
    """From the last row up. Row k of `normals` gets the v of the reflection I - v vᵀ for row k."""
    zero = simd.narrow_zeros(a)
    u, w, v, y = spare, advance(spare, step), advance(spare, 2 * step), advance(spare, 3 * step)
    for j in range(4 * step):
        spare[j] = 0
    for k in range(n - 1, -1, -1):
        us, ws = simd.as_lanes(u, zero), simd.as_lanes(w, zero)
        vs, ys = simd.as_lanes(v, zero), simd.as_lanes(y, zero)
        row, squares, quads = simd.as_lanes(advance(a, k * step), zero), zero, k // 4 + 1
        d[k] = a[k * step + k] - 2 * u[k] * w[k]
        for j in range(quads):
            x = simd.where(
                simd.first_lanes(k - 4 * j, zero), row[j] - ws[j] * u[k] - us[j] * w[k], 0
            )
            vs[j], squares = x, squares + x * x
        square, scale = simd.total(squares), 0.0
        e[k] = 0
        if square > _NEGLIGIBLE:
            norm = math.copysign(math.sqrt(square), v[k - 1])
            e[k], scale = -norm, 1 / math.sqrt(square + norm * v[k - 1])
            v[k - 1] += norm
        for j in range(quads):
            vs[j] = vs[j] * scale
        for j in range(4 * quads):
            normals[k * step + j] = v[j]
        _update_and_multiply(a, step, k, u, w, v, y)
        along = zero
        for j in range(quads):
            ys[j] = simd.where(simd.first_lanes(k - 4 * j, zero), ys[j], 0)
            along += ys[j] * vs[j]
        half = 0.5 * simd.total(along)
        for j in range(quads):
            ys[j] = ys[j] - vs[j] * half
        u, w, v, y = v, y, u, w


@helper
def _reflect(strip: Any, normals: Any, step: int, n: int, zero: Any) -> None:
    """Apply every reflection from the right. A pass makes one, and measures for the next."""
    along, made = zero, advance(normals, (n - 1) * step)
    for k in range(n - 1, -1, -1):
        normal, even, odd = advance(normals, k * step), zero, zero
        for j in range(0, k + 1, 2):
            x, y = strip[j] - along * made[j], strip[j + 1] - along * made[j + 1]
            strip[j], strip[j + 1] = x, y
            even, odd = even + x * normal[j], odd + y * normal[j + 1]
        along, made = even + odd, normal


@helper
def _sweep(d: Any, e: Any, first: int, last: int, turns: Any) -> None:
    """One QL step with Wilkinson's shift; `turns` gets its cosines and sines, from the last up.

    The pivot and the cosine are carried times √square, as in a Sturm sequence. So no step waits
    for the root and the quotient of the one before, which is most of the textbook loop's time.
    """
    gap, link = 0.5 * (d[first + 1] - d[first]), e[first + 1] ** 2
    shift = d[first] - link / (gap + math.copysign(math.sqrt(gap * gap + link), gap))
    pivot = gamma = d[last] - shift
    before = square = root = inverse = 1.0
    sine, below = 0.0, e[last + 1]
    for i in range(last, first, -1):
        if not 1 / _RANGE < square < _RANGE:
            pivot, before = pivot * inverse, before * inverse
            square = root = inverse = 1.0
        link, diagonal = e[i], d[i - 1]
        square = pivot * pivot + link * link * square
        pivot, before = (diagonal - shift) * pivot - link * link * before, pivot
        scaled, root = link * root, math.sqrt(square)
        e[i + 1], inverse = sine * root * inverse, 1 / root
        cosine, sine = before * inverse, scaled * inverse
        previous, gamma = gamma, cosine * pivot * inverse
        d[i] = previous + (diagonal - gamma)
        turns[0], turns[1], turns = cosine, sine, advance(turns, 2)
    d[first], e[first + 1], e[last + 1] = gamma + shift, sine * pivot * inverse, below


@helper
def _turn(strip: Any, spans: Any, sweeps: int, turns: Any) -> None:
    for sweep in range(sweeps):
        first, last = spans[2 * sweep], spans[2 * sweep + 1]
        carried = strip[last]
        for i in range(last, first, -1):
            column, cosine, sine = strip[i - 1], turns[0], turns[1]
            strip[i] = carried * cosine + column * sine
            carried = simd.multiply_add(carried, -sine, column * cosine)
            turns = advance(turns, 2)
        strip[first] = carried


@helper
def _diagonalize(d: Any, e: Any, n: int, z: Any, strips: int, spans: Any, turns: Any) -> None:
    """e[i] links i to i - 1, and is dropped when small beside its own neighbours."""
    tolerance = (simd.epsilon(turns) / 8) ** 2
    first = tries = 0
    while first < n - 1:
        sweeps = queued = 0
        while first < n - 1 and sweeps < _QUEUED:
            last = first
            while last < n - 1 and e[last + 1] ** 2 > (
                tolerance * abs(d[last] * d[last + 1]) + _NEGLIGIBLE
            ):
                last += 1
            if last == first or tries == MAX_SWEEPS:
                first, tries = first + 1, 0
            else:
                _sweep(d, e, first, last, advance(turns, 2 * queued))
                spans[2 * sweeps], spans[2 * sweeps + 1] = first, last
                sweeps, queued, tries = sweeps + 1, queued + last - first, tries + 1
        for strip in range(strips):
            _turn(advance(z, strip * (n + 1)), spans, sweeps, turns)


def _decompose(block: Any, start: int, stop: int, like: Any) -> None:
    n, singular, zero = size(block, 0), size(block, 1), simd.wide_zeros(like)
    lanes = simd.width(zero)
    strips = -(-n // lanes) * size(block, 2)
    given, step, entries, owner = work_space(n, 3, simd.as_doubles(like))
    a, square = advance(given, entries), advance(given, 2 * entries)
    # The diagonal d, the links e beside it, and the eigenvectors z, which start as the reordering.
    d, rows_owner = scratch(step + _QUEUED // 4, given)
    e, spare = advance(d, step), advance(d, 2 * step)
    order = simd.as_integers(advance(d, 6 * step))
    spans = advance(order, step)
    numbers, strips_owner = scratch(strips * (n + 1) + (n + 2 * _QUEUED) * step // 8, like)
    z, normals = simd.as_lanes(numbers, zero), advance(numbers, strips * (n + 1) * lanes)
    for index in range(start, stop):
        values = advance(output(block, 1, like), index * n)
        vectors = advance(output(block, 2, like), index * n * n)
        copy(item(operand(block, 0, like), index), strides(block, 0), n, given, step)
        unit = _normalize(given, n, step)
        if math.isnan(unit):
            for i in range(entries):
                given[i] = 0
        if singular:
            copy(given, (1, step), n, a, step)
            multiply(a, given, n, step, True, square)
            mirror(square, n, step)
        _arrange(square if singular else given, n, step, d, order, a)
        _reduce(a, step, n, d, e, spare, normals)
        for i in range(strips * (n + 1)):
            z[i] = zero
        for j in range(n if strips else 0):
            numbers[(order[j] // lanes * (n + 1) + j) * lanes + order[j] % lanes] = 1 + 0 * unit
        for strip in range(strips):
            _reflect(advance(z, strip * (n + 1)), normals, step, n, zero)
        _diagonalize(d, e, n, z, strips, spans, advance(normals, n * step))
        _rank(d, n, order)
        for j in range(n):
            value = d[order[n - 1 - j]]
            values[j] = (math.sqrt(max(value, 0)) if singular else value) * unit
        for i in range(n if strips else 0):
            row = advance(numbers, i // lanes * (n + 1) * lanes + i % lanes)
            for j in range(n):
                vectors[i * n + j] = row[order[n - 1 - j] * lanes]
    simd.keep_until_here(owner)
    simd.keep_until_here(rows_owner)
    simd.keep_until_here(strips_owner)
