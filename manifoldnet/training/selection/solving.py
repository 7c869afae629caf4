"""Fit a head at once, with no training loop, to samples that fit in memory."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.data.stream import blocks, spread_over
from manifoldnet.manifolds import Grassmann, Manifold
from manifoldnet.nn import Head

_MOST_NUMBERS, _MOST_SNAPSHOT_NUMBERS = 1 << 28, 1 << 27
_MOST_COLUMNS = 4096
_GRAM_NUMBERS = 1 << 24
_WEAKEST = 1e-5  # of a mode beside the strongest, that a Gram matrix still holds to six digits


def solve(
    head: Head,
    samples: Samples,
    features: Callable[[Tensor], Tensor],
    targets: Callable[[Tensor], Tensor] = lambda points: points,
    effort: float = 1.0,
) -> None:
    """The two functions make what `head` reads of inputs and of points."""
    samples = samples.subset(spread_over(len(samples), most_solved(samples)))
    with torch.no_grad():
        values = torch.cat(
            [features(samples.inputs[part]) for part in blocks(samples.inputs.shape)]
        )
    points, weights = samples.targets(), None
    if samples.snapshots is not None:
        weighted = head.manifold.weighted  # type: ignore[attr-defined]
        pairs = ((samples.snapshots[row], frame) for row, frame in enumerate(points))
        weights = torch.stack([(s.mH @ weighted(u.to(s))).norm(dim=0) for s, u in pairs])
    head.solve(values, targets(points), weights, _snapshots(samples), samples.units, effort)


def most_solved(samples: Samples) -> int:
    """How many such samples `solve` takes: 1 GB or so."""
    numbers = samples.inputs.shape[1:].numel() + samples.points.shape[1:].numel()
    return min(len(samples), 64 + _MOST_NUMBERS // numbers)


def _snapshots(samples: Samples) -> Tensor | None:
    if samples.snapshots is None or samples.snapshots.shape.numel() > _MOST_SNAPSHOT_NUMBERS:
        return None
    return samples.snapshots[:]


def smaller_twin(
    manifold: Manifold, samples: Samples
) -> tuple[Manifold, Samples, Callable[[Tensor], Tensor]]:
    """Tall frames in coordinates of their joint span, which keep every distance, and the way back.

    They stay as they are if a fit to the twin would not be the fit to them.
    """
    given = samples.points if samples.snapshots is None else samples.snapshots
    columns = len(samples) * given.shape[-1]
    if not isinstance(manifold, Grassmann) or columns > min(_MOST_COLUMNS, manifold.n // 2):
        return manifold, samples, torch.clone
    frames = samples.targets() if samples.snapshots is None else _snapshots(samples)
    if frames is None or most_solved(samples) < len(samples):
        return manifold, samples, torch.clone
    gram = _gram(manifold, frames)
    # Each sample at its own size, or a faint one would be lost beside the others.
    sizes = gram.diagonal().real.view(len(frames), -1).sum(1).sqrt()
    each = sizes.repeat_interleave(frames.shape[-1])
    values, vectors = torch.linalg.eigh(gram / each / each[:, None])
    size = max(manifold.p + 1, int((values > 1e-15 * values[-1]).sum()))
    small = (vectors * values.clamp_min(0).sqrt())[:, -size:].mH * each
    small = small.unflatten(1, (len(frames), -1)).transpose(0, 1)
    modes, strengths, _ = torch.linalg.svd(small, full_matrices=False)
    if (strengths[:, manifold.p - 1] < _WEAKEST * strengths[:, 0]).any():
        return manifold, samples, torch.clone
    twin = replace(
        samples,
        points=modes[..., : manifold.p].to(samples.points[:1].dtype),
        point_index=torch.arange(len(samples)),
        snapshots=None if samples.snapshots is None else small.contiguous(),
    )
    mixing = (vectors * values.clamp_min(1e-15 * values[-1]).rsqrt())[:, -size:] / each[:, None]

    def full_size(points: Tensor) -> Tensor:
        shares = (mixing @ points.to(mixing)).unflatten(1, (len(frames), -1)).unbind(1)
        total = mixing.new_zeros(len(points), manifold.n, points.shape[-1])
        for frame, share in zip(frames, shares, strict=True):
            total += frame.to(share) @ share
        return total.to(points.dtype)

    return Grassmann(size, manifold.p, manifold.is_complex), twin, full_size


def _gram(manifold: Grassmann, frames: Tensor) -> Tensor:
    """The lower triangle of the products of all columns, in double precision."""
    wide, rows = torch.promote_types(frames.dtype, torch.float64), []
    length, widened = max(1, _GRAM_NUMBERS // frames[0].numel()), frames[0].to(wide, copy=True)
    for first in range(0, len(frames), length):
        part = frames[first : first + length].mT.to(wide, memory_format=torch.contiguous_format)
        dual = manifold.weighted(part.flatten(0, 1).mT).mH
        row = torch.cat([dual @ widened.copy_(other) for other in frames[: first + length]], 1)
        rows.append(
            torch.nn.functional.pad(row, (0, len(frames) * frames.shape[-1] - row.shape[1]))
        )
    return torch.cat(rows)
