"""Growth of statistics, distributions and pose"""

import dataclasses
import functools

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs
from experiments.benchmarks.groups import statistics
from experiments.benchmarks.groups.growth import Growth
from experiments.benchmarks.groups.statistics import SPD, SPHERE, Work, directions, rotations
from experiments.benchmarks.row import Function, Row
from manifoldnet import stats
from manifoldnet.distributions import Bingham, MatrixBingham, MatrixFisher, TangentNormal

SO3, PLANES = mn.SO(3), mn.Grassmann(20, 2)
covariances, planes = inputs.spd("x", 8), inputs.grassmann("y", 20, 2, shared=True)


def alone(name: str, make: Function, count: int, ours: Function, power: int = 1) -> Growth:
    """Work that no peer does."""
    return Growth(Work(name, make, count, ours, [], power=power), count)


def halved(test: Function, manifold: mn.Manifold) -> Function:
    return lambda points: test(manifold, *points.chunk(2))


def fitted_and_drawn(fit: Function) -> Function:
    def run(points: Tensor) -> tuple[Tensor, Tensor]:
        law = fit(points)
        return law.log_prob(points), law.sample((len(points),))

    return run


def filter_step(particles: Tensor) -> Tensor:
    tracker = stats.ParticleFilter(SO3, particles)
    tracker.predict(0.01, 0.01)
    tracker.update(-10 * SO3.dist2(particles[0], tracker.particles))
    tracker.resample()
    return tracker.mean()


@functools.cache
def chair(device: torch.device) -> mn.pose.PoseEstimator:
    render = functools.partial(mn.data.render_mesh, mn.data.toy_mesh("chair"), size=8)
    return mn.pose.PoseEstimator(render, templates=512, starts=2, device=device)


POSE = Row(
    "Pose posterior, N x 8 x 8 images",
    lambda count: chair(torch.device("cpu")).simulate(count, 0.1)[1:],
    2,
    lambda images: chair(images.device).posterior(images, 0.1),
    [],
)

CACHE = "the larger sample is out of the cache, as the copy shows"
NOTES = {
    "Extrinsic mean, 100,000 x SO(3)": CACHE,
    "Circle mean, 100,000": CACHE,
    "Flag mean, 256 x (784, 5)": CACHE,
    "Agglomerative clustering, 2,000 x Sphere(3)": "most of it is SciPy's linkage",
}
LAWS: list[tuple[str, mn.Manifold, Function, int, Function]] = [
    ("Bingham", SPHERE, directions, 10_000, Bingham.fit),
    ("Matrix Fisher", SO3, rotations, 10_000, MatrixFisher.fit),
    ("Matrix Bingham", PLANES, planes, 30, MatrixBingham.fit),
    ("Tangent normal", SPD, covariances, 500, functools.partial(TangentNormal.fit, SPD)),
]

ROWS = [
    *[
        Growth(
            dataclasses.replace(row, name=row.name.replace("300 x 300", "N x N")),
            row.count // (5 if row.power == 2 else 1),
            NOTES.get(row.name, ""),
        )
        for row in statistics.LARGE
        if "permutations" not in row.name
    ],
    alone("Flag median, N x (20, 2)", planes, 1000, functools.partial(stats.flag_median, PLANES)),
    alone("Normal mean, N x (20, 2)", planes, 1000, functools.partial(stats.subspace_mean, PLANES)),
    alone("Hotelling's test, N x SPD(8)", covariances, 500, halved(stats.hotelling_test, SPD)),
    alone("Goodall's test, N x SO(3)", rotations, 10_000, halved(stats.goodall_test, SO3)),
    alone(
        "Energy test, 999 permutations, N x Sphere(3)",
        directions,
        300,
        halved(functools.partial(stats.permutation_test, permutations=999), SPHERE),
        power=2,
    ),
    alone(
        "Kernel regression, fit and 20 queries, N x Sphere(3)",
        statistics.noisy_arc,
        1000,
        lambda t, y: stats.KernelRegression(SPHERE).fit(t, y).predict(t[:20]),
    ),
    alone(
        "Exact PGA, N x SO(3)",
        rotations,
        100,
        lambda points: stats.ExactPGA(SO3, 1, "residual", n_init=1).fit(points).components_,
    ),
    alone("Particle filter step, N x SO(3)", rotations, 10_000, filter_step),
    *[
        alone(f"{law} fit, log_prob and sample, N x {space}", make, count, fitted_and_drawn(fit))
        for law, space, make, count, fit in LAWS
    ],
    Growth(POSE, POSE.count),
]
