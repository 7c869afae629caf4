"""A few directions that hold a whole family of subspaces, so that later work need not grow with n.

Finding them takes four passes over the frames, and memory for a few copies of the result.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_length
from manifoldnet._core.seeding import host_noise
from manifoldnet.linalg import matmul, widen
from manifoldnet.linalg.factor import lapack_eigh
from manifoldnet.manifolds import Grassmann

_FOLDS = 5
_SPARE = 16  # directions searched beyond those wanted
_NEGLIGIBLE = 1e-13  # a squared singular value, relative to the largest


class Span(NamedTuple):
    """Orthonormal directions `basis` (n, r) in the inner product of `manifold`, strongest first.

    `shares` (r,) is the mean squared length of a sample along each direction. `missed[k]`, for k
    from 0 to r, is the mean length of what the first k directions leave of a sample that had no
    part in finding them: for orthonormal frames, a chordal distance.
    """

    manifold: Grassmann
    basis: Tensor
    shares: Tensor
    missed: Tensor

    @property
    def size(self) -> int:
        """The number of directions, r."""
        return self.basis.shape[-1]

    def first(self, size: int) -> "Span":
        """The span of the strongest `size` directions."""
        basis = self.basis[:, :size].contiguous()
        return Span(self.manifold, basis, self.shares[:size], self.missed[: size + 1])

    def reduce(self, frames: Tensor) -> Tensor:
        """Columns (..., n, k) to the coordinates (..., r, k) of their projections on the span."""
        return reduce_frames(self.manifold, self.basis, frames)

    def lift(self, coordinates: Tensor) -> Tensor:
        """Coordinates (..., r, k) to columns (..., n, k); orthonormal ones stay orthonormal."""
        return lift_frames(self.basis, coordinates)


def reduce_frames(manifold: Grassmann, basis: Tensor, frames: Tensor) -> Tensor:
    """basisᴴ M frames, for `basis` (n, r) and `frames` (..., n, k), without copying the frames."""
    dual = manifold.weighted(basis).mH
    dtype = torch.promote_types(basis.dtype, frames.dtype)
    return matmul(dual.to(dtype), frames.to(dtype))


def lift_frames(basis: Tensor, coordinates: Tensor) -> Tensor:
    """`basis` (n, r) times `coordinates` (..., r, k)."""
    dtype = torch.promote_types(basis.dtype, coordinates.dtype)
    return matmul(basis.to(dtype), coordinates.to(dtype))


@torch.no_grad()
def find_span(
    manifold: Grassmann,
    frames: Tensor,
    size: int | None = None,
    weights: Tensor | None = None,
    tol: float = 1e-4,
    max_size: int | None = None,
) -> Span:
    """The leading left singular vectors of all `frames` side by side. The result is repeatable.

    Args:
        manifold: Gives the inner product.
        frames: Frames or raw snapshots, (N, n, k).
        size: How many directions to keep, if the frames have so many. By default, the fewest that
            miss held-out samples by at most `tol` of their length, or by at most a tenth more than
            `max_size` directions do; but at least p.
        weights: A factor for each column, (N, k), such as its singular value.
        tol: See `size`.
        max_size: By default 256 or 4p, whichever is more, and at most 3/4 of the N k columns.
    """
    if frames.ndim != 3 or frames.shape[1] != manifold.n or not frames.numel():
        raise ValueError(
            f"frames have shape {tuple(frames.shape)}, but for {manifold} they must be "
            f"(N, {manifold.n}, k) with at least one column"
        )
    count, n, k = frames.shape
    if weights is not None and weights.shape != (count, k):
        raise ValueError(f"weights have shape {tuple(weights.shape)}: give ({count}, {k})")
    if size is not None and not 1 <= size <= n:
        raise ValueError(f"size is {size}, but must be from 1 to {n}")
    p = manifold.p
    most = size or max_size or max(p, min(max(256, 4 * p), 3 * count * k // 4))
    basis = _range(manifold, frames, weights, min(most + _SPARE, n + _SPARE, count * k))
    coordinates, lengths2 = _coordinates(manifold, frames, weights, basis)
    shares, turn = lapack_eigh(coordinates.mT @ coordinates.conj() / count)
    missed = _held_out(coordinates.unflatten(0, (count, k)), lengths2)[: most + 1]
    if size is None:
        enough = missed <= torch.maximum(1.1 * missed[-1], tol * missed[0])
        size = max(p, int(enough.int().argmax()))
    basis = (basis @ turn[:, :size]).to(frames.dtype)
    return Span(manifold, basis, shares[:size].clamp_min(0), missed[: size + 1])


def _blocks(frames: Tensor, weights: Tensor | None) -> Iterator[Tensor]:
    """The weighted columns of a few samples at a time, side by side."""
    _, n, k = frames.shape
    length = max(block_length(frames, n, k), 96 // k)  # narrower products are slow
    for first in range(0, len(frames), length):
        part = slice(first, first + length)
        block = frames[part].transpose(0, 1).flatten(1)
        yield block if weights is None else block * weights[part].flatten().to(block)


def _combined(frames: Tensor, weights: Tensor | None, mixtures: Tensor) -> Tensor:
    """All the columns side by side, times `mixtures` (N k, width)."""
    total, first = mixtures.new_zeros(frames.shape[1], mixtures.shape[1]), 0
    for block in _blocks(frames, weights):
        total.addmm_(block, mixtures[first : first + block.shape[1]])
        first += block.shape[1]
    return total


def _coordinates(
    manifold: Grassmann, frames: Tensor, weights: Tensor | None, basis: Tensor
) -> tuple[Tensor, Tensor]:
    """The products of each column with `basis`, (N k, width), and each sample's squared length."""
    products, lengths2 = [], []
    for block in _blocks(frames, weights):
        block = block.to(basis.dtype)
        dual = manifold.weighted(block)
        products.append((basis.mH @ dual).mT)
        lengths2.append(torch.linalg.vecdot(block, dual, dim=0).real)
    return torch.cat(products), torch.cat(lengths2).view(len(frames), -1).sum(1)


