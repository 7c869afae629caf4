"""No product of geometry is left to TF32 or autocast, forward or backward."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import manifoldnet as mn
from manifoldnet.distributions import Bingham, TangentNormal, VonMisesFisher
from tests.orthant import PositiveOrthant

PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot"}


class NoNarrowProducts(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in PRODUCTS:
            assert args[0].dtype in (torch.float64, torch.complex128), func
        return func(*args, **kwargs or {})


@pytest.fixture
def reduced():
    torch.set_float32_matmul_precision("medium")
    try:
        with mn.linalg.use_kernels(False), torch.autocast("cpu"), NoNarrowProducts():
            yield
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    "M",
    [
        PositiveOrthant(),
        mn.Euclidean(40),
        mn.Sphere(40),
        mn.Grassmann(4, 2),
        mn.Stiefel(3, 2),
        mn.SO(4),
        mn.SE3(),
        mn.SPD(2),
        mn.Kendall(4),
        mn.BoneLengths([-1, 0, 1], [0, 1, 2]),
    ],
    ids=repr,
)
def test_normal_laws_and_the_maps_under_them(M, reduced):
    loc, root = M.random(), (0.1 * torch.eye(M.dim)).requires_grad_()
    for spread in ({"covariance": root * root}, {"scale": 0.1, "factor": root[:, :2]}):
        law = TangentNormal(M, loc, **spread)
        points = law.rsample((5,))
        law.log_prob(points).sum().backward()
    points = points.detach()
    assert M.cdist(points).isfinite().all()
    assert TangentNormal.fit(M, points, rank=1).log_prob(points).isfinite().all()


def test_draws_of_directions(reduced):
    M = mn.Sphere(5)
    for law in (VonMisesFisher(M.random(), 3.0), Bingham(torch.randn(5, 5))):
        assert M.contains(law.sample((7,)), 1e-6).all()
