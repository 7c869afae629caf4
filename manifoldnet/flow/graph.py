"""An image manifold as a graph of trusted flows between neighbours."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csgraph, csr_matrix, identity
from torch import Tensor

from manifoldnet._core.blocks import block_slices
from manifoldnet._core.progress import with_progress
from manifoldnet.flow.checks import as_ensemble
from manifoldnet.flow.interpolation import Times, as_times, morph
from manifoldnet.flow.matching import Tolerance, match, pixel_distances, thumbnails
from manifoldnet.flow.shortcuts import with_shortcuts
from manifoldnet.flow.solvers import Solver, block_size, in_image_blocks
from manifoldnet.flow.warping import compose
from manifoldnet.manifolds.arguments import size

MAX_IMAGES = 10_000  # tables of distances are dense
MAX_FLOW_BYTES = 2**33
SHORTEST_EDGE = 1e-6  # to SciPy, a length of 0 is no edge
_SURE = 0.2  # an occluded share
_WORSE = 3  # times the error of the best flow of either image


class DisconnectedError(ValueError):
    """The neighbor graph has several parts, and the result needs a path between them."""


class FlowGraph:
    """An image manifold, as the graph of accepted flows between neighboring images.

    Each image is matched with its nearest thumbnails, and along a spanning tree of the thumbnails:
    at most N (n_neighbors + 1) pairs. A flow that is half lost is too short, and would be a false
    shortcut. So a doubtful flow is dropped if up to four reliable ones join the same images. A flow
    is doubtful if over a fifth of its edges are hidden, or if it fits far worse than others.

    Args:
        images: (N, C, H, W), up to 10,000 of them. The flows take 8 bytes a pixel for each pair,
            and may take up to 8 GiB.
        n_neighbors: How many of its nearest thumbnails each image is matched with.
        solver: A callable from two batches (B, C, H, W) to flows (B, 2, H, W); None means `DIS()`.
        tolerance: The limits within which a pair of flows is accepted; None means `Tolerance()`.
        candidates: Pairs of indices (P, 2) to match instead. No accepted pair of these is dropped.

    Attributes:
        images: The images.
        lengths: A sparse symmetric SciPy matrix (N, N) of the distances along the edges, in pixels.
        tried: How many pairs were matched.

    Examples:
        >>> centers = torch.tensor([[-4.0, 0], [0, 3], [4, 0]])
        >>> graph = mn.flow.FlowGraph(mn.data.translating_disc(centers, 32), n_neighbors=1)
        >>> graph.path(0, 2), graph.distances()[0].round().tolist()
        ([0, 1, 2], [0.0, 5.0, 8.0])
    """

    def __init__(
        self,
        images: Tensor,
        n_neighbors: int = 6,
        *,
        solver: Solver | None = None,
        tolerance: Tolerance | None = None,
        candidates: Tensor | np.ndarray | None = None,
    ) -> None:
        self.images, self.solver = as_ensemble(images), solver
        count = size("the number of images", len(images), most=MAX_IMAGES)
        chosen = candidates is not None
        if candidates is None:
            candidates = near_pairs(thumbnails(self.images), size("n_neighbors", n_neighbors))
        pairs = _distinct_pairs(candidates, count)
        if 8 * len(pairs) * images.shape[-2:].numel() > MAX_FLOW_BYTES:
            raise ValueError(
                f"the flows of {len(pairs):,} pairs would take over {MAX_FLOW_BYTES >> 30} GiB: "
                "use smaller images or a lower n_neighbors"
            )
        self.tried = len(pairs)
        self._flows: dict[tuple[int, int], Tensor] = {}
        kept, figures = [pairs[:0]], [torch.empty(3, 0)]
        blocks = pairs.split(max(1, block_size(images) // 2))
        for block in with_progress(blocks, len(blocks), "flows"):
            found = match(self.images[block[:, 0]], self.images[block[:, 1]], solver, tolerance)
            good = found.accepted.cpu()
            # Half precision holds a flow of 16 pixels to a hundredth of one.
            both = torch.stack([found.forward, found.backward], 1)[good].half()
            for (i, j), flows in zip(block[good].tolist(), both, strict=True):
                self._flows[i, j], self._flows[j, i] = flows
            kept.append(block[good])
            scores = torch.stack([found.distance, found.occluded, found.warp_error])
            figures.append(scores.cpu()[:, good])
        edges = torch.cat(kept).numpy()
        lengths, occluded, errors = torch.cat(figures, 1).numpy(force=True)
        spare = np.zeros(len(edges), bool) if chosen else _spare(edges, occluded, errors, count)
        for i, j in edges[spare].tolist():
            del self._flows[i, j], self._flows[j, i]
        self.lengths = symmetric(edges[~spare], lengths[~spare], count)

    def __len__(self) -> int:
        return len(self.images)

    @functools.cached_property
    def straight_lengths(self) -> csr_matrix:
        """`lengths`, and the shortcuts that composed flows give. It is computed on first use."""
        return with_shortcuts(self.lengths, self.images, self._flows)

    def components(self) -> list[np.ndarray]:
        """The indices of the images in each connected part, largest part first."""
        return components(self.lengths)

    def subgraph(self, indices: Sequence[int] | np.ndarray | Tensor) -> Self:
        """The graph of the images `indices` (a list or a mask), numbered from 0 in that order."""
        chosen = indices.numpy(force=True) if isinstance(indices, Tensor) else np.asarray(indices)
        kept = np.arange(len(self))[chosen].tolist() if chosen.size else []
        part, place = copy.copy(self), {old: new for new, old in enumerate(kept)}
        if len(place) < len(kept):
            raise ValueError("indices names an image more than once: give each once, or a mask")
        vars(part).pop("straight_lengths", None)
        part.images = self.images[kept]
        part.lengths = self.lengths[kept][:, kept]
        part._flows = {
            (place[i], place[j]): f
            for (i, j), f in self._flows.items()
            if i in place and j in place
        }
        return part

    def distances(self, sources: Sequence[int] | None = None) -> Tensor:
        """Geodesic distances (N, N) in pixels, or only the rows of the images `sources`.

        They are infinite between parts that are not connected. A shortest path through scattered
        samples zigzags, so it is straightened: the edges of each image are followed through the
        flows to its 64 nearest images, and their displacement gives a shortcut to each of those.
        """
        rows = range(len(self)) if sources is None else list(map(self._index, sources))
        table = self.images.new_empty(len(rows), len(self))
        for block in block_slices(len(rows), table, len(self)):
            found = csgraph.dijkstra(self.straight_lengths, indices=rows[block])
            table[block] = torch.from_numpy(found)
        return table.minimum(table.T) if sources is None else table

    def neighbors(self, index: int) -> list[int]:
        """The indices of the images that an accepted flow joins to image `index`."""
        index, starts = self._index(index), self.lengths.indptr
        return self.lengths.indices[starts[index] : starts[index + 1]].tolist()

    def path(self, start: int, end: int) -> list[int]:
        """The indices along the shortest chain of flows from `start` to `end`, with both."""
        start, end = self._index(start), self._index(end)
        parents = csgraph.dijkstra(self.lengths, indices=end, return_predecessors=True)[1]
        path = [start]
        while path[-1] != end:
            if parents[path[-1]] < 0:
                raise DisconnectedError(
                    f"no chain of accepted flows joins images {start} and {end}: "
                    "add views between them, or raise n_neighbors or the tolerance"
                )
            path.append(int(parents[path[-1]]))
        return path

    def flow(self, start: int, end: int) -> Tensor:
        """The flow (2, H, W) from image `start` to `end`, composed along their path if need be."""
        start, end = self._index(start), self._index(end)
        if (start, end) in self._flows:
            return self._flows[start, end].to(self.images.dtype)
        total = self._still()
        for edge in pairwise(self.path(start, end)):
            total = compose(total, self._flows[edge])
        return total

    def spread(
        self,
        reference: int,
        admits: Callable[[int, Tensor], bool] = lambda *_: True,
        correct: Callable[[int, Tensor], Tensor] = lambda _, flow: flow,
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yield each image's index and its flows from and to `reference`, nearest first.

        Flows are composed step by step. `correct(index, flow)` may improve each flow to the
        reference. An image for which `admits(index, flow)` is then false is not passed through.
        """
        reference = self._index(reference)
        radii = csgraph.dijkstra(self.lengths, indices=reference)
        reached = {reference: (self._still(), self._still())}
        yield reference, *reached[reference]
        starts, ends = self.lengths.indptr, self.lengths.indices
        for index in np.argsort(radii, kind="stable")[1 : np.isfinite(radii).sum()].tolist():
            row = slice(starts[index], starts[index + 1])
            edges = zip(ends[row].tolist(), self.lengths.data[row].tolist(), strict=True)
            if not (ways := [(radii[p] + step, p) for p, step in edges if p in reached]):
                continue
            parent = min(ways)[1]
            back = correct(index, compose(self.flow(index, parent), reached[parent][1]))
            if admits(index, back):
                reached[index] = compose(reached[parent][0], self.flow(parent, index)), back
                yield index, *reached[index]

    def interpolate(self, start: int, end: int, t: Times = 0.5) -> Tensor:
        """Images (*t.shape, C, H, W) at the fractions `t` of the path from `start` to `end`."""
        times, path = as_times(t, self.images), self.path(start, end)
        if len(path) == 1:
            return self.images[start].expand(*times.shape, -1, -1, -1).clone()
        edges = list(pairwise(path))
        marks = np.cumsum([0, *(self.lengths[edge] for edge in edges)])
        places = np.interp(times.flatten().tolist(), marks / marks[-1], range(len(path)))
        steps = np.minimum(places.astype(int), len(edges) - 1)
        starts, ends = (self.images[np.array(path)[steps + k]] for k in (0, 1))
        flows = [torch.stack([self.flow(*edges[step][::way]) for step in steps]) for way in (1, -1)]
        shares = times.new_tensor(places - steps).view(-1, 1, 1, 1)
        work = functools.partial(morph, self.solver)
        (frames,) = in_image_blocks(work, starts, ends, *flows, shares)
        return frames.reshape(*times.shape, *self.images.shape[1:])

    def _still(self) -> Tensor:
        return self.images.new_zeros(2, *self.images.shape[-2:])

    def _index(self, index: int | Tensor) -> int:
        number: Any = index.tolist() if isinstance(index, Tensor) else index
        return size("an image's index", number, -len(self), len(self) - 1) % len(self)


