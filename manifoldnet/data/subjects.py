"""Images grouped by subject, and the subspaces that they span."""

import torch
from torch import Tensor

from manifoldnet._core.dtypes import at_least_single

Subjects = dict[str, Tensor]
"""A dict from each subject's name to its grey images, `(count, height, width)`."""

MAX_PIXELS = 2**30  # 4 GiB of float32: 1.3 million images at 28 x 28
_MAX_GRAM = 1024


def require_room(images: int, height: int, width: int) -> None:
    """Refuse a data set that is too large to hold, before any of it is made."""
    if images * height * width > MAX_PIXELS:
        raise ValueError(
            f"{images:,} images of {height} x {width} exceed the limit of {MAX_PIXELS:,} pixels: "
            "choose a smaller size or fewer subjects"
        )


def illumination_subspace(images: Tensor, rank: int, name: str = "the subject") -> Tensor:
    """The subspace that best fits a subject's images: their leading singular vectors.

    The images are not centred. It is an error if they span fewer than `rank` dimensions. Over 1,024
    images are decomposed by a seeded randomised SVD.

    Args:
        images: The images, `(count, ...)`. Each is flattened row by row.
        rank: The dimension of the subspace.
        name: What an error message calls the subject.

    Returns:
        An orthonormal basis `(pixels, rank)`, with the strongest direction first.

    Examples:
        >>> images = torch.tensor([[3.0, 4.0], [6.0, 8.0]])
        >>> mn.data.illumination_subspace(images, rank=1).abs()
        tensor([[0.6000],
                [0.8000]])
    """
    rows = at_least_single(torch.as_tensor(images).flatten(1))
    if not len(rows) or not rows.isfinite().all():
        raise ValueError(f"{name} has no images, or NaN or infinity in them: give finite ones")
    values, vectors = _leading_singular_pairs(rows, rank)
    found = int((values > 1e-5 * values[0]).sum())
    if found < rank:
        raise ValueError(
            f"the {len(rows)} images of {name} span only {found} dimensions, but rank is {rank}: "
            "add images under other lights, or lower the rank"
        )
    return vectors.to(rows.dtype)


def _leading_singular_pairs(rows: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    if len(rows) <= _MAX_GRAM:
        rows = rows.double()
        squares, left = torch.linalg.eigh(rows @ rows.T)
        values = squares.flip(0)[:rank].clamp(min=0).sqrt()
        return values, rows.T @ (left.flip(1)[:, :rank] / values)
    with torch.random.fork_rng(devices=[]):  # subspace iteration: linear in both sizes
        torch.default_generator.manual_seed(0)
        _, values, vectors = torch.svd_lowrank(rows, q=min(2 * rank + 20, *rows.shape), niter=8)
    return values[:rank], vectors[:, :rank]


def match_signs(bases: Tensor, reference: Tensor) -> Tensor:
    """Flip each column of `bases` (..., n, p) that points away from that column of `reference`."""
    return torch.where((bases * reference).sum(-2, keepdim=True) < 0, -bases, bases)
