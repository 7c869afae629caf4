import math

import pytest
import torch

import manifoldnet as mn
from manifoldnet.testing import check_manifold

MANIFOLDS = [
    mn.Euclidean(),
    mn.Euclidean(2, 3),
    mn.Sphere(2),
    mn.Sphere(19),
    mn.Grassmann(3, 1),
    mn.Grassmann(9, 3),
    mn.Grassmann(5, 4),
    mn.Grassmann(3, 3),
    mn.Grassmann(6, 2, complex=True),
    mn.SPD(1),
    mn.SPD(3),
    mn.LogEuclideanSPD(3),
    mn.Product(mn.Sphere(3), mn.SPD(2), mn.Euclidean(), mn.Grassmann(3, 1, complex=True)),
    mn.Power(mn.Grassmann(4, 1), 3),
    mn.Power(mn.Euclidean(40), 2),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("manifold", MANIFOLDS, ids=repr)
def test_contract(manifold, dtype, device):
    check_manifold(manifold, dtype=dtype, device=device, extreme=True)


@pytest.mark.parametrize(
    "manifold",
    [
        *MANIFOLDS,
        mn.Sphere(70),
        mn.Grassmann(40, 1),
        mn.Grassmann(40, 15),
        mn.Stiefel(20, 3),
        mn.SO(2),
        mn.SE3(),
    ],
    ids=repr,
)
def test_kernels_agree_with_plain_torch_on_large_strided_batches(manifold):
    """Small batches, as in the contract, do not reach every kernel."""
    M, count = manifold, 2 + 2500 // math.prod(manifold.shape)
    x = M.random(2 * count, 1, dtype=torch.float64)[::2]
    u, v = (M.isotropic_tangent(x, torch.randn(count, 2, *M.shape).to(x)) for _ in range(2))
    v = v / M.per_point(1 + M.norm(x, v))
    y, t = M.exp(x, v), torch.tensor([-0.5, 0.3])

    def results():
        moving = v.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(M.dist2(M.project(x + u), M.exp(x, moving)).sum(), moving)
        maps = M.exp(x, v), M.log(x, y), M.transport(x, y, u), M.to_tangent(y, u), M.retract(x, v)
        numbers = M.dist(x, y), M.chordal_dist(x, y), M.inner(x, u, v), M.contains(y)
        return *maps, *numbers, M.to_tangent(x, gradient), M.geodesic(x, y, t)

    u = 0.3 * u / M.per_point(1 + M.norm(x, u))
    with mn.linalg.use_kernels(False):
        expected = results()
    torch.testing.assert_close(results(), expected, atol=1e-10, rtol=1e-10)
    torch.testing.assert_close(expected[-1], M.exp(x, M.per_point(t.double()) * v))
