"""The batched formulas in plain torch, as a careful user writes them by hand.

`driver` picks the cuSOLVER method of the SVD on CUDA; or, as GRAM, the formulas of `gram`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from experiments.benchmarks import gram
from experiments.benchmarks.inputs import horizontal

GRAM = "gram"


def thin_svd(a: Tensor, driver: str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    if driver != GRAM:
        return torch.linalg.svd(a, full_matrices=False, driver=driver)
    squares, v = torch.linalg.eigh(a.mH @ a)
    s = squares.clamp_min(1e-30).sqrt()
    return a @ (v / s.unsqueeze(-2)), s, v.mH


def grassmann_exp(x: Tensor, h: Tensor, driver: str | None = None) -> Tensor:
    if driver == GRAM:
        return gram.exp(x, h)
    u, s, vt = thin_svd(h, driver)
    s = s.unsqueeze(-1)
    return x @ (vt.mH @ (s.cos() * vt)) + u @ (s.sin() * vt)


def grassmann_log(x: Tensor, y: Tensor, driver: str | None = None) -> Tensor:
    if driver == GRAM:
        return gram.log(x, y)
    slope = y @ torch.linalg.inv(x.mH @ y) - x
    u, s, vt = thin_svd(slope, driver)
    return u @ (s.atan().unsqueeze(-1) * vt)


def angles(overlap: Tensor, driver: str | None = None) -> Tensor:
    if driver == GRAM:
        return gram.angles(overlap)
    # Clamped below 1, where the gradient of acos is infinite.
    limit = 1 - torch.finfo(overlap.dtype).eps
    return torch.linalg.svdvals(overlap, driver=driver).clamp_max(limit).acos()


def grassmann_dist(x: Tensor, y: Tensor, driver: str | None = None) -> Tensor:
    return angles(x.mH @ y, driver).norm(dim=-1)


def grassmann_loss(x: Tensor, y: Tensor, driver: str | None = None) -> Tensor:
    return angles(x.mT @ y, driver).square().sum(-1).mean()


def grassmann_all_pairs(frames: Tensor, driver: str | None = None) -> Tensor:
    """Only one triangle is factorised."""
    count = len(frames)
    i, j = torch.triu_indices(count, count, 1, device=frames.device)
    out = frames.new_zeros(count, count)
    overlaps = torch.einsum("inp,jnq->ijpq", frames, frames)[i, j]
    out[i, j] = out[j, i] = angles(overlaps, driver).norm(dim=-1)
    return out


def grassmann_transport(x: Tensor, y: Tensor, v: Tensor, driver: str | None = None) -> Tensor:
    """Edelman, Arias and Smith's formula, then the turn to the frame y."""
    slope = y @ torch.linalg.inv(x.mT @ y) - x
    u, s, vt = thin_svd(slope, driver)
    t, along = s.atan().unsqueeze(-1), u.mT @ v
    moved = v - x @ (vt.mT @ (t.sin() * along)) + u @ ((t.cos() - 1) * along)
    return moved @ (vt.mT @ (vt @ (x.mT @ y) / t.cos()))


def grassmann_mean(frames: Tensor, tol: float, driver: str | None = None) -> Tensor:
    return karcher_flow(
        frames[0],
        lambda x: horizontal(x, grassmann_log(x, frames, driver).mean(0)),
        lambda x, h: grassmann_exp(x, h, driver),
        lambda x, h: h.norm(),
        tol,
    )


def karcher_flow(
    x: Tensor,
    mean_log: Callable[[Tensor], Tensor],
    exp: Callable[[Tensor, Tensor], Tensor],
    norm: Callable[[Tensor, Tensor], Tensor],
    tol: float,
) -> Tensor:
    for _ in range(50):
        step = mean_log(x)
        if norm(x, step) <= tol:
            return x
        x = exp(x, step)
    raise RuntimeError("no convergence in 50 steps")


def stiefel_exp(x: Tensor, v: Tensor) -> Tensor:
    """For the canonical metric, after Edelman, Arias and Smith."""
    p, spin = x.shape[-1], x.mT @ v
    q, r = torch.linalg.qr(v - x @ spin)
    system = torch.cat([torch.cat([spin, -r.mT], -1), torch.cat([r, torch.zeros_like(r)], -1)], -2)
    flow = torch.linalg.matrix_exp(system)
    return x @ flow[..., :p, :p] + q @ flow[..., p:, :p]


def polar(a: Tensor, driver: str | None = None) -> Tensor:
    if driver == GRAM:
        return gram.polar(a)
    u, _, vt = thin_svd(a, driver)
    return u @ vt
