"""Recognition by the nearest image manifold, and where to look next."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.nn import functional

from manifoldnet.flow.charting import charts
from manifoldnet.flow.checks import as_ensemble, as_images
from manifoldnet.flow.graph import FlowGraph
from manifoldnet.flow.matching import pixel_distances
from manifoldnet.flow.solvers import Solver, block_size, optical_flow
from manifoldnet.flow.warping import warp
from manifoldnet.manifolds.arguments import size
from manifoldnet.stats.estimator import encode_labels

Images = Tensor | np.ndarray

_COARSENING = 4
_HYPOTHESES = 64


class MatchedFilter(ClassifierMixin, BaseEstimator):
    """The class of the nearest training image, pixel by pixel. It keeps them all."""

    def fit(self, images: Images, y: Any) -> Self:
        """Learn from images (N, C, H, W), a tensor or an array, and their classes y."""
        self.templates_ = as_ensemble(torch.as_tensor(images))
        self.classes_, self.owners_ = encode_labels(y, len(images))
        return self

    def distances(self, images: Images) -> Tensor:
        """The RMS difference (N, classes) between each image and each class."""
        check_is_fitted(self, "templates_")
        images = as_ensemble(torch.as_tensor(images), 0, like=self.templates_).to(self.templates_)
        table = self._view_distances(images) / images.shape[1:].numel() ** 0.5
        nearest = table.new_full((len(images), len(self.classes_)), torch.inf)
        return nearest.scatter_reduce(
            1, self.owners_.to(table.device).expand_as(table), table, "amin"
        )

    def predict(self, images: Images) -> np.ndarray:
        """The nearest class (N,) of each image."""
        return self.classes_[self.distances(images).argmin(1).numpy(force=True)]

    def _view_distances(self, images: Tensor) -> Tensor:
        return pixel_distances(images, self.templates_)


class NearestManifold(MatchedFilter):
    """The class whose charts generate the nearest image. It keeps one template for each chart.

    `templates` bounds the charts of a class; without it, `tolerance` alone decides their number.
    A class whose views fall into more unconnected parts than that keeps one chart for each.
    Beside `templates_`, it keeps the flow of each training view in `flows_`, at a sixteenth of the
    pixels. A new image is compared with the views that they generate, after a flow has brought the
    `candidates` nearest of those closer still.
    """

    def __init__(
        self,
        templates: int | None = None,
        *,
        tolerance: float = 0.25,
        n_neighbors: int = 4,
        candidates: int = 6,
        solver: Solver | None = None,
    ) -> None:
        self.templates = templates
        self.tolerance = tolerance
        self.n_neighbors = n_neighbors
        self.candidates = candidates
        self.solver = solver

    def fit(self, images: Images, y: Any) -> Self:
        """Chart each class y of the images (N, C, H, W), a tensor or an array."""
        images = as_ensemble(torch.as_tensor(images))
        self.classes_, labels = encode_labels(y, len(images))
        rows, columns = (max(2, side // _COARSENING) for side in images.shape[-2:])
        templates, flows, sources, owners = list[Tensor](), [], [], []
        for label in range(len(self.classes_)):
            own = images[labels == label]
            graph = FlowGraph(own, self.n_neighbors, solver=self.solver)
            for chart in charts(graph, self.tolerance, most=self.templates, relight=False):
                sources += [len(templates)] * len(chart.members)
                owners += [label] * len(chart.members)
                templates.append(own[chart.reference])
                flows.append(functional.adaptive_avg_pool2d(chart.flows, (rows, columns)))
        self.templates_, self.flows_ = torch.stack(templates), torch.cat(flows)
        self.sources_, self.owners_ = torch.tensor(sources), torch.tensor(owners)
        return self

    def views(self) -> Tensor:
        """The images that the charts generate; `classes_[owners_]` are their classes."""
        check_is_fitted(self, "templates_")
        flows = functional.interpolate(self.flows_, self.templates_.shape[-2:], mode="bilinear")
        return warp(self.templates_[self.sources_], flows)

    def _view_distances(self, images: Tensor) -> Tensor:
        views = self.views()
        table = pixel_distances(images, views)
        if not (count := min(size("candidates", self.candidates, least=0), len(views))):
            return table
        block = max(1, block_size(images) // count)
        for part, rows in zip(images[:, None].split(block), table.split(block), strict=True):
            before, nearest = rows.topk(count, largest=False)
            moved = warp(views[nearest], optical_flow(part, views[nearest], self.solver))
            rows.scatter_(1, nearest, (moved - part).flatten(2).norm(dim=-1).minimum(before))
        return table


def next_view(views: Tensor, image: Tensor, noise: float) -> Tensor:
    """The steps (V,) of a turntable, from the one that best tells the classes apart to the worst.

    `views` (classes, V, C, H, W) go once around each object, and `image` is the present view, with
    normal `noise` on each pixel. Steps are ranked by Bhattacharyya's bound on the chance of error
    after both looks, over the likeliest pairs of class and pose.
    """
    views = as_images(views, "views")
    image = as_images(image, "image", like=views).to(views)
    if views.ndim != 5 or len(views) < 2 or image.ndim != 3 or not noise > 0:
        raise ValueError(
            "give views (classes, V, C, H, W) of two or more classes, one image and a positive "
            f"noise, not {tuple(views.shape)}, {tuple(image.shape)} and {noise}"
        )
    vectors, count = views.flatten(2), views.shape[1]
    fits = -(vectors - image.flatten()).square().sum(-1) / (2 * noise**2)
    fits, poses = fits.topk(min(count, max(2, _HYPOTHESES // len(views))))
    classes = torch.arange(len(views), device=views.device)[:, None].expand_as(poses).flatten()
    doubt = (fits.flatten() + fits.flatten()[:, None]) / 2
    doubt = doubt.masked_fill(classes == classes[:, None], -torch.inf).double()
    bounds = []
    for step in range(count):
        seen = vectors[classes, (poses.flatten() + step) % count]
        bounds.append((doubt - torch.cdist(seen, seen).square() / (8 * noise**2)).logsumexp((0, 1)))
    return torch.stack(bounds).argsort(stable=True)
