"""Two groups of brain connectivity matrices: their means, tests between them, and classifiers."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import manifoldnet as mn
from experiments import figures
from manifoldnet import stats
from manifoldnet.data import read_connectomes
from manifoldnet.distributions import TangentNormal


def run(
    out: Path,
    correlations: str,
    labels: str,
    permutations: int = 9999,
    folds: int = 5,
    repeats: int = 4,
    seed: int = 0,
) -> None:
    """Write table.md and connectomes.png into `out`.

    Args:
        out: The folder for results.
        correlations: The CSV file of matrices.
        labels: The CSV file of their two classes.
        permutations: The relabellings of each permutation test.
        folds: The folds of the cross-validation.
        repeats: How often the folds are drawn.
        seed: Seeds the relabellings and the folds.
    """
    data = read_connectomes(figures.data_path(correlations), figures.data_path(labels))
    points, classes = data.matrices, np.array(data.labels)
    first, second = (points[classes == name] for name in np.unique(classes))
    n, chance = points.shape[-1], torch.Generator().manual_seed(seed)
    spaces = {"Affine-invariant": mn.SPD(n), "Entries as numbers": mn.Euclidean(n, n)}
    splits = RepeatedStratifiedKFold(n_splits=folds, n_repeats=repeats, random_state=seed)

    tests: dict[str, dict[str, str]] = {}
    accuracies: dict[str, dict[str, str]] = {}
    for space, M in spaces.items():
        results = {"Hotelling": stats.two_sample_test(M, first, second)}
        for statistic in ("hotelling", "mean", "energy"):
            results[f"Permutations, {statistic}"] = stats.permutation_test(
                M, first, second, statistic=statistic, permutations=permutations, generator=chance
            )
        for name, (ratio, pvalue) in results.items():
            tests.setdefault(name, {"Test": name})[space] = f"F = {ratio:.2f}, p = {pvalue:.1g}"
        for name, model in _classifiers(M).items():
            scores = cross_val_score(model, points, classes, cv=splits, error_score="raise")
            cell = f"{scores.mean():.1%} ± {scores.std():.1%}"
            accuracies.setdefault(name, {"Accuracy": name})[space] = cell

    M = mn.SPD(n)
    means = [stats.karcher_mean(M, group).point for group in (first, second)]
    spreads = [M.dist2(m, g).mean().sqrt() for m, g in zip(means, (first, second), strict=True)]
    summary = {
        "Group sizes": f"{len(first)} and {len(second)}",
        "Distance between the means": f"{M.dist(*means):.2f}",
        "RMS distance to the own mean": "{:.2f} and {:.2f}".format(*spreads),
    }
    _draw(means, stats.TangentPCA(M, 2).fit_transform(points), classes, out / "connectomes.png")
    figures.write_table(out / "table.md", [summary], tests.values(), accuracies.values())


def _classifiers(M: mn.Manifold) -> dict[str, Any]:
    """Every setting is a default: with 86 people there are none to spare for tuning."""
    return {
        "The larger class": DummyClassifier(),
        "5 nearest neighbours": stats.KNeighborsClassifier(M),
        "Nearest centroid": stats.NearestCentroid(M),
        "Likelihood ratio, tangent normals": stats.LikelihoodClassifier(
            partial(TangentNormal.fit, M, shrinkage="auto")
        ),
        "Logistic regression on tangent PCA": make_pipeline(
            stats.TangentPCA(M), LogisticRegression()
        ),
    }


def _draw(means: list[torch.Tensor], scores: torch.Tensor, classes: np.ndarray, path: Path) -> None:
    figure, (*maps, scatter) = figures.panels(3)
    names = np.unique(classes)
    titles = [f"Karcher mean of class {names[0]}", f"Class {names[1]} less class {names[0]}"]
    for axes, matrix, title in zip(maps, [means[0], means[1] - means[0]], titles, strict=True):
        limit = float(matrix.abs().max())
        figure.colorbar(
            axes.imshow(matrix.numpy(), cmap="RdBu_r", vmin=-limit, vmax=limit), shrink=0.8
        )
        axes.set(title=title, xticks=[], yticks=[])
    for name, color in zip(names, figures.COLORS[::2], strict=False):
        scatter.plot(*scores[classes == name].T, ".", c=color, label=f"class {name}")
    scatter.set(title="Tangent PCA", xlabel="first component", ylabel="second")
    scatter.legend(fontsize=8)
    figures.save(figure, path)
