"""The folder that `manifoldnet analyze` writes."""

import io
import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from manifoldnet._core.files import Content, csv_header, csv_rows, write_folder
from manifoldnet.data.stream import blocks
from manifoldnet.manifolds import Targets
from manifoldnet.report import pictures
from manifoldnet.report.html import REPORT_FILE, render
from manifoldnet.stats.analysis import Analysis

FORMAT_VERSION = 1


def write_analysis(
    analysis: Analysis,
    folder: str | os.PathLike[str],
    names: Sequence[str] | None = None,
    skipped: Sequence[str] = (),
    targets: Targets | None = None,
) -> Path:
    """Write the tables, arrays and HTML report of an analysis, as `manifoldnet analyze` does.

    Args:
        analysis: What `stats.analyze` returned.
        folder: Where the files are written.
        names: A name for each point; by default its index.
        skipped: A line for each specimen that was left out, to list in the report.
        targets: The form in which the points were read, such as quaternions. The mean is written
            in that form too.

    Returns:
        The path of report.html.
    """
    folder, count = Path(folder), len(analysis.points)
    names = list(map(str, range(count)) if names is None else names)
    summary, farthest = _summary(analysis, skipped), analysis.radii.topk(min(5, count))
    groups = analysis.groups or [""] * count
    clusters, is_angle = analysis.tree.labels_ + 1, analysis.manifold.distance_is_angle
    page = render(
        "analysis.html.jinja",
        name=folder.resolve().name,
        summary=summary,
        degrees=math.degrees(summary["rms_distance"]) if is_angle else None,
        farthest=[
            (names[i], radius) for radius, i in zip(*(t.tolist() for t in farthest), strict=True)
        ],
        clusters=[
            (number, size, Counter(np.array(groups)[clusters == number].tolist()).most_common(4))
            for number, size in sorted(Counter(clusters.tolist()).items())
        ],
        mean=pictures.mean_picture(analysis),
        modes=pictures.mode_strips(analysis),
        scatter=pictures.scatter(analysis),
        geodesics=pictures.geodesic_strips(analysis, names),
        dendrogram=pictures.dendrogram(analysis.tree, names, "Ward's distance", height=4),
    )
    modes = [f"mode_{n + 1}" for n in range(analysis.scores.shape[1])]
    specimens = csv_header(["name", "group", "cluster", "distance_to_mean", *modes]) + csv_rows(
        np.array(names),
        np.array(groups),
        clusters,
        *(each.numpy(force=True) for each in (analysis.radii, analysis.scores)),
    )
    tables: dict[str, Content] = {
        "distances.csv": _distances(names, analysis.distances),
        "specimens.csv": specimens,
    }
    pca = analysis.pca
    tensors = {"points": analysis.points, "mean": pca.mean_, "modes": pca.components_}
    forms = analysis.manifold.other_forms(pca.mean_[None], targets or Targets(()))
    tensors |= {f"mean_{name}": form[0] for name, form in forms.items()}
    return write_results(folder, tables, summary, tensors, page)


def write_results(
    folder: Path,
    tables: Mapping[str, Content],
    summary: dict[str, Any],
    tensors: dict[str, Tensor],
    page: str,
) -> Path:
    """The files of any analysis; returns the report's path."""
    arrays = io.BytesIO()
    np.savez(arrays, allow_pickle=False, **{key: t.numpy(force=True) for key, t in tensors.items()})
    summary = {"format_version": FORMAT_VERSION, **summary}
    files = {
        **tables,
        "summary.json": json.dumps(summary, indent=2, ensure_ascii=False) + "\n",
        "analysis.npz": arrays.getbuffer(),
        REPORT_FILE: page,
    }
    write_folder(folder, files)
    return folder / REPORT_FILE


def _distances(names: list[str], distances: Tensor) -> Iterator[str]:
    yield csv_header(["name", *names])
    for rows in blocks((len(names), 4, len(names))):  # as text, a number takes more room
        yield csv_rows(np.array(names[rows]), distances[rows].numpy(force=True))


def _summary(analysis: Analysis, skipped: Sequence[str]) -> dict[str, Any]:
    def number(value: Any) -> float | None:
        return float(value) if math.isfinite(value) else None  # JSON has no infinity

    return {
        "manifold": repr(analysis.manifold),
        "count": len(analysis.points),
        "skipped": list(skipped),
        "groups": dict(Counter(analysis.groups or [])),
        "rms_distance": float(analysis.radii.square().mean().sqrt()),
        "variance": analysis.pca.explained_variance_.tolist(),
        "variance_share": analysis.pca.explained_variance_ratio_.tolist(),
        "tests": {
            name: {"statistic": number(test.statistic), "pvalue": number(test.pvalue)}
            for name, test in analysis.tests.items()
        },
        "clusters": analysis.tree.n_clusters_,
    }
