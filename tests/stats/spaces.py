"""The manifolds that every statistic is tried on, and samples of them."""

import pytest
import torch

import manifoldnet as mn
from tests.orthant import PositiveOrthant

MANIFOLDS = [
    mn.Euclidean(),
    mn.Sphere(3),
    mn.Grassmann(6, 2),
    mn.Grassmann(4, 2, complex=True),
    mn.SPD(2),
    mn.SO(3),
    mn.Product(mn.Sphere(2), mn.Grassmann(3, 1)),
    mn.Power(mn.Grassmann(3, 1), 2),
    mn.Power(PositiveOrthant(1), 2),
]
everywhere = pytest.mark.parametrize("M", MANIFOLDS, ids=repr)


def around(M, center, *batch, spread=0.3):
    """Points at a root-mean-square distance `spread` from `center`."""
    coords = torch.randn(*batch, M.dim, dtype=center.real.dtype).to(center.device)
    return M.exp(center, M.from_coords(center, coords * spread / M.dim**0.5))


def cloud(M, *batch, spread=0.3, dtype=torch.float64, device="cpu"):
    return around(M, M.random(dtype=dtype).to(device), *batch, spread=spread)


def blobs(M, count=12, dtype=torch.float64, device="cpu"):
    """Three tight clusters along a geodesic, and their labels."""
    x = M.random(dtype=dtype).to(device)
    direction = M.from_coords(x, x.real.new_ones(M.dim) / M.dim**0.5)
    centers = [M.exp(x, t * direction) for t in (-0.6, 0.0, 0.6)]
    points = torch.cat([around(M, center, count, spread=0.05) for center in centers])
    return points, torch.arange(3).repeat_interleave(count).numpy()


def plane(a, b):
    """The plane of R⁴ at principal angles a and b to that of the first two axes."""
    a, b = torch.tensor([a, b], dtype=torch.float64)
    return torch.tensor([[a.cos(), 0], [0, b.cos()], [a.sin(), 0], [0, b.sin()]])
