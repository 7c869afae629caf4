"""λ and e of `manifolds.hyperbolic`, whose notation this keeps, in double precision.

Three sums over a row give λ and |e|². Only where those cancel is e found by exact products.
"""

import functools
import math
from typing import Any

import numpy as np

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, item, scratch, size
from manifoldnet._ops.cpu.simd import advance

# Sums may be reordered, which lets LLVM vectorise them.
_summing = functools.partial(helper, fastmath={"reassoc", "contract"})
GROUP = 32  # rows whose roots and quotients are taken side by side


@helper
def setup(block: Any, like: Any) -> Any:
    """The number of spatial coordinates, R², room for two rows and a group, and its owner."""
    n = size(block, 0)
    room, owner = scratch((2 * n + 9 * GROUP) // 8 + 1, like)
    return n, math.ldexp(float(size(block, 1)), size(block, 2)), simd.as_doubles(room), owner


@helper
def spatial(rows: Any, index: int) -> Any:
    return advance(item(rows, index), 1)


@_summing
def _sums(a: Any, w: Any, n: int, shift: bool) -> Any:
    aa = ad = dd = 0.0
    for i in range(n):
        first = np.float64(a[i])
        d = _minus(np.float64(w[i]), first) if shift else np.float64(w[i])
        aa, ad, dd = aa + first * first, ad + first * d, dd + d * d
    return aa, ad, dd


@helper
def _minus(a: float, b: float) -> float:
    """A difference that no reordering may open."""
    return a - b


@_summing
def wide_dot(a: Any, b: Any, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += np.float64(a[i]) * np.float64(b[i])
    return total


@_summing
def products(g: Any, a: Any, b: Any, n: int) -> Any:
    """⟨g, a⟩ and ⟨g, b - a⟩."""
    ga = gd = 0.0
    for i in range(n):
        first = np.float64(a[i])
        ga, gd = ga + g[i] * first, gd + g[i] * _minus(np.float64(b[i]), first)
    return ga, gd


@helper
def _short(t: float) -> float:
    spread = t * (2.0**29 + 1)
    return spread - (spread - t)


@helper
def _cancels(ee: float, dd: float, like: Any) -> bool:
    """Whether too little of a sum is left for results of this type."""
    return ee < dd * (1e-6 if simd.epsilon(like) > 1e-10 else 0.05)


@helper
def split(a: Any, w: Any, n: int, shift: bool, r2: float, e: Any) -> Any:
    """|a|², λ and |e|² of w, less a if `shift`. e is written."""
    aa, ad, dd = _sums(a, w, n, shift)
    inverse = 1 / (r2 + aa)
    along = ad * inverse
    ee = dd - along * (ad + r2 * along)
    if not _cancels(ee, dd, a):
        for i in range(n):
            e[i] = (np.float64(w[i]) - a[i] if shift else np.float64(w[i])) - along * a[i]
        return aa, along, ee
    multiple = _short(along + shift)
    for i in range(n):
        high = _short(np.float64(a[i]))
        e[i] = (w[i] - multiple * high) - multiple * (a[i] - high)
    along = multiple - shift
    for _ in range(2):
        left = (wide_dot(a, e, n) - r2 * along) * inverse
        along += left
        for i in range(n):
            e[i] -= left * a[i]
    return aa, along, wide_dot(e, e, n)


@helper
def parts(a: Any, w: Any, n: int, r2: float, e: Any) -> Any:
    """|a|², λ and |e|² of a tangent, whose e is written."""
    aa, along, ee = split(a, w, n, False, r2, e)
    noise2 = 16.0 * simd.epsilon(a) * simd.epsilon(a) * (r2 + aa)
    if noise2 > r2 / 256 and ee < noise2 * along * along:
        share = along * r2 / (r2 + aa)
        for i in range(n):
            e[i] = share * a[i]
        ee = share * share * aa
    return aa, along, ee


@helper
def _excess(time2: float, along: float, ee: float, product: float, bb: float, r2: float) -> float:
    """cosh θ - 1, from x₀², λ and |e|² of b - a, ⟨a, b⟩ and |b|²."""
    times, is_near = math.sqrt(time2) * math.sqrt(r2 + bb), product > -r2
    near = (r2 * along * along + ee) * (time2 / (r2 + times + product))
    return (near if is_near else times - product - r2) * (1 / r2)


@helper
def pairs(xs: Any, ys: Any, first: int, count: int, n: int, r2: float, e: Any) -> Any:
    """For each row of a group: x₀², λ of b - a, cosh θ - 1, and whether e needs exact products."""
    time2s = advance(e, 2 * n)
    alongs, hs = advance(time2s, GROUP), advance(time2s, 2 * GROUP)
    hard = advance(time2s, 3 * GROUP)
    for row in range(count):
        a, b = spatial(xs, first + row), spatial(ys, first + row)
        time2s[row], alongs[row], hs[row] = _sums(a, b, n, True)
    for row in range(count):
        aa, ad, dd = time2s[row], alongs[row], hs[row]
        along = ad / (r2 + aa)
        ee = dd - along * (ad + r2 * along)
        time2s[row], alongs[row], hard[row] = r2 + aa, along, _cancels(ee, dd, xs[0])
        hs[row] = _excess(r2 + aa, along, ee, aa + ad, aa + 2 * ad + dd, r2)
    for row in range(count):
        if hard[row]:
            a, b = spatial(xs, first + row), spatial(ys, first + row)
            _, alongs[row], ee = split(a, b, n, True, r2, e)
            hs[row] = _excess(
                time2s[row], alongs[row], ee, wide_dot(a, b, n), wide_dot(b, b, n), r2
            )
    return time2s, alongs, hs, hard


@helper
def tangents(xs: Any, vs: Any, first: int, count: int, n: int, r2: float, e: Any) -> Any:
    """For each row of a group: `parts`, and whether e needs exact products."""
    aas = advance(e, 2 * n)
    alongs, ees, hard = advance(aas, GROUP), advance(aas, 2 * GROUP), advance(aas, 3 * GROUP)
    for row in range(count):
        a, w = spatial(xs, first + row), spatial(vs, first + row)
        aas[row], alongs[row], ees[row] = _sums(a, w, n, False)
    for row in range(count):
        aw, ww = alongs[row], ees[row]
        along = aw / (r2 + aas[row])
        ee = ww - along * (aw + r2 * along)
        alongs[row], ees[row], hard[row] = along, ee, _cancels(ee, ww, xs[0])
    for row in range(count):
        if hard[row]:
            a, w = spatial(xs, first + row), spatial(vs, first + row)
            _, alongs[row], ees[row] = parts(a, w, n, r2, e)
    return aas, alongs, ees, hard
