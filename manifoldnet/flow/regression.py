"""From parameters to images and back, given a few labelled images."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from manifoldnet.flow.checks import as_ensemble, as_images
from manifoldnet.flow.graph import FlowGraph, nearest_pairs
from manifoldnet.flow.interpolation import FlowWarning
from manifoldnet.flow.matching import Tolerance, edge_weights, match, thumbnails, warp_error
from manifoldnet.flow.solvers import Solver
from manifoldnet.flow.warping import push, smooth, stays_inside, warp
from manifoldnet.manifolds.arguments import size

_CANDIDATES = 4
_RIDGE = 0.2  # on the quadratic terms, so that one far neighbor does not decide them
_ALONG = 0.4  # the weight of motion along an edge, which a flow only guesses


class ParametricManifold:
    """Map parameters to images and back, given a few images whose parameters are known.

    Around each labelled image, the flow is modelled as quadratic in the parameters, and fitted to
    the accepted flows to its neighbors. If those do not vary every parameter, it raises an error.

    Args:
        images: The labelled images (N, C, H, W).
        parameters: Their parameters (N, K) or (N,), such as angles or positions, in any units.
        periods: The period of each parameter that wraps around, and None for the others.
        n_neighbors: How many images with the nearest parameters each is matched with; None is 3K.
        solver: A callable from two batches (B, C, H, W) to flows (B, 2, H, W); None means `DIS()`.
        tolerance: The limits within which a pair of flows is accepted; None means `Tolerance()`.

    Attributes:
        graph: The `FlowGraph` of the labelled images.

    Examples:
        >>> angles = torch.tensor([0.0, 0.2, 0.4])
        >>> model = mn.flow.ParametricManifold(mn.data.wedgelets(angles, size=32), angles)
        >>> round(model.estimate(mn.data.wedgelets(torch.tensor(0.25), size=32)).item(), 2)
        0.25
    """

    def __init__(
        self,
        images: Tensor,
        parameters: Tensor,
        *,
        periods: Sequence[float | None] | None = None,
        n_neighbors: int | None = None,
        solver: Solver | None = None,
        tolerance: Tolerance | None = None,
    ) -> None:
        images = as_ensemble(images, 2)
        labels = torch.as_tensor(
            parameters if isinstance(parameters, Tensor) else np.array(parameters)
        )
        # Labels keep their own precision: single would round a time stamp to minutes.
        exact = labels.dtype if labels.is_floating_point() else torch.float64
        labels = labels.to(images.device, torch.promote_types(exact, images.dtype))
        if labels.ndim not in (1, 2) or len(labels) != len(images) or not labels.isfinite().all():
            raise ValueError(
                f"parameters has shape {tuple(labels.shape)}: "
                f"give finite numbers, as ({len(images)},) or ({len(images)}, K)"
            )
        self._item, self._tolerance, self._dtype = labels.shape[1:], tolerance, images.dtype
        self._labels = labels = labels.reshape(len(images), -1)
        count = labels.shape[1]
        if periods is not None and len(periods) != count:
            raise ValueError(f"periods has {len(periods)} entries: give {count}, or None")
        self._periods = labels.new_tensor([period or 0 for period in periods or [0] * count])
        if not (self._periods.isfinite() & (self._periods >= 0)).all():
            raise ValueError(f"periods is {periods}: give a positive number or None for each")
        # Each parameter is measured in its usual spacing, so that its unit does not matter.
        self._units = torch.stack([_spacing(column, k) for k, column in enumerate(labels.T)])
        table = torch.stack([self._offsets(labels, label).norm(dim=-1) for label in labels])
        nearest = 3 * count if n_neighbors is None else size("n_neighbors", n_neighbors)
        pairs = nearest_pairs(table.numpy(force=True), nearest)
        self.graph = FlowGraph(images, solver=solver, tolerance=tolerance, candidates=pairs)
        for index, label in enumerate(labels):
            offsets = self._offsets(labels[self.graph.neighbors(index)], label)
            if not len(offsets) or torch.linalg.matrix_rank(offsets, rtol=1e-4) < count:
                raise ValueError(
                    f"the accepted flows of images[{index}] do not vary every parameter: "
                    "label images closer to it, or raise n_neighbors or the tolerance"
                )

    def synthesize(self, parameters: float | Sequence[float] | Tensor) -> Tensor:
        """Images (..., C, H, W) at `parameters` (..., K), or (...) if the labels were (N,).

        Parameters far from all labels give a `FlowWarning`.
        """
        wanted = torch.as_tensor(parameters, dtype=self._labels.dtype, device=self._labels.device)
        batch = wanted.shape[: wanted.ndim - len(self._item)]
        if wanted.shape[len(batch) :] != self._item or not wanted.isfinite().all():
            raise ValueError(
                f"parameters has shape {tuple(wanted.shape)}: "
                f"give {self._labels.shape[1]} finite numbers for each image"
            )
        targets = wanted.reshape(-1, self._labels.shape[1])
        made = self.graph.images.new_empty(len(targets), *self.graph.images.shape[1:])
        for row, target in enumerate(targets):
            made[row] = self._synthesize(target)
        return made.reshape(*batch, *made.shape[1:])

    def estimate(self, images: Tensor) -> Tensor:
        """The parameters (..., K) of `images` (..., C, H, W), or (...) if the labels were (N,).

        Each image is matched with its four nearest labelled thumbnails, and their estimates are
        averaged. If no match is accepted, the result is NaN, with a `FlowWarning`.
        """
        known = self.graph.images
        images = as_images(images, "images", like=known).detach().to(known)
        flat = images.reshape(-1, *known.shape[1:])
        table = torch.cdist(thumbnails(flat), thumbnails(known))
        nearest = table.topk(min(_CANDIDATES, len(known)), largest=False).indices
        found = self._labels.new_empty(len(flat), self._labels.shape[1])
        for row, (image, candidates) in enumerate(zip(flat, nearest, strict=True)):
            found[row] = self._estimate(image, candidates)
        if lost := found[:, 0].isnan().nonzero().flatten().tolist():
            warnings.warn(
                f"no accepted flow reaches {len(lost)} of {len(flat)} images, first {lost[0]}, so "
                "their parameters are NaN: label images nearer to them, or raise the tolerance",
                FlowWarning,
                stacklevel=2,
            )
        return found.reshape((*images.shape[:-3], *self._item))

    def _offsets(self, parameters: Tensor, origin: Tensor) -> Tensor:
        plain, periods = parameters - origin, self._periods
        wrapped = plain - periods * (plain / periods.where(periods > 0, 1)).round()
        return (wrapped / self._units).to(self._dtype)

    def _around(self, index: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The flows (E, 2, H, W) from an image, and how to mix them (K, E) into unit steps.

        The steps are secants towards an offset, of the quadratic that fits best near there.
        """
        others, images = self.graph.neighbors(index), self.graph.images
        flows = torch.stack([self.graph.flow(index, other) for other in others])
        errors = warp_error(images[index], warp(images[others], flows), stays_inside(flows))
        trust = ((errors.min() + 0.03) / (errors + 0.03)) ** 4  # a half-lost flow fits badly
        steps = self._offsets(self._labels[others], self._labels[index])
        terms = torch.cat([steps, (steps[:, :, None] * steps[:, None]).flatten(1)], 1)
        count = steps.shape[1]
        ridge = _RIDGE * torch.eye(terms.shape[1]).to(terms)[count:]

        def mixtures(offset: Tensor) -> Tensor:
            weights = trust / ((steps - offset).square().sum(-1) + 0.05)
            fit = torch.linalg.pinv(torch.cat([weights[:, None] * terms, ridge]))
            fit = fit[:, : len(others)] * weights
            return fit[:count] + offset @ fit[count:].reshape(count, count, -1)

        return flows, mixtures

    def _synthesize(self, target: Tensor) -> Tensor:
        offsets = -self._offsets(self._labels, target)
        radii, nearest = offsets.norm(dim=-1).topk(len(target) + 1, largest=False)
        around = self._labels[self.graph.neighbors(int(nearest[0]))]
        if radii[0] > self._offsets(around, self._labels[nearest[0]]).norm(dim=-1).max():
            warnings.warn(
                f"parameters {target.tolist()} lie further from the labels than any accepted flow "
                "there, so the image is a guess: check their unit, or label images nearer to them",
                FlowWarning,
                stacklevel=3,
            )
        flows = []
        for index in nearest.tolist():
            known, mixtures = self._around(index)
            flows.append(torch.tensordot(offsets[index] @ mixtures(offsets[index]), known, 1))
        weights = 1 / (radii.square() + 1e-9)
        moved = push(self.graph.images[nearest], torch.stack(flows))
        return torch.tensordot(weights / weights.sum(), moved, 1)

    def _estimate(self, image: Tensor, candidates: Tensor) -> Tensor:
        sources = self.graph.images[candidates]
        found = match(sources, image, self.graph.solver, self._tolerance)
        if not found.accepted.any():
            return torch.full_like(self._units, torch.nan)
        # A half-lost flow is short too, but it leaves a larger error than the others.
        errors = found.warp_error.where(found.accepted, torch.inf)
        rows = (errors <= 2 * errors.min() + 0.02).nonzero()[:, 0].tolist()
        weights = edge_weights(sources[rows]) * found.visible[rows, :1]
        offsets = torch.stack(
            [
                self._locate(int(candidates[row]), found.forward[row], each)
                for row, each in zip(rows, weights, strict=True)
            ]
        )
        # The mean of the estimates from all sides, as offsets from the nearest labelled image.
        shares, labels = 1 / (offsets.square().sum(1) + 1e-6), self._labels[candidates[rows]]
        origin = labels[shares.argmax()]
        offsets = offsets + self._offsets(labels, origin)
        shares = shares * ((offsets - offsets[shares.argmax()]).norm(dim=1) < 0.5)
        return origin + (shares / shares.sum()) @ offsets * self._units

    def _locate(self, index: int, flow: Tensor, weights: Tensor) -> Tensor:
        """The step (K,) from an image whose flow is nearest to `flow`, above all across edges."""
        slopes = torch.stack(torch.gradient(smooth(self.graph.images[index]), dim=(-1, -2)), 1)
        normals = slopes / (slopes.square().sum((0, 1)).sqrt() + 1e-6)

        def measured(flows: Tensor) -> Tensor:
            across = (flows.unsqueeze(-4) * normals).sum(-3)
            return (torch.cat([across, _ALONG * flows], -3) * weights.sqrt()).flatten(-3)

        known, mixtures = self._around(index)
        offset, known, target = flow.new_zeros(len(self._units)), measured(known), measured(flow)
        for _ in range(3):
            tangents = mixtures(offset) @ known
            offset = tangents @ target @ torch.linalg.pinv(tangents @ tangents.T)
        return offset


def _spacing(values: Tensor, column: int) -> Tensor:
    """The step of a grid; for scattered values, a spread that is alike for every parameter."""
    distinct = values.unique()
    if len(distinct) < 2:
        raise ValueError(f"parameter {column} is the same for all images: leave it out")
    return (distinct[-1] - distinct[0]) / (len(distinct) - 1)
