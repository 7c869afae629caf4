"""Nearest neighbours by class. Each lane holds a query, and the references stream past."""

import math
from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, item, operand, output, plan, scratch, size
from manifoldnet._ops.cpu.simd import advance, where
from manifoldnet._ops.layout import Plan, alike, describe


def class_neighbors(
    queries: Tensor, references: Tensor, tags: Tensor, labels: Tensor, k: int
) -> Plan | None:
    count, (n, d) = queries.shape[-3], references.shape[-2:]
    fits = queries.shape[-1] == d and len(tags) == count and labels.numel() == n
    if not (fits and n * d * k > 0 and alike(queries, references, tags, labels)):
        return None
    layout = describe([queries, references, tags, labels], dense=True)
    sizes = (count, n, d, k, layout.strides[6], layout.strides[14])
    return plan(_search, layout, queries.dtype, [(1 + k,)], sizes, n * (d + 4) // 12, 16)


@helper
def _insert(distances: Any, places: Any, k: int, distance: Any, place: Any) -> None:
    """Put a candidate into each lane's ascending list of k."""
    for j in range(k):
        nearer, old_distance, old_place = distance < distances[j], distances[j], places[j]
        distances[j] = where(nearer, distance, old_distance)
        places[j] = where(nearer, place, old_place)
        distance, place = where(nearer, old_distance, distance), where(nearer, old_place, place)


def _search(block: Any, start: int, stop: int, like: Any) -> None:
    per_batch, n, d, k = size(block, 0), size(block, 1), size(block, 2), size(block, 3)
    row_step, label_step = size(block, 4), size(block, 5)
    queries, references = operand(block, 0, like), operand(block, 1, like)
    tags, labels, out = operand(block, 2, like), output(block, 3, like), output(block, 4, like)
    zero = simd.wide_zeros(like)
    lanes = simd.width(zero)
    numbers, owner = scratch(d + 2 * k + 3, like)
    vectors = simd.as_lanes(numbers, zero)  # coordinates, two tags, 1 + k places, k distances
    places, distances = advance(vectors, d + 3), advance(vectors, d + 3 + k)

    first = start
    while first < stop:
        count = min(lanes, stop - first, per_batch - first % per_batch)
        for lane in range(lanes):
            index = first + min(lane, count - 1)
            for j in range(d):
                numbers[j * lanes + lane] = item(queries, index)[j]
            for j in range(2):
                numbers[(d + j) * lanes + lane] = item(tags, index)[j]
        for j in range(k):
            places[j], distances[j] = zero - 1, zero + math.inf
        label, barred, least, rival = vectors[d], vectors[d + 1], zero + math.inf, zero - 1
        farthest = least  # of the k mates so far

        rows = item(references, first)
        for pair in range(0, n, 2):  # two at a time, to hide the latency of each sum
            a, b = advance(rows, pair * row_step), advance(rows, min(pair + 1, n - 1) * row_step)
            to_a = to_b = zero
            for j in range(d):
                from_a, from_b = vectors[j] - a[j], vectors[j] - b[j]
                to_a, to_b = to_a + from_a * from_a, to_b + from_b * from_b
            for i, distance in ((pair, to_a), (pair + 1, to_b)):
                gap = simd.absolute(label - labels[min(i, n - 1) * label_step])
                # Soon hardly any reference beats what a lane has, so one test skips the rest.
                if simd.any_lane(distance < where(gap > 0, least, farthest)) and i < n:
                    nearer = (gap > 0) & (distance < least)
                    least, rival = where(nearer, distance, least), where(nearer, i, rival)
                    allowed = (gap < 1) & (simd.absolute(barred - i) > 0)
                    _insert(distances, places, k, where(allowed, distance, math.inf), zero + i)
                    farthest = distances[k - 1]

        vectors[d + 2] = rival
        for lane in range(count):
            for j in range(1 + k):
                out[(first + lane) * (1 + k) + j] = numbers[(d + 2 + j) * lanes + lane]
        first += count
    simd.keep_until_here(owner)
