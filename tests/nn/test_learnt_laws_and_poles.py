"""The multi-pole, containing and likelihood heads."""

import copy
import math

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils import prune

import manifoldnet as mn
from manifoldnet.data import Samples
from manifoldnet.nn.heads.containing import Containment
from manifoldnet.training.modules.replay import train_in_memory

G, COMPLEX = mn.Grassmann(6, 2), mn.Grassmann(5, 2, complex=True)
HEADS = [
    (mn.nn.MultiPoleHead, mn.SO(3), {"poles": 3}),
    (mn.nn.MultiPoleHead, COMPLEX, {"poles": 3}),
    (mn.nn.MultiPoleHead, mn.SPD(2), {"poles": 3}),
    (mn.nn.ContainingHead, G, {}),
    (mn.nn.ContainingHead, COMPLEX, {"rank": 3}),
    (mn.nn.VonMisesFisherHead, mn.Sphere(4), {}),
    (mn.nn.MatrixFisherHead, mn.SO(3), {}),
    (mn.nn.TangentNormalHead, G, {"factors": 2}),
    (mn.nn.TangentNormalHead, mn.SPD(2), {"factors": 1, "measure": "volume"}),
]
every_head = pytest.mark.parametrize(
    ("cls", "M", "options"), HEADS, ids=[f"{c.__name__}-{M}" for c, M, _ in HEADS]
)


def shaken(cls, M, options):
    """An initialized head with random weights, and its targets."""
    head, y = cls(4, M, **options), M.geodesic(M.random(), M.random(24), 0.4)
    head.initialize(y)
    for weight in head.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return head, y


def train(head, x, y, steps, lr=0.05):
    head.initialize(y)
    train_in_memory(head, head.loss, Samples.from_pairs(x, y), steps, min(len(x), 256), lr, 0)


@every_head
def test_batch_shapes_gradients_and_saved_state(cls, M, options, device):
    head, y = shaken(cls, M, options)
    head, y, h = head.to(device), y.to(device), torch.randn(24, 4, device=device)
    points, loss = head(h), head.loss(h, y)
    assert getattr(head, "larger", M).contains(points).all()
    torch.testing.assert_close(head(h[0]), points[0])
    torch.testing.assert_close(head(h.view(4, 6, 4)).flatten(0, 1), points)
    torch.testing.assert_close(head.loss(h.view(4, 6, 4), y.unflatten(0, (4, 6))), loss)
    assert head(h[:0]).shape == (0, *points.shape[1:])
    loss.backward()
    assert all(w.grad.isfinite().all() and w.grad.any() for w in head.parameters())
    twin = cls(4, M, **options).to(device)
    twin.load_state_dict(head.state_dict())
    torch.testing.assert_close(twin.loss(h, y), loss)
    with torch.autocast(device.type, torch.bfloat16):
        assert head(h).dtype == points.dtype and head.loss(h, y).dtype == torch.float32
    wide = copy.deepcopy(head).double()
    torch.testing.assert_close(wide(h.double()).to(points), points, atol=1e-4, rtol=0)
    with pytest.raises(ValueError, match="shape"):
        head.loss(h, y[:, None])


@pytest.mark.parametrize(("cls", "M", "options"), [HEADS[0], HEADS[3], HEADS[5]])
def test_export(cls, M, options):
    (head, _), h = shaken(cls, M, options), torch.randn(5, 4)
    program = torch.export.export(head, (h,)).module()
    torch.testing.assert_close(program(h), head(h), atol=1e-4, rtol=0)


def test_an_exported_likelihood_takes_any_batch_size():
    class Likelihood(torch.nn.Module):
        def forward(self, matrix):
            return mn.distributions.MatrixFisher(matrix).log_prob(torch.eye(3))

    a, batch = torch.randn(9, 3, 3), [{0: torch.export.Dim("batch")}]
    program = torch.export.export(Likelihood(), (a[:5].clone(),), dynamic_shapes=batch).module()
    torch.testing.assert_close(program(a), Likelihood()(a))


