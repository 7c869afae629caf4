import copy
import functools
import io

import pytest
import torch

import manifoldnet as mn
from manifoldnet.optim import GeooptManifold, RiemannianAdam, RiemannianSGD, parameter, riemannian
from manifoldnet.optim.adapter import geoopt
from tests.orthant import PositiveOrthant

MANIFOLDS = [
    mn.Euclidean(3),
    mn.Sphere(4),
    mn.Grassmann(5, 2),
    mn.Grassmann(4, 2, complex=True),
    mn.Stiefel(5, 2),
    mn.SO(3),
    mn.SE3(),
    mn.SPD(3),
    mn.LogEuclideanSPD(3),
    mn.Power(mn.Grassmann(4, 1), 3),
    mn.Product(mn.Sphere(3), mn.SPD(2)),
]


def take_steps(optimizer, loss, count):
    for _ in range(count):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def near(manifold, x):
    return manifold.exp(x, manifold.from_coords(x, 0.3 * torch.randn(2, manifold.dim).to(x.device)))


@pytest.mark.parametrize("manifold", MANIFOLDS, ids=repr)
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (RiemannianAdam, {"lr": 0.1, "betas": (0.5, 0.999), "amsgrad": True}),
        (RiemannianSGD, {"lr": 0.1, "momentum": 0.3}),
    ],
)
def test_descent_reaches_the_target(manifold, kind, settings, device):
    target = manifold.random(2).to(device)
    w = parameter(manifold, near(manifold, target))
    take_steps(kind([w], **settings), lambda: manifold.dist2(w, target).sum(), 45)
    assert manifold.contains(w).all()
    assert manifold.dist(w, target).max() < 1e-2


@pytest.mark.parametrize("manifold", MANIFOLDS, ids=repr)
def test_the_adapter_passes_geoopts_checks(manifold):
    adapter = GeooptManifold(manifold)
    x = adapter.random(2, *manifold.shape)
    y = near(manifold, x)
    v = adapter.logmap(x, y)
    adapter.assert_check_point_on_manifold(x)
    adapter.assert_check_vector_on_tangent(x, v)
    adapter.assert_check_vector_on_tangent(y, adapter.transp(x, y, v))
    torch.testing.assert_close(adapter.projx(x), x, atol=1e-5, rtol=1e-5)
    assert adapter.dist(adapter.expmap(x, v), y).max() < 1e-3
    torch.testing.assert_close(adapter.norm(x, v), adapter.dist(x, y), atol=1e-4, rtol=1e-4)
    assert adapter.inner(x, v, keepdim=True).shape == (2, *[1] * len(manifold.shape))
    assert not adapter.check_point(torch.zeros(17))


def test_the_adapter_notices_what_is_off_the_manifold():
    adapter, x = GeooptManifold(mn.Sphere(3)), torch.tensor([1.0, 0, 0])
    assert not adapter.check_point_on_manifold(2 * x)
    assert not adapter.check_vector_on_tangent(x, x)


def test_the_leading_eigenspace_is_found_by_maximizing():
    G, a = mn.Grassmann(6, 2), torch.diag(torch.tensor([5.0, 4, 1, 1, 1, 1]))
    for kind in RiemannianAdam, RiemannianSGD:
        w = parameter(G, G.random())
        take_steps(kind([w], lr=0.05, maximize=True), lambda w=w: (w.T @ a @ w).trace(), 150)
        assert G.dist(w, torch.eye(6, 2)) < 1e-2


@pytest.mark.parametrize(
    "settings",
    [{}, {"dampening": 0.3}, {"nesterov": True}, {"maximize": True}],
    ids=str,
)
def test_momentum_on_a_circle_is_torchs_on_the_angle(settings):
    w = parameter(mn.Sphere(2), torch.tensor([1.0, 0]).double())
    angle = torch.zeros((), dtype=torch.float64, requires_grad=True)
    ours = RiemannianSGD([w], 1e-4, 0.9, **settings)
    theirs = torch.optim.SGD([angle], 1e-4, 0.9, **settings)
    for _ in range(4):
        take_steps(ours, lambda: w[1], 1)
        take_steps(theirs, angle.sin, 1)
        assert torch.atan2(w[1], w[0]).item() == pytest.approx(angle.item(), rel=1e-6)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (torch.optim.Adam, {"weight_decay": 0.1, "amsgrad": True}),
        (torch.optim.AdamW, {"fused": True, "maximize": True}),
        (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
    ],
)
def test_plain_parameters_move_exactly_as_in_torch(kind, settings):
    a = torch.randn(5, requires_grad=True)
    b, w = copy.deepcopy(a), parameter(mn.Sphere(3), mn.Sphere(3).random())
    ours = riemannian(kind([{"params": [a, w], "lr": 0.03}], **settings))
    take_steps(ours, lambda: a.sin().sum() + w[0], 5)
    take_steps(kind([b], lr=0.03, **settings), lambda: b.sin().sum(), 5)
    assert torch.equal(a, b)
    assert torch.equal(w.grad, torch.tensor([1.0, 0, 0]))


