"""The principal axes of the data: the span that a search can be reduced to."""

from dataclasses import dataclass

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_length

MAX_RANK = 16_384
_NEGLIGIBLE = 1e-12  # a share of the largest variance


@dataclass(frozen=True)
class Spectrum:
    """Orthonormal `axes` (n, r) by falling variance, and the data's `scores` (N, r) along them.

    All are float64, because the discriminant divides by variances far below the largest.
    """

    mean: Tensor
    axes: Tensor
    variances: Tensor
    scores: Tensor

    @staticmethod
    def of(rows: Tensor, least: int = 1) -> "Spectrum":
        """From the smaller Gram matrix. Axes of no variance are added until there are `least`."""
        count, n = rows.shape
        if min(count, n) > MAX_RANK:
            raise ValueError(
                f"{count:,} items of {n:,} features exceed the limit of {MAX_RANK:,} on the "
                "smaller number: shrink the images, or train an OCAModule on mini-batches"
            )
        chunks = rows.split(block_length(rows, n))
        mean = torch.stack([chunk.double().sum(0) for chunk in chunks]).sum(0) / count
        if count < n:
            centered = rows - mean
            squares, left = _leading_eigenpairs(centered @ centered.T)
            axes, scores = centered.T @ (left / squares.sqrt()), left * squares.sqrt()
        else:
            scatter = mean.new_zeros(n, n)
            for chunk in chunks:
                centered = chunk - mean
                scatter.addmm_(centered.T, centered)
            squares, axes = _leading_eigenpairs(scatter)
            scores = centered_product(rows, mean, axes, torch.float64)
        spectrum = Spectrum(mean, axes, squares / count, scores)
        if len(squares) >= least:
            return spectrum
        return spectrum.including(torch.eye(n, least).to(axes))

    def including(self, vectors: Tensor) -> "Spectrum":
        """With further axes, of no variance, so that the span holds `vectors` (n, k) too."""
        rest = torch.nn.functional.normalize(vectors.double(), dim=0)
        for _ in range(2):  # the second pass removes what the first one's rounding left
            rest = rest - self.axes @ (self.axes.T @ rest)
        left, lengths, _ = torch.linalg.svd(rest, full_matrices=False)
        extra = left[:, lengths > 1e-5]
        variances, scores = (
            torch.nn.functional.pad(a, (0, extra.shape[1])) for a in (self.variances, self.scores)
        )
        return Spectrum(self.mean, torch.cat([self.axes, extra], 1), variances, scores)


def centered_product(
    rows: Tensor, mean: Tensor | int, matrix: Tensor, dtype: torch.dtype
) -> Tensor:
    """(rows - mean) @ matrix in the precision of `matrix`, without a wide copy of all the rows."""
    out = rows.new_empty(len(rows), matrix.shape[1], dtype=dtype)
    step = block_length(rows, rows.shape[1])
    for chunk, place in zip(rows.split(step), out.split(step), strict=True):
        place.copy_((chunk.to(matrix.dtype) - mean) @ matrix)
    return out


def _leading_eigenpairs(gram: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(gram)
    kept = values > _NEGLIGIBLE * values[-1]
    return values[kept].flip(0), vectors[:, kept].flip(1)