def test_large_batches_go_through_a_pruned_layer_of_poles():
    head, h = mn.nn.MultiPoleHead(4, mn.Sphere(64), poles=8), torch.randn(600, 4)
    prune.identity(head.linear, "weight")
    torch.nn.init.normal_(head.linear.weight_orig, std=0.1)
    torch.testing.assert_close(head(h)[:5], head(h[:5]))


def test_poles_land_on_clusters_and_the_gate_picks_the_likelier_mode():
    sphere, axes = mn.Sphere(3), torch.eye(3)
    labels = torch.tensor([0] * 140 + [1] * 60 + [2] * 56)
    y = sphere.project(axes[labels] + 0.02 * torch.randn(256, 3))
    x = (labels == 2).float()[:, None]  # the first two clusters cannot be told apart
    train(head := mn.nn.MultiPoleHead(1, sphere, poles=3), x, y, 150, lr=0.1)
    assert sphere.cdist(axes, head.pole).amin(1).max() < 0.02
    assert sphere.dist(head(x[[0, -1]]), axes[[0, 2]]).max() < 0.03
    points, chances = head.candidates(x[0])
    order = sphere.cdist(axes, points).argmin(1)
    assert chances[order].tolist() == pytest.approx([0.7, 0.3, 0], abs=0.03)


def test_several_poles_cover_the_circle_where_one_cannot():
    circle = mn.Sphere(2)
    y = circle.random(256)
    train(head := mn.nn.MultiPoleHead(2, circle, poles=8), y, y, 150)
    assert circle.dist(head(y), y).max() < 0.05


@given(st.integers(1, 3), st.integers(0, 3), st.booleans(), st.integers(0, 999))
def test_containment_against_scipy(k, spare, complex, seed):
    draw = {"generator": torch.Generator().manual_seed(seed), "dtype": torch.float64}
    M = mn.Grassmann(9, k, complex)
    target, larger = M.random(**draw), mn.Grassmann(9, k + spare, complex).random(**draw)
    angles = np.sort(scipy.linalg.subspace_angles(target.numpy(), larger.numpy()))
    gauge = Containment(M)
    np.testing.assert_allclose(gauge.principal_angles(larger, target), angles, atol=1e-7)
    assert gauge.dist(larger, target) == pytest.approx(np.linalg.norm(angles), abs=1e-7)
    formula = k - (target.mH @ larger).abs().square().sum()
    torch.testing.assert_close(mn.nn.ContainmentLoss(M)(larger, target), formula)


def test_containment_keeps_small_angles_and_survives_right_ones():
    axes, line = torch.eye(4), mn.Grassmann(4, 1)
    near = torch.tensor([[math.cos(1e-4)], [0], [math.sin(1e-4)], [0]])
    assert mn.nn.ContainmentLoss(line)(axes[:, :2], near) == pytest.approx(1e-8, rel=1e-3)
    assert Containment(line).dist(axes[:, :2], axes[:, 3:]) == pytest.approx(math.pi / 2)


def test_the_best_constant_spans_the_top_eigenvectors_of_the_mean_projector():
    head, y = mn.nn.ContainingHead(4, G, rank=3), G.random(40)
    head.initialize(y)
    least = 2 - torch.linalg.eigvalsh((y @ y.mT).mean(0))[-3:].sum()
    assert head.loss(torch.randn(40, 4), y).item() == pytest.approx(least.item(), rel=1e-4)


def test_von_mises_fisher_head_finds_each_inputs_concentration():
    groups = [scipy.stats.vonmises_fisher([0, 0.6, 0.8], k, seed=0).rvs(128) for k in (5, 500)]
    x, y = torch.eye(2).repeat_interleave(128, 0), torch.tensor(np.concatenate(groups)).float()
    train(head := mn.nn.VonMisesFisherHead(2, mn.Sphere(3)), x, y, 200)
    fitted = [scipy.stats.vonmises_fisher.fit(group)[1] for group in groups]
    assert head.law(torch.eye(2)).concentration.tolist() == pytest.approx(fitted, rel=0.02)


