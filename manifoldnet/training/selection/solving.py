"""Fit a head at once, with no training loop, to samples that fit in memory."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.data.stream import blocks, spread_over
from manifoldnet.manifolds import Grassmann, Manifold
from manifoldnet.nn import Head

_MOST_NUMBERS = 1 << 27
_MOST_COLUMNS = 4096
_GRAM_NUMBERS = 1 << 24


def solve(
    head: Head,
    samples: Samples,
    features: Callable[[Tensor], Tensor],
    targets: Callable[[Tensor], Tensor] = lambda points: points,
    effort: float = 1.0,
) -> None:
    """Of over 512 MB of samples, a random part serves. The functions make what `head` reads."""
    numbers = math.prod(samples.inputs.shape[1:]) + math.prod(head.manifold.shape)
    samples = samples.subset(spread_over(len(samples), 64 + _MOST_NUMBERS // numbers))
    with torch.no_grad():
        values = torch.cat(
            [features(samples.inputs[part]) for part in blocks(samples.inputs.shape)]
        )
    points, snapshots, weights = samples.targets(), _snapshots(samples), None
    if snapshots is not None:
        weights = torch.stack(
            [
                (each.mH @ head.manifold.weighted(frame.to(each))).norm(dim=0)  # type: ignore[attr-defined]
                for each, frame in zip(snapshots, points, strict=True)
            ]
        )
    head.solve(values, targets(points), weights, snapshots, samples.units, effort)


def _snapshots(samples: Samples) -> Tensor | None:
    if samples.snapshots is None or samples.snapshots.shape.numel() > _MOST_NUMBERS:
        return None
    return samples.snapshots[:]


def smaller_twin(manifold: Manifold, samples: Samples) -> tuple[Manifold, Samples]:
    """Tall frames in coordinates of their joint span, which keep every distance; or as they are."""
    snapshots = _snapshots(samples) if isinstance(manifold, Grassmann) else None
    columns = len(samples) * (manifold.shape[-1] if snapshots is None else snapshots.shape[-1])
    if not isinstance(manifold, Grassmann) or columns > min(_MOST_COLUMNS, manifold.n // 2):
        return manifold, samples
    frames = samples.targets() if snapshots is None else snapshots
    wide, rows = torch.promote_types(frames.dtype, torch.float64), []
    length, widened = max(1, _GRAM_NUMBERS // frames[0].numel()), frames[0].to(wide, copy=True)
    for first in range(0, len(frames), length):  # the lower triangle is all that eigh reads
        part = frames[first : first + length].mT.to(wide, memory_format=torch.contiguous_format)
        dual = manifold.weighted(part.flatten(0, 1).mT).mH
        row = torch.cat([dual @ widened.copy_(other) for other in frames[: first + length]], 1)
        rows.append(torch.nn.functional.pad(row, (0, columns - row.shape[1])))
    values, vectors = torch.linalg.eigh(torch.cat(rows))
    size = max(manifold.p + 1, int((values > 1e-14 * values[-1]).sum()))
    small = (vectors * values.clamp_min(0).sqrt())[:, -size:].mH
    small = small.unflatten(1, (len(frames), -1)).transpose(0, 1)
    points = torch.linalg.svd(small, full_matrices=False).U[..., : manifold.p]
    twin = replace(
        samples,
        points=points.to(samples.points[:1].dtype),
        point_index=torch.arange(len(samples)),
        snapshots=None if snapshots is None else small.contiguous(),
    )
    return Grassmann(size, manifold.p, manifold.is_complex), twin
