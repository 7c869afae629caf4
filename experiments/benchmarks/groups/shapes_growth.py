"""Growth of shapes and level sets"""

import functools
from typing import Any

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs
from experiments.benchmarks.groups.level_sets import TORUS, shots
from experiments.benchmarks.groups.methods_growth import growth
from experiments.benchmarks.groups.shapes import ANGLE, ELASTIC, outlines
from manifoldnet.manifolds.shapes.curve_space import CurveSpace

FLAT, SOLID = mn.Kendall(20), mn.Kendall(20, 3)


def specimens(space: mn.Kendall, count: int) -> list[Tensor]:
    """Ten classes, in turn."""
    centers = inputs.normal(10, *space.shape)[torch.arange(count) % 10]
    return [space.project(centers + 0.1 * inputs.normal(count, *space.shape))]


def one_class(count: int) -> list[Tensor]:
    return [inputs.normal(20, 3) + 0.1 * inputs.normal(count, 20, 3)]


def curves(space: CurveSpace, count: int) -> list[Tensor]:
    return list(space.from_outline(torch.stack(outlines(count))))


def ends(count: int) -> list[Tensor]:
    x, v = shots(TORUS, count)
    return [x, TORUS.exp(x, v / 2)]


def carry(x: Tensor) -> Tensor:
    return SOLID.transport(x, x.roll(1, 0), SOLID.log(x, x.roll(2, 0)))


def classify(points: Tensor) -> Any:
    labels = torch.arange(len(points)) % 10
    return mn.shapes.ShapeClassifier(FLAT).fit(points, labels).predict(points)


def cluster(points: Tensor) -> Any:
    return mn.shapes.anneal_clusters(FLAT.cdist(points), 10)


def retrieve(points: Tensor) -> Any:
    return mn.shapes.ShapeHierarchy(FLAT, random_state=0).fit(points).retrieve(points)


flat, solid = (functools.partial(specimens, space) for space in (FLAT, SOLID))
angles, elastic = (functools.partial(curves, space) for space in (ANGLE, ELASTIC))
ROWS = [
    growth("Procrustes analysis in 3-D", one_class, 2000, mn.shapes.generalized_procrustes),
    growth("Kendall transport in 3-D", solid, 200, carry),
    growth("Angle functions from outlines", lambda n: outlines(n)[:1], 2000, ANGLE.from_outline),
    growth("Angle-function log", angles, 400, ANGLE.log),
    growth("Elastic log", elastic, 30, ELASTIC.log),
    growth(
        "Elastic mean", lambda n: elastic(n)[:1], 8, lambda x: mn.stats.karcher_mean(ELASTIC, x)
    ),
    growth("Distances and annealed clusters", flat, 150, cluster, power=2),
    growth("A shape hierarchy and its queries", flat, 100, retrieve, power=2),
    growth("ShapeClassifier, fit and predict", flat, 1000, classify),
    growth("Level-set exp on a torus", functools.partial(shots, TORUS), 5000, TORUS.exp),
    growth("Level-set log on a torus", ends, 300, TORUS.log),
]
