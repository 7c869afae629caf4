import pytest
import torch
from sklearn.covariance import oas
from sklearn.decomposition import PCA
from torch.distributions import MultivariateNormal

import manifoldnet as mn
from manifoldnet.distributions import TangentNormal
from manifoldnet.manifolds import numerical

CLOSED = [
    *[mn.Sphere(n) for n in (2, 5)],
    *[mn.SO(n) for n in (2, 3, 4, 5)],
    *[mn.Grassmann(6, p) for p in (1, 3, 4)],
    mn.Grassmann(5, 2, complex=True),
    mn.Kendall(3),
    mn.Kendall(5),
    mn.SE3(),
    mn.SPD(3),
    mn.LogEuclideanSPD(2),
    mn.Product(mn.Sphere(3), mn.SPD(2), mn.Euclidean()),
    mn.Power(mn.SO(3), 2),
]


@pytest.mark.parametrize("manifold", CLOSED, ids=str)
def test_closed_volume_factors_match_differences_of_exp(manifold):
    x = manifold.random(dtype=torch.float64)
    c = torch.randn(3, manifold.dim, dtype=torch.float64) * 0.4
    c[1] = 0
    c[2] = 0.5 * (torch.arange(manifold.dim) == 0)  # tied angles
    results = []
    for stretch in (type(manifold).log_volume, numerical.log_volume):
        leaf = c.clone().requires_grad_()
        value = stretch(manifold, x, manifold.from_coords(x, leaf)) + 0 * leaf.sum(-1)
        results.append((value, torch.autograd.grad(value.sum(), leaf)[0]))
    torch.testing.assert_close(*results, atol=1e-6, rtol=0)


def test_flat_space_gives_the_multivariate_normal():
    loc, factor, x = torch.randn(4), torch.randn(4, 2), torch.randn(5, 4)
    covariance = 0.49 * torch.eye(4) + factor @ factor.mT
    for spread in [{"covariance": covariance}, {"scale": 0.7, "factor": factor}]:
        law = TangentNormal(mn.Euclidean(4), loc, **spread)
        torch.testing.assert_close(law.log_prob(x), MultivariateNormal(loc, covariance).log_prob(x))
        torch.testing.assert_close(law.sample((60000,)).mT.cov(), covariance, atol=0.06, rtol=0.03)


def test_a_thin_floor_does_not_cancel_in_single_precision():
    law = TangentNormal(mn.Euclidean(30), torch.zeros(30), 1e-3, factor=torch.randn(30, 3))
    exact = TangentNormal(law.manifold, law.loc.double(), 1e-3, factor=law.factor)
    x = law.sample((20,))
    torch.testing.assert_close(law.log_prob(x).double(), exact.log_prob(x), atol=0.02, rtol=0)


def test_fits_match_scikit_learn():
    flat, x = mn.Euclidean(6), torch.randn(40, 6).double() @ torch.randn(6, 6).double()

    def covariance(points, **options):
        law = TangentNormal.fit(flat, points, **options)
        if law.covariance is not None:
            return law.covariance.numpy()
        return (law.scale**2 * torch.eye(6) + law.factor @ law.factor.mT).numpy()

    assert covariance(x) == pytest.approx(x.mT.cov(correction=0).numpy())
    assert covariance(x, rank=2) == pytest.approx(PCA(2).fit(x).get_covariance() * 39 / 40)
    for count in (40, 5):
        assert covariance(x[:count], shrinkage="auto") == pytest.approx(oas(x[:count].numpy())[0])


def test_a_fit_recovers_the_law_on_a_curved_space(device):
    poses = mn.SE3()
    spread = torch.diag(torch.linspace(0.01, 0.1, 6, device=device))
    truth = TangentNormal(poses, poses.random(device=device), covariance=spread)
    law = TangentNormal.fit(poses, truth.sample((5000,)))
    assert poses.dist(law.loc, truth.loc) < 0.02
    torch.testing.assert_close(law.covariance, spread, atol=0.006, rtol=0)


def test_few_large_points_need_no_square_matrix():
    frames = mn.Grassmann(20000, 5)
    x = TangentNormal(frames, frames.random(), 1e-3).sample((8,))
    with pytest.raises(ValueError, match="shrinkage='auto'"):
        TangentNormal.fit(frames, x)
    law = TangentNormal.fit(frames, x, rank=2)
    assert law.log_prob(x).min() > law.log_prob(frames.random())


def test_a_singular_sample_is_refused():
    line = torch.randn(50, 1) * torch.tensor([1.0, 2, 3])
    with pytest.raises(ValueError, match="singular"):
        TangentNormal.fit(mn.Euclidean(3), line)
