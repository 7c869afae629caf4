"""One block of all-pairs distances: by broadcasting, from chords, or from one product."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet._ops.precision import rounds_products, widen_if_extreme
from manifoldnet._ops.rule import transformed
from manifoldnet.linalg import widen
from manifoldnet.linalg.chords import STRAIGHT, chord_table, suits_chords
from manifoldnet.manifolds.protocol import Geometry

Metric = Callable[[Tensor, Tensor], Tensor]


def table(manifold: Geometry, metric: Metric, xs: Tensor, ys: Tensor) -> Tensor:
    """`metric` on all pairs at once, by broadcasting."""
    axis = manifold.sample_axis
    return metric(xs.unsqueeze(axis), ys.unsqueeze(axis - 1))


def refined_table(
    manifold: Geometry,
    rough: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    xs: Tensor,
    ys: Tensor,
    metric: Metric | None = None,
) -> Tensor:
    """Distances from inner products, recomputed by `metric` or `dist` where those lose digits.

    `rough(xs, ys)` returns the distances and a mask of such pairs. Where they are many, as in a
    tight cluster, products in double precision are the cheaper repair.
    """
    single = xs.real.dtype == torch.float32 and not xs.is_mps
    if not rounds_products(xs):
        out, doubtful = rough(xs, ys)
        pairs = _places(doubtful)
        # A block against itself always has its diagonal to repair.
        if not single or len(pairs[0]) <= out.numel() // 32 + out.shape[-1]:
            return _repair(metric or manifold.dist, manifold.shape, out, pairs, xs, ys)
    return rough(manifold.project(widen(xs)), manifold.project(widen(ys)))[0].float()


def flat_table(xs: Tensor, ys: Tensor) -> Tensor:
    """The straight distances between the vectors xs (..., N, n) and ys (..., M, n)."""
    return _flat_table(*widen_if_extreme(xs, ys)).to(xs.dtype)


def _flat_table(xs: Tensor, ys: Tensor) -> Tensor:
    if suits_chords(xs):
        return chord_table(xs, ys, STRAIGHT)
    a, b = widen(xs), widen(ys)
    center = a.nanmean(-2, keepdim=True).nan_to_num(0, 0, 0)
    a, b = a - center, b - center
    aa, bb = a.square().sum(-1, keepdim=True), b.square().sum(-1, keepdim=True)
    left = torch.cat([-2 * a, aa, torch.ones_like(aa)], -1)
    squares = (left @ torch.cat([b, torch.ones_like(bb), bb], -1).mT).to(xs.dtype)
    # What is left of |a|² + |b|² - 2⟨a, b⟩ has enough digits unless it is this small a share.
    share = 1e-8 if a.dtype != xs.dtype else 1e-2
    pairs = _places(squares <= (share * aa).to(xs.dtype))
    return _repair(_straight, xs.shape[-1:], squares.sqrt_(), pairs, xs, ys)


def zero_at_equal(manifold: Geometry, out: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """Distances between images of xs and ys, with 0 for equal points: a map may round apart."""
    near = torch.finfo(out.dtype).eps ** (1 / 3)
    if not out.numel() or out.amin() >= near:
        return out

    def equal(x: Tensor, y: Tensor) -> Tensor:
        return manifold.flat_entries(x == y).all(-1)

    close = out < near
    return out.masked_fill(_repair(equal, manifold.shape, close, _places(close), xs, ys), 0)


def angles_from_cosines(cosines: Tensor, terms: int) -> tuple[Tensor, Tensor]:
    """The angles, and which of them have lost digits. The cosines are overwritten."""
    # A cosine rounded by δ, which grows with the length of its sum, moves the angle by δ / sin θ.
    sine = min(0.7, 0.12 + math.sqrt(terms) / 300) * (1 if cosines.dtype == torch.float32 else 0.1)
    limit = math.sqrt(1 - sine**2)
    if cosines.is_cpu:  # NumPy compares several times faster
        numbers = cosines.detach().numpy()
        doubtful = torch.from_numpy((numbers > limit) | (numbers < -limit))
    else:
        doubtful = cosines.abs() > limit
    return cosines.clamp_(-1, 1).acos_(), doubtful


def _straight(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.vector_norm(a - b, dim=-1)


def _places(mask: Tensor) -> tuple[Tensor, ...]:
    """The indices of the true entries; NumPy scans a sparse mask many times faster than torch."""
    if not mask.is_cpu or transformed():
        return mask.nonzero(as_tuple=True)
    found = np.unravel_index(np.flatnonzero(mask.numpy()), mask.shape)
    return tuple(torch.from_numpy(index) for index in found)


def _repair(
    metric: Metric,
    shape: tuple[int, ...],
    out: Tensor,
    pairs: tuple[Tensor, ...],
    xs: Tensor,
    ys: Tensor,
) -> Tensor:
    def exact(*places: Tensor) -> Tensor:
        *batch, i, j = places
        rows = xs.expand(*out.shape[:-1], *shape)
        columns = ys.expand(*out.shape[:-2], out.shape[-1], *shape)
        return metric(rows[(*batch, i)], columns[(*batch, j)])

    if len(pairs[0]):
        out[pairs] = in_blocks(exact, 4 * math.prod(shape), *pairs)
    return out