def _range(manifold: Grassmann, frames: Tensor, weights: Tensor | None, width: int) -> Tensor:
    """At most `width` orthonormal directions, by a randomised range finder with one power step."""
    count, _, k = frames.shape
    mixtures = host_noise((count * k, width), frames)
    if width < min(count * k, manifold.n + _SPARE):
        products, _ = _coordinates(manifold, frames, weights, _combined(frames, weights, mixtures))
        mixtures = torch.linalg.qr(products.conj()).Q
    basis = widen(_combined(frames, weights, mixtures))
    for _ in range(2):  # the first round leaves the weakest directions only roughly orthonormal
        overlaps = basis.mH @ manifold.weighted(basis)
        if not (overlaps.isfinite().all() and overlaps.any()):
            raise ValueError("frames and weights must be finite, and not all zero")
        values, turn = lapack_eigh(overlaps)
        kept = values > _NEGLIGIBLE * values[0]
        basis = basis @ (turn[:, kept] * values[kept].rsqrt())
    return basis


def _held_out(coordinates: Tensor, lengths2: Tensor) -> Tensor:
    """`Span.missed` by cross-validation, from each column's coordinates (N, k, width)."""
    folds = min(_FOLDS, len(coordinates))
    parts = [coordinates[fold::folds].flatten(0, 1) for fold in range(folds)]
    scatters = torch.stack([part.mT @ part.conj() for part in parts])
    total = lengths2.new_zeros(coordinates.shape[-1])
    for fold in range(folds):
        values, turn = lapack_eigh(scatters.sum(0) - (scatters[fold] if folds > 1 else 0))
        turn = turn * (values > _NEGLIGIBLE * values[0])  # the other folds lack these directions
        held = (coordinates[fold::folds] @ turn.conj()).abs().square().sum(1).cumsum(1)
        total += (lengths2[fold::folds, None] - held).clamp_min(0).sqrt().sum(0)
    return torch.cat([lengths2.sqrt().sum(0, keepdim=True), total]) / len(coordinates)
