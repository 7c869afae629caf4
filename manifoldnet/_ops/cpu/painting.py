"""The mesh renderer's pixels and their gradient, one view an item.

Only the faces that the camera sees from the front are painted, and only within their own rows.
The gradient of a face's area is an integral along its edges, so it visits few pixels.
"""

import math
from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, output, plan, scratch, size
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.layout import Layout


def paint(side: int, ends: Tensor, shades: Tensor, *mesh_and_grad: Tensor) -> Any:
    """The images or, given their gradient too, the gradients of `ends` and `shades`."""
    (views, edges, _), (channels, faces) = ends.shape, shades.shape[1:]
    backward = len(mesh_and_grad) > 2
    shapes = [(edges, 4), (channels, faces)] if backward else [(channels, side * side)]
    layout, sizes = Layout((views,), views, views, (), 0), [side, edges, faces, channels, backward]
    run = plan(_views, layout, ends.dtype, shapes, sizes, faces * side * side)
    return run(*(t.contiguous() for t in (ends, shades, *mesh_and_grad)))


@helper
def _cells(a: float, b: float, side: int) -> tuple[int, int]:
    """The range of the rows or columns that lie between two coordinates."""
    return int(min(max(min(a, b), 0.0), side)), int(min(max(max(a, b) + 1.0, 0.0), side))


@helper
def _inside(start: float, step: float, cell: int, first: float, last: float) -> tuple[float, float]:
    """The times from `first` to `last` at which start + t step is in a row or a column."""
    step = 1e-9 if abs(step) < 1e-9 else step
    a, b = (cell - start) / step, (cell + 1 - start) / step
    return min(max(min(a, b), first), last), min(max(max(a, b), first), last)


@helper
def _along(edge: Any, sign: float, side: int, pixels: Any, slopes: Any, backward: bool) -> None:
    """Add the area right of an edge to `pixels`; or from their gradient, the edge's to `slopes`."""
    x, y = edge[0] + 0.0, edge[1] + 0.0
    dx, dy = edge[2] - x, edge[3] - y
    top, bottom = _cells(y, y + dy, side)
    for r in range(top, bottom):
        first, last = _inside(y, dy, r, 0.0, 1.0)
        left, right = _cells(x + first * dx, x + last * dx, side)
        row, height = advance(pixels, r * side), sign * dy * (last - first)
        for c in range(left, right):
            a, b = _inside(x, dx, c, first, last)
            if backward:
                weight = sign * row[c] * (b - a)
                late = weight * (a + b) / 2
                slopes[0] -= dy * (weight - late)
                slopes[1] += dx * (weight - late)
                slopes[2] -= dy * late
                slopes[3] += dx * late
            else:
                passed = a - first if dx > -1e-9 else last - b  # the part left of this pixel
                row[c] += sign * dy * (passed + (b - a) * (c + 1 - x - dx * (a + b) / 2))
        if not backward:
            for c in range(right, side):
                row[c] += height


@helper
def _fill(to: Any, first: int, last: int, value: float) -> None:
    for p in range(first, last):
        to[p] = value


@helper
def _subtract(to: Any, source: Any, first: int, last: int) -> None:
    for p in range(first, last):
        to[p] -= source[p]


