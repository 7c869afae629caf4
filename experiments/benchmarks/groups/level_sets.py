"""Level sets

These rows use float64. The peer is a loop of `solve_ivp` (DOP853, tolerances 1e-11) on a geodesic
equation that was derived by hand. Ours is given only the function, at its default tolerance. The
end points agree to 1e-9.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs
from experiments.benchmarks.peers import Lazy, on_host
from experiments.benchmarks.row import Row

integrate = Lazy("scipy.integrate")
# Our default and this tolerance both leave errors of some 1e-11.
SCIPY_TOL = 1e-11
Work = functools.partial(Row, dtype=torch.float64, tol=1e-9, cuda=None)


def torus(x: Tensor) -> Tensor:
    return (x[..., :2].square().sum(-1).sqrt() - 2).square() + x[..., 2].square() - 1


def torus_rate(time: float, state: Any) -> Any:
    """The geodesic equation, derived by hand and written in scalars: SciPy's fastest form."""
    x, y, z, u, v, w = state.tolist()
    radius = math.hypot(x, y)
    share = 1 - 2 / radius
    bend = share * (u * u + v * v) + 2 * (x * u + y * v) ** 2 / radius**3 + w * w
    pull = -bend / ((share * radius) ** 2 + z * z)
    return np.array([u, v, w, pull * share * x, pull * share * y, pull * z])


SCALES = np.linspace(0.5, 2, 10)


def ellipsoid(x: Tensor) -> Tensor:
    return (x.new_tensor(SCALES) * x * x).sum(-1) - 1


def ellipsoid_rate(time: float, state: Any) -> Any:
    normal, v = SCALES * state[:10], state[10:]
    return np.concatenate([v, normal * (-((SCALES * v) @ v) / (normal @ normal))])


def shots(manifold: mn.LevelSet, count: int) -> list[Tensor]:
    """Points and tangents of length 2."""
    x = manifold.project(2 * inputs.normal(count, manifold.n))
    v = manifold.to_tangent(x, inputs.normal(count, manifold.n))
    return [x, 2 * torch.nn.functional.normalize(v, dim=-1)]


def scipy_loop(rate: Any, x: Any, v: Any) -> Any:
    solve = functools.partial(
        integrate["solve_ivp"], method="DOP853", rtol=SCIPY_TOL, atol=SCIPY_TOL
    )
    return np.array([solve(rate, (0, 1), state).y[: x.shape[1], -1] for state in np.hstack([x, v])])


def geodesics(name: str, manifold: mn.LevelSet, rate: Any, count: int, **options: Any) -> Row:
    peer = on_host("SciPy", functools.partial(scipy_loop, rate))
    return Work(name, functools.partial(shots, manifold), count, manifold.exp, [peer], **options)


TORUS, ELLIPSOID = mn.LevelSet(torus, 3), mn.LevelSet(ellipsoid, 10)
ROWS = [
    geodesics("1,000 geodesics of length 2, torus", TORUS, torus_rate, 1000, cpu=50),
    geodesics(
        "1,000 geodesics of length 2, ellipsoid in R¹⁰", ELLIPSOID, ellipsoid_rate, 1000, cpu=50
    ),
    geodesics("100,000 geodesics of length 2, torus", TORUS, torus_rate, 100_000, cpu=50),
    geodesics(
        "One geodesic of length 2, torus",
        TORUS,
        torus_rate,
        1,
        cpu=1 / 1.5,
        note="Most of it is tracing f.",
    ),
]
