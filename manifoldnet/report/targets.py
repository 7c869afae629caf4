"""What the report of a run says of one target."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from manifoldnet.data.stream import blocks
from manifoldnet.report.charts import error_charts
from manifoldnet.report.gallery import class_tiles, input_tiles, point_tiles
from manifoldnet.report.predictions import Pairs, scatter_charts
from manifoldnet.training.errors import Errors, standard_error
from manifoldnet.training.selection.evaluation import Evaluation
from manifoldnet.training.selection.examples import RANKS, by_rank

_MOST_FACTORS, _FEWEST_SCATTERED, _MOST_SEARCHES = 3, 10, 40
_MOST_CLASSES, _MOST_CONFUSIONS = 12, 10


@dataclass(frozen=True)
class Target:
    """`figures` is its part of metrics.json. It has a `name` if it is one of several."""

    whole: Evaluation
    figures: dict[str, Any]
    name: str = ""

    @cached_property
    def evaluation(self) -> Evaluation:
        return self.whole.by_target()[self.name] if self.name else self.whole

    @cached_property
    def manifold(self) -> Any:
        product: Any = self.whole.model.manifold
        return product.factors[product.keys.index(self.name)] if self.name else product

    @cached_property
    def unit(self) -> str:
        """That of its errors: `classes`, `radians`, `targets` for their own, `mixed`, or none."""
        return "classes" if self.evaluation.test.hits is not None else _unit(self.manifold)

    def written(self, error: float, spread: float | None = None) -> str:
        """An error with its unit, and with its standard error if one is given."""
        if self.unit == "classes":
            return f"{error:.2%}" + (f" ± {spread:.2%}" if spread else "")
        return _written(self.unit, error, spread)

    @cached_property
    def errors(self) -> dict[str, Errors]:
        baselines = self.evaluation.baselines.items()
        return {"model": self.evaluation.test} | {n.replace("_", " "): e for n, e in baselines}

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The model's figures, and then each baseline's. `mean` is a distance, or a share wrong."""
        figures = [self.figures["test"], *self.figures["baselines"].values()]
        return [
            own
            | {"name": name, "mean": float(each.losses.mean()), "count": len(each.rows)}
            | {"spread": standard_error(each.losses, each.units)}
            for own, (name, each) in zip(figures, self.errors.items(), strict=True)
        ]

    def least_probability(self) -> float:
        """For classes, a ball around a prediction holds those with this probability or more."""
        return math.cos(min(self.figures["conformal"]["radius"], math.pi / 2)) ** 2

    def error_charts(self, most: int) -> list[Figure]:
        return error_charts(self.errors, self.unit == "radians")[:most]

    def _own(self, points: Tensor) -> Tensor:
        return self.evaluation.model.by_name(points)[self.name] if self.name else points

    @cached_property
    def pairs(self) -> Pairs:
        """The held-out predictions that were kept, with their targets."""
        examples: Any = self.evaluation.examples
        samples, rows = self.evaluation.samples, self.evaluation.test.rows[examples["places"]]
        true, predicted = samples.points[samples.point_index[rows]], examples["points"]
        dtype = torch.promote_types(true.dtype, predicted.dtype)
        return Pairs(self.manifold, self._own(true.to(dtype)), self._own(predicted.to(dtype)))

    @cached_property
    def charted(self) -> Pairs:
        """`pairs`, or fewer where every alignment is a search."""
        step = 1 + (len(self.pairs.true) - 1) // _MOST_SEARCHES
        return (
            self.pairs.take(slice(None, None, step)) if self.manifold.exp_iterates else self.pairs
        )

    def factor_errors(self) -> dict[str, str]:
        """Of a product with a few factors, the mean error in each over `charted`."""
        factors = self.charted.factors(_MOST_FACTORS + 1)
        return {
            name: _written(_unit(manifold), float(manifold.dist(predicted, true).mean()))
            for manifold, true, predicted, name in factors
            if 1 < len(factors) <= _MOST_FACTORS
        }

    def scatter_charts(self, most: int) -> list[Figure]:
        factors = self.charted.factors(_MOST_FACTORS + 1)
        if len(self.charted.true) < _FEWEST_SCATTERED:
            return []
        factors = factors if len(factors) <= min(most, _MOST_FACTORS) else [self.charted]
        return [chart for each in factors for chart in scatter_charts(each, most // len(factors))]

    def cards(self) -> list[dict[str, Any]]:
        """Samples from the best to the worst, so that the picture flatters nothing."""
        errors, data, samples = self.evaluation.test, self.evaluation.data, self.evaluation.samples
        examples: Any = self.evaluation.examples
        ranked: dict[int, str] = {}
        for rank, place in zip(RANKS, by_rank(errors.distances).tolist(), strict=True):
            ranked.setdefault(place, rank)
        places = torch.tensor(list(ranked))
        rows = errors.rows[places]
        pairs = self.pairs.take(torch.searchsorted(examples["places"], places))
        tiles, grids = input_tiles(data, samples.inputs[rows])
        if self.unit == "classes":
            tiles.append(class_tiles(pairs, self.classes))
        else:
            grids = [data.image_shape] if data.image_shape else grids
            factors = pairs.factors(_MOST_FACTORS)
            tiles += [point_tiles(each, grids, bool(data.image_shape)) for each in factors]
        index = samples.group_index
        return [
            {
                "rank": rank,
                "error": float(errors.distances[place]),
                "group": "" if index is None else samples.groups[int(index[row])],
                "tiles": own,
            }
            for (place, rank), row, *own in zip(ranked.items(), rows, *tiles, strict=True)
        ]

    @cached_property
    def classes(self) -> list[str]:
        names: Any = self.evaluation.model.classes or self.evaluation.data.classes
        names = names[self.name] if names and self.name else names
        return list(map(str, names or range(self.manifold.shape[0])))

    def confusion(self) -> dict[str, Any]:
        """The `matrix` of counts by true and named class or, of many classes, the worst `pairs`."""
        errors, samples, count = self.evaluation.test, self.evaluation.samples, len(self.classes)
        if (guesses := self.whole.test.guesses) is None:  # an older run did not keep them
            return {}
        if self.name:
            product: Any = self.whole.model.manifold
            guesses = guesses[:, product.labelled.index(self.name)]
        parts = (self._own(samples.points[part]) for part in blocks(samples.points.shape))
        true = torch.cat([part.argmax(1) for part in parts])[samples.point_index[errors.rows]]
        cells = true * count + guesses
        if count <= _MOST_CLASSES:
            return {"matrix": cells.bincount(minlength=count**2).view(count, count).tolist()}
        cells, times = cells[true != guesses].unique(return_counts=True)
        order = times.argsort(descending=True, stable=True)[:_MOST_CONFUSIONS]
        worst, sizes = (
            zip(cells[order].tolist(), times[order].tolist(), strict=True),
            true.bincount(),
        )
        return {
            "pairs": [(*divmod(cell, count), n, int(sizes[cell // count])) for cell, n in worst]
        }


def _unit(manifold: Any) -> str:
    factors = manifold.split_factors(torch.zeros(1, *manifold.shape))
    if units := {_unit(factor) for factor, _ in factors}:
        return units.pop() if len(units) == 1 else "mixed"
    return "radians" if manifold.distance_is_angle else "targets" if manifold.is_euclidean else ""


def _written(unit: str, error: float, spread: float | None = None) -> str:
    text = number(error) + (f" ± {number(spread, 2)}" if spread else "")
    return f"{text} rad ({number(math.degrees(error))}°)" if unit == "radians" else text


def number(value: float, digits: int = 3) -> str:
    """With that many significant digits, and no exponent for thousands."""
    text = f"{value:#.{digits}g}"
    return f"{float(text):,.0f}" if "e+0" in text else text.removesuffix(".")
