"""Straight distances between images that are several accepted flows apart.

A shortest path through scattered samples zigzags, and is too long by several percent. Pixel
distances cannot correct that, but flows can: they compose, so the points of one image's edges can
be followed along the path, and their whole displacement measured.
"""

import heapq
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_matrix
from torch import Tensor

from manifoldnet.flow.matching import comes_back, edge_weights

_POINTS = 256  # that are followed from each image
_REACH = 64  # the images that they visit
_MOST_LOST = 0.35  # of the points, by being hidden or leaving the frame
_MOST_TURN = 0.75  # radians: beyond that, the manifold's own curvature would be cut short
_LEAST_SAVING = 0.02  # of the path: a smaller one may be noise


def with_shortcuts(
    lengths: csr_matrix, images: Tensor, flows: dict[tuple[int, int], Tensor]
) -> csr_matrix:
    """The table `lengths` of the edges `flows`, with the shortcuts that beat their paths."""
    arrays = {edge: flow.flatten(1).numpy(force=True) for edge, flow in flows.items()}
    lists = lengths.tolil()
    around = [list(zip(*row, strict=True)) for row in zip(lists.rows, lists.data, strict=True)]
    found: dict[tuple[int, int], float] = {}
    shortcuts = []
    for source, image in enumerate(images):
        tree = list(_nearest(around, source))
        ratios = _follow(edge_weights(image)[0].numpy(force=True), tree, arrays)
        for (path, index, _), ratio in zip(tree, ratios.tolist(), strict=True):
            if index > source and (source, index) not in flows:
                found[source, index] = ratio * path
            elif (other := found.pop((index, source), None)) is not None:
                length = (ratio * path + other) / 2  # as in `match`, both ways count
                if 0 < length < (1 - _LEAST_SAVING) * path:
                    shortcuts.append((length, index, source))
    values, rows, columns = np.reshape(shortcuts, (-1, 3)).T
    upper = csr_matrix((values, (rows.astype(int), columns.astype(int))), lengths.shape)
    return (lengths + upper + upper.T).tocsr()


def _nearest(
    around: list[list[tuple[int, float]]], source: int
) -> Iterator[tuple[float, int, int]]:
    """Dijkstra's method, cut short: the path length, index and parent of the nearest images."""
    heap, done = [(0.0, source, source)], set[int]()
    while heap and len(done) <= _REACH:
        path, index, _ = nearest = heapq.heappop(heap)
        if index not in done:
            done.add(index)
            yield nearest
            for other, step in around[index]:
                if other not in done:
                    heapq.heappush(heap, (path + step, other, index))


def _follow(
    weights: np.ndarray,
    tree: list[tuple[float, int, int]],
    flows: dict[tuple[int, int], np.ndarray],
) -> np.ndarray:
    """How straight the root's edges travel to each image of `tree`; inf if they get lost.

    That is their RMS displacement over the length of their path. Other images have other edges, so
    this ratio holds better along the path than the displacement itself.
    """
    height, width = weights.shape
    pixels = np.searchsorted(weights.cumsum(dtype=float), (np.arange(_POINTS) + 0.5) / _POINTS)
    corner = np.array([[width - 1], [height - 1]], np.float32)
    places, steps, backs = np.zeros((3, len(tree), 2, _POINTS), np.float32)
    places[0] = np.divmod(pixels, width)[::-1]
    visited, parents = {tree[0][1]: (0, pixels)}, [0]
    for row, (_, index, parent) in enumerate(tree[1:], 1):
        before, pixels = visited[parent]
        steps[row] = flows[parent, index].take(pixels, 1)
        places[row] = places[before] + steps[row]
        x, y = (np.minimum(np.maximum(places[row], 0), corner) + 0.5).astype(int)
        visited[index] = _, pixels = row, y * width + x
        backs[row] = flows[index, parent].take(pixels, 1)
        parents.append(before)
    squares = np.square(steps).sum(1)
    seen = comes_back(np.square(steps + backs).sum(1), squares)
    on_path = np.eye(len(tree))
    for row, before in enumerate(parents):
        seen[row] &= seen[before]
        on_path[row, :row] = on_path[before, :row]
    shares = seen / np.maximum(seen.sum(1, keepdims=True), 1)
    ends = places[:, 0] + 1j * places[:, 1]
    start = ends[0] - (shares * ends[0]).sum(1, keepdims=True)
    turn = np.angle((shares * start.conj() * ends).sum(1))
    # The points of a turning object move on arcs, which are longer than their chords.
    straight = np.sqrt((shares * np.abs(ends - ends[0]) ** 2).sum(1)) / np.sinc(turn / (2 * np.pi))
    travelled = (on_path * np.sqrt(shares @ squares.T)).sum(1)
    seen &= (np.abs(places - corner / 2) <= corner / 2 + 0.5).all(1)
    valid = (seen.mean(1) >= 1 - _MOST_LOST) & (abs(turn) <= _MOST_TURN)
    return np.where(valid, (straight + 1e-9) / (travelled + 1e-9), np.inf)
