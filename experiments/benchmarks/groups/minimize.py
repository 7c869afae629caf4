"""Minimisation

Both sides start from the same point, and stop at a gradient of length 1e-6. pymanopt runs each of
its solvers on the same torch cost or, where the row says so, on NumPy derivatives written by hand.

A single problem misses its target. On Gr(100, 5), the cost and its gradient by autograd take a
third of pymanopt's whole time, and our L-BFGS update and line search take half. On Gr(1000, 5),
both sides spend most of their time in the cost.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs
from experiments.benchmarks.peers import Lazy, on_host
from experiments.benchmarks.row import Peer, Row

pymanopt = Lazy("pymanopt")
TOL = 1e-6


class Cost(NamedTuple):
    """Functions of the data and a point. `value` takes tensors or arrays, and the others arrays."""

    value: Callable[[Any, Any], Any]
    gradient: Callable[[Any, Any], Any]
    hessian: Callable[[Any, Any, Any], Any]


EIGENSPACE = Cost(
    lambda a, x: -(x * (a @ x)).sum((-2, -1)),
    lambda a, x: -2 * (a @ x),
    lambda a, x, v: -2 * (a @ v),
)
PROCRUSTES = Cost(
    lambda a, x: ((x - a) ** 2).sum((-2, -1)), lambda a, x: 2 * (x - a), lambda a, x, v: 2 * v
)


def solved_by(solver: str, by_hand: bool, space: tuple[Any, ...], cost: Cost, *batch: Any) -> Any:
    manifold = getattr(pymanopt.manifolds, space[0])(*space[1:])
    wrap = (pymanopt.function.numpy if by_hand else pymanopt.function.pytorch)(manifold)

    def solve(a: Any, start: Any) -> Any:
        a = a if by_hand else torch.from_numpy(a)
        derivatives = {
            "euclidean_gradient": wrap(lambda x: cost.gradient(a, x)),
            "euclidean_hessian": wrap(lambda x, v: cost.hessian(a, x, v)),
        }
        value = wrap(lambda x: cost.value(a, x))
        problem = pymanopt.Problem(manifold, value, **(derivatives if by_hand else {}))
        optimizer = getattr(pymanopt.optimizers, solver)(min_gradient_norm=TOL, verbosity=0)
        return optimizer.run(problem, initial_point=start).point

    return np.array([solve(*item) for item in zip(*batch, strict=True)])


def eigenspaces(n: int, p: int, count: int) -> list[Tensor]:
    return [inputs.covariances(count, n), inputs.frames(count, n, p)]


def alignments(count: int) -> list[Tensor]:
    return [inputs.normal(count, 3, 3), inputs.rotations(count)]


def rows(
    name: str, manifold: mn.Manifold, space: tuple[Any, ...], cost: Cost, data: Any, count: int
) -> list[Row]:
    def ours(a: Tensor, start: Tensor) -> Tensor:
        a, start = a.squeeze(0), start.squeeze(0)
        return mn.optim.minimize(manifold, functools.partial(cost.value, a), start, tol=TOL).point

    def peers(by_hand: bool) -> list[Peer]:
        return [
            on_host(
                f"pymanopt {solver}", functools.partial(solved_by, solver, by_hand, space, cost)
            )
            for solver in ("ConjugateGradient", "TrustRegions")
        ]

    return [
        Row(
            name + ", against NumPy by hand" * by_hand,
            data,
            count,
            ours,
            peers(by_hand),
            cpu=2 if count == 1 else 50,
            cuda=None,
            dtype=torch.float64,
            answer=lambda x, a, start: cost.value(a, x.reshape(start.shape)),
        )
        for by_hand in (False, True)
    ]


def eigenspace_rows(name: str, n: int, p: int, count: int) -> list[Row]:
    data = functools.partial(eigenspaces, n, p)
    return rows(
        f"{name}, Gr({n}, {p})", mn.Grassmann(n, p), ("Grassmann", n, p), EIGENSPACE, data, count
    )


ROTATIONS = mn.SO(3), ("SpecialOrthogonalGroup", 3), PROCRUSTES, alignments
ROWS = [
    *eigenspace_rows("One leading eigenspace", 100, 5, 1),
    *eigenspace_rows("One leading eigenspace", 1000, 5, 1),
    *eigenspace_rows("1,000 leading eigenspaces", 10, 3, 1000),
    *rows("1,000 Procrustes problems, SO(3)", *ROTATIONS, 1000),
]
