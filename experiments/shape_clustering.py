"""Clusters, a hierarchy and class models of angle functions, with the time that each takes."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import adjusted_rand_score

import manifoldnet as mn
from experiments.figures import write_table
from experiments.silhouettes import read_silhouettes, stretched_copies


def run(
    out: Path,
    masks: str,
    clustered: int = 300,
    in_hierarchy: int = 3000,
    samples: int = 100,
    cache: Path | None = None,
) -> None:
    outlines, labels = read_silhouettes(masks, cache)
    space, generator = mn.AngleCurves(samples, mirror=True), torch.Generator().manual_seed(0)
    shapes, classes = space.from_outline(outlines), np.array(labels)
    mn.shapes.ShapeHierarchy(space, 2).fit(shapes[:6])  # compiles the kernels
    rows: list[dict[str, str]] = []

    def timed(work: str, call: Callable[[], Any], result: Callable[[Any], str]) -> Any:
        started = time.perf_counter()
        value, seconds = call(), time.perf_counter() - started
        rows.append({"Work": work, "Time": f"{seconds:.2f} s", "Result": result(value)})
        write_table(out / "clustering.md", rows)
        return value

    some, truth = shapes[:clustered], classes[:clustered]
    k = len(set(truth))
    work = f"{len(some) * (len(some) - 1) // 2:,} geodesics among {len(some)} shapes"
    distances = timed(work, lambda: space.cdist(some), lambda _: "")
    timed(
        f"Their {k} clusters",
        lambda: mn.shapes.anneal_clusters(distances, k, generator=generator),
        lambda found: f"adjusted Rand index {adjusted_rand_score(truth, found.labels):.2f}",
    )

    # Every seventh shape is held out. The others, stretched at random, make up the numbers.
    held = np.arange(len(shapes)) % 7 == 0
    known, queries = np.flatnonzero(~held), shapes[held]
    sources, copies = stretched_copies(outlines, known, in_hierarchy, generator)
    stored = space.from_outline(copies)
    tree = timed(
        f"A hierarchy of {in_hierarchy:,} shapes",
        lambda: mn.shapes.ShapeHierarchy(space, random_state=0).fit(stored),
        lambda tree: "levels of " + ", ".join(f"{len(level):,}" for level in tree.levels_),
    )

    def right(indices: torch.Tensor) -> str:
        return f"right class for {np.mean(classes[sources[indices[:, 0]]] == classes[held]):.1%}"

    timed(
        f"{len(queries)} queries down it",
        lambda: tree.retrieve(queries),
        lambda found: (
            f"{right(found.indices)}, at {found.comparisons.float().mean():.0f} distances each"
        ),
    )
    timed(
        "The same against all", lambda: space.nearest(queries, stored), lambda n: right(n.indices)
    )
    timed(
        f"Fitting {len(set(labels))} class models, and the same queries",
        lambda: (
            mn.shapes.ShapeClassifier(space).fit(shapes[known], classes[known]).predict(queries)
        ),
        lambda predicted: f"right class for {np.mean(predicted == classes[held]):.1%}",
    )
