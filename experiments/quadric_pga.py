"""Exact against tangent PGA on c x² + y² + z² = 1, and greedy against joint on a sphere."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.figures import COLORS, panels, save, write_table

POLE = torch.tensor([0, 0, 1], dtype=torch.float64)


def two_lines(c: float) -> tuple[mn.LevelSet, Tensor]:
    """The surface, and 10 points on each of two geodesics that cross at the pole."""
    scales = POLE.new_tensor([c, 1, 1])
    surface = mn.LevelSet(lambda x: (scales * x * x).sum(-1) - 1, 3, tol=1e-9)
    angles = POLE.new_tensor([math.pi / 32, math.pi / 2 - math.pi / 32])
    lines = torch.stack([angles.cos(), angles.sin(), 0 * angles], 1)
    times = torch.linspace(-math.pi / 2, math.pi / 2, 10, dtype=POLE.dtype)
    return surface, surface.exp(POLE, (times[:, None, None] * lines).flatten(0, 1))


def greedy_and_joint(count: int) -> list[dict[str, str]]:
    """Two components of a wide, skewed cloud on the sphere of R⁵."""
    sphere, pole = mn.Sphere(5), torch.eye(5, dtype=torch.float64)[0]
    noise = torch.randn(count, 4, generator=torch.Generator().manual_seed(0), dtype=pole.dtype)
    coords = (noise + 0.5 * noise.roll(1, 1).square()) * pole.new_tensor([0.5, 0.45, 0.4, 0.3])
    points = sphere.exp(pole, sphere.from_coords(pole, coords))
    rows = []
    for joint in (False, True):
        fit = mn.stats.ExactPGA(sphere, 2, "residual", joint=joint).fit(points)
        rows.append(("Joint" if joint else "Greedy", fit.residuals_))
    return [
        {"Method": name, "Residual, 1 component": f"{r[0]:.4f}", "Residual, 2": f"{r[1]:.4f}"}
        for name, r in [("Tangent PCA", fit.tangent_residuals_), *rows]
    ]


def run(out: Path, shapes: Sequence[float], sphere_points: int = 50, n_init: int = 4) -> None:
    """`shapes` are the values of c."""
    results = []
    for c in shapes:
        surface, points = two_lines(c)
        most, least = (
            mn.stats.ExactPGA(surface, 1, goal, n_init=n_init, tol=1e-4).fit(points, mean=POLE)
            for goal in ("variance", "residual")
        )
        results.append(
            {
                "Variance": [most.tangent_variances_, most.variances_, least.variances_],
                "Residual": [most.tangent_residuals_, most.residuals_, least.residuals_],
            }
        )

    methods = ["tangent PCA", "most variance", "least residual"]
    figure, axes = panels(2)
    for panel, measure in zip(axes, results[0], strict=True):
        for i, method in enumerate(methods):
            values = [float(result[measure][i]) for result in results]
            panel.plot(shapes, values, marker="os^"[i], color=COLORS[i], label=method)
        panel.set(xlabel="c, the curvature at the mean", title=f"{measure} of the first component")
    axes[0].legend()
    save(figure, out / "quadric_pga.png")
    sweep = [
        {"c": f"{c:g}"}
        | {
            f"{measure}, {method}": f"{float(value):.4f}"
            for measure, values in result.items()
            for method, value in zip(methods, values, strict=True)
        }
        for c, result in zip(shapes, results, strict=True)
    ]
    write_table(out / "table.md", sweep, greedy_and_joint(sphere_points))