def _views(block: Any, start: int, stop: int, like: Any) -> None:
    side, edges, faces, channels = size(block, 0), size(block, 1), size(block, 2), size(block, 3)
    backward, n, one = size(block, 4) > 0, side * side, simd.one(like)
    incidence, occluders = output(block, 2, like), output(block, 3, like)
    zero, tiny = one - one, one * 1e-3
    numbers, owner = scratch(((3 * faces + 4) * n + 4 * faces) // 8 + 1, like)
    spans = simd.as_integers(numbers)  # the first and the last pixel of each face's rows
    # For each face: its area, the share that nothing hides, and the gradient of its area.
    covered = advance(numbers, 4 * faces)
    clear, slope = advance(covered, faces * n), advance(covered, 2 * faces * n)
    total = advance(covered, 3 * faces * n)
    shown, scale = advance(total, n), advance(total, 2 * n)

    for view in range(start, stop):
        ends = advance(output(block, 0, like), view * edges * 4)
        shades = advance(output(block, 1, like), view * channels * faces)
        image = advance(output(block, 4, like), view * channels * n)  # or its gradient
        poison = 0.0
        for i in range(4 * edges):
            poison += 0.0 * ends[i]
        for i in range(channels * faces):
            poison += 0.0 * shades[i]
        _fill(total, 0, 2 * n, 0.0)
        for f in range(faces):
            area, high, low, signs = poison, math.inf, -math.inf, advance(incidence, f * edges)
            for e in range(edges):
                if signs[e] != 0:
                    edge = advance(ends, 4 * e)
                    area -= signs[e] * (edge[0] + 0.0 + edge[2]) * (edge[3] + 0.0 - edge[1])
                    high, low = min(high, min(edge[1], edge[3])), max(low, max(edge[1], edge[3]))
            top, bottom = _cells(high, low, side) if area > 0 else (0, 0)
            spans[2 * f], spans[2 * f + 1] = top * side, bottom * side
            own = advance(covered, f * n)
            _fill(own, top * side, bottom * side, 0.0)
            for e in range(edges if area > 0 else 0):
                if signs[e] != 0:
                    _along(advance(ends, 4 * e), signs[e] + 0.0, side, own, own, False)
            for p in range(top * side, bottom * side):
                own[p] = max(own[p], zero)
                total[p] += own[p]
        for f in range(faces):
            first, last = spans[2 * f], spans[2 * f + 1]
            own, free = advance(covered, f * n), advance(clear, f * n)
            _fill(free, first, last, 1.0)
            for j in range(faces if first < last else 0):
                if occluders[f * faces + j] != 0:
                    a, b = max(first, spans[2 * j]), min(last, spans[2 * j + 1])
                    _subtract(free, advance(covered, j * n), a, b)
            for p in range(first, last):
                free[p] = max(free[p], zero)
                shown[p] += own[p] * free[p]
        for p in range(n):
            shown[p] = 1 / (shown[p] + tiny)
            scale[p] = (min(total[p], one) + tiny) * shown[p]

        if not backward:
            _fill(image, 0, channels * n, poison)
            for i in range(channels * faces):
                f, plane, shade = i % faces, advance(image, i // faces * n), shades[i]
                own, free = advance(covered, f * n), advance(clear, f * n)
                for p in range(spans[2 * f], spans[2 * f + 1]):
                    plane[p] += shade * own[p] * free[p] * scale[p]
            continue

        to_ends = advance(output(block, 5, like), view * edges * 4)
        to_shades = advance(output(block, 6, like), view * channels * faces)
        _fill(to_ends, 0, 4 * edges, poison)
        # `slope` first holds the gradient of what is seen of each face, without that of the scale.
        for f in range(faces):
            own, free, pull = advance(covered, f * n), advance(clear, f * n), advance(slope, f * n)
            _fill(pull, spans[2 * f], spans[2 * f + 1], 0.0)
            for c in range(channels):
                plane, shade, to_shade = advance(image, c * n), shades[c * faces + f], zero
                for p in range(spans[2 * f], spans[2 * f + 1]):
                    pull[p] += shade * plane[p]
                    to_shade += plane[p] * own[p] * free[p] * scale[p]
                to_shades[c * faces + f] = to_shade + poison
        for p in range(n):
            total[p] = shown[p] if total[p] <= one else zero
        to_scale = advance(scale, n)
        _fill(to_scale, 0, n, 0.0)
        for f in range(faces):
            for p in range(spans[2 * f], spans[2 * f + 1]):
                to_scale[p] += slope[f * n + p] * covered[f * n + p] * clear[f * n + p]
        for f in range(faces):  # `clear` becomes the gradient of that share
            own, free, pull = advance(covered, f * n), advance(clear, f * n), advance(slope, f * n)
            for p in range(spans[2 * f], spans[2 * f + 1]):
                to_seen = scale[p] * (pull[p] - to_scale[p] * shown[p])
                pull[p] = to_seen * free[p] + to_scale[p] * total[p]
                free[p] = to_seen * own[p] if free[p] > 0 else zero
        for f in range(faces):
            first, last, pull = spans[2 * f], spans[2 * f + 1], advance(slope, f * n)
            for j in range(faces if first < last else 0):
                if occluders[j * faces + f] != 0:
                    a, b = max(first, spans[2 * j]), min(last, spans[2 * j + 1])
                    _subtract(pull, advance(clear, j * n), a, b)
            for e in range(edges if first < last else 0):
                sign = incidence[f * edges + e] + 0.0
                if sign != 0:
                    _along(advance(ends, 4 * e), sign, side, pull, advance(to_ends, 4 * e), True)
    simd.keep_until_here(owner)