def test_matrix_fisher_head_reaches_the_maximum_likelihood():
    law = mn.distributions.MatrixFisher(mn.SO(3).random() * torch.tensor([200.0, 20, 5]))
    x, y = torch.zeros(128, 1), law.sample((128,))
    train(head := mn.nn.MatrixFisherHead(1, mn.SO(3)), x, y, 250)
    best = -mn.distributions.MatrixFisher.fit(y).log_prob(y).mean()
    assert head.loss(x, y).item() == pytest.approx(best.item(), abs=0.03)
    torch.testing.assert_close(head.law(x[0]).mode, head(x[0]))


def test_tangent_normal_head_finds_a_flat_spaces_covariance():
    y = torch.randn(256, 2) @ torch.tensor([[2.0, 1.0], [0.0, 0.3]]) + 5
    train(head := mn.nn.TangentNormalHead(1, mn.Euclidean(2), factors=1), 0 * y[:, :1], y, 300, 0.2)
    law = head.law(torch.zeros(1))
    covariance = law.scale**2 * torch.eye(2) + law.factor @ law.factor.T
    torch.testing.assert_close(covariance, y.T.cov(correction=0), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: mn.nn.MultiPoleHead(4, G, 3).initialize(G.random(2).repeat(5, 1, 1)),
            "2 distinct",
        ),
        (lambda: mn.nn.MultiPoleHead(4, G).initialize(torch.ones(20, 6, 2)), "not a point"),
        (lambda: mn.nn.MultiPoleHead(4, G).initialize(G.random()), "must be N points"),
        (lambda: mn.nn.MultiPoleHead(4, G).set_pole(G.random()), "16 points"),
        (lambda: mn.nn.ContainingHead(4, G, rank=1), "from 2 to 6"),
        (lambda: mn.nn.ContainingHead(4, G, rank=5).initialize(G.random(2)), "lower the rank"),
        (lambda: mn.nn.ContainingHead(4, mn.Sphere(3)), "on a Grassmann"),
        (lambda: mn.nn.ContainmentLoss(G)(torch.eye(6, 1), G.random()), "r from 2 to 6"),
        (lambda: mn.nn.VonMisesFisherHead(4, G), "use TangentNormalHead"),
        (lambda: mn.nn.MatrixFisherHead(4, mn.Sphere(3)), "use TangentNormalHead"),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_poles_of_scalar_targets():
    head = mn.nn.MultiPoleHead(4, mn.Euclidean(), 2)
    head.initialize(torch.tensor([0.0, 0.2, 5.0, 5.2]))
    torch.testing.assert_close(head.pole.sort().values, torch.tensor([0.1, 5.1]))


def test_a_large_batch_takes_the_answer_of_the_likeliest_pole():
    G, features = mn.Grassmann(40, 2), torch.randn(2, 500, 3)
    head = mn.nn.MultiPoleHead(3, G, poles=5)
    for weight in head.gate.weight, head.linear.weight:
        torch.nn.init.normal_(weight, std=0.1)
    points, chances = head.candidates(features)
    expected = points.take_along_dim(chances.argmax(-1)[..., None, None, None], 2).squeeze(2)
    torch.testing.assert_close(head(features), expected)
    torch.testing.assert_close(head(features[0, 0]), expected[0, 0])


def test_the_overlap_may_be_a_whole_number():
    S, losses = mn.Sphere(3), []
    targets = S.random(40)
    for overlap in 1, 1.0:
        head = mn.nn.MultiPoleHead(3, S, 4, overlap)
        head.initialize(targets)
        losses.append(head.loss(targets, targets))
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize("M", [G, COMPLEX], ids=repr)
def test_containment_has_two_derivatives_in_both_spans(M):
    larger = mn.Grassmann(M.n, 3, M.complex)
    frames = [each.random(2, dtype=torch.float64).requires_grad_() for each in (larger, M)]

    def loss(x, y):
        return mn.nn.ContainmentLoss(M)(larger.project(x), M.project(y))

    assert torch.autograd.gradcheck(loss, frames, fast_mode=True)
    assert torch.autograd.gradgradcheck(loss, frames, fast_mode=True)
