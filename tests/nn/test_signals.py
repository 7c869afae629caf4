import numpy as np
import pytest
import torch
from pyriemann.geometry.distance import distance_riemann
from scipy.integrate import solve_ivp
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import manifoldnet as mn
from manifoldnet.nn.heads import discriminant


@pytest.mark.parametrize("length", [5, 64, 100])
def test_the_memory_solves_its_differential_equation(length):
    torch.manual_seed(length)
    layer = mn.nn.RotatingMemory(2, blocks=1, vectors=1, steps=512).double()
    torch.nn.init.normal_(layer.turn.weight, std=0.5)
    signal, rate = torch.randn(2, length).double(), layer.log_rates.exp().item()
    turns, added = (part(signal.T).detach().numpy() for part in (layer.turn, layer.add))
    state = np.zeros(3)
    for turn, push in zip(10 * turns, added * rate / -np.expm1(-rate), strict=True):

        def slope(_, h, turn=turn, push=push):
            return np.cross(turn, h) - rate * h + push

        state = solve_ivp(slope, (0, 1 / length), state, rtol=1e-8, atol=1e-10).y[:, -1]
    np.testing.assert_allclose(layer(signal[None])[0].detach(), state, atol=2e-3)


def test_a_silent_signal_has_finite_gradients():
    layer = mn.nn.RotatingMemory(3)
    layer(torch.zeros(2, 3, 40)).square().sum().backward()
    assert all(each.grad.isfinite().all() for each in layer.parameters())


@pytest.mark.parametrize("shape", [(3, 50), (50, 3), (1, 3, 50)])
def test_the_backbone_finds_time_in_either_order(shape):
    plain, other = mn.nn.SignalNet((3, 50)).eval(), mn.nn.SignalNet(shape).eval()
    other.load_state_dict(plain.state_dict())
    x = torch.randn(4, 3, 50)
    given = x.mT if shape[0] == 50 else x.reshape(4, *shape)
    torch.testing.assert_close(other(given), plain(x))


def test_covariance_features_keep_distances_from_the_mean_in_any_units():
    torch.manual_seed(0)
    x = torch.randn(30, 4, 50).double() * torch.logspace(-6, 2, 4)[:, None].double()
    x = x - x.mean((0, 2), keepdim=True)
    scaling = mn.nn.CovarianceScaling((50, 4), "tc").double()
    scaling.fit(x.mT)
    covariances = x @ x.mT / 50 / scaling.units / scaling.units.T
    mean = mn.stats.karcher_mean(mn.SPD(4), covariances).point
    expected = distance_riemann(covariances.numpy(), mean.numpy())
    lengths = scaling(x.mT).norm(dim=1) * scaling.logarithm.scale
    np.testing.assert_allclose(lengths, expected, rtol=1e-3)


def test_a_matrix_that_is_no_covariance_is_named():
    x = torch.eye(3).repeat(4, 1, 1)
    x[2, 0, 0] = -1
    with pytest.raises(ValueError, match=r"x\[2\] is no covariance"):
        mn.nn.CovarianceScaling((3, 3), "cc")(x)


@pytest.mark.parametrize("manifold", [mn.Sphere(4), mn.Grassmann(4, 2), mn.Torus(2)], ids=str)
def test_chords_keep_the_distances_of_new_points(manifold):
    torch.manual_seed(0)
    points = manifold.random(60, dtype=torch.float64)
    scaling = mn.nn.PointScaling(manifold.shape, manifold, "chords", 20).double()
    scaling.fit(points[:40])
    fresh = mn.nn.PointScaling(manifold.shape, manifold, "chords", 20).double()
    fresh.load_state_dict(scaling.state_dict())
    features = fresh(points[40:]) * fresh.scale
    expected = manifold.chordal_dist(points[41:], points[40])
    torch.testing.assert_close((features[1:] - features[0]).norm(dim=1), expected)


