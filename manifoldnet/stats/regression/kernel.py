"""Nadaraya-Watson regression with points as its values."""

import math
from collections.abc import Iterator
from typing import Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet._core.blocks import block_length, block_slices
from manifoldnet._core.seeding import host_noise
from manifoldnet.linalg import matmul, widen
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.columns import column_names
from manifoldnet.stats.components.covariance import tangent_coords
from manifoldnet.stats.estimator import data_set
from manifoldnet.stats.regression.base import PointRegressor, features
from manifoldnet.stats.sample import Points

_HELD_OUT = 512
_CANDIDATES = 16
_SKETCH = 256


class KernelRegression(PointRegressor):
    """Nadaraya-Watson regression: the Karcher mean of the targets under Gaussian weights.

    The weight of sample i is exp(-|x - xᵢ|² / (2 bandwidth²)). Inputs are flattened, and are not
    rescaled. Far from all inputs, the prediction is the target of the nearest one.

    Args:
        manifold: Where the targets lie.
        bandwidth: The kernel's width, in the units of the inputs. The default has the least
            leave-one-out error in the tangent space at the mean, measured on up to 512 samples.
        intrinsic: False averages in that one tangent space, by a single matrix product. It is
            faster, and suits targets that stay away from the cut locus of their mean.

    Attributes:
        bandwidth_: The bandwidth in use.
        mean_: The Karcher mean of all targets, if the tangent space was needed.

    Examples:
        >>> model = mn.stats.KernelRegression(mn.Sphere(3), bandwidth=1.0)
        >>> model.fit([0.0, 1.0], torch.eye(3)[:2]).predict([0.5])
        tensor([[0.7071, 0.7071, 0.0000]])
    """

    def __init__(
        self, manifold: Manifold, bandwidth: float | None = None, intrinsic: bool = True
    ) -> None:
        self.manifold = manifold
        self.bandwidth = bandwidth
        self.intrinsic = intrinsic

    def fit(self, X: Points, y: Points) -> Self:
        """Keep the inputs X (N, ...) and the points y (N, *shape), and choose the bandwidth."""
        if self.bandwidth is not None and not 0 < self.bandwidth < math.inf:
            raise ValueError(f"bandwidth must be positive, or None, not {self.bandwidth}")
        self._targets = data_set(self.manifold, y, name="y")
        inputs = features(X, self._targets, count=len(self._targets))
        self._offset = inputs.mean(0)
        self._inputs = inputs - self._offset
        self._lengths2 = widen(inputs.new_empty(len(inputs)))
        for part, rows in self._wide_inputs():
            self._lengths2[part] = rows.square().sum(1)
        if self.bandwidth is None or not self.intrinsic:
            self.mean_ = karcher_mean(self.manifold, self._targets).point
            self._coords = tangent_coords(self.manifold, self.mean_, self._targets)
        self.bandwidth_ = self.bandwidth or self._best_bandwidth()
        self._remember_columns(X)
        self._target_columns = column_names(y)
        return self

    def predict(self, X: Points) -> Tensor:
        """The points (N, *shape) at the inputs X (N, ...)."""
        check_is_fitted(self)
        queries = features(self._as_fitted(X), self._targets, width=len(self._offset))
        queries = queries - self._offset
        average = self._karcher_means if self.intrinsic else self._tangent_means
        blocks = queries.split(block_length(queries, 2, len(self._inputs)))
        return torch.cat([means for block in blocks for means in average(self._weights(block))])

    def _offset_distances2(self, queries: Tensor) -> Tensor:
        """The squared distances (Q, N) to the inputs, less the squared length of each query."""
        queries = widen(queries)
        table = queries.new_empty(len(queries), len(self._inputs))
        for part, rows in self._wide_inputs():
            torch.addmm(self._lengths2[part], queries, rows.mT, alpha=-2, out=table[:, part])
        return table

    def _wide_inputs(self) -> Iterator[tuple[slice, Tensor]]:
        """Blocks in double precision, as distances from products lose half the digits."""
        for part in block_slices(len(self._inputs), self._inputs, 8, self._inputs.shape[1]):
            yield part, widen(self._inputs[part])

    def _weights(self, queries: Tensor) -> Tensor:
        exponents = _exponents(self._offset_distances2(queries), self.bandwidth_)
        weights = _exp(exponents.to(self._targets.real.dtype))
        return weights.div_(weights.sum(1, keepdim=True))

    def _tangent_means(self, weights: Tensor) -> Iterator[Tensor]:
        tangents = self.manifold.from_coords(self.mean_, matmul(weights, self._coords))
        yield self.manifold.exp(self.mean_, tangents)

    def _karcher_means(self, weights: Tensor) -> Iterator[Tensor]:
        """Over the samples that matter: the others weigh less than rounding, all together."""
        count = weights.shape[1]
        matter = int((weights > torch.finfo(weights.dtype).eps / count).sum(1).max())
        for block in weights.split(block_length(weights, matter, *self.manifold.shape)):
            if 2 * matter > count:
                yield karcher_mean(self.manifold, self._targets, block).point
            else:
                block, nearest = block.topk(matter, sorted=False)
                yield karcher_mean(self.manifold, self._targets[nearest], block).point

    def _best_bandwidth(self) -> float:
        """The best of a grid from under the usual gap between inputs to over their whole reach."""
        reach = float(self._lengths2.mean().sqrt())
        if reach == 0:
            return 1.0  # all inputs are one, and every bandwidth gives their mean
        count, coords = len(self._inputs), self._coords
        chance = torch.Generator().manual_seed(0)
        held = torch.randperm(count, generator=chance, device="cpu")[:_HELD_OUT].to(coords.device)
        if count <= 2 * _SKETCH < 2 * coords.shape[1]:  # few samples span few dimensions
            coords = torch.linalg.qr(coords.mT, mode="r").R.mT
        elif coords.shape[1] > _SKETCH:  # a random projection keeps the ratios of summed errors
            coords = coords @ host_noise((coords.shape[1], _SKETCH), coords, chance)
        # Single precision is enough to choose, in units that fit its range.
        coords = (coords / coords.abs().max()).nan_to_num(0).float()

        def errors(rows: Tensor, candidates: Tensor) -> Tensor:
            distances2 = self._offset_distances2(self._inputs[rows])
            distances2.scatter_(1, rows.unsqueeze(1), math.inf)
            exponents = _exponents(distances2, reach).float()
            kernels = (_exp(exponents * (reach / width) ** 2) for width in candidates.tolist())
            fits = (kernel @ coords / kernel.sum(1, keepdim=True) for kernel in kernels)
            return torch.stack([(fitted - coords[rows]).square().sum() for fitted in fits])

        some = held[: block_length(coords, count)]
        gaps2 = self._offset_distances2(self._inputs[some]).add_(self._lengths2[some, None])
        gaps2.masked_fill_(gaps2 <= 1e-12 * reach**2, reach**2)  # to itself and to its copies
        gap = float(gaps2.amin(1).median().sqrt())
        candidates = torch.logspace(math.log10(gap / 16), math.log10(4 * reach), _CANDIDATES)
        blocks = held.split(block_length(coords, 4, count))
        for _ in range(2):  # the second, finer grid lies between the neighbours of the best
            totals = torch.stack([errors(rows, candidates) for rows in blocks]).sum(0)
            best, ratio = float(candidates[int(totals.argmin())]), candidates[1] / candidates[0]
            candidates = best * ratio ** torch.linspace(-0.75, 0.75, 7)
        return best


def _exponents(distances2: Tensor, bandwidth: float) -> Tensor:
    """Those of the kernel, in place, with 0 as the largest of each row."""
    rate = min(0.5 / bandwidth / bandwidth, torch.finfo(distances2.dtype).max)
    return distances2.sub_(distances2.amin(1, keepdim=True)).mul_(-rate)


def _exp(exponents: Tensor) -> Tensor:
    """In place, and never denormal, which would slow the products down a hundredfold."""
    return exponents.clamp_min_(-50).exp_()
