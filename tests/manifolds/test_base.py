import copy
import pickle

import numpy as np
import pytest
import torch

import manifoldnet as mn
from manifoldnet.testing import check_manifold
from tests.orthant import PositiveOrthant


def test_a_users_manifold_gets_everything():
    M = PositiveOrthant()
    check_manifold(M)
    points = M.random(20, dtype=torch.float64)
    mean = mn.stats.karcher_mean(M, points).point
    torch.testing.assert_close(mean, points.log().mean(0).exp())
    prediction = mn.nn.TangentHead(4, M, mean).double()(torch.randn(20, 4, dtype=torch.float64))
    expected = points.log().var(0, correction=0).sum()
    torch.testing.assert_close(mn.nn.GeodesicLoss(M)(prediction, points), expected)


@pytest.mark.parametrize(
    ("member", "wrong", "message"),
    [
        ("exp", lambda self, x, v: self.project(x + v), "log inverts exp"),
        ("transport", lambda self, x, y, v: self.to_tangent(y, v), "keeps inner products"),
        ("dist", lambda self, x, y: (x - y).norm(dim=-1), "length of log"),
        ("dist", lambda self, x, y: self.dist2(x, y).sqrt(), "gradient 0"),
        ("log", lambda self, x, y: mn.Sphere(3).log(x.detach(), y), "derivative of log"),
    ],
)
def test_the_contract_catches_common_mistakes(member, wrong, message):
    with pytest.raises(AssertionError, match=message):
        check_manifold(type("Wrong", (mn.Sphere,), {member: wrong})(3))


def test_bad_arguments_are_named():
    G = mn.Grassmann(5, 2)
    x = G.random()
    with pytest.raises(ValueError, match=r"y has shape \(2, 5\).*\(\.\.\., 5, 2\)"):
        G.dist(x, x.mT)
    with pytest.raises(TypeError, match="tensor for v, not ndarray"):
        G.exp(x, v=x.numpy())
    with pytest.raises(TypeError, match="complex"):
        G.log(x, 1j * x)
    with pytest.raises(ValueError, match=r"coordinates \(\.\.\., 6\)"):
        G.from_coords(x, torch.zeros(5))
    with pytest.raises(ValueError, match=r"frames\[1\] is not a point of Grassmann\(5, 2\)"):
        G.validate(torch.stack([x, torch.ones(5, 2)]), "frames")
    with pytest.raises(ValueError, match="between 1 and 2"):
        mn.Grassmann(2, 5)


def test_dtypes_promote():
    S, e1, e2 = mn.Sphere(2), torch.tensor([1, 0]), torch.tensor([0, 1])
    assert S.dist(e1, e2).dtype == S.dist(e1.half(), e2.bfloat16()).dtype == torch.float32
    assert (
        S.dist(e1.double(), e2.float()).dtype
        == S.dist(e1.float(), e2.double()).dtype
        == torch.float64
    )


def test_geodesic_takes_many_times():
    times = torch.linspace(0, 1, 5)
    path = mn.Sphere(2).geodesic(*torch.eye(2), times)
    torch.testing.assert_close(path[:, 1], (times * torch.pi / 2).sin())


def test_manifolds_are_values():
    M = mn.Product(mn.Power(mn.Grassmann(4, 1, complex=True), 2), mn.Euclidean(2, 3), mn.SPD(2))
    assert repr(M) == "Product(Power(Grassmann(4, 1, complex=True), 2), Euclidean(2, 3), SPD(2))"
    assert len({M, copy.deepcopy(M), pickle.loads(pickle.dumps(M))}) == 1
    assert mn.SPD(2) != mn.LogEuclideanSPD(2)


def test_product_distances_add_in_squares():
    M = mn.Product(mn.Sphere(2), mn.Euclidean())
    x, y = M.join(torch.eye(2), torch.tensor([1.0, 3.0]))
    assert M.dist2(x, y).item() == pytest.approx((torch.pi / 2) ** 2 + 4)
    assert [part.tolist() for part in M.split(y)] == [[0, 1], 3]


class Stretched(mn.Euclidean):
    def __init__(self, weights):
        super().__init__(len(weights))
        self.weights = weights

    def inner(self, x, u, v):
        return (self.weights * u * v).sum(-1)


@pytest.mark.parametrize("convert", [torch.tensor, np.array, lambda w: [torch.tensor(w)] * 2])
def test_manifolds_that_hold_arrays_are_values(convert):
    M = Stretched(convert([1.0, 2]))
    assert copy.deepcopy(M) == M != Stretched(convert([1.0, 3]))


def test_distances_follow_an_overridden_metric():
    assert Stretched(torch.tensor([9.0, 16])).dist(torch.zeros(2), torch.ones(2)) == 5
