"""Recognition by the nearest image manifold, and where to look next."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.nn import functional

from manifoldnet.flow.charting import find_charts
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
    """The baseline for `NearestManifold`: the class of the training image with the nearest pixels.

    It is a scikit-learn classifier, and takes tensors or NumPy arrays.

    Attributes:
        classes_: The class labels.
        templates_: (N, C, H, W), all training images.
        owners_: (N,), the index into `classes_` of each.
    """

    def fit(self, images: Images, y: Any) -> Self:
        """Learn from `images` (N, C, H, W) and their classes `y` (N,). Returns self."""
        self.templates_ = as_ensemble(torch.as_tensor(images))
        self.classes_, self.owners_ = encode_labels(y, len(images))
        return self

    def distances(self, images: Images) -> Tensor:
        """The RMS difference (N, classes) between each of `images` (N, C, H, W) and each class."""
        check_is_fitted(self, "templates_")
        images = as_ensemble(torch.as_tensor(images), 0, like=self.templates_).to(self.templates_)
        table = self._view_distances(images) / images.shape[1:].numel() ** 0.5
        nearest = table.new_full((len(images), len(self.classes_)), torch.inf)
        return nearest.scatter_reduce(
            1, self.owners_.to(table.device).expand_as(table), table, "amin"
        )

    def predict(self, images: Images) -> np.ndarray:
        """The nearest class (N,) of each of `images` (N, C, H, W)."""
        return self.classes_[self.distances(images).argmin(1).numpy(force=True)]

    def _view_distances(self, images: Tensor) -> Tensor:
        return pixel_distances(images, self.templates_)


class NearestManifold(MatchedFilter):
    """Classify an image by the nearest image manifold, keeping only a few templates of each class.

    Each class is covered by charts, as in `charts` but with warps alone. A new image is compared
    with the training views that the templates generate. It is a scikit-learn classifier, and takes
    tensors or NumPy arrays.

    Args:
        templates: The most templates for a class. With None, `tolerance` alone decides. A class
            whose views fall into more unconnected parts keeps one template for each part.
        tolerance: The largest error of a generated view, as in `charts`.
        n_neighbors: For the `FlowGraph` of each class.
        candidates: How many of the nearest views are warped towards a new image before comparing.
        solver: A callable from two batches (B, C, H, W) to flows (B, 2, H, W); None means `DIS()`.

    Attributes:
        classes_: The class labels.
        templates_: (T, C, H, W), the reference of each chart.
        flows_: (N, 2, H / 4, W / 4), the flow from each training view to its template.
        sources_: (N,), the index into `templates_` of each view.
        owners_: (N,), the index into `classes_` of each view.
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
        """Chart each class `y` (N,) of the `images` (N, C, H, W). Returns self."""
        images = as_ensemble(torch.as_tensor(images))
        self.classes_, labels = encode_labels(y, len(images))
        rows, columns = (max(2, side // _COARSENING) for side in images.shape[-2:])
        templates, flows, sources, owners = list[Tensor](), [], [], []
        for label in range(len(self.classes_)):
            own = images[labels == label]
            graph = FlowGraph(own, self.n_neighbors, solver=self.solver)
            # The coarse flows that are kept could hold no fine corrections.
            for chart in find_charts(graph, self.tolerance, self.templates, False, nudges=0):
                sources += [len(templates)] * len(chart.members)
                owners += [label] * len(chart.members)
                templates.append(own[chart.reference])
                flows.append(functional.adaptive_avg_pool2d(chart.flows, (rows, columns)))
        self.templates_, self.flows_ = torch.stack(templates), torch.cat(flows)
        self.sources_, self.owners_ = torch.tensor(sources), torch.tensor(owners)
        return self

    def views(self) -> Tensor:
        """The views (N, C, H, W) that the charts generate, of the classes `classes_[owners_]`."""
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
    """Rank the steps of a turntable by how well a second view would tell the classes apart.

    The score is the Bhattacharyya bound on the probability of error after both views, summed over
    the likeliest pairs of class and pose.

    Args:
        views: (classes, V, C, H, W), evenly spaced once around each object.
        image: The present view (C, H, W).
        noise: The standard deviation of the Gaussian noise on each pixel.

    Returns:
        The numbers of steps (V,) to turn by, from the best to the worst.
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
