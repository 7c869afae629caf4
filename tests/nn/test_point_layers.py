"""The layers that take points of any manifold."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pyriemann.tangentspace import TangentSpace
from torch import nn
from torch.autograd import gradcheck

import manifoldnet as mn
from manifoldnet.nn import (
    BiMap,
    CovariancePooling,
    HyperplaneScores,
    KarcherConv,
    LogEig,
    ManifoldBatchNorm,
    PrototypeScores,
    ReEig,
    TangentFeatures,
    adapt_batch_norm,
)
from tests.stats.spaces import MANIFOLDS, around, blobs, cloud

SPACES = [*MANIFOLDS, mn.SPD(2, complex=True)]
everywhere = pytest.mark.parametrize("M", SPACES, ids=repr)
close = torch.testing.assert_close


def mean_of(M, points):
    return mn.stats.karcher_mean(M, points).point


def shaken(layer):
    with torch.no_grad():
        for each in layer.double().parameters():
            each.add_(0.1 * torch.randn_like(each))
    return layer


@everywhere
def test_features_are_centred_and_as_long_as_the_distance_from_the_pole(M, device):
    points, layer = cloud(M, 2, 4, device=device), TangentFeatures(M).double().to(device)
    layer.initialize(points)
    assert not list(layer.parameters()) and layer(points).mean((0, 1)).abs().max() < 1e-9
    close(layer(points).norm(dim=-1), M.dist(layer.pole, points))


def test_features_of_covariances_are_those_of_pyriemann_in_other_axes():
    points, layer = mn.SPD(4).random(12, dtype=torch.float64), TangentFeatures(mn.SPD(4)).double()
    layer.initialize(points)
    ours, theirs = layer(points).numpy(), TangentSpace().fit_transform(points.numpy())
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-7)


@pytest.mark.parametrize("M", [mn.SPD(2), mn.Grassmann(4, 2, complex=True)], ids=repr)
@pytest.mark.parametrize("mode", ["learnt", "running"])
def test_a_moving_pole_finds_the_mean(M, mode):
    points = cloud(M, 6)
    layer = TangentFeatures(M, points[0], mode, momentum=0.5).double()
    for _ in range(12):
        layer(points.requires_grad_()).square().sum(-1).mean().backward()
        for each in layer.parameters():
            each.data -= 0.4 * each.grad
            each.grad = None
    close(layer.eval()(points).norm(dim=-1), M.dist(mean_of(M, points), points), atol=1e-3, rtol=0)


@everywhere
def test_training_gives_each_domain_exactly_the_same_mean_and_spread(M, device):
    points, domains = blobs(M, 4, device=device)
    layer = ManifoldBatchNorm(M, 4, mean_of(M, points), spread=0.2, eps=0).double().to(device)
    for group in layer(points, domains).detach().unflatten(0, (3, 4)):
        assert M.dist(mean_of(M, group), layer.pole) < 1e-7
        assert M.dist2(layer.pole, group).mean().item() == pytest.approx(0.04)
    assert layer.running.batches.tolist() == [1, 1, 1, 0]


def test_running_statistics_reach_the_whitening_and_power_of_spd_batch_norm():
    M = mn.SPD(3)
    points = 1e-12 * cloud(M, 8, spread=2.0)
    layer = ManifoldBatchNorm(M, momentum=0.8, eps=0).double()
    for _ in range(15):
        trained = layer(points)
    mean = mean_of(M, points)
    values, axes = torch.linalg.eigh(mean)
    whiten = (axes / values.sqrt()) @ axes.T
    values, axes = torch.linalg.eigh(whiten @ points @ whiten)
    variance = values.log().square().sum(-1).mean()
    close(trained, (axes * values[:, None] ** variance.rsqrt()) @ axes.mT)
    close(layer.eval()(points), (axes * values[:, None] ** (variance * 8 / 7).rsqrt()) @ axes.mT)


def test_in_flat_space_it_is_the_batch_norm_of_torch():
    ours = ManifoldBatchNorm(mn.Euclidean(), domains=3, momentum=1.0)
    theirs, x = nn.BatchNorm1d(3, momentum=1.0), torch.randn(9, 3) * 4 + 2
    close(ours(x, torch.arange(3)), theirs(x))
    close(ours.eval()(x, torch.arange(3)), theirs.eval()(x))


def test_a_lone_or_broken_point_leaves_the_statistics_alone():
    M, domains = mn.SPD(2), torch.tensor([0, 0, 1, 1, 2, 2])
    layer, points = ManifoldBatchNorm(M, 3), M.random(6)
    layer(points, domains)
    before, expected = copy.deepcopy(layer.state_dict()), layer.eval()(points[2:3], 1)
    points[0] = torch.nan
    close(layer.train()(points[:3], domains[:3])[2:], expected)
    close(layer.state_dict(), before)


def test_adapting_undoes_a_new_persons_gain_through_stacked_layers():
    M, small = mn.SPD(4), mn.SPD(3)
    layers = [ManifoldBatchNorm(M), BiMap(4, 3), ManifoldBatchNorm(small, output="features")]
    network, points = nn.Sequential(*layers, nn.BatchNorm1d(6)).double(), cloud(M, 10)
    layers[1].eval()
    adapt_batch_norm(network, points)
    assert network.training and not layers[1].training and not network[3].running_mean.any()
    expected = network.eval()(points)
    assert expected.mean(0).abs().max() < 1e-9 and (network(50 * points) - expected).norm() > 1
    adapt_batch_norm(network, 50 * points)
    close(network(50 * points), expected)


def test_a_new_domain_is_refused_until_adapted_and_changes_no_other():
    M = mn.Sphere(3)
    old, new = cloud(M, 2, 6, dtype=torch.float32)
    layer = ManifoldBatchNorm(M, 2, old[0], output="features", eps=0)
    layer(old, 0)
    expected = layer.eval()(old, 0)
    with pytest.raises(ValueError, match="domain 1 has no statistics"):
        layer(new, 1)
    adapt_batch_norm(layer, new, domains=1)
    close(layer(old, 0), expected)
    close(layer(new, 1).square().sum(-1).mean(), torch.tensor(1.0))


@everywhere
def test_prototypes_start_as_the_nearest_mean_classifier(M):
    (points, labels), layer = blobs(M, 3), PrototypeScores(M, 3).double()
    layer.initialize(points, labels)
    means = mean_of(M, points.unflatten(0, (3, 3)))
    assert M.dist(layer.points, means).max() < 1e-7
    close(layer(points), -layer.log_scale.exp() * M.cdist(points, means).square())


@everywhere
def test_a_hyperplane_score_is_the_signed_distance_along_its_normal(M):
    layer = shaken(HyperplaneScores(M, 2, cloud(M)))
    point, normal = layer.points[1], M.from_coords(layer.pole, layer.normals[1])
    behind = M.exp(point, -0.5 * M.transport(layer.pole, point, normal))
    close(layer(behind)[1], -0.5 * layer.normals[1].square().sum())


@pytest.mark.parametrize("method", ["exact", "pairwise"])
def test_in_flat_space_the_convolution_is_torchs_with_weights_that_sum_to_one(method):
    layer = KarcherConv(mn.Euclidean(), 2, 3, (3, 2), (2, 1), (1, 0), method)
    x, weight = torch.randn(4, 2, 5, 6), layer.pooling.logits.softmax(-1).reshape(3, 2, 3, 2)
    sums, shares = (F.conv2d(each, weight, None, (2, 1), (1, 0)) for each in (x, x**0))
    close(layer(x), sums / shares)


@pytest.mark.parametrize("method, error", [("exact", 1e-9), ("pairwise", 2e-3)])
def test_convolution_takes_the_mean_of_each_window_and_commutes_with_congruence(method, error):
    M = mn.SPD(2)
    layer, x = KarcherConv(M, 1, 2, 3, padding=1, method=method).double(), cloud(M, 1, 4)
    mean = mn.stats.karcher_mean(M, x[0, 1:], layer.pooling.logits[1].softmax(-1)).point
    assert M.dist(layer(x)[1, 2], mean) < error
    mixing = torch.randn(2, 2, dtype=torch.float64)
    close(layer(mixing @ x @ mixing.T), mixing @ layer(x) @ mixing.T)


def layers_on(M, pole):
    return [
        TangentFeatures(M, pole, "learnt"),
        TangentFeatures(M, pole, "running"),
        ManifoldBatchNorm(M, pole=pole, spread=0.3),
        PrototypeScores(M, 2, pole),
        HyperplaneScores(M, 2, pole),
        KarcherConv(M, 1, 2, 3, padding=1, method="pairwise"),
    ]


@pytest.mark.parametrize("M", [mn.SPD(3), mn.SPD(2, True), mn.Grassmann(4, 2)], ids=repr)
def test_gradients_are_right_where_every_eigenvalue_or_angle_is_tied(M):
    pole = torch.eye(*M.shape, dtype=torch.complex128 if M.is_complex else torch.float64)
    tied = M.project(pole + 0.3 * (pole if M.shape[0] == M.shape[1] else pole.flip(0)))
    points = torch.stack([pole, tied, tied, around(M, pole)])[None].requires_grad_()
    for layer in layers_on(M, pole):
        layer = shaken(layer) if isinstance(layer, HyperplaneScores) else layer.double()
        assert gradcheck(
            lambda x, layer=layer: copy.deepcopy(layer)(M.project(x)), points, fast_mode=True
        )


def test_a_complex_model_survives_casts_and_saving():
    M = mn.SPD(2, complex=True)
    points = M.random(1, 5)
    for layer, fresh in zip(layers_on(M, points[0, 0]), layers_on(M, None), strict=True):
        shaken(layer).to(torch.float32)(points)
        fresh.load_state_dict(layer.state_dict())
        expected = layer.eval()(points)
        close(fresh.eval()(points), expected)
        wide = fresh.to(torch.float64)(points.to(torch.complex128))
        close(wide.to(expected.dtype), expected)
        assert expected.real.dtype == torch.float32


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.start = nn.Sequential(CovariancePooling(), BiMap(4, 2), ReEig())
        self.norm, self.end = ManifoldBatchNorm(mn.SPD(2), 2, affine=False), LogEig(1e-3)

    def forward(self, signals, domains):
        return self.end(self.norm(self.start(signals), domains))


def test_a_network_is_one_graph():
    model, batch = Everything(), (torch.randn(6, 4, 9), torch.arange(6) % 2)
    twin = copy.deepcopy(model)
    close(torch.compile(twin, fullgraph=True, backend="eager")(*batch), model(*batch))
    close(twin.state_dict(), model.state_dict())


def test_a_compiled_backward_pass_reads_the_running_pole_from_before_the_step():
    M = mn.Sphere(3)
    points = cloud(M, 4, dtype=torch.float32).requires_grad_()
    layer, twin = (TangentFeatures(M, points[0], "running") for _ in range(2))
    twin.compile(fullgraph=True, backend="aot_eager")
    close(*(torch.autograd.grad(each(points).sum(), points) for each in (twin, layer)))


LINE, POINTS = mn.Euclidean(2), torch.ones(4, 2)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: TangentFeatures(LINE, mode="moving"), "fixed, learnt, running"),
        (lambda: TangentFeatures(mn.SPD(2)).initialize(-torch.eye(2)[None]), r"points\[0\] is not"),
        (lambda: ManifoldBatchNorm(LINE, 2)(POINTS), "pass the domain"),
        (lambda: ManifoldBatchNorm(LINE, 2)(POINTS, 2), "no domain 2"),
        (lambda: ManifoldBatchNorm(LINE, 2)(POINTS, torch.tensor([0, 1])), "broadcast"),
        (lambda: ManifoldBatchNorm(LINE, 2).adapt(POINTS, [0, 0, 0, 1]), "domain 1 has one point"),
        (lambda: adapt_batch_norm(nn.Identity(), POINTS), "no ManifoldBatchNorm"),
        (lambda: PrototypeScores(LINE, 3).initialize(POINTS, [0, 1, 1, 0]), "each at least once"),
        (lambda: KarcherConv(LINE, 2, 1, 3)(POINTS), r"must be \(\.\.\., 2, size, 2\)"),
        (lambda: KarcherConv(LINE, 1, 1, 5)(POINTS[None]), "smaller than the kernel"),
        (lambda: KarcherConv(LINE, 1, 1, 3, stride=(1, 1)), "one for each"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
