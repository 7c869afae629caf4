"""The bull's-eye score of each shape space, with and without mirroring."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.figures import write_table
from experiments.silhouettes import read_silhouettes

_COARSE_SAMPLES = 32


def run(
    out: Path,
    masks: str,
    spaces: Sequence[str] = ("kendall", "angle", "elastic"),
    samples: int = 100,
    shortlist: int | None = None,
    device: str = "cpu",
    cache: Path | None = None,
) -> None:
    """With a `shortlist`, elastic distances are taken only to that many shapes, chosen coarsely."""
    outlines, classes = read_silhouettes(masks, cache)
    rows = []
    for name in spaces:
        row = {"Space": name}
        for mirror in (False, True):
            _distances(name, outlines[:3], samples, mirror, device, None)  # compiles the kernels
            started = time.perf_counter()
            distances = _distances(name, outlines, samples, mirror, device, shortlist).cpu()
            score, seconds = mn.shapes.bulls_eye(distances, classes), time.perf_counter() - started
            row["Mirrored too" if mirror else "As drawn"] = f"{score:.1%} ({seconds:.1f} s)"
        rows.append(row)
        write_table(out / "retrieval.md", rows)


def _distances(
    name: str,
    outlines: list[Tensor],
    samples: int,
    mirror: bool,
    device: str,
    shortlist: int | None,
) -> Tensor:
    if name == "elastic" and shortlist and shortlist < len(outlines):
        coarse = _distances(name, outlines, _COARSE_SAMPLES, mirror, device, None)
        return _refined(mn.ElasticCurves(samples, mirror), outlines, coarse, shortlist)
    if name != "kendall":
        curves = {"angle": mn.AngleCurves, "elastic": mn.ElasticCurves}[name](samples, mirror)
        return curves.cdist(curves.from_outline(outlines).to(device), progress=False)
    # Equally spaced points serve as landmarks, numbered from the best of all starts.
    space = mn.Kendall(samples)
    points = space.project(mn.shapes.resample_outline(outlines, samples)).to(device)
    best = torch.full((len(points), len(points)), torch.inf, device=device)
    for others in [points, points.flip(-2, -1)][: 1 + mirror]:
        for start in range(samples):
            best = best.minimum(space.cdist(points, others.roll(start, -2)))
    return best


def _refined(space: mn.ElasticCurves, outlines: list[Tensor], coarse: Tensor, count: int) -> Tensor:
    """Distances where either shape is among the other's `count` nearest; other pairs rank last."""
    listed = coarse <= coarse.kthvalue(count, keepdim=True).values
    shapes, distances = space.from_outline(outlines).to(coarse.device), coarse + torch.pi
    for pairs in (listed | listed.T).triu().nonzero().split(4096):
        rows, columns = pairs.T
        distances[rows, columns] = distances[columns, rows] = space.dist(
            shapes[rows], shapes[columns]
        )
    return distances
