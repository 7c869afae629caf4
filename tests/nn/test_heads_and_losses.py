import copy
import io
import math

import pytest
import torch

import manifoldnet as mn
from manifoldnet.nn import (
    ChordalLoss,
    CosineLoss,
    GeodesicLoss,
    ProjectionHead,
    TangentHead,
    TangentLoss,
)

MANIFOLDS = [
    mn.Euclidean(2),
    mn.Sphere(3),
    mn.Grassmann(40, 3),
    mn.Grassmann(5, 2, complex=True),
    mn.SPD(3),
    mn.LogEuclideanSPD(3),
    mn.Product(mn.Sphere(2), mn.SPD(2)),
    mn.Power(mn.Grassmann(3, 1), 2),
]
every_manifold = pytest.mark.parametrize("M", MANIFOLDS, ids=repr)


class Everything(torch.nn.Module):
    """Both heads, and the sum of all losses."""

    def __init__(self, M):
        super().__init__()
        pole = M.random()
        self.tangent, self.projection = TangentHead(4, M, pole), ProjectionHead(4, M)
        self.tangent_loss = TangentLoss(M, pole)
        self.losses = GeodesicLoss(M, squared=False), ChordalLoss(M), CosineLoss(M)

    def forward(self, h, y):
        total = self.tangent_loss(self.tangent.tangent(h), y) + self.losses[0](self.tangent(h), y)
        point = self.projection(h)
        return total + self.losses[1](point, y) + self.losses[2](point, y)


def value_and_gradients(f, model, *inputs):
    loss = f(*inputs)
    return loss.detach(), torch.autograd.grad(loss, list(model.parameters()))


@every_manifold
@pytest.mark.parametrize("head_type", [TangentHead, ProjectionHead])
def test_heads_learn_a_curve(M, head_type):
    t = torch.linspace(0, 1, 16)
    h, y = torch.stack([t, t * t], -1) - 0.4, M.geodesic(M.random(), M.random(), 0.3 * t)
    head, loss = head_type(2, M), GeodesicLoss(M)
    (head.set_pole if head_type is TangentHead else head.start_at)(y[8])
    start = loss(head(h), y)
    torch.testing.assert_close(start, loss(y[8], y))
    optimizer = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        loss(head(h), y).backward()
        optimizer.step()
    assert M.contains(head(h)).all() and loss(head(h), y) < start / 10


@every_manifold
def test_a_zero_output_is_a_point_with_a_finite_gradient(M):
    head = ProjectionHead(4, M)
    torch.nn.init.zeros_(head.linear.bias)
    point = head(torch.zeros(2, 4))
    GeodesicLoss(M)(point, M.random(2)).backward()
    assert M.contains(point).all() and head.linear.bias.grad.isfinite().all()


def test_losses_have_their_closed_forms():
    G, angles = mn.Grassmann(4, 2), torch.tensor([1e-3, 0.7])
    x, y = torch.eye(4, 2), torch.cat([angles.cos().diag(), angles.sin().diag()]).flip(-1)
    assert GeodesicLoss(G)(x, y).item() == pytest.approx(angles.square().sum())
    assert TangentLoss(G, x)(0 * x, y).item() == pytest.approx(angles.square().sum())
    assert ChordalLoss(G, squared=False)(x, y).item() == pytest.approx(angles.sin().norm())
    assert CosineLoss(G)(x, y).item() == pytest.approx(angles.sin().square().mean())
    points = torch.stack([angles.cos(), angles.sin()], -1)
    cosine = CosineLoss(mn.Sphere(2), reduction="none")(points, torch.eye(2)[0])
    assert cosine.tolist() == pytest.approx([1 - math.cos(1e-3), 1 - math.cos(0.7)], rel=1e-4)


def test_targets_that_would_broadcast_into_all_pairs_are_refused():
    with pytest.raises(ValueError, match=r"\(5, 1, 3\)"):
        GeodesicLoss(mn.Sphere(3))(mn.Sphere(3).random(5), mn.Sphere(3).random(5, 1))


@every_manifold
def test_autocast_rounds_only_the_linear_map(M, device):
    model, h, y = (
        Everything(M).to(device),
        torch.randn(6, 4, device=device),
        M.random(6, device=device),
    )
    with torch.autocast(device.type, dtype=torch.bfloat16):
        loss, gradients = value_and_gradients(model, model, h, y)
        assert M.contains(model.projection(h), 2e-6).all()
    assert loss.dtype == torch.float32 and all(g.isfinite().all() for g in gradients)
    torch.testing.assert_close(loss, model(h, y), rtol=0.03, atol=0)


