"""All-pairs distances and nearest neighbours, block by block in bounded memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from manifoldnet._core.blocks import block_length
from manifoldnet._core.progress import with_progress
from manifoldnet._core.torch_private import in_func_transform
from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import widen
from manifoldnet.manifolds.arguments import prepare, size
from manifoldnet.manifolds.pairwise.tables import Metric, table, zero_at_equal
from manifoldnet.manifolds.protocol import Geometry

MAX_RESULT_BYTES = 1 << 36
_SCRATCH = 4  # a block should leave room in the cache for this many of its size
_STRIPS = 8  # of a symmetric table, whose blocks on the diagonal do twice the work needed
_HUGE = 1 << 23  # numbers: NumPy asks for huge pages, where torch faults in 4 kB at a time


class Neighbors(NamedTuple):
    """The k nearest points of each query, nearest first.

    Attributes:
        distances: Their distances, `(..., N, k)`.
        indices: Their positions in the searched set, `(..., N, k)`.
    """

    distances: Tensor
    indices: Tensor


def cdist(
    self: Geometry,
    X: Tensor,
    Y: Tensor | None = None,
    *,
    metric: Metric | None = None,
    progress: bool = True,
    distributed: bool = False,
) -> Tensor:
    """The distances between all pairs of points, computed in blocks of bounded size.

    For `dist` and `chordal_dist`, a block is one matrix product where the manifold allows. Close
    pairs are then recomputed, so the table is as accurate as single distances. Other metrics, and
    gradients, take each pair in turn. A result of over 64 GiB raises an error.

    Args:
        X: Points `(..., N, *shape)`.
        Y: Points `(..., M, *shape)`. Without them X is compared with itself, and the result is
            exactly symmetric with a zero diagonal.
        metric: A symmetric distance to use in place of `dist`, such as `M.chordal_dist`.
        progress: Whether a terminal or a notebook shows a progress bar after three seconds.
        distributed: Whether to split the blocks over the ranks of the default process group. Every
            rank passes the same points and gets the whole result, which has no gradient.

    Returns:
        The distances `(..., N, M)`.
    """
    blocks = _Blocks(self, X, Y, metric, progress, distributed)
    shape = (*blocks.batch, blocks.rows, blocks.columns)
    if math.prod(shape) * blocks.like.element_size() > MAX_RESULT_BYTES:
        raise ValueError(
            f"a distance matrix of shape {shape} is over {MAX_RESULT_BYTES >> 30} GiB: "
            "use nearest(), or call cdist on slices"
        )
    if distributed:
        out = blocks.like.new_zeros(shape)
    elif blocks.table and blocks.like.is_cpu and math.prod(shape) > _HUGE:
        out = torch.from_numpy(np.empty(shape, blocks.like.numpy().dtype))
    else:
        out = blocks.like.new_empty(shape)
    for rows, columns, block in blocks:
        out[..., rows, columns] = block
    if distributed:
        torch.distributed.all_reduce(out)
    return out


def nearest(
    self: Geometry,
    X: Tensor,
    Y: Tensor | None = None,
    k: int = 1,
    *,
    metric: Metric | None = None,
    progress: bool = True,
    distributed: bool = False,
) -> Neighbors:
    """The k nearest neighbours of each point, without holding the table of all distances.

    Args:
        X: The queries, `(..., N, *shape)`.
        Y: The points to search, `(..., M, *shape)`; by default the other points of X. Non-finite
            points rank last.
        k: The number of neighbours.
        metric: As in `cdist`.
        progress: As in `cdist`.
        distributed: As in `cdist`.

    Returns:
        The `distances` and the `indices`, both `(..., N, k)`, nearest first.
    """
    blocks = _Blocks(self, X, Y, metric, progress, distributed)
    k = size("k, the number of neighbours,", k, most=blocks.columns - (Y is None))
    shape = (*blocks.batch, blocks.rows, k)
    # Ranking keys: real distances, then those to non-finite points, then empty places.
    unknown = torch.finfo(blocks.like.dtype).max
    best = blocks.like.new_full(shape, math.inf)
    index = torch.zeros(shape, dtype=torch.long, device=best.device)

    for rows, columns, block in blocks:
        keys = block.nan_to_num(unknown, unknown)
        if Y is None and rows == columns:
            own = torch.eye(keys.shape[-1], dtype=torch.bool, device=keys.device)
            keys = keys.masked_fill(own, math.inf)
        keys, found = keys.topk(min(k, keys.shape[-1]), largest=False, sorted=False)
        best[..., rows, :], index[..., rows, :] = _smallest(
            k, [best[..., rows, :], keys], [index[..., rows, :], found + columns.start]
        )
    if distributed:
        best, index = _smallest(k, _from_all_ranks(best), _from_all_ranks(index))
    return Neighbors(best.masked_fill(best == unknown, math.nan), index)


def _smallest(k: int, keys: list[Tensor], indices: list[Tensor]) -> tuple[Tensor, Tensor]:
    best, order = torch.cat(keys, -1).topk(k, largest=False)
    return best, torch.cat(indices, -1).gather(-1, order)


def _from_all_ranks(tensor: Tensor) -> list[Tensor]:
    gathered = [torch.empty_like(tensor) for _ in range(torch.distributed.get_world_size())]
    torch.distributed.all_gather(gathered, tensor)
    return gathered


def _parts(
    manifold: Geometry, xs: Tensor, ys: Tensor, rows: slice, columns: slice
) -> tuple[Tensor, Tensor]:
    axis = manifold.sample_axis
    return xs.movedim(axis, 0)[rows].movedim(0, axis), ys.movedim(axis, 0)[columns].movedim(0, axis)


class _Blocks:
    """This rank's share of a distance matrix, as (rows, columns, block)."""

    def __init__(
        self,
        manifold: Geometry,
        xs: Tensor,
        ys: Tensor | None,
        metric: Metric | None,
        progress: bool,
        distributed: bool,
    ) -> None:
        self.symmetric, self.progress = ys is None, progress
        for name, points in [("X", xs)] + ([] if ys is None else [("Y", ys)]):
            prepare(manifold, [name], [points])
            if points.ndim == len(manifold.shape):
                raise ValueError(f"{name} is a single point: add an axis, as in {name}[None]")
            manifold.validate(points, name, allow_nan=True)
        xs, ys = prepare(manifold, "XY", [xs, xs if ys is None else ys])
        self.given = manifold, xs, ys
        if metric in (None, manifold.dist):
            ys = ys if self.symmetric else manifold.isometric(ys)[1]
            manifold, xs = manifold.isometric(xs)
            metric = manifold.dist
        self.manifold, self.metric, axis = manifold, metric, manifold.sample_axis
        self.xs, self.ys = xs, xs if self.symmetric else ys
        self.batch = np.broadcast_shapes(xs.shape[:axis], self.ys.shape[:axis])
        self.rows, self.columns = xs.shape[axis], self.ys.shape[axis]
        self.like = self.xs.real.new_empty(0)
        self.with_gradients = differentiating(self.xs, self.ys)
        self.table: Metric | None = None
        if metric in (manifold.dist, manifold.chordal_dist) and not self.with_gradients:
            self.table = manifold.dist_table if metric == manifold.dist else manifold.chordal_table
        self.rank, self.ranks = self._join() if distributed else (0, 1)

    def _join(self) -> tuple[int, int]:
        if not torch.distributed.is_initialized():
            raise RuntimeError(
                "distributed=True needs torch.distributed.init_process_group() first"
            )
        if self.with_gradients:
            raise ValueError("distributed=True gives no gradients: detach the points")
        # Weighted by position, so that another order shows as well as other points.
        flats = [widen(t.real.nan_to_num(0, 0, 0).flatten()) for t in (self.xs, self.ys)]
        sums = [t @ torch.arange(len(t), dtype=t.dtype, device=t.device).cos() for t in flats]
        mine = torch.cat([torch.stack(sums), sums[0].new_tensor([self.rows, self.columns])])
        if not all(torch.allclose(mine, other, 1e-9, 0) for other in _from_all_ranks(mine)):
            raise ValueError("the ranks hold different points: give every rank all of X and Y")
        return torch.distributed.get_rank(), torch.distributed.get_world_size()

    def __iter__(self) -> Iterator[tuple[slice, slice, Tensor]]:
        height, width = self._block_shape()
        # A strip of a symmetric table begins with its square on the diagonal.
        strips = [
            (i, range(i + height if self.symmetric else 0, self.columns, width))
            for i in range(0, self.rows, height)
        ]

        def places() -> Iterator[tuple[slice, slice]]:
            for i, starts in strips:
                rows = slice(i, i + height)
                if self.symmetric:
                    yield rows, rows
                yield from ((rows, slice(j, j + width)) for j in starts)

        total = sum(len(starts) + self.symmetric for _, starts in strips)
        shown = with_progress(places(), total, "distances", self.progress and self.rank == 0)
        for count, (rows, columns) in enumerate(shown):
            if count % self.ranks == self.rank:
                yield from self._at(rows, columns)

    def _block_shape(self) -> tuple[int, int]:
        """Square unless one side is short, with a strip for every rank."""
        cost = self.manifold.table_cost if self.table else math.prod(self.manifold.shape)
        pairs = block_length(self.xs, _SCRATCH, cost, *self.batch)
        height = max(math.isqrt(pairs), pairs // max(1, self.columns))
        if self.symmetric:
            height = min(height, max(math.isqrt(pairs // _STRIPS), self.rows // _STRIPS))
        height = max(1, min(height, -(-self.rows // self.ranks)))
        return height, max(1, pairs // height)

    def _at(self, rows: slice, columns: slice) -> Iterator[tuple[slice, slice, Tensor]]:
        block = self._compute(*_parts(self.manifold, self.xs, self.ys, rows, columns))
        if (given := self.given[0]) is not self.manifold:
            block = zero_at_equal(given, block, *_parts(*self.given, rows, columns))
        if self.symmetric and rows == columns:
            block = torch.minimum(block, block.mT)
            block.diagonal(0, -2, -1).mul_(0)  # NaN stays, for a point that is not finite
        elif self.symmetric:
            yield columns, rows, block.mT
        yield rows, columns, block

    def _compute(self, xs: Tensor, ys: Tensor) -> Tensor:
        if self.table:
            return self.table(xs, ys)
        arguments = (self.manifold, self.metric, xs, ys)
        # Recomputed in the backward pass, so that only one block is ever held.
        if self.with_gradients and not in_func_transform():
            return checkpoint(table, *arguments, use_reentrant=False)
        return table(*arguments)