def _distinct_pairs(candidates: Tensor | np.ndarray, count: int) -> Tensor:
    """Each pair of two images once, the lower index first."""
    pairs = torch.as_tensor(candidates).cpu()
    if not pairs.numel():
        return torch.empty(0, 2, dtype=torch.long)
    whole = pairs.shape[1:] == (2,) and not pairs.is_floating_point()
    if not whole or not 0 <= int(pairs.min()) <= int(pairs.max()) < count:
        raise ValueError(f"candidates must be pairs (P, 2) of indices from 0 to {count - 1}")
    return pairs[pairs[:, 0] != pairs[:, 1]].long().sort().values.unique(dim=0)


def _spare(edges: np.ndarray, occluded: np.ndarray, errors: np.ndarray, count: int) -> np.ndarray:
    """Doubtful edges that four sure ones bypass. A half-lost flow is short: a false shortcut."""
    least = np.full(count, np.inf)
    np.minimum.at(least, edges, errors[:, None])
    sure = (occluded < _SURE) & (errors < _WORSE * least[edges].max(1) + 0.05)
    step = symmetric(edges[sure], np.ones(sure.sum()), count) + identity(count, format="csr")
    two_steps, spare = step @ step, ~sure
    starts, ends = edges[spare].T
    spare[spare] = two_steps[starts].multiply(two_steps[ends]).getnnz(1) > 0
    return spare


