import copy
import math

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import manifoldnet as mn
from manifoldnet.nn import (
    ChordalLoss,
    GeodesicLoss,
    ProjectionHead,
    RotationHead,
    SymmetricLoss,
    TangentHead,
)

SO3, SE3 = mn.SO(3), mn.SE3()

STEPS = {
    "9": lambda: (RotationHead(5), SymmetricLoss(SO3, "O")),
    "6": lambda: (RotationHead(5, numbers=6), GeodesicLoss(SO3, squared=False)),
    "SE3": lambda: (TangentHead(5, SE3), SymmetricLoss(SE3, "C2")),
    "SO2": lambda: (ProjectionHead(5, mn.SO(2)), GeodesicLoss(mn.SO(2))),
    "SO4": lambda: (TangentHead(5, mn.SO(4)), GeodesicLoss(mn.SO(4))),
    "Stiefel": lambda: (TangentHead(5, mn.Stiefel(6, 2)), ChordalLoss(mn.Stiefel(6, 2))),
}


class Step(nn.Module):
    def __init__(self, head, loss):
        super().__init__()
        self.head, self.loss = head, loss
        nn.init.normal_(head.linear.weight, std=0.3)

    def forward(self, features, target):
        return self.loss(self.head(features), target)


def example(name, device="cpu"):
    step = Step(*STEPS[name]()).to(device)
    features = torch.randn(4, 5, device=device, requires_grad=True)
    return step, features, step.head.manifold.random(4, device=device)


@pytest.mark.parametrize("numbers", [9, 6])
def test_a_head_learns_all_rotations(numbers):
    head, loss, target = RotationHead(9, numbers=numbers), GeodesicLoss(SO3), SO3.random(64)
    optimizer = torch.optim.Adam(head.parameters(), 0.05)
    for _ in range(150):
        optimizer.zero_grad()
        loss(head(target.flatten(1)), target).backward()
        optimizer.step()
    unseen = SO3.random(64)
    assert SO3.dist(head(unseen.flatten(1)), unseen).mean() < 0.1  # chance is 2.2
    head.start_at(unseen[0])
    torch.testing.assert_close(head(torch.randn(9)), unseen[0])
    torch.testing.assert_close(head.ambient(torch.randn(9))[:, :2], unseen[0, :, :2])


@pytest.mark.parametrize("name", STEPS)
def test_a_step_under_compile_export_func_and_autocast(name):
    step, features, target = example(name)
    value = step(features, target)
    (gradient,) = torch.autograd.grad(value, features)
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager", dynamic=False)
    torch.testing.assert_close(
        torch.autograd.grad(compiled(features, target), features)[0], gradient
    )
    exported = torch.export.export(step, (features.detach(), target))
    assert "ops.manifoldnet" not in exported.graph_module.code
    torch.testing.assert_close(exported.module()(features, target), value)
    torch.testing.assert_close(torch.func.jacfwd(step)(features, target), gradient)
    torch.testing.assert_close(torch.vmap(torch.func.grad(step))(features, target) / 4, gradient)
    with torch.autocast("cpu", torch.bfloat16):
        assert step.head.manifold.contains(step.head(features), 1e-5).all()
        torch.testing.assert_close(step(features, target), value, atol=0.05, rtol=0.02)


class NoHostTraffic(TorchDispatchMode):
    """Refuses ops that read from or copy to a device, and opens this package's own closed forms."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.__name__.split(".")[0]
        waits = {"_local_scalar_dense", "lift_fresh", "nonzero", "_linalg_svd", "_linalg_det"}
        assert name not in waits | {"linalg_matrix_exp", "linalg_inv_ex", "stiefel_log"}
        if op.namespace == "manifoldnet" and not any(w in name for w in ("svd", "singular", "qr")):
            with self:
                key = torch._C.DispatchKey.CompositeExplicitAutograd
                return op._op_dk(key, *args)
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", STEPS)
def test_a_step_never_waits_for_the_device(name):
    step, features, target = example(name)
    with mn.linalg.use_kernels(False), NoHostTraffic():  # a replay would hide the ops
        step(features, target).backward()
    assert features.grad.abs().sum() > 0


@pytest.mark.cuda
@pytest.mark.parametrize("name", STEPS)
def test_a_step_replays_from_a_cuda_graph(name):
    step, features, target = example(name, "cuda")
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(step), (features, target))
    fresh = torch.randn_like(features, requires_grad=True)
    expected, actual = (torch.autograd.grad(f(fresh, target), fresh)[0] for f in (step, graphed))
    torch.testing.assert_close(actual, expected)


def square_about(center):
    """The symmetries of a square that is not at the origin of its own axes."""
    shift = SE3.join(torch.eye(3), torch.tensor(center))
    return shift @ SE3.join(mn.rotations.symmetry_group("C4"), torch.zeros(3)) @ SE3.inverse(shift)


@pytest.mark.parametrize(
    ("manifold", "group"),
    [
        (SO3, "I"),
        (SO3, "D3"),
        (SE3, "T"),
        (SE3, square_about([1.0, 2, 0])),
        (mn.SO(2), mn.rotations.symmetry_group("C5")[:, :2, :2]),
        (mn.SO(4), torch.stack([torch.eye(4), -torch.eye(4)])),
        (mn.Stiefel(5, 2), torch.stack([torch.eye(2), torch.eye(2).flip(0)])),
    ],
)
def test_symmetric_loss_is_the_minimum_over_the_group(manifold, group):
    loss = SymmetricLoss(manifold, group, reduction="none").half().double()
    prediction, target = manifold.random(2, 3, 10, dtype=torch.float64)
    prediction.requires_grad_()
    expected = manifold.dist2(prediction[..., None, :, :], target[..., None, :, :] @ loss.group)
    expected, actual = expected.amin(-1), loss(prediction, target)
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(t.sum(), prediction)[0] for t in (actual, expected)]
    torch.testing.assert_close(*gradients)
    assert loss(target @ loss.group[-1], target).max() < 1e-24


def test_symmetry_acts_in_the_axes_of_the_object():
    pose, quarter = SO3.random(), mn.rotations.from_rotvec(torch.tensor([math.pi / 2 + 0.1, 0, 0]))
    loss = SymmetricLoss(SO3, mn.rotations.symmetry_group("C4", "x"), squared=False)
    assert loss(pose @ quarter, pose).item() == pytest.approx(0.1, abs=1e-6)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="not closed"):
        SymmetricLoss(SO3, mn.rotations.symmetry_group("C4")[:2])
    with pytest.raises(ValueError, match=r"group\[1\] is not a point"):
        SymmetricLoss(SO3, torch.stack([torch.eye(3), -torch.eye(3)]))
    with pytest.raises(ValueError, match=r"needs \(order, 2, 2\)"):
        SymmetricLoss(mn.SO(2), "C4")
    with pytest.raises(ValueError, match="use ProjectionHead"):
        RotationHead(4, SE3)
