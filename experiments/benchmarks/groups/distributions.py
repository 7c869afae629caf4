"""Distributions"""

from typing import Any

import numpy as np
import torch
from scipy.stats import vonmises_fisher
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks.peers import geomstats, on_host
from experiments.benchmarks.row import Row, backward
from manifoldnet.distributions import Bingham, MatrixFisher, TangentNormal, VonMisesFisher

KAPPA = 50.0
SIZES = [(2, 65536), (3, 65536), (16, 16384), (256, 4096)]
CHECKING = "checks the points in a pass of its own"
SINGLE: dict[str, Any] = {"cpu": 1 / 1.5, "cuda": None, "note": "builds and checks the law too"}


def directions(n: int, count: int) -> list[Tensor]:
    law = VonMisesFisher(mn.Sphere(n).random(dtype=torch.float64), KAPPA)
    return [law.sample((count,)), law.loc, law.concentration]


def log_prob(x: Tensor, loc: Tensor, kappa: Tensor) -> Tensor:
    return VonMisesFisher(loc, kappa).log_prob(x)


def density(n: int, count: int, **options: Any) -> Row:
    return Row(
        f"von Mises-Fisher log_prob, {count:,} x {n}",
        lambda count: directions(n, count),
        count,
        log_prob,
        [on_host("SciPy", lambda x, loc, kappa: vonmises_fisher.logpdf(x, loc, float(kappa)))],
        dtype=torch.float64,
        **options,
    )


def fit(n: int, count: int) -> Row:
    def ours(x: Tensor) -> tuple[Tensor, Tensor]:
        law = VonMisesFisher.fit(x)
        return law.loc, law.concentration

    return Row(
        f"von Mises-Fisher fit, {count:,} x {n}",
        lambda count: directions(n, count)[:1],
        count,
        ours,
        [on_host("SciPy", lambda x: [np.asarray(part) for part in vonmises_fisher.fit(x)])],
        dtype=torch.float64,
    )


def sampler(n: int, count: int) -> Row:
    """One item is a whole sample, since samples can agree only in their means."""
    return Row(
        f"von Mises-Fisher sample, {count:,} x {n}",
        lambda _: [*directions(n, 0)[1:], torch.tensor(count)],
        1,
        lambda loc, kappa, _: VonMisesFisher(loc, kappa).sample((count,)),
        [
            on_host("SciPy", lambda loc, kappa, _: vonmises_fisher.rvs(loc, float(kappa), count)),
            *[geomstats("von_mises_fisher_sample")] * (n > 2),
        ],
        dtype=torch.float64,
        answer=lambda x, loc, *_: x.mean(0) @ loc,
        tol=0.03,
        note="rejection, on torch's one-thread random numbers" * (n in (2, 16)),
    )


def loss(name: str, law: Any, shape: tuple[int, ...], count: int = 256) -> Row:
    """A likelihood head's step, with one law for each item. No peer has these."""

    def inputs(count: int) -> list[Tensor]:
        output = 3 * torch.randn(count, *shape)
        return [output, law(output).sample(), torch.ones(count)]

    step = backward(lambda output, target: law(output).log_prob(target))
    return Row(
        f"{name} loss, forward and backward, {count}", inputs, count, step, [], cpu=None, cuda=None
    )


def direction_head(output: Tensor) -> VonMisesFisher:
    return VonMisesFisher(mn.Sphere(output.shape[-1]).project(output), output.norm(dim=-1))


ROWS = [
    *[density(n, count, note=CHECKING * (n == 16)) for n, count in SIZES],
    density(3, 1, **SINGLE),
    *[sampler(*size) for size in SIZES],
    *[fit(*size) for size in SIZES],
    Row(
        "Tangent normal sample, 16,384 x SPD(3)",
        lambda _: [torch.eye(3), 0.1 * torch.eye(6), torch.tensor(16384)],
        1,
        lambda loc, spread, _: TangentNormal(mn.SPD(3), loc, covariance=spread).sample((16384,)),
        [geomstats("spd_normal_sample")],
        dtype=torch.float64,
        answer=lambda x, *_: x.mean(0),
        tol=0.02,
    ),
    loss("von Mises-Fisher (n = 3)", direction_head, (3,)),
    loss("von Mises-Fisher (n = 128)", direction_head, (128,)),
    loss("Bingham (n = 3)", Bingham, (3, 3)),
    loss("Matrix Fisher (n = 3)", MatrixFisher, (3, 3)),
]