def near_pairs(vectors: Tensor, n_neighbors: int) -> np.ndarray:
    """Pairs (P, 2) of each row with its nearest ones, and those of a minimum spanning tree."""
    table = pixel_distances(vectors, vectors).numpy(force=True)
    return np.concatenate([nearest_pairs(table, n_neighbors), _spanning_tree(table)])


def _spanning_tree(table: np.ndarray) -> np.ndarray:
    """Prim's method. SciPy's would sort a copy of the whole table."""
    reach, parents = np.full(len(table), np.inf), np.zeros(len(table), int)
    outside, new = np.ones(len(table), bool), 0
    for _ in range(len(table) - 1):
        outside[new], reach[new] = False, np.inf
        nearer = outside & (table[new] < reach)
        reach[nearer], parents[nearer] = table[new, nearer], new
        new = int(reach.argmin())
    return np.column_stack([parents, np.arange(len(table))])[1:]


def nearest_pairs(table: np.ndarray, n_neighbors: int) -> np.ndarray:
    """Each pair (P, 2) once in which one is among the nearest of the other; ties go by index."""
    count, pairs = min(n_neighbors, len(table) - 1), []
    for index, row in enumerate(table):
        near = np.flatnonzero(row <= np.partition(row, count)[count])
        near = near[near != index]
        pairs += [(index, other) for other in near[row[near].argsort(kind="stable")[:count]]]
    return np.unique(np.sort(np.array(pairs, int).reshape(-1, 2)), axis=0)


def symmetric(edges: np.ndarray, values: np.ndarray, count: int) -> csr_matrix:
    """The sparse matrix (count, count) with `values` at `edges` (P, 2) and at their mirrors."""
    upper = csr_matrix((np.maximum(values, SHORTEST_EDGE), edges.T), (count, count), dtype=float)
    return (upper + upper.T).tocsr()


def components(lengths: csr_matrix) -> list[np.ndarray]:
    """The indices of each connected part, largest first."""
    count, labels = csgraph.connected_components(lengths)
    return sorted((np.flatnonzero(labels == k) for k in range(count)), key=len, reverse=True)


def require_connected(lengths: csr_matrix) -> None:
    """Raise a `DisconnectedError` that names an image outside the largest part, if any is."""
    if len(parts := components(lengths)) > 1:
        raise DisconnectedError(
            f"the neighbour graph falls into {len(parts)} parts: the largest has {len(parts[0])} "
            f"of {lengths.shape[0]} images, and lacks image {parts[1][0]}. Add views in between, "
            "raise n_neighbors or the tolerance, or use graph.subgraph(graph.components()[0])"
        )


def as_graph(images: Tensor | FlowGraph) -> FlowGraph:
    """The graph itself, or that of the images under the default settings."""
    return images if isinstance(images, FlowGraph) else FlowGraph(images)
