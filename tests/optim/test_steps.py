"""Steps of large frames, which use matrix products alone."""

import copy

import pytest
import torch

import manifoldnet as mn
from manifoldnet._core.torch_private import EagerDispatchMode
from manifoldnet.optim import RiemannianAdam, RiemannianSGD, parameter
from manifoldnet.optim.steps import orthonormalized

LARGE = [mn.Stiefel(256, 8), mn.SO(46)]


def defect(w):
    w = w.detach().double()
    return (w.mT @ w - torch.eye(w.shape[-1], device=w.device)).abs().max()


def nearest_frame(a):
    u, _, vh = torch.linalg.svd(a.double(), full_matrices=False)
    return u @ vh


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 5e-6), (torch.float64, 1e-13)])
@pytest.mark.parametrize("shape", [(40, 1), (30, 30), (210, 195)])
def test_products_give_the_polar_factor(shape, dtype, atol, device):
    x = nearest_frame(torch.randn(shape))
    for length in (0, 1e-6, 1e-3, 0.1, 1, 30):
        v = mn.Stiefel(*shape).to_tangent(x, torch.randn(shape).double())
        y = x + length * v / v.norm()
        found = orthonormalized(y.to(device, dtype)[None], torch.finfo(dtype).eps)
        torch.testing.assert_close(found[0].cpu().double(), nearest_frame(y), atol=atol, rtol=0)


@pytest.mark.parametrize("manifold", LARGE, ids=repr)
@pytest.mark.parametrize("lr", [1e-3, 0.3, 5])
def test_a_first_step_follows_the_manifolds_gradient_and_metric(manifold, lr, device):
    x, ambient = manifold.random(3, dtype=torch.float64), torch.randn(3, *manifold.shape).double()
    gradient = manifold.riemannian_gradient(x, ambient)
    unit = gradient / manifold.per_point(manifold.norm(x, gradient))
    for kind, rate, step in [(RiemannianAdam, lr, unit), (RiemannianSGD, lr / 100, gradient)]:
        w = parameter(manifold, x.to(device))
        w.grad = ambient.to(device, copy=True)
        kind([w], rate).step()
        torch.testing.assert_close(w.data.cpu(), nearest_frame(x - rate * step), atol=1e-8, rtol=0)
        assert torch.equal(w.grad.cpu(), ambient)


@pytest.mark.parametrize("manifold", LARGE, ids=repr)
@pytest.mark.parametrize("lr", [1e-3, 1e4])
def test_no_matrix_is_factorised(manifold, lr):
    seen = set()

    class Watch(EagerDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.add(str(op))
            return op(*args, **(kwargs or {}))

    w = parameter(manifold, manifold.random())
    w.grad, optimizer = torch.randn_like(w), RiemannianAdam([w], lr)
    with Watch():
        optimizer.step()
    special = {op for op in seen if "linalg" in op or "manifoldnet" in op or "solve" in op}
    assert "aten.bmm.default" in seen and special == {"aten.linalg_vector_norm.default"}


def test_drift_does_not_build_up_at_any_length_of_step():
    """The benchmark takes 10,000 steps at each rate."""
    M = mn.SO(46)
    w, gradients = parameter(M, M.random()), torch.randn(101, 46, 46)
    gradients[:50, :, 1:] = 0  # of rank one, which puts all of the error in a few entries
    optimizer = RiemannianAdam([w])
    for step in range(1600):
        optimizer.param_groups[0]["lr"] = 10.0 ** min(step // 200 - 6, 0 if step % 50 else 3)
        w.grad = gradients[step % 101]
        optimizer.step()
        if step % 10 == 0:
            assert defect(w) < 1e-5
    assert torch.linalg.det(w) > 0


@pytest.mark.parametrize("manifold", LARGE, ids=repr)
@pytest.mark.parametrize("nesterov", [False, True])
def test_huge_steps_of_low_rank_keep_the_frame_and_its_orientation(manifold, nesterov):
    w = parameter(manifold, manifold.random())
    optimizer = RiemannianSGD([w], 1e9, momentum=0.9, nesterov=nesterov)
    for _ in range(10):
        w.grad = torch.randn(len(w), 1) * torch.randn(w.shape[1])
        optimizer.step()
        assert manifold.contains(w, 1e-5)


@pytest.mark.parametrize("manifold", LARGE, ids=repr)
def test_descent_is_as_quick_as_with_carried_momentum(manifold):
    class Carried(type(manifold)):
        """A subclass steps by its own members."""

    carried = copy.copy(manifold)
    carried.__class__ = Carried
    start, scales = manifold.random(), torch.logspace(0, -1, manifold.n)[:, None]
    target = nearest_frame(start + manifold.to_tangent(start, 0.1 * torch.randn_like(start)))
    losses = []
    for w in parameter(manifold, start), parameter(carried, start):
        optimizer = RiemannianAdam([w], 0.3)
        for _ in range(60):
            w.grad = (scales * (w.data - target)).float()
            optimizer.step()
        losses.append((scales * (w.data - target).square()).sum())
    assert losses[0] < 1.1 * losses[1] < 0.01 * (scales * (start - target).square()).sum()


def test_long_sums_of_equal_entries_do_not_hide_a_defect():
    M = mn.Stiefel(20_000, 2)
    w = parameter(M, M.random())
    w.grad, optimizer = torch.tensor([1.0, 0]).repeat(M.n, 1), RiemannianAdam([w], 0.3)
    for _ in range(30):
        optimizer.step()
        assert defect(w) < 1e-5


def test_a_diverged_frame_does_not_spoil_those_that_step_with_it():
    M = LARGE[0]
    sound, broken = (parameter(M, x) for x in M.random(2))
    sound.grad, broken.grad = torch.randn(M.shape), torch.full(M.shape, torch.nan)
    RiemannianAdam([sound, broken], 3.0).step()
    assert defect(sound) < 1e-5 and broken.isnan().all()


def test_coarse_products_and_autocast_do_not_reach_the_step(device):
    M = LARGE[0]
    w = parameter(M, M.random().to(device))
    w.grad = torch.randn_like(w)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16):
            RiemannianAdam([w], 0.5).step()
    finally:
        torch.set_float32_matmul_precision("highest")
    assert defect(w) < 1e-5
