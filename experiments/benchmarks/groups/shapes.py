"""Shapes

Both sides get curves as raw outlines of 100 points. fdasrsf has no geodesic between angle
functions, so those rows time its elastic distance and compare no answers. Elastic distances agree
to 25%, and the [study of shapes](../gallery/shapes.md) compares them on real pairs.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs
from experiments.benchmarks.peers import Lazy
from experiments.benchmarks.row import Function, Peer, Row
from manifoldnet.manifolds.shapes.curve_space import CurveSpace

Work = functools.partial(Row, dtype=torch.float64)
ELASTIC, ANGLE = mn.ElasticCurves(100), mn.AngleCurves(100)
curve_functions = Lazy("fdasrsf.curve_functions")


def outlines(count: int) -> list[Tensor]:
    """Stars with uneven lobes."""
    angles, waves = torch.arange(100).double() * torch.pi / 50, torch.arange(2, 9)[:, None]
    heights, phases = inputs.normal(2, 2, count, 7, 1)
    radii = (0.1 * heights * (waves * angles + 7 * phases).cos()).sum(-2).exp()
    return list(torch.view_as_real(torch.polar(radii, angles.expand_as(radii))))


def fdasrsf_distances(first: Any, second: Any) -> Any:
    distance = curve_functions.elastic_distance_curve
    pairs = zip(first, second, strict=True)
    return np.array([distance(a.T.copy(), b.T.copy(), closed=1)[0] for a, b in pairs])


def curves(name: str, space: CurveSpace, count: int, target: float, **options: Any) -> Row:
    return Work(
        name,
        outlines,
        count,
        lambda a, b: space.dist(*space.from_outline(torch.stack([a, b]))),
        [Peer("fdasrsf", fdasrsf_distances, numpy=True, devices=["cpu"], fewest=1)],
        cpu=target,
        cuda=None,
        **options,
    )


def textbook_distances(x: Tensor, y: Tensor) -> Tensor:
    products = x.mT @ y
    if x.shape[-1] == 2:
        cosines = torch.hypot(
            products[..., 0, 0] + products[..., 1, 1], products[..., 0, 1] - products[..., 1, 0]
        )
    else:
        stretches = torch.linalg.svdvals(products)
        cosines = stretches[..., :-1].sum(-1) + stretches[..., -1] * products.det().sign()
    return cosines.clamp_max(1).acos()


def textbook_project(a: Tensor) -> Tensor:
    centered = a - a.mean(-2, keepdim=True)
    return centered / torch.linalg.matrix_norm(centered, keepdim=True)


def textbook_align(x: Tensor, y: Tensor) -> Tensor:
    if x.shape[-1] == 2:
        z, w = torch.view_as_complex(x), torch.view_as_complex(y)
        return torch.view_as_real(w * (z * w.conj()).sum(-1, keepdim=True).sgn())
    u, _, vh = torch.linalg.svd(y.mT @ x)
    u[..., -1] *= (u @ vh).det().unsqueeze(-1)
    return y @ (u @ vh)


def textbook_log(x: Tensor, y: Tensor) -> Tensor:
    near = textbook_align(x, y)
    cosine = (x * near).sum((-2, -1), keepdim=True)
    return (near - cosine * x) / torch.sinc(cosine.acos() / torch.pi)


def textbook_procrustes(raw: Tensor) -> Tensor:
    """Gower's iteration, to our tolerance; it returns the distances to the mean."""
    points = textbook_project(raw)
    mean, moved = points[0], 1.0
    while moved > 2e-12:
        near = textbook_align(mean, points)
        new = textbook_project((near * (near * mean).sum((1, 2), keepdim=True)).mean(0))
        mean, moved = new, float((new - mean).norm())
    return textbook_distances(mean, points)


def landmarks(name: str, member: str, textbook: Function, m: int, count: int) -> Row:
    space, operands = mn.Kendall(20, m), 1 if member == "project" else 2
    return Work(
        f"Kendall {name}, {count:,} x (20, {m})",
        lambda count: list(space.project(inputs.normal(operands, count, 20, m))),
        count,
        getattr(space, member),
        [Peer("textbook", textbook)],
    )


def procrustes(m: int, count: int) -> Row:
    return Work(
        f"Procrustes analysis, {count:,} x (20, {m})",
        lambda count: [inputs.normal(20, m) + 0.1 * inputs.normal(count, 20, m)],
        count,
        lambda raw: mn.shapes.generalized_procrustes(raw).distances,
        [Peer("textbook", textbook_procrustes, fewest=count)],
        note="it also checks the input and returns aligned specimens and sizes" * (m == 2),
    )


def all_pairs(m: int, count: int) -> Row:
    space = mn.Kendall(20, m)
    return Work(
        f"Kendall all pairs, {count:,} x (20, {m})",
        lambda count: [space.project(inputs.normal(count, 20, m))],
        count,
        space.cdist,
        [Peer("textbook", lambda x: textbook_distances(x[:, None], x))],
        power=2,
        tol=1e-6,
    )


UNLIKE: dict[str, Any] = {"answer": lambda output, *_: torch.ones_like(output)}
OVERHEAD = "the overhead of small torch calls, in resampling and in finding the start point"
MEMBERS: list[tuple[str, str, Function]] = [
    ("distance", "dist", textbook_distances),
    ("log", "log", textbook_log),
    ("project", "project", textbook_project),
]
ROWS = [
    curves("Elastic distance, 200 pairs", ELASTIC, 200, 300, tol=0.25),
    curves("Elastic distance, one pair", ELASTIC, 1, 300, tol=0.25),
    curves("Angle-function geodesic, 2,000 pairs", ANGLE, 2000, 5000, **UNLIKE),
    curves("Angle-function geodesic, one pair", ANGLE, 1, 5000, **UNLIKE, note=OVERHEAD),
    *(landmarks(*member, m, 16384) for member in MEMBERS for m in (2, 3)),
    *(procrustes(m, count) for m in (2, 3) for count in (30, 3000)),
    *(all_pairs(m, 500) for m in (2, 3)),
]
