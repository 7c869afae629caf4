"""The contract that every law keeps."""

import math
import pickle

import pytest
import torch
from torch._subclasses import FakeTensorMode

import manifoldnet as mn
from manifoldnet.distributions import (
    Bingham,
    MatrixBingham,
    MatrixFisher,
    TangentNormal,
    VonMisesFisher,
)


def directions(n):
    return (n,), lambda h, **o: VonMisesFisher(mn.Sphere(n).project(h), h.norm(dim=-1) * 2, **o)


def tangent_normal(manifold, **spread):
    def make(h, **options):
        given = {name: value.to(h) for name, value in spread.items()}
        scale = None if "covariance" in given else 0.3 + 0.1 * manifold.largest(h).sigmoid()
        return TangentNormal(manifold, manifold.project(h), scale, **given, **options)

    return manifold.shape, make


# The shape of a network's output, and the law that is made of it.
EXACT = {
    "circle": directions(2),
    "sphere": directions(3),
    "bingham": ((3, 3), Bingham),
    "fisher2": ((2, 2), MatrixFisher),
    "fisher3": ((3, 3), MatrixFisher),
    "normal": tangent_normal(mn.Sphere(3), factor=torch.tensor([[0.4], [0.2]])),
    "normal3": tangent_normal(mn.SO(3), covariance=0.2 * torch.eye(3) + 0.05),
}
ALL = EXACT | {
    "sphere9": directions(9),
    "fisher4": ((4, 4), lambda h, **o: MatrixFisher(h, sweeps=1, **o)),
    "subspaces": ((5, 5), lambda h, **o: MatrixBingham(h, 2, sweeps=1, **o)),
    "normal_subspaces": tangent_normal(mn.Grassmann(4, 2)),
}


@pytest.fixture(params=ALL)
def family(request):
    return ALL[request.param]


def even_points(manifold):
    """Quadrature nodes of equal weight, and the volume that they share."""
    if manifold == mn.SO(3):
        return mn.pose.rotation_grid(20000, dtype=torch.float64), 8 * math.pi**2
    k = torch.arange(20000, dtype=torch.float64) + 0.5
    turn, height = k * math.pi * (3 - math.sqrt(5)), 1 - k / 10000
    if manifold == mn.Sphere(3):
        ring = (1 - height**2).sqrt()
        return torch.stack([ring * turn.cos(), ring * turn.sin(), height], -1), 4 * math.pi
    cos, sin = (math.pi * height).cos(), (math.pi * height).sin()
    matrices = torch.stack([cos, -sin, sin, cos], -1).view(-1, 2, 2)
    return matrices if manifold == mn.SO(2) else matrices[..., 0], 2 * math.pi


@pytest.mark.parametrize("name", EXACT)
def test_the_density_integrates_to_one_and_describes_the_samples(name):
    shape, make = EXACT[name]
    law = make(torch.randn(shape, dtype=torch.float64))
    nodes, volume = even_points(law.manifold)
    log_prob = law.log_prob(nodes)
    masses = log_prob.exp() * volume / len(nodes)
    assert masses.sum().item() == pytest.approx(1, abs=2e-4)
    entropy = -(masses @ log_prob).item()
    assert -law.log_prob(law.sample((20000,))).mean().item() == pytest.approx(entropy, abs=0.03)
    if not isinstance(law, TangentNormal):
        assert law.entropy().item() == pytest.approx(entropy, abs=1e-3)
        assert law.log_prob(law.mode) >= log_prob.max()


@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
def test_shapes_devices_and_seeds(family, batch, device):
    shape, make = family
    law = make(torch.randn(*batch, *shape, device=device))
    x, again = (law.sample((4,), generator=torch.Generator().manual_seed(1)) for _ in range(2))
    assert x.shape == (4, *batch, *shape[:1], *law.event_shape[1:])
    assert torch.equal(x, again) and law.support.check(x).all()
    assert law.mode.shape == law.sample().shape == x.shape[1:]
    value = law.log_prob(x)
    assert (value.shape, value.dtype, value.device.type) == ((4, *batch), x.dtype, device.type)
    wide = pickle.loads(pickle.dumps(law)).expand((4, *batch))
    assert wide.sample().shape == x.shape
    torch.testing.assert_close(wide.log_prob(x), value)


def test_gradients_match_finite_differences(family):
    shape, make = family
    h = torch.randn(2, *shape, dtype=torch.float64, requires_grad=True)
    x = make(h).sample()
    assert torch.autograd.gradcheck(
        lambda h: make(h).log_prob(x), h, fast_mode=True, check_forward_ad=True
    )
    batched = torch.func.vmap(torch.func.grad(lambda h, x: make(h).log_prob(x)))(h, x)
    torch.testing.assert_close(batched, torch.autograd.grad(make(h).log_prob(x).sum(), h)[0])