def test_adam_moves_each_direction_by_lr():
    M = mn.Power(mn.Sphere(50), 3)
    w = parameter(M, start := M.random())
    take_steps(RiemannianAdam([w], 0.01), lambda: w[:, 0] @ torch.tensor([1e-3, 1, 1e3]), 1)
    torch.testing.assert_close(M.manifold.dist(w, start), torch.full((3,), 0.01), atol=1e-5, rtol=0)


@pytest.mark.parametrize("manifold", [mn.Stiefel(8, 3), mn.Grassmann(8, 3), mn.SO(3)], ids=repr)
def test_a_huge_step_lands_on_the_manifold(manifold):
    w = parameter(manifold, manifold.random())
    take_steps(RiemannianSGD([w], lr=1e4), lambda: w.sum(), 1)
    assert manifold.contains(w, 1e-5)


def test_ten_thousand_steps_leave_a_frame_orthonormal():
    M = mn.Stiefel(8, 3)
    w = parameter(M, M.random())
    optimizer = RiemannianAdam([w], lr=1e-2)
    for w.grad in torch.randn(10_000, 8, 3):
        optimizer.step()
    assert (w.double().T @ w.double() - torch.eye(3)).abs().max() < 1e-6


@pytest.mark.parametrize("make", [RiemannianAdam, lambda p: RiemannianSGD(p, momentum=0.9)])
def test_resuming_is_exact(make):
    M, a = mn.Stiefel(6, 2), torch.randn(6, 2)
    w = parameter(M, M.random())
    take_steps(first := make([w]), lambda: (w * a).sum(), 3)
    torch.save(first.state_dict(), file := io.BytesIO())
    second = make([v := copy.deepcopy(w)])
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    take_steps(first, lambda: (w * a).sum(), 3)
    take_steps(second, lambda: (v * a).sum(), 3)
    assert torch.equal(w, v)


def test_hooks_closures_and_schedulers_work_as_in_torch():
    w, b = parameter(mn.Sphere(3), mn.Sphere(3).random()), torch.ones(1, requires_grad=True)
    torch.optim.Adam([b]), geoopt.optim.RiemannianAdam([w])  # torch now wraps their steps
    optimizer, calls = RiemannianAdam([w, b], lr=0.1), []
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.0)

    def closure():
        (w[0] + b).backward()
        return 7

    with torch.no_grad():
        assert optimizer.step(closure) == 7
    scheduler.step()
    before = w.detach().clone()
    optimizer.step(closure)
    torch.testing.assert_close(w.detach(), before)
    assert calls == [1, 1]


def test_a_loss_scaler_unscales_and_skips(device):
    start = torch.tensor([1.0, 0], device=device)
    w, b = parameter(mn.Sphere(2), start), torch.zeros((), device=device, requires_grad=True)
    optimizer = RiemannianSGD([w, b], lr=1e-3, fused=True)
    scaler = torch.amp.GradScaler(device.type)
    for factor in torch.inf, 1:
        optimizer.zero_grad()
        scaler.scale(factor * (w[1] + b)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert [w[1].item(), b.item()] == pytest.approx([-1e-3, -1e-3], rel=1e-4)


def test_geoopts_parameters_and_optimizers_mix_with_ours():
    theirs = geoopt.ManifoldParameter(torch.tensor([1.0, 0]), manifold=geoopt.Sphere())
    ours = parameter(mn.Sphere(2), torch.tensor([1.0, 0]))
    take_steps(RiemannianAdam([theirs], 0.1), lambda: theirs[1], 5)
    take_steps(geoopt.optim.RiemannianAdam([ours], 0.1), lambda: ours[1], 5)
    torch.testing.assert_close(ours.data, theirs.data)


def test_riemannian_keeps_what_suits_and_refuses_what_it_cannot_convert():
    plain = torch.optim.RMSprop([torch.ones(1, requires_grad=True)])
    assert riemannian(plain) is plain
    with pytest.raises(ValueError, match=r"RMSprop has no Riemannian form.*Sphere\(3\)"):
        riemannian(torch.optim.RMSprop([parameter(mn.Sphere(3), mn.Sphere(3).random())]))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(RiemannianAdam, {"amsgrad": True}), (RiemannianSGD, {"momentum": 0.9, "dampening": 0.2})],
)
def test_parameters_that_are_alike_move_as_each_would_alone(kind, settings):
    manifolds = [mn.Stiefel(5, 2), mn.Stiefel(5, 2), mn.Grassmann(5, 2), mn.SPD(2)] * 2
    together = [parameter(M, M.random(dtype=torch.float64)) for M in manifolds]
    alone = copy.deepcopy(together)
    optimizers = [kind(part, 0.1, **settings) for part in (together, *[[w] for w in alone])]
    for step in range(4):
        for i, (a, b) in enumerate(zip(together, alone, strict=True)):
            a.grad = b.grad = None if i == step else torch.randn_like(a)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close([w.data for w in together], [w.data for w in alone])


