"""From parameters to images and back, given a few labelled images."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from manifoldnet.flow.checks import as_ensemble, as_images
from manifoldnet.flow.graph import FlowGraph, nearest_pairs
from manifoldnet.flow.interpolation import FlowWarning
from manifoldnet.flow.matching import Tolerance, edge_weights, match, thumbnails
from manifoldnet.flow.solvers import Solver
from manifoldnet.flow.warping import push
from manifoldnet.manifolds.arguments import size

_CANDIDATES = 4


class ParametricManifold:
    """Images (N, C, H, W) with known `parameters` (N, K) or (N,), such as angles or positions.

    Around each image, the flow is taken as linear in the parameters, and fitted to its accepted
    flows to the `n_neighbors` nearest in them (3K by default). `periods` has the period of each
    parameter that wraps around, and None for the others.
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
        """Images (..., C, H, W) at `parameters` (..., K), or (...) if the labels were (N,)."""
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
        """The parameters of images (..., C, H, W); NaN and a warning if no flow reaches one."""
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

    def _tangents(self, index: int, offset: Tensor) -> Tensor:
        """The flows (K, 2, H, W) of unit steps from an image, most exact towards `offset`."""
        others = self.graph.neighbors(index)
        steps = self._offsets(self._labels[others], self._labels[index])
        weights = 1 / ((steps - offset).square().sum(-1) + 0.05)
        flows = torch.stack([self.graph.flow(index, other) for other in others])
        return torch.tensordot(torch.linalg.pinv(weights[:, None] * steps) * weights, flows, 1)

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
        flows = [
            torch.tensordot(offsets[i], self._tangents(i, offsets[i]), 1) for i in nearest.tolist()
        ]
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
        best = int(found.distance.where(errors <= 2 * errors.min() + 0.02, torch.inf).argmin())
        index, offset = int(candidates[best]), image.new_zeros(len(self._units))
        roots = (edge_weights(sources[best]) * found.visible[best, :1]).sqrt()
        for _ in range(2):
            tangents = (self._tangents(index, offset) * roots).flatten(1)
            offset = (found.forward[best] * roots).flatten() @ torch.linalg.pinv(tangents)
        return self._labels[index] + offset * self._units


def _spacing(values: Tensor, column: int) -> Tensor:
    """The step of a grid; for scattered values, a spread that is alike for every parameter."""
    distinct = values.unique()
    if len(distinct) < 2:
        raise ValueError(f"parameter {column} is the same for all images: leave it out")
    return (distinct[-1] - distinct[0]) / (len(distinct) - 1)