def _cluster(manifold):
    ends = manifold.random(21, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return manifold.geodesic(ends[0], ends[1:], 0.2)


def _poses_with_quaternions():
    poses = _cluster(mn.SE3())
    return torch.cat(
        [poses[:, :3, 3], mn.rotations.to_quaternion(poses[:, :3, :3], order="wxyz")], 1
    )


def _recordings():
    x = torch.randn(20, 3, 30, dtype=torch.float64)
    return (x - x.mean(1, keepdim=True)) * torch.tensor([[1e-6], [1], [50]])  # singular


def _reader(manifold, output="tangent", **options):
    return lambda shape: mn.nn.PointScaling(shape, manifold, output, 8, options)


FIRST_LAYERS = {
    "tensors": (_reader("spd"), lambda: 1e-9 * _cluster(mn.SPD(3)).flatten(1)),
    "as points": (_reader("spd", "point"), lambda: 1e3 * _cluster(mn.SPD(3))),
    "snapshots": (
        _reader("grassmann", rank=2),
        lambda: _cluster(mn.Grassmann(6, 2)) @ torch.randn(2, 4).double(),
    ),
    "degrees": (_reader("torus", angles="degrees"), lambda: 100 + torch.randn(20, 2)),
    "quaternions": (_reader("so", "chords", quaternion="xyzw"), lambda: torch.randn(20, 4)),
    "three rows": (_reader("se3"), lambda: _cluster(mn.SE3())[:, :3]),
    "seven numbers": (_reader("se3", quaternion="wxyz"), _poses_with_quaternions),
    "recordings": (lambda shape: mn.nn.CovarianceScaling(shape, "tc"), lambda: _recordings().mT),
    "covariances": (
        lambda shape: mn.nn.CovarianceScaling(shape, "cc"),
        lambda: mn.nn.CovariancePooling(0)(_recordings()),
    ),
}


@pytest.mark.parametrize(("make", "draw"), FIRST_LAYERS.values(), ids=FIRST_LAYERS)
def test_examples_resemble_the_inputs_but_no_input_is_stored(make, draw):
    torch.manual_seed(0)
    x = draw()
    layer, fresh = make(x.shape[1:]), make(x.shape[1:])
    assert layer(layer.examples(2)).isfinite().all()  # as when a model is built
    layer.fit(x)
    stored = torch.cat([each.flatten() for each in layer.state_dict().values()])
    assert not torch.isin(x.double(), stored).flatten(1).all(1).any()
    fresh.load_state_dict(layer.state_dict() | {"seen": x[:4]})  # as older checkpoints have it
    examples, features = fresh.examples(16), layer(x)
    assert examples.shape[1:] == x.shape[1:] and examples.dtype == torch.float32
    middle, reach = features.mean(0), features.std(0).norm()
    distances = (fresh(examples) - middle).flatten(1).norm(dim=1)
    assert 0.2 * reach < distances.mean() < 2 * reach


def test_examples_keep_double_precision_where_the_inputs_need_it():
    places = mn.Sphere(3).project(1 + 1e-6 * torch.randn(20, 3, dtype=torch.float64))
    layer = mn.nn.PointScaling((3,), "sphere")
    layer.fit(places)
    assert layer.examples(16).dtype == torch.float64


def test_a_process_classifies_with_calibrated_probabilities():
    torch.manual_seed(0)
    x = torch.randn(2400, 2)
    chances = (3 * x[:, 0]).sigmoid()
    labels = chances.bernoulli().long()
    head = mn.nn.GaussianProcessClassHead(2, mn.Sphere(2))
    head.solve(x[:400], labels[:400], effort=0.2)
    assert (head(x[400:])[:, 1].square() - chances[400:]).abs().mean() < 0.07


@pytest.mark.parametrize("count", [12, 300])
def test_the_discriminant_is_that_of_scikit_learn(count, monkeypatch):
    monkeypatch.setattr(discriminant, "_SHRINKAGES", (0.3,))
    torch.manual_seed(0)
    labels = torch.arange(count) % 5 % 3
    x = torch.randn(count, 20) @ torch.randn(20, 20) + torch.randn(3, 20)[labels]
    head = mn.nn.DiscriminantHead(20, mn.Sphere(3))
    head.solve(x, labels)
    peer = LinearDiscriminantAnalysis("lsqr", 0.3).fit(x.double(), labels)
    found = head.linear(x).softmax(1).detach()
    np.testing.assert_allclose(found, peer.predict_proba(x.double()), atol=1e-3)


def test_poses_as_inputs_export_with_any_batch_size():
    x = _cluster(mn.SE3())
    layer = mn.nn.PointScaling((4, 4), "se3")
    layer.fit(x)
    program = torch.export.export(layer, (x[:4],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    torch.testing.assert_close(program.module()(x), layer(x))