@pytest.mark.parametrize("M", MANIFOLDS[1:7], ids=repr)
def test_compiles_as_one_graph(M, device):
    backend = "inductor" if device.type == "cuda" else "aot_eager"  # C++ takes a minute a case
    torch.compiler.reset()
    model, h, y = (
        Everything(M).to(device),
        torch.randn(6, 4, device=device),
        M.random(6, device=device),
    )
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    ours, plain = (value_and_gradients(f, model, h, y) for f in (compiled, model))
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-3)


def test_compiles_to_native_code_for_any_batch_size():
    G = mn.Grassmann(9, 2)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), TangentHead(4, G, G.random()))

    def step(h, y):
        return GeodesicLoss(G)(model(h), y)

    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for count in (6, 11):
        h, y = torch.randn(count, 4), G.random(count)
        torch.testing.assert_close(*(value_and_gradients(f, model, h, y) for f in (compiled, step)))


@every_manifold
def test_per_sample_gradients(M):
    model, h, y = Everything(M), torch.randn(3, 4), M.random(3)
    torch.nn.init.normal_(model.tangent.linear.weight, std=0.05)
    expected = torch.autograd.grad(3 * model(h.requires_grad_(), y), h)[0]
    torch.testing.assert_close(
        torch.vmap(torch.func.grad(model))(h, y), expected, atol=1e-4, rtol=1e-3
    )


@every_manifold
def test_the_pole_survives_the_life_cycle(M):
    head, h = TangentHead(4, M, M.random()), torch.randn(2, 4)
    assert M.contains(copy.deepcopy(head).bfloat16()(h.bfloat16()), 1e-6).all()
    assert M.contains(copy.deepcopy(head).to(torch.float64)(h.double()), 1e-13).all()
    file, other = io.BytesIO(), TangentHead(4, M)
    torch.save(head.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(other(h), head(h))


def test_a_bad_pole_is_named():
    with pytest.raises(ValueError, match=r"pole is not a point.*project"):
        TangentHead(4, mn.Grassmann(5, 2), torch.ones(5, 2))


def test_an_exported_head_needs_only_torch():
    head, h = ProjectionHead(4, mn.Grassmann(9, 2)), torch.randn(6, 4)
    program = torch.export.export(head, (h,))
    assert "manifoldnet" not in " ".join(str(node.target) for node in program.graph.nodes)
    torch.testing.assert_close(program.module()(h), head(h))


@pytest.mark.cuda
@pytest.mark.parametrize("M", [*MANIFOLDS, mn.Grassmann(3000, 10), mn.Grassmann(200, 40)], ids=repr)
def test_a_training_step_never_waits_and_can_be_captured(M):
    model, h, y = (
        Everything(M).cuda(),
        torch.randn(64, 4, device="cuda"),
        M.random(64, device="cuda"),
    )
    twin = copy.deepcopy(model)

    def trainer(model):
        optimizer = torch.optim.Adam(model.parameters(), 1e-3, capturable=True)

        def step():
            optimizer.zero_grad()
            model(h, y).backward()
            optimizer.step()

        return step

    step, twin_step = trainer(model), trainer(twin)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    graph.replay()
    graph.replay()
    twin_step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        twin_step()
        twin_step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("scale", [1e-12, 1e-6, 1, 1e6, 1e12])
def test_the_cosine_ignores_lengths(scale):
    a, b = torch.tensor([[scale, 0.0], [0, 0]]), torch.tensor([0.6, 0.8])
    assert CosineLoss(mn.Euclidean(2), "none")(a, b).tolist() == pytest.approx([0.4, 1], rel=1e-6)
    loss = CosineLoss(mn.SPD(2))(scale * torch.eye(2), b.diag())
    assert loss.item() == pytest.approx(1 - 1.4 / 2**0.5, rel=1e-5)


def test_the_cosine_has_two_derivatives_and_none_at_its_minimum():
    loss, a, b = CosineLoss(mn.Sphere(3)), torch.randn(2, 3).double(), torch.randn(3).double()
    inputs = a.requires_grad_(), b.requires_grad_()
    assert torch.autograd.gradcheck(loss, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(loss, inputs)
    for target in a.detach(), torch.zeros_like(a):
        assert not torch.autograd.grad(loss(a, target), a)[0].any()


def test_a_tangent_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"prediction has shape \(5, 1\)"):
        TangentLoss(mn.Sphere(3))(torch.ones(5, 1), mn.Sphere(3).random(5))