def test_manifolds_of_one_name_are_not_taken_for_the_same():
    class Stretched(mn.Sphere):
        def riemannian_gradient(self, x, gradient):
            return self.rates * self.to_tangent(x, gradient)

    points = [parameter(Stretched(2), torch.tensor([1.0, 0])) for _ in range(2)]
    for rate, w in enumerate(points):
        w.geometry.rates, w.grad = torch.full((2,), rate), torch.tensor([0.0, -1])
    RiemannianSGD(points, 1.0).step()
    assert [w[1].item() for w in points] == pytest.approx([0, 0.5**0.5])


def test_a_step_spoils_a_graph_that_saved_the_point():
    w = parameter(mn.Sphere(3), mn.Sphere(3).random())
    loss, w.grad = w.square().sum(), torch.ones(3)
    RiemannianAdam([w]).step()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize("kind", [RiemannianAdam, RiemannianSGD])
def test_a_compiled_step_stays_on_the_manifold(kind):
    ours = [parameter(mn.Sphere(3), mn.Sphere(3).random()), torch.nn.Parameter(torch.ones(3))]
    plain = copy.deepcopy(ours)
    for w in ours + plain:
        w.grad = torch.ones(3)
    torch.compile(kind(ours, 0.1).step, backend="eager")()
    kind(plain, 0.1).step()
    torch.testing.assert_close([w.data for w in ours], [w.data for w in plain])


def test_momentum_may_end_before_every_parameter_has_moved():
    early, late = (parameter(mn.Sphere(2), torch.tensor([1.0, 0])) for _ in range(2))
    optimizer = RiemannianSGD([early, late], 1.0, momentum=0.9)
    early.grad = torch.tensor([0.0, -1])
    optimizer.step()
    optimizer.param_groups[0]["momentum"], late.grad = 0, early.grad.clone()
    optimizer.step()
    assert late.tolist() == pytest.approx([0.5**0.5] * 2)


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="needs torch 2.10")
def test_gradients_may_be_wider_than_their_parameters():
    w = parameter(mn.Sphere(2), torch.tensor([1.0, 0]).bfloat16())
    w.grad_dtype = torch.float32
    w.grad = torch.tensor([0.0, -1])
    RiemannianSGD([w], 1.0).step()
    assert w.tolist() == pytest.approx([0.5**0.5] * 2, abs=0.01)


@pytest.mark.parametrize("kind", [RiemannianAdam, functools.partial(RiemannianSGD, momentum=0.9)])
@pytest.mark.parametrize("wrap", [lambda m: m, mn.Product, lambda m: mn.Power(m, 1)])
def test_momentum_is_carried_by_the_rule_of_a_users_metric(kind, wrap):
    """In logarithms the orthant is flat, so parallel momentum takes the steps of flat space."""

    class Orthant(PositiveOrthant):
        retract = PositiveOrthant.exp

    M = wrap(Orthant(1))
    w = parameter(M, torch.ones(M.shape, dtype=torch.float64))
    flat = torch.zeros_like(w, requires_grad=True)
    take_steps(kind([w], lr=0.3), lambda: (w.log() + 5).square().sum(), 8)
    take_steps(kind([flat], lr=0.3), lambda: (flat + 5).square().sum(), 8)
    torch.testing.assert_close(w.log(), flat.detach())


def test_a_subclass_with_its_own_metric_does_not_inherit_the_projection():
    class Doubled(mn.SO):
        def inner(self, x, u, v):
            return 2 * super().inner(x, u, v)

    M = mn.SO(3)
    x, y = M.random(2)
    v = M.to_tangent(x, torch.randn(3, 3))
    assert torch.equal(M.carry_momentum(x, y, v), M.to_tangent(y, v))
    assert torch.equal(Doubled(3).carry_momentum(x, y, v), M.transport(x, y, v))


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize(("n", "atol"), [(6, 1e-12), (1024, 0.02)])  # large frames step otherwise
def test_adam_goes_on_from_a_state_of_geoopts_as_geoopt_does(amsgrad, n, atol):
    M, a = mn.Stiefel(n, 2), torch.randn(n, 2).double()
    w = parameter(M, M.random(dtype=torch.float64))
    theirs = geoopt.optim.RiemannianAdam([w], 0.1, amsgrad=amsgrad)
    take_steps(theirs, lambda: (w * a).sum(), 3)
    ours = RiemannianAdam([v := copy.deepcopy(w)])
    ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
    take_steps(theirs, lambda: (w * a).sum(), 20)
    take_steps(ours, lambda: (v * a).sum(), 20)
    torch.testing.assert_close(v.data, w.data, atol=atol, rtol=0)


@pytest.mark.parametrize("option", ["capturable", "differentiable"])
def test_options_that_a_manifold_step_would_ignore_are_refused(option):
    with pytest.raises(TypeError, match=option):
        RiemannianAdam([parameter(mn.Sphere(3), mn.Sphere(3).random())], **{option: True})
