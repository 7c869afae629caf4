"""OCA with two or three components on images and tables, beside the best form of each rival."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from experiments.figures import data_path, write_table
from experiments.oca import Split, faces, split
from experiments.oca_baselines import Array, Baselines, error
from manifoldnet._core.files import write_atomically
from manifoldnet.oca import OCA

RIVALS = ["PCA", "FDA", "NCA"]


def splitter(source: str) -> Callable[[int], Split]:
    """From a seed to two halves of a scikit-learn data set, of ETH-80 (.npz) or of faces."""
    if hasattr(datasets, f"load_{source}"):
        X, y = getattr(datasets, f"load_{source}")(return_X_y=True)
        groups = np.arange(len(y))
    elif source.endswith(".npz"):
        views = np.load(data_path(source))
        X = views["x"][::2].reshape(-1, 16, 2, 16, 2, 3).mean((2, 4, 5)).reshape(-1, 256)
        y, groups = np.unique(views["category"][::2], return_inverse=True)[1], views["object"][::2]
    else:
        images = faces(source)
        return lambda seed: split(*images, seed)
    names, firsts = np.unique(groups, return_index=True)

    def halves(seed: int) -> Split:
        kept = train_test_split(names, test_size=0.5, stratify=y[firsts], random_state=seed)[0]
        train = np.isin(groups, kept)
        return X[train], y[train], X[~train], y[~train]

    return halves


def run(
    out: Path,
    sets: dict[str, tuple[str, int]],
    dimensions: Sequence[int] = (2, 3),
    first_seed: int = 100,
) -> None:
    """Each of `sets` is a source and its number of splits. `baselines.json` keeps the rivals."""
    cache = out / "baselines.json"
    known = json.loads(cache.read_bytes()) if cache.exists() else {}
    rows, ratios = [], []
    for name, (source, count) in sets.items():
        draw = splitter(source)
        found: dict[int, list[dict[str, float]]] = {d: [] for d in dimensions}
        for seed in range(first_seed, first_seed + count):
            data, key = draw(seed), f"{source} {seed=} {list(dimensions)}"
            if key not in known:
                known[key] = dict(_rival_errors(data, dimensions))
                write_atomically(cache, json.dumps(known, indent=1))
            for d in dimensions:
                basis = OCA(d, random_state=seed).fit(*data[:2]).components_.T
                found[d].append(known[key] | {"OCA": error(basis, *data)})
        parts = []
        for d, splits in found.items():
            errors = {"OCA": np.array([each["OCA"] for each in splits])}
            for rival in RIVALS:  # its form of least test error, which favours the rival
                forms = [form for form in splits[0] if form.startswith(f"{rival} {d=} ")]
                errors[rival] = min((np.array([e[f] for e in splits]) for f in forms), key=np.mean)
            parts.append(_ratios(errors["OCA"], min((errors[r] for r in RIVALS), key=np.mean)))
            means = {method: f"{each.mean():.2f}" for method, each in errors.items()}
            rows.append({"Set": name, "d": str(d), **means, "OCA / best": _mean([parts[-1]])})
            print(rows[-1], flush=True)
        ratios.append(np.mean(parts, 0))
    write_table(out / "table.md", rows, [{"Mean of the ratios": _mean(ratios)}])


def _rival_errors(data: Split, dimensions: Sequence[int]) -> Iterator[tuple[str, float]]:
    X, y = data[:2]
    for units, scale in ("given", 1), ("standardised", StandardScaler().fit(X).scale_):
        baselines = Baselines(X / scale, y)
        for d in dimensions:
            for form, bases in (
                ("validated", baselines.bases(d)),
                ("default", baselines.defaults(d)),
            ):
                for name, basis in bases:
                    yield f"{name} {d=} {units} {form}", error((basis.T / scale).T, *data)


def _ratios(ours: Array, best: Array) -> Array:
    """One term for each split. Their mean is the ratio of the means, and has its standard error."""
    ratio = ours.mean() / best.mean()
    return ratio + (ours - ratio * best) / best.mean()


def _mean(samples: Sequence[Array]) -> str:
    """The mean over independent samples of their means, and its standard error."""
    variance = sum(each.var() / max(1, len(each) - 1) for each in samples)
    return f"{np.mean([each.mean() for each in samples]):.2f} ± {variance**0.5 / len(samples):.2f}"
