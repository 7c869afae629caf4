"""Every statistic reads its sample in one way."""

from functools import partial

import numpy as np
import pytest
import torch

import manifoldnet as mn
from manifoldnet import distributions, stats
from tests.stats.spaces import cloud

LINES, SPHERE, PLANAR = mn.Grassmann(2, 1), mn.Sphere(3), mn.SO(2)


def read_only_backwards(tensor):
    array = np.flip(tensor.flip(0).numpy(), 0)
    array.flags.writeable = False
    return array


def filtered(M, X, weights, x):
    tracker = stats.ParticleFilter(M, X, X)
    tracker.update(weights)
    tracker.predict(dt=0.1)
    return tracker.mean()


def centered(center, M, X, weights, x):
    return center(M, X, weights).point


def started(center, M, X, weights, x):
    return center(M, X, weights, init=x).point


def compared(method, M, X, weights, x):
    return stats.two_sample_test(M, X[:4], X[4:], method).pvalue


def fitted(law, M, X, weights, x):
    return law.fit(X, weights).log_prob(x)


CLOSED = [stats.extrinsic_mean, stats.circle_mean, stats.flag_mean, stats.flag_median]
ITERATED = [stats.karcher_mean, stats.geometric_median, stats.subspace_mean]
CALLS = [
    *[(LINES, partial(centered, center)) for center in CLOSED],
    *[(LINES, partial(started, center)) for center in ITERATED],
    *[(SPHERE, partial(compared, method)) for method in ("hotelling", "goodall", "permutation")],
    (SPHERE, partial(fitted, distributions.VonMisesFisher)),
    (SPHERE, partial(fitted, distributions.Bingham)),
    (PLANAR, partial(fitted, distributions.MatrixFisher)),
    (SPHERE, lambda M, X, w, x: distributions.TangentNormal.fit(M, X, w).log_prob(x)),
    (SPHERE, lambda M, X, w, x: distributions.TangentNormal(M, x, w).log_prob(X)),
    (SPHERE, lambda M, X, w, x: distributions.VonMisesFisher(x, w).log_prob(X)),
    (SPHERE, lambda M, X, w, x: stats.tangent_covariance(M, X, w, mean=x).matrix()),
    (SPHERE, lambda M, X, w, x: stats.bootstrap_region(M, X, resamples=19).distance(x)),
    (SPHERE, lambda M, X, w, x: stats.pga_indicators(M, X, weights=w, mean=x).slope),
    (SPHERE, lambda M, X, w, x: stats.TangentPCA(M).fit(X, None, w, mean=x).transform(X)),
    (SPHERE, filtered),
]


@pytest.mark.parametrize(("M", "call"), CALLS)
def test_arrays_and_lists_give_what_tensors_give(M, call):
    X, weights = cloud(M, 9), 1 + torch.rand(9, dtype=torch.float64)
    results = []
    for form in (torch.clone, read_only_backwards, torch.Tensor.tolist, list):
        torch.manual_seed(0)
        results.append(call(M, form(X), form(weights), form(X[0])))
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=1e-10, atol=1e-12)