def test_training_may_start_at_zero_and_end_at_the_mode(family):
    shape, make = family
    h = torch.stack([torch.zeros(shape), torch.randn(shape)]).requires_grad_()
    law = make(h)
    law.log_prob(law.mode.detach()).sum().backward()
    assert h.grad.isfinite().all()


def test_a_nan_item_spoils_only_itself(family):
    shape, make = family
    h = torch.randn(3, *shape)
    h[1] = math.nan
    law = make(h)
    x = law.sample()
    assert x.flatten(1).isnan().any(-1).tolist() == [False, True, False]
    assert law.log_prob(x[0]).isnan().tolist() == [False, True, False]


def test_autocast_changes_nothing(family):
    shape, make = family
    h = torch.randn(3, *shape)
    x = make(h).sample()
    with torch.autocast("cpu"):
        value = make(h).log_prob(x)
    assert torch.equal(value, make(h).log_prob(x))


@pytest.mark.parametrize("name", ["sphere", "fisher3", "normal3"])
def test_the_loss_compiles_as_one_graph(name):
    shape, make = ALL[name]
    h = torch.randn(3, *shape, requires_grad=True)
    x = make(h).sample()

    def loss(h):
        return make(h).log_prob(x).sum()

    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    torch.testing.assert_close(*[torch.autograd.grad(f(h), h) for f in (compiled, loss)])


def test_the_loss_reads_no_value_on_the_host(family):
    shape, make = family
    x = make(torch.randn(3, *shape)).sample()
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        h = torch.randn(3, *shape, requires_grad=True)
        make(h, validate_args=False).log_prob(mode.from_tensor(x)).sum().backward()
    assert h.grad.shape == h.shape


@pytest.mark.cuda
@pytest.mark.parametrize("name", [name for name in ALL if name not in ("normal", "normal3")])
def test_the_loss_never_waits_for_the_gpu(name):
    shape, make = ALL[name]
    h = torch.randn(3, *shape, device="cuda", requires_grad=True)
    x = make(h).sample()
    make(h).log_prob(x).sum().backward()  # compiles the kernels
    torch.cuda.set_sync_debug_mode("error")
    try:
        make(h).log_prob(x).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert h.grad.isfinite().all()


AXES = torch.eye(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: VonMisesFisher(AXES, torch.tensor([1, -1, 1])), r"concentration\[1\] is negative"),
        (lambda: VonMisesFisher(2 * AXES, 1), r"loc\[0\] is not a point"),
        (lambda: VonMisesFisher(AXES, torch.ones(2)), r"loc \(3,\), concentration \(2,\)"),
        (lambda: VonMisesFisher(AXES, 1).log_prob(AXES.cumsum(0)), r"value\[1\] is not a point"),
        (lambda: VonMisesFisher.fit(AXES[[0, 0]]), "coincide"),
        (lambda: VonMisesFisher.fit(AXES.log()), r"points\[0\] holds NaN"),
        (lambda: VonMisesFisher.fit(AXES, AXES[0] / 0), "weights must be finite"),
        (lambda: Bingham.fit(AXES[:2]), "do not spread"),
        (lambda: MatrixFisher(torch.ones(3, 4)), r"needs \(\.\.\., n, n\)"),
        (lambda: TangentNormal(mn.Sphere(3), AXES, 0.0), "scale is not positive"),
        (lambda: TangentNormal(mn.Sphere(3), AXES, covariance=AXES), r"needs \(\.\.\., 2, 2\)"),
        (lambda: TangentNormal(mn.SO(3), AXES, covariance=-AXES), "not positive definite"),
        (lambda: TangentNormal.fit(mn.Sphere(3), AXES[[0, 0]], rank=0), "coincide"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_blocks_change_nothing(family, monkeypatch):
    shape, make = family
    h = torch.randn(2, 3, *shape, dtype=torch.float64, requires_grad=True)

    def gradient():
        law, seeded = make(h), torch.Generator().manual_seed(0)
        x = (law.rsample if law.has_rsample else law.sample)(generator=seeded)
        return torch.autograd.grad(law.log_prob(x).sum(), h)

    whole = gradient()
    monkeypatch.setattr("manifoldnet._core.blocks.block_length", lambda *_: 4)
    torch.testing.assert_close(gradient(), whole)
