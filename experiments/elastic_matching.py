"""Elastic distances beside those of fdasrsf on real pairs, and a picture of geodesics."""

from pathlib import Path

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks.groups.shapes import fdasrsf_distances
from experiments.figures import save, write_table
from experiments.silhouettes import read_silhouettes
from manifoldnet.manifolds.shapes.elastic_search import resampled


def run(out: Path, masks: str, pairs: int = 100, seed: int = 1, cache: Path | None = None) -> None:
    """Every other pair is from one class. Without `pairs`, fdasrsf and the data are not needed."""
    _draw_geodesics(out / "shape_geodesics.png")
    if not pairs:
        return
    outlines, classes = read_silhouettes(masks, cache)
    generator = torch.Generator().manual_seed(seed)
    chosen = []
    for number, i in enumerate(torch.randperm(len(classes), generator=generator)[:pairs].tolist()):
        rivals = [j for j, c in enumerate(classes) if j != i and (c == classes[i]) == number % 2]
        chosen += [
            outlines[i],
            outlines[rivals[torch.randint(len(rivals), (), generator=generator)]],
        ]
    a, b = mn.shapes.resample_outline(chosen, 100).double().unflatten(0, (-1, 2)).unbind(1)
    space = mn.ElasticCurves(100)
    x, y = space.from_outline(a), space.from_outline(b)
    ours, theirs = space.dist(x, y), torch.from_numpy(fdasrsf_distances(a.numpy(), b.numpy()))
    v, places = space.log(x, y), torch.arange(0.5, 100).double().expand(len(y), -1)
    halfway = torch.view_as_real(resampled(torch.view_as_complex(y), places))
    ratios = {
        "Ours over fdasrsf's": ours / theirs,
        "The length of `log(x, y)` over `dist`": space.norm(x, v) / ours,
        "`exp(x, log(x, y))` to y, over `dist`": space.dist(space.exp(x, v), y) / ours,
        "y, sampled again half a step later, to y, over `dist`": space.dist(halfway, y) / ours,
        "`geodesic(x, y, 1)` to y, over `dist`": space.dist(space.geodesic(x, y, 1.0), y) / ours,
    }
    shares = {"5%": 0.05, "Median": 0.5, "95%": 0.95, "Largest": 1.0}
    rows = [
        {"Ratio": name}
        | {title: f"{each[ours > 1e-3].quantile(q):.3f}" for title, q in shares.items()}
        for name, each in ratios.items()
    ]
    within = int((ours <= 1.02 * theirs + 1e-9).sum())
    write_table(out / "matching.md", rows, [{"At most 2% above": f"{within} of {len(ours)}"}])


def _draw_geodesics(path: Path) -> None:
    ends, times = [_paw([0.9, 1.4, 1.9, 2.4]), _paw([0.1, 1.3, 1.8, 2.8])], torch.linspace(0, 1, 7)
    elastic, angle = mn.ElasticCurves(200), mn.AngleCurves(200)
    (a, b), (x, y) = angle.from_outline(ends), elastic.from_outline(ends)
    # An angle function has no upright, so its row is turned to begin like the other.
    stiff = torch.view_as_complex(elastic.from_outline(angle.outline(angle.geodesic(a, b, times))))
    stiff = stiff * (stiff[0].conj() * torch.view_as_complex(x)).sum().sgn()
    rows = [torch.view_as_real(stiff), elastic.geodesic(x, y, times)]
    save(mn.report.strips(elastic, rows, ["AngleCurves", "ElasticCurves"]), path)


def _paw(toes: list[float]) -> Tensor:
    """A disc with a toe in each of these directions."""
    angles = torch.linspace(-torch.pi / 2, 1.5 * torch.pi, 2000, dtype=torch.float64)
    lengths = angles.new_tensor([0.8, 1.0, 1.1, 0.9])
    bumps = lengths * (-(((angles[:, None] - angles.new_tensor(toes)) / 0.13) ** 2)).exp()
    return torch.view_as_real(torch.polar(1 + bumps.sum(-1), angles))
