"""Class models of shapes beside their rivals, with paired intervals over the same queries."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import manifoldnet as mn
from experiments.figures import data_path, write_table
from experiments.silhouettes import read_silhouettes, stretched_copies

OURS = "`ShapeClassifier`"
Hits = dict[str, np.ndarray]
"""For each method, whether it is right on each query."""


def run(
    out: Path,
    masks: str,
    views: str | None = None,
    landmarks: str | None = None,
    folds: int = 7,
    copies: int = 3000,
    samples: int = 100,
    cache: Path | None = None,
) -> None:
    """Write classes.md into `out`.

    Args:
        out: The folder for results.
        masks: MPEG-7's silhouettes.
        views: COIL's turntable views. Every ninth view is known, and the others are queries.
        landmarks: A landmark file with groups.
        folds: Every shape of `masks` and `landmarks` is a query in one of these folds.
        copies: The number of stretched copies that the strongest rival searches.
        samples: The points on an outline of `masks`. Those of `views` have half as many.
        cache: Keeps the traced outlines of `masks`.
    """
    rows: list[dict[str, str]] = []

    def report(name: str, hits: Hits) -> None:
        rows.append(_row(name, hits))
        write_table(out / "classes.md", rows)

    def in_turn(count: int) -> list[np.ndarray]:
        return [np.arange(count) % folds == fold for fold in range(folds)]

    if landmarks:
        raw, _, groups = mn.data.read_landmarks(data_path(landmarks))
        if groups is None:
            raise ValueError(f"{landmarks} has no groups to classify")
        kendall = mn.Kendall(raw.shape[1], raw.shape[2])
        report("Ape skulls", _hits(kendall, kendall.project(raw), groups, in_turn(len(raw))))
    if views:
        with warnings.catch_warnings(action="ignore", category=mn.data.DataWarning):
            found = mn.data.read_outlines(data_path(views), foreground="light")
        objects, numbers = zip(*(Path(name).stem.split("__") for name in found.names), strict=True)
        queries = np.array(numbers, dtype=int) % 9 > 0
        for curves in (mn.AngleCurves(samples // 2), mn.ElasticCurves(samples // 2)):
            shapes = curves.from_outline(found.points).float()
            report(f"COIL, `{type(curves).__name__}`", _hits(curves, shapes, objects, [queries]))

    outlines, labels = read_silhouettes(masks, cache)
    space, generator = mn.AngleCurves(samples, mirror=True), torch.Generator().manual_seed(0)
    shapes, classes = space.from_outline(outlines), np.array(labels)

    def among_copies(held: np.ndarray) -> np.ndarray:
        sources, stored = stretched_copies(outlines, np.flatnonzero(~held), copies, generator)
        nearest = space.nearest(shapes[held], space.from_outline(stored), progress=False)
        return classes[sources[nearest.indices[:, 0].numpy()]]

    hits = _hits(space, shapes, labels, in_turn(len(shapes)), among_copies)
    report("MPEG-7", hits)
    unseen = np.unique(classes, return_inverse=True)[1] % 2 == 1  # the others chose the settings
    report("Its unseen classes", {name: hit[unseen] for name, hit in hits.items()})


def _hits(
    space: mn.Manifold,
    shapes: Tensor,
    labels: Sequence[str],
    folds: list[np.ndarray],
    among_copies: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Hits:
    classes = np.array(labels)
    answers: dict[str, np.ndarray] = defaultdict(lambda: np.empty_like(classes))
    for held in folds:
        known, queries = (shapes[~held], classes[~held]), shapes[held]
        model = mn.shapes.ShapeClassifier(space).fit(*known)
        answers[OURS][held] = model.predict(queries)
        likeliest = (model.log_likelihood(queries) + model.priors_.log()).argmax(1)
        answers["One normal per class"][held] = model.classes_[likeliest.numpy()]
        nearest = space.nearest(queries, known[0], progress=False).indices[:, 0]
        answers["Nearest shape"][held] = known[1][nearest.numpy()]
        if among_copies:
            answers["Nearest stretched copy"][held] = among_copies(held)
    return {name: (answer == classes)[np.any(folds, 0)] for name, answer in answers.items()}


def _row(name: str, hits: Hits) -> dict[str, str]:
    """Each rival's accuracy, and the lead of the class models over it with a 95% interval."""
    ours = hits[OURS]
    row = {"Data": name, "Queries": f"{len(ours):,}", OURS: f"{ours.mean():.1%}"}
    for rival in [*hits][1:]:
        lead = 100.0 * ours - 100.0 * hits[rival]
        margin = 1.96 * lead.std(ddof=1) / len(lead) ** 0.5
        row[rival] = f"{hits[rival].mean():.1%} ({lead.mean():+.1f} ± {margin:.1f})"
    return row
