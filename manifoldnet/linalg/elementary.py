"""The factorisations in elementary operations and a fixed number of steps, which ONNX can hold.

Each function stands in for the primitive of the same name. Real matrices only; every step adds
nodes to the graph, so they suit few columns.
"""

import math

import torch
from torch import Tensor

MOST_COLUMNS = 32


def svd(a: Tensor, proper: bool) -> tuple[Tensor, Tensor, Tensor]:
    s, v = right_singular(a)
    # Dividing the columns of a v by s would fail where s is 0; their QR completes the basis.
    u, r = qr(a @ v)
    u = u * _sign(_diagonal(r)).unsqueeze(-2)
    if proper:
        # `qr` makes one reflection for each column.
        turn = _diagonal(qr(u @ v.mT)[1])
        determinant = _sign(-turn).prod(-1, keepdim=True)
        flip = torch.cat([torch.ones_like(s[..., 1:]), determinant], -1)
        u, s = u * flip.unsqueeze(-2), s * flip
    return s, v, u


def right_singular(a: Tensor) -> tuple[Tensor, Tensor]:
    """One-sided Jacobi. A round turns disjoint pairs of columns; all pairs meet in a sweep."""
    p = _columns(a)
    scale = _largest(a)
    # Row i holds column i of a v, then column i of v. An odd count gets a row of zeros.
    rows = torch.cat([a.mT / scale, _identity(p, a) + torch.zeros_like(a)], -1)
    half = (p + 1) // 2
    rows = torch.nn.functional.pad(rows, (0, 0, 0, 2 * half - p))
    following = torch.tensor(_next_round(half), device=a.device)
    for _ in range(_sweeps(p, a.dtype) * (2 * half - 1)):
        rows = _turned(rows, half, p).index_select(-2, following)
    rows = rows[..., :p, :]  # whole sweeps leave the rows in their first order
    squares, order = (rows[..., :p] * rows[..., :p]).sum(-1).topk(p)
    v = rows[..., p:].gather(-2, order.unsqueeze(-1).expand_as(a)).mT
    return squares.sqrt() * scale[..., 0], v


def svdvals(a: Tensor) -> Tensor:
    return right_singular(a)[0]


def qr(a: Tensor) -> tuple[Tensor, Tensor]:
    """Householder's, with a reflection for every column, even one of zeros."""
    n, p = a.shape[-2], _columns(a)
    scale = _largest(a)
    r, axes, mirrors = a / scale, _identity(n, a, p), []
    for k in range(p):
        axis = axes[:, k : k + 1]
        below = (torch.arange(n, device=a.device) >= k).to(a.dtype).unsqueeze(-1)
        column = r[..., k : k + 1] * below
        column = column / _largest(column)
        length = (column * column).sum(-2, keepdim=True).sqrt().clamp_min(1)
        normal = column + axis * (length * _sign(column[..., k : k + 1, :]))
        mirrors.append(normal * (2 / (normal * normal).sum(-2, keepdim=True)).sqrt())
        r = r - mirrors[-1] @ (mirrors[-1].mT @ r)
    q = axes
    for mirror in reversed(mirrors):
        q = q - mirror @ (mirror.mT @ q)
    return q, r[..., :p, :].triu() * scale


def cholesky(a: Tensor) -> Tensor:
    """Elimination on [A | I] leaves [Lᵀ | L⁻¹]."""
    n = _columns(a)
    rest = torch.cat([(a + a.mT) / 2, _identity(n, a) + torch.zeros_like(a)], -1)
    rows = []
    for k in range(n):
        row = rest[..., k : k + 1, :] / rest[..., k : k + 1, k : k + 1].sqrt()
        rest = rest - row[..., :n].mT * row
        rows.append(row)
    both = torch.cat(rows, -2)
    return torch.stack([both[..., :n].triu().mT, both[..., n:]], -3)


def _turned(rows: Tensor, half: int, p: int) -> Tensor:
    """Rows i and half + i, turned as little as makes their first p entries orthogonal."""
    upper, lower = rows.split(half, -2)
    x, y = upper[..., :p], lower[..., :p]
    gap, overlap = ((y - x) * (y + x)).sum(-1, keepdim=True), (x * y).sum(-1, keepdim=True) * 2
    # The floor keeps the tangent at 0 for a pair of zeros, and under 1 where squares underflow.
    floor = max(torch.finfo(rows.dtype).tiny ** 0.5, 1e-37)  # ONNX rounds constants to float32
    root = (gap * gap + overlap * overlap).sqrt() + floor
    tangent = overlap / (gap + torch.where(gap < 0, -root, root))
    turned = torch.cat([upper - tangent * lower, lower + tangent * upper], -2)
    length = (1 + tangent * tangent).sqrt()
    return turned / torch.cat([length, length], -2)


def _next_round(half: int) -> list[int]:
    """A round-robin tournament: the first row stays, and the others move round a ring."""
    ring = [*range(1, half), *range(2 * half - 1, half - 1, -1)]
    source = dict(zip(ring, [ring[-1], *ring[:-1]], strict=True))
    return [source.get(row, row) for row in range(2 * half)]


def _sweeps(p: int, dtype: torch.dtype) -> int:
    return p - 1 if p <= 1 else math.ceil(1.6 * math.log2(p)) + 2 + (dtype == torch.float64)


def _columns(a: Tensor) -> int:
    if a.is_complex() or a.shape[-1] > MOST_COLUMNS:
        raise ValueError(
            f"ONNX export factorises real matrices of up to {MOST_COLUMNS} columns, not "
            f"{a.dtype} ones of {a.shape[-1]}: use torch.export"
        )
    return int(a.shape[-1])


def _largest(a: Tensor) -> Tensor:
    largest = a.abs().amax((-2, -1), keepdim=True)
    return torch.where(largest == 0, 1, largest)


def _sign(a: Tensor) -> Tensor:
    return 1 - 2 * (a < 0).to(a.dtype)


def _diagonal(a: Tensor) -> Tensor:
    return (a * _identity(a.shape[-1], a)).sum(-1)


def _identity(n: int, like: Tensor, columns: int | None = None) -> Tensor:
    return torch.eye(n, columns or n, dtype=like.dtype, device=like.device)
