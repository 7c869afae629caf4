"""How often tests reject, and confidence regions miss, when there is nothing to find."""

from pathlib import Path

import torch
from torch import Tensor

import manifoldnet as mn
from experiments import figures
from manifoldnet import stats

SPACES = [mn.Sphere(3), mn.SO(3), mn.SPD(3), mn.Grassmann(22, 2)]


def run(
    out: Path,
    trials: int = 2000,
    sizes: tuple[int, int] = (12, 18),
    spread: float = 0.5,
    level: float = 0.05,
    resamples: int = 199,
    seed: int = 0,
) -> None:
    """Write table.md and false_positives.png into `out`.

    Args:
        out: The folder for results.
        trials: The data sets simulated on each manifold.
        sizes: The two groups. A confidence region is made from both together.
        spread: The root-mean-square distance from the true mean.
        level: The nominal rate of errors.
        resamples: The permutations of a test, and the resamples of a region.
        seed: Seeds everything.
    """
    chance = torch.Generator().manual_seed(seed)
    figure, drawn = figures.panels(len(SPACES))
    rows = []
    for M, axes in zip(SPACES, drawn, strict=True):
        truth = M.random(generator=chance)
        points = _simulate(M, truth, trials, sum(sizes), spread, chance)
        groups = points.split(list(sizes), 1)
        pvalues = {"Hotelling": stats.two_sample_test(M, *groups).pvalue}
        for statistic in ("hotelling", "mean", "energy"):
            pvalues[f"Permutations, {statistic}"] = stats.permutation_test(
                M, *groups, statistic=statistic, permutations=resamples, generator=chance
            ).pvalue
        errors = {name: p <= level for name, p in pvalues.items()}
        for shape in ("ball", "ellipsoid") if sum(sizes) > 2 * M.dim else ("ball",):
            region = stats.bootstrap_region(
                M, points, 1 - level, shape=shape, resamples=resamples, generator=chance
            )
            errors[f"The {shape} misses"] = ~region.contains(truth)
        rows.append(
            {"Manifold": f"`{M}`"} | {k: f"{e.double().mean():.1%}" for k, e in errors.items()}
        )

        levels = torch.arange(0, 41, dtype=torch.float64) / 200
        axes.plot(levels, levels, c="k", lw=0.6)
        for (name, p), color in zip(pvalues.items(), figures.COLORS, strict=False):
            axes.plot(levels, (p <= levels[:, None]).double().mean(1), c=color, label=name)
        axes.set(title=str(M), xlabel="nominal level", yticks=[0, 0.1, 0.2], xticks=[0, 0.1, 0.2])
    drawn[0].set(ylabel="rate of false positives")
    figure.legend(
        *drawn[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figures.save(figure, out / "false_positives.png")
    figures.write_table(out / "table.md", rows)


def _simulate(
    M: mn.Manifold, mean: Tensor, trials: int, count: int, spread: float, chance: torch.Generator
) -> Tensor:
    """Normal tangents, three times as wide along the first axis as along the last."""
    widths = torch.linspace(3, 1, M.dim)
    coords = torch.randn(trials, count, M.dim, generator=chance) * widths * spread / widths.norm()
    return M.exp(mean, M.from_coords(mean, coords))
