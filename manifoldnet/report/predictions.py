"""Charts of many predictions against their targets."""

from typing import Any, NamedTuple

import torch
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor

from manifoldnet._core.dtypes import as_real
from manifoldnet.report.charts import COLORS, chart

_MOST_COORDINATES = 256
_NEAR_CUT_LOCUS = 0.8


class Pairs(NamedTuple):
    """Targets and their predictions (N, *manifold.shape). `name` is that of a product's factor."""

    manifold: Any
    true: Tensor
    predicted: Tensor
    name: str = ""

    def take(self, index: Tensor | slice) -> "Pairs":
        return self._replace(true=self.true[index], predicted=self.predicted[index])

    def factors(self, most: int) -> list["Pairs"]:
        """The first `most` factors of a product or of a pose; otherwise itself alone."""
        found: list[Pairs] = []
        splits = map(self.manifold.split_factors, (self.true, self.predicted))
        for (factor, true), (_, predicted) in zip(*splits, strict=True):
            for copy in range(min(most, true.shape[1])):
                found += Pairs(factor, true[:, copy], predicted[:, copy]).factors(most)
        if self.manifold.stored_as == "poses" and len(found) == 2:
            return [found[0]._replace(name="position"), found[1]._replace(name="rotation")]
        named = [each._replace(name=f"factor {k}") for k, each in enumerate(found[:most], 1)]
        return named or [self]

    def degrees(self) -> tuple[Tensor, Tensor] | None:
        """Both as (N, angles), if they are angles. A prediction is within 180° of its target."""
        kind, shape = self.manifold.drawn_as, self.manifold.shape
        both = torch.stack([self.true, self.predicted])
        if (kind, shape) in [("direction", (2,)), ("frame", (2, 2))] and not both.is_complex():
            first = both.reshape(2, len(self.true), 2, -1)[..., :1]
            both = torch.atan2(first[:, :, 1], first[:, :, 0])
        elif kind != "angles":
            return None
        true, predicted = both.rad2deg()
        return true, _near(true, predicted)


def scatter_charts(pairs: Pairs, most: int) -> list[Figure]:
    """A map with a line for each error, or up to `most` coordinates against their true values."""
    manifold = pairs.manifold
    pairs = pairs.take(manifold.flat_entries(pairs.predicted).isfinite().all(1))
    prefix = f"{pairs.name.capitalize()}: " * bool(pairs.name)
    if manifold.drawn_as in ("direction", "ball") and manifold.shape == (3,):
        return [_map(pairs, prefix)]
    true, predicted, titles = _coordinates(pairs, most)
    figures = []
    for title, x, y in zip(titles, true.T, predicted.T, strict=False):
        figure, axes = chart(prefix + title if prefix else title.capitalize(), "true", "predicted")
        axes.plot(*[[x.min(), x.max()]] * 2, c=COLORS[1], linewidth=1)
        axes.plot(x, y, "o", c=COLORS[0], markersize=3.5, markeredgewidth=0, alpha=0.7)
        figures.append(figure)
    return figures


def _coordinates(pairs: Pairs, most: int) -> tuple[Tensor, Tensor, list[str]]:
    """Those (N, k) of the targets and of the predictions, and their k titles."""
    manifold = pairs.manifold
    if (angles := pairs.degrees()) and angles[0].shape[1] <= most:
        true = _together(angles[0])
        return true, _near(true, angles[1]), _numbered("angle", true.shape[1], ", in degrees")
    if manifold.is_euclidean and manifold.dim <= most:
        true, predicted = map(manifold.flat_entries, (pairs.true, pairs.predicted))
        return true, predicted, _numbered("value", manifold.dim)
    true, predicted = _as_vectors(pairs)
    center = true.mean(0)
    _, sizes, axes = torch.linalg.svd(true - center, full_matrices=False)
    shares = (sizes.square() / sizes.square().sum()).nan_to_num(0)[: min(2, most, manifold.dim)]
    titles = [f"component {k}, {s:.0%} of the variance" for k, s in enumerate(shares.tolist(), 1)]
    return (true - center) @ axes[:2].T, (predicted - center) @ axes[:2].T, titles


def _as_vectors(pairs: Pairs) -> Tensor:
    """Both (2, N, numbers) as tangents at a central target, or embedded where that would tear."""
    manifold = pairs.manifold
    points = torch.cat([pairs.true, pairs.predicted])
    embedded = manifold.embed(pairs.true).reshape(len(pairs.true), -1)
    center = pairs.true[(embedded - embedded.mean(0)).norm(dim=1).argmin()]
    reach = _NEAR_CUT_LOCUS * (manifold.injectivity_radius or torch.inf)
    if manifold.log_iterates or manifold.dist(center, points).max() > reach:
        vectors = manifold.embed(aligned(manifold, center, points))
    else:
        vectors = manifold.log(center, points)
        if manifold.dim <= _MOST_COORDINATES:
            vectors = manifold.to_coords(center, vectors)
    return as_real(vectors).reshape(2, len(pairs.true), -1).double()


def aligned(manifold: Any, like: Tensor, points: Tensor) -> Tensor:
    """Of the many arrays that stand for each subspace or shape, the one nearest to `like`."""
    return manifold.align(like, points) if hasattr(manifold, "align") else points


def _map(pairs: Pairs, prefix: str) -> Figure:
    ends = torch.stack([pairs.true, pairs.predicted], 1)
    title = f"{prefix}from targets, in grey, to predictions".capitalize()
    in_disc = pairs.manifold.drawn_as == "ball"
    if in_disc or pairs.true[:, 2].sign().std() == 0:
        figure, axes = chart(title, *(["Poincaré disc"] if in_disc else ["x", "y"]))
        ends = pairs.manifold.to_ball(ends) / pairs.manifold.radius if in_disc else ends[..., :2]
        axes.add_artist(Circle((0, 0), 1, fill=False, color=COLORS[1]))
        axes.set_aspect(1, adjustable="datalim")
    else:
        figure, axes = chart(title, "longitude, in degrees", "latitude, in degrees")
        x, y, z = ends.unbind(-1)
        longitudes = torch.atan2(y, x).rad2deg()
        latitudes = torch.atan2(z, x.hypot(y)).rad2deg()
        ends = torch.stack([_near(_together(longitudes[:, :1]), longitudes), latitudes], -1)
    axes.add_collection(LineCollection(list(ends.numpy()), colors=COLORS[0], linewidths=0.8))
    axes.plot(*ends[:, 0].T, "o", c=COLORS[1], markersize=4, markeredgewidth=0)
    axes.plot(*ends[:, 1].T, "o", c=COLORS[0], markersize=3, markeredgewidth=0)
    return figure


def _near(like: Tensor, degrees: Tensor) -> Tensor:
    return like + (degrees - like + 180).remainder(360) - 180


def _together(degrees: Tensor) -> Tensor:
    """Angles (N, k) around their mean if they keep to one side, so that ±180° cuts no cluster."""
    mean = (1j * degrees.deg2rad()).exp().mean(0)
    return _near(mean.angle().rad2deg() * (mean.abs() > 0.5), degrees)


def _numbered(word: str, count: int, ending: str = "") -> list[str]:
    return [f"{word} {k + 1}{ending}" if count > 1 else word + ending for k in range(count)]
