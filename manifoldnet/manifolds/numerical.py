"""What `Manifold` finds out from the maps alone, where a subclass gives no closed form."""

import math

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.seeding import host_noise
from manifoldnet.linalg import cholesky, matmul, widen
from manifoldnet.manifolds.protocol import Geometry

_MOST_ENTRIES = 256
_STEP = 1e-4


def tangent_basis(manifold: Geometry, x: Tensor) -> Tensor:
    """An orthonormal basis (..., dim, *shape): fixed generic tangents, orthonormalised."""
    if math.prod(manifold.shape) > _MOST_ENTRIES:
        raise ValueError(
            f"the default tangent basis serves points of up to {_MOST_ENTRIES} numbers: "
            f"define to_coords and from_coords for {manifold}"
        )
    axis, size = manifold.sample_axis, math.prod(manifold.shape)
    # Fixed, so that the basis is the same in every process, and smooth almost everywhere.
    x = x.unsqueeze(axis)
    basis = manifold.to_tangent(x, host_noise((manifold.dim, *manifold.shape), x))
    for _ in range(2):  # the second pass restores what conditioning cost the first
        products = manifold.inner(
            x.unsqueeze(axis), basis.unsqueeze(axis), basis.unsqueeze(axis - 1)
        )
        flat = basis.reshape(*products.shape[:-1], size)
        flat = matmul(cholesky(products)[1].to(x), flat)
        basis = manifold.to_tangent(x, flat.reshape(basis.shape))
    return basis


def log_volume(manifold: Geometry, x: Tensor, v: Tensor, unit: Tensor | None = None) -> Tensor:
    """By 2 dim maps there and back for each item. Steps are small beside `unit` (...), or 1."""
    if manifold.dim > _MOST_ENTRIES:
        raise ValueError(
            f"{manifold} has {manifold.dim} dimensions, and a density against its volume is found "
            f"numerically for at most {_MOST_ENTRIES}: pass measure='tangent'"
        )
    axes = widen(torch.eye(manifold.dim, dtype=v.real.dtype, device=v.device))

    def block(x: Tensor, v: Tensor, unit: Tensor) -> Tensor:
        x, v, step = widen(x).unsqueeze(1), widen(v).unsqueeze(1), _STEP * widen(unit)
        steps, y = manifold.from_coords(x, step * axes), manifold.exp(x, v)
        ahead, behind = (manifold.log(y, manifold.exp(x, w)) for w in (v + steps, v - steps))
        jacobian = manifold.to_coords(y, ahead - behind) / (2 * step)
        return torch.linalg.slogdet(jacobian).logabsdet

    x, v = torch.broadcast_tensors(x, v)
    batch = v.shape[: v.ndim - len(manifold.shape)]
    rows = (t.reshape(batch.numel(), *manifold.shape) for t in (x, v))
    units = (axes.new_ones(()) if unit is None else unit).expand(batch).reshape(-1, 1, 1)
    cost = 8 * manifold.dim * math.prod(manifold.shape)
    return in_blocks(block, cost, *rows, units).reshape(batch).to(v.real.dtype)


def cut_locus_share(manifold: Geometry, x: Tensor, y: Tensor) -> Tensor:
    """From the way back after going twice as far. It is exact on spheres, and 0 short of half."""
    v = 2 * manifold.log(x, y)
    out, back = manifold.norm(x, v), manifold.dist(x, manifold.exp(x, v))
    is_shortcut = back < 0.99 * out - torch.finfo(out.dtype).eps ** 0.5
    return torch.where(is_shortcut, out / (out + back), 0)
