"""Networks on points against their peers: EEG covariances of new people, and sets of images."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.io import loadmat
from sklearn.model_selection import ParameterGrid
from torch import Tensor

from experiments import figures
from experiments.point_networks_methods import METHODS, Split

Grids = dict[str, dict[str, list[Any]]]
Problem = tuple[list[Split], list[Split]]  # to choose settings on, and to report

_TUNING_SEED = 10
_FOLDS = 4


def run(
    out: Path,
    ssvep: str,
    motor_imagery: str,
    eth80: str,
    eeg_methods: Grids,
    set_methods: Grids,
    seeds: int = 2,
    object_splits: int = 10,
) -> None:
    """Write table.md and point_networks.png into `out`.

    Args:
        out: The folder for results.
        ssvep: An archive of covariances `x`, with `y` and `subject`.
        motor_imagery: The MATLAB file of one person's two sessions.
        eth80: An archive of images `x`, with `category` and `object`.
        eeg_methods: For each classifier of covariances, the settings to choose from.
        set_methods: The same for classifiers of image sets.
        seeds: How often each EEG problem is repeated, with new weights and new folds of people.
        object_splits: How often the objects are split in two.
    """
    problems = {
        "New people": _people(figures.data_path(ssvep), seeds),
        "New session": _sessions(figures.data_path(motor_imagery), seeds),
    }
    rows, settings = [], []
    for method, grid in eeg_methods.items():
        name = METHODS[method][0]
        rows.append({"Accuracy": name})
        settings.append({"Settings": name + " (chosen)"})
        for problem, (tuning, reported) in problems.items():
            setting = _choose(method, grid, tuning)
            plain = _hits(method, setting, [split.pooled() for split in reported])
            adapted = _hits(method, setting, reported)
            rows[-1][problem] = f"{torch.cat(plain).mean():.1%}"
            rows[-1][f"{problem}, adapted"] = f"{torch.cat(adapted).mean():.1%}"
            settings[-1][problem] = _words(setting)
            if problem == "New people":
                before, after = [_by_domain(reported, h) for h in (plain, adapted)]
                rows[-1]["People who gain"] = f"{int((after > before).sum())} of {len(after)}"
    _draw(name, before, after, out / "point_networks.png")  # of the last method

    tuning, reported = _objects(figures.data_path(eth80), object_splits)
    sets = []
    for method, grid in set_methods.items():
        setting = _choose(method, grid, tuning)
        scores = torch.stack([each.mean() for each in _hits(method, setting, reported)])
        accuracy = f"{scores.mean():.1%} ± {scores.std():.1%}"
        sets.append(
            {"ETH-80": METHODS[method][0], "Accuracy": accuracy, "Settings": _words(setting)}
        )
    figures.write_table(out / "table.md", rows, settings, sets)


def _choose(method: str, grid: dict[str, list[Any]], splits: Sequence[Split]) -> dict[str, Any]:
    """The best of a grid. All numbers of `steps` are scored along one training run."""
    options = list(ParameterGrid({key: each for key, each in grid.items() if key != "steps"}))
    correct: dict[tuple[int, int], int] = defaultdict(int)
    for place, setting in enumerate(options):
        for seed, split in enumerate(splits, _TUNING_SEED):
            torch.manual_seed(seed)
            for steps, found in METHODS[method][1](split, grid.get("steps", []), **setting):
                correct[place, steps] += int((found == split.labels[~split.train]).sum())
    place, steps = max(correct, key=correct.__getitem__)
    return options[place] | {"steps": steps}


def _hits(method: str, setting: dict[str, Any], splits: Sequence[Split]) -> list[Tensor]:
    """For each split, 1 for every test input that is classified right, and 0 for the others."""
    hits = []
    for seed, split in enumerate(splits):
        torch.manual_seed(seed)
        ((_, found),) = METHODS[method][1](split, **setting | {"steps": [setting["steps"]]})
        hits.append((found == split.labels[~split.train]).double())
    return hits


def _by_domain(splits: Sequence[Split], hits: list[Tensor]) -> Tensor:
    domains = torch.cat([split.domains[~split.train] for split in splits])
    return domains.bincount(torch.cat(hits)) / domains.bincount()


def _words(setting: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in setting.items() if value)


def _numbered(values: np.ndarray) -> Tensor:
    return torch.as_tensor(np.unique(values, return_inverse=True)[1])


def _people(path: Path, seeds: int) -> Problem:
    """Each seed deals the people into folds, and holds out each fold in turn."""
    data = np.load(path)
    inputs, labels, people = (
        torch.tensor(data["x"]),
        _numbered(data["y"]),
        _numbered(data["subject"]),
    )

    def folds(seed: int) -> list[Split]:
        order = torch.as_tensor(np.random.default_rng(seed).permutation(int(people.max()) + 1))
        return [Split(inputs, labels, people, ~torch.isin(people, f)) for f in order.chunk(_FOLDS)]

    return folds(_TUNING_SEED), [split for seed in range(seeds) for split in folds(seed)]


def _sessions(path: Path, seeds: int) -> Problem:
    """Settings are chosen within the first session, with each third of it as a new domain."""
    data = loadmat(path, simplify_cells=True)["data"]
    inputs, labels = (
        torch.tensor(data["data"].transpose(2, 0, 1)).float(),
        _numbered(data["labels"]),
    )
    first = torch.as_tensor(np.isin(np.arange(len(labels)) + 1, data["idxTraining"]))
    own, count = inputs[first], int(first.sum())
    thirds = torch.arange(count) * 3 // count == torch.arange(3)[:, None]
    tuning = [Split(own, labels[first], held.long(), ~held) for held in thirds]
    return tuning, [Split(inputs, labels, (~first).long(), first)] * seeds


def _objects(path: Path, count: int) -> Problem:
    """Each object is one set of grey views (pixels, views). Half of each category trains."""
    data = np.load(path)
    categories = _numbered(data["category"])
    objects = _numbered(np.char.add(data["category"], data["object"].astype(str)))
    views = torch.tensor(data["x"]).float().mean(-1).flatten(1)
    owns = objects.unique()[:, None] == objects
    sets = torch.stack([views[own].T for own in owns])
    labels = torch.stack([categories[own][0] for own in owns])

    def split(seed: int) -> Split:
        random, train = np.random.default_rng(seed), torch.zeros(len(sets), dtype=torch.bool)
        for own in labels.unique()[:, None] == labels:
            train[own] = torch.as_tensor(random.permutation(int(own.sum())) % 2 == 0)
        return Split(sets, labels, torch.zeros_like(labels), train)

    tuning = range(_TUNING_SEED + count, _TUNING_SEED + count + (count + 1) // 2)
    return [split(seed) for seed in tuning], [split(seed) for seed in range(count)]


def _draw(name: str, before: Tensor, after: Tensor, path: Path) -> None:
    figure, (axes,) = figures.panels(1)
    figure.set_size_inches(3.6, 3.3)
    axes.plot([25, 100], [25, 100], c="0.7", lw=1)
    axes.plot(100 * before, 100 * after, "o", c=figures.COLORS[0])
    axes.set(title=name, xlabel="accuracy for a new person (%)", ylabel="after adapting (%)")
    figures.save(figure, path)
