"""Held-out nearest-neighbour error of OCA with its defaults, beside PCA, ICA, FDA and NCA."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from experiments.figures import COLORS, data_path, panels, save, write_table
from experiments.oca_baselines import Array, Baselines, error
from manifoldnet._core.files import write_atomically
from manifoldnet.data import read_image_matrix, read_subject_folders, render_faces
from manifoldnet.oca import OCA

METHODS = ["OCA", "PCA", "ICA", "FDA", "NCA"]
Split = tuple[Array, Array, Array, Array]


def faces(source: str, size: int = 32, people: int | None = None) -> tuple[Array, Array]:
    """Flattened images and class numbers, from a MATLAB file, subject folders or `rendered`."""
    if source == "rendered":
        subjects = render_faces(people or 40, size=size)
    elif (path := data_path(source)).is_dir():
        subjects = read_subject_folders(path, size)
    else:
        subjects = read_image_matrix(path)
    images = list(subjects.values())[:people]
    labels = np.repeat(np.arange(len(images)), [len(each) for each in images])
    return torch.cat(images).flatten(1).numpy(), labels


def split(X: Array, y: Array, seed: int, tuning: bool = False) -> Split:
    """Half of each person's images train, and the others test.

    A fixed quarter is never tested, except by `tuning` splits, which test nothing else.
    """
    fixed, random = np.random.RandomState(0), np.random.RandomState([seed, tuning])
    train, test = [], []
    for person in np.unique(y):
        own = fixed.permutation(np.flatnonzero(y == person))
        reserved, rest = np.split(own, [len(own) // 4])
        half, others = np.split(random.permutation(rest), [len(own) // 2])
        train += [*half] if tuning else [*others, *reserved]
        test += [*reserved] if tuning else [*half]
    return X[train], y[train], X[test], y[test]


def run(
    out: Path,
    sets: dict[str, str],
    dimensions: Sequence[int] = (2, 3, 5, 10),
    splits: int = 5,
    size: int = 32,
    people: int | None = None,
    tuning: bool = False,
    fit_oca: bool = True,
) -> None:
    """The baselines are kept in `baselines.json`, and are not fitted again while it exists."""
    cache = out / "baselines.json"
    known = json.loads(cache.read_bytes()) if cache.exists() else {}
    errors = np.full((len(sets), len(dimensions), len(METHODS), splits), np.nan)
    for i, source in enumerate(sets.values()):
        images = faces(source, size, people)
        for seed in range(splits):
            data = split(*images, seed, tuning)
            baselines = Baselines(*data[:2])
            for j, d in enumerate(dimensions):
                key = f"{source} {size=} {people=} {tuning=} {seed=} {d=}"
                if key not in known:
                    known[key] = {name: error(basis, *data) for name, basis in baselines.bases(d)}
                    write_atomically(cache, json.dumps(known, indent=1))
                found = dict(known[key])
                if fit_oca:
                    basis = OCA(d, random_state=seed).fit(*data[:2]).components_.T
                    found["OCA"] = error(basis, *data)
                errors[i, j, :, seed] = [found.get(name, np.nan) for name in METHODS]
                print(key, {name: round(value, 2) for name, value in found.items()}, flush=True)
    if fit_oca:
        write_table(out / "table.md", _rows(list(sets), dimensions, errors), _summary(errors))
        _plot(list(sets), dimensions, errors, out / "oca_accuracy.png")


def _rows(names: list[str], dimensions: Sequence[int], errors: Array) -> Iterator[dict[str, str]]:
    for i, j in np.ndindex(errors.shape[:2]):
        means = errors[i, j].mean(-1)
        best = 1 + means[1:].argmin()
        gaps = errors[i, j, 0] - errors[i, j, best]
        yield {
            "Set": names[i],
            "d": str(dimensions[j]),
            **{name: f"{mean:.2f}" for name, mean in zip(METHODS, means, strict=True)},
            "OCA - best": f"{gaps.mean():+.2f} ± {gaps.std() / max(1, len(gaps) - 1) ** 0.5:.2f}",
            "OCA / best": f"{means[0] / means[best]:.2f}" if means[best] else "",
        }


def _summary(errors: Array) -> list[dict[str, str]]:
    means = errors.mean(-1)
    ours, best = means[..., 0].ravel(), means[..., 1:].min(-1).ravel()
    ratios = np.divide(ours, best, out=np.ones_like(ours), where=best > 0)
    return [
        {
            "Mean of the ratios (1 where the best has no error)": f"{ratios.mean():.2f}",
            "Ratio of the mean errors": f"{ours.sum() / max(best.sum(), 1e-12):.2f}",
        }
    ]


def _plot(names: list[str], dimensions: Sequence[int], errors: Array, path: Path) -> None:
    figure, charts = panels(len(names))
    for axes, name, table in zip(charts, names, errors.mean(-1), strict=True):
        for method, column, color in zip(METHODS, table.T, COLORS, strict=False):
            axes.plot(dimensions, 100 - column, ".-", c=color, label=method)
        axes.set(title=f"{name}: held-out accuracy, %", xlabel="d", xticks=dimensions)
    charts[0].legend(frameon=False, loc="lower right")
    save(figure, path)
