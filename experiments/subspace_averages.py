"""Clusters of illumination spaces, and their averages when some belong to another person."""

from functools import partial
from pathlib import Path

import torch
from sklearn.base import ClusterMixin
from sklearn.metrics import adjusted_rand_score
from torch import Tensor

import manifoldnet as mn
from experiments import figures
from experiments.face_sets import Faces, disjoint_sets
from manifoldnet import stats
from manifoldnet.data import illumination_subspace
from manifoldnet.stats.sample import Center

AVERAGES: dict[str, Center] = {
    "Karcher mean": stats.karcher_mean,
    "Normal mean": stats.subspace_mean,
    "Flag mean": stats.flag_mean,
    "Geometric median": stats.geometric_median,
    "Flag median": stats.flag_median,
    "Outliers suppressed": partial(stats.subspace_mean, aggregate=stats.SuppressOutliers()),
}


def run(
    out: Path,
    datasets: list[Faces],
    sets: list[int],
    images: int = 10,
    rank: int = 4,
    count: int = 20,
    outliers: tuple[int, ...] = (0, 2, 4, 6, 8),
    seed: int = 0,
) -> None:
    """Write table.md and subspace_averages.png into `out`.

    Args:
        out: The folder for results.
        datasets: The faces. The averages and the figure use the first.
        sets: For each data set, how many disjoint sets of a person's images are clustered.
        images: The size of every set.
        rank: The dimension of a set's subspace.
        count: How many subspaces are averaged for each person.
        outliers: How many of those belong to the next person instead.
        seed: Seeds the sets and k-means.
    """
    chance = torch.Generator().manual_seed(seed)
    figure, (tree_axes, error_axes) = figures.panels(2)
    everyone, scores = [faces.read() for faces in datasets], []
    for faces, people, each in zip(datasets, everyone, sets, strict=True):
        drawn = disjoint_sets(people, each, images, chance)
        scores.append({"Adjusted Rand index": faces.title} | _clusterings(drawn, rank, seed))

    people = everyone[0]
    G = mn.Grassmann(people[0][0].numel(), rank)
    few = _subspaces(disjoint_sets(people[:8], sets[0], images, chance), rank)
    names = [str(1 + i // sets[0]) for i in range(len(few) * sets[0])]
    tree = stats.AgglomerativeClustering(G, len(few), metric=G.smallest_angle).fit(
        few.flatten(0, 1)
    )
    tree.dendrogram(tree_axes, labels=names, leaf_rotation=0, leaf_font_size=9)
    tree_axes.set(title=f"{datasets[0].title}: sets of images, by person", ylabel="first angle")

    truth = torch.stack([illumination_subspace(person, rank) for person in people])
    samples = _subspaces(
        torch.cat([disjoint_sets(people, 1, images, chance) for _ in range(count)]), rank
    )
    mixed = torch.stack(
        [torch.cat([samples[:, k:], samples.roll(1, 0)[:, :k]], 1) for k in outliers]
    )
    shares, errors = [f"{k / count:.0%}" for k in outliers], []
    for place, (name, average) in enumerate(AVERAGES.items()):
        found = torch.cat([average(G, some).point for some in mixed.split(4, 1)], 1)
        means = G.dist(found, truth).mean(1).tolist()
        color, line = figures.COLORS[[0, 2, 3][place % 3]], "--" if place < 3 else "-"
        error_axes.plot(shares, means, marker=".", label=name, c=color, ls=line)
        errors.append(
            {"Outliers": name} | {s: f"{e:.3f}" for s, e in zip(shares, means, strict=True)}
        )
    error_axes.set(title="Distance to the person's own subspace", xlabel="outliers", ylim=(0, None))
    error_axes.legend(frameon=False, fontsize=8, ncols=2)
    figures.save(figure, out / "subspace_averages.png")
    figures.write_table(out / "table.md", scores, errors)


def _subspaces(drawn: Tensor, rank: int) -> Tensor:
    """From (sets, people, images, height, width) to (people, sets, pixels, rank)."""
    frames = [illumination_subspace(images, rank) for images in drawn.flatten(0, 1)]
    return torch.stack(frames).unflatten(0, drawn.shape[:2]).transpose(0, 1)


def _clusterings(drawn: Tensor, rank: int, seed: int) -> dict[str, str]:
    frames = _subspaces(drawn, rank)
    people, sets, pixels, _ = frames.shape
    G, truth = mn.Grassmann(pixels, rank), torch.arange(people).repeat_interleave(sets)
    models: dict[str, ClusterMixin] = {
        "Tree, geodesic": stats.AgglomerativeClustering(G, people),
        "Tree, first angle": stats.AgglomerativeClustering(G, people, metric=G.smallest_angle),
        "k-means": stats.KMeans(G, people, random_state=seed),
    }
    points = frames.flatten(0, 1)
    return {
        k: f"{adjusted_rand_score(truth, m.fit_predict(points)):.2f}" for k, m in models.items()
    }
