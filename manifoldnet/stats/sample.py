"""What every statistic does to its sample first. Samples sit just before the point axes."""

import inspect
import warnings
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from manifoldnet._core.convergence import ConvergenceWarning, Estimate, first_item, warn_unconverged
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import prepare

Points = Tensor | ArrayLike
"""What a statistic takes: a tensor, an array, or a list of either or of numbers."""

Center = Callable[..., Estimate]
"""`center(manifold, points, weights)`, such as `karcher_mean` or `geometric_median`."""


def as_tensor(values: Points, like: Tensor | None = None) -> Tensor:
    """A tensor as it is; anything else as a new one, on the device of `like`."""
    if isinstance(values, Tensor):
        return values
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        return torch.stack(values)
    array = np.array(values, order="C")  # a copy: arrays may be read-only
    # A DataFrame with columns of several types gives objects.
    tensor = torch.from_numpy(array.astype(float) if array.dtype == object else array)
    return tensor if like is None else tensor.to(like.device)


def shaped_sample(manifold: Manifold, points: Tensor, name: str = "points") -> Tensor:
    """Points (..., N, *shape) in their working dtype. It reads no values, so it compiles."""
    (samples,) = prepare(manifold, [name], [points])
    axis = manifold.sample_axis
    if samples.ndim < -axis or samples.shape[axis] == 0:
        raise ValueError(
            f"{name} has shape {tuple(samples.shape)}, but a sample is (..., N, *shape) with N > 0"
        )
    return samples


def shaped_weights(
    weights: Points | None, count: int, like: Tensor, name: str = "weights"
) -> Tensor:
    """Weights (..., count) of at most 1, in the precision and on the device of `like`."""
    if weights is None:
        return like.real.new_ones(count)
    weights = as_tensor(weights)
    if weights.shape[-1:] != (count,):
        raise ValueError(f"{name} has shape {tuple(weights.shape)}, but there are {count} samples")
    # Scaled first: likelihoods in double precision can lie outside the range of single.
    weights = weights.to(torch.promote_types(weights.dtype, like.real.dtype))
    largest = weights.detach().abs().amax(-1, keepdim=True)
    return (weights / largest.masked_fill(largest == 0, 1)).to(like.device, like.real.dtype)


def checked_sample(
    manifold: Manifold, points: Points, name: str = "points", *, allow_nan: bool = False
) -> Tensor:
    """`shaped_sample`, or an error that names the first item that is not a point."""
    points = as_tensor(points)
    samples = shaped_sample(manifold, points, name)
    manifold.validate(points, name, allow_nan=allow_nan)
    # Half precision rounds points further off the manifold than a later check would accept.
    return manifold.project(samples) if points.real.element_size() < 4 else samples


def weighted_sample(
    manifold: Manifold, points: Points, weights: Points | None
) -> tuple[Tensor, Tensor]:
    """The points, which may hold NaN, and weights (..., N) that sum to 1, over the whole batch."""
    points = checked_sample(manifold, points, allow_nan=True)
    count = points.shape[manifold.sample_axis]
    return weighted_each(manifold, points, normalized(weights, count, points))


def weighted_each(manifold: Manifold, points: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The points, and the weights with the batch axes of both."""
    each = points.real
    for _ in manifold.shape:
        each = each[..., 0]
    return points, torch.broadcast_tensors(weights, each)[0]


def normalized(weights: Points | None, count: int, like: Tensor, name: str = "weights") -> Tensor:
    """`shaped_weights` that sum to 1."""
    if weights is None:
        return like.real.new_full((count,), 1 / count)
    weights = shaped_weights(weights, count, like, name)
    total = weights.sum(-1, keepdim=True)
    if (bad := (weights < 0).any(-1) | (total[..., 0] == 0)).any():
        raise ValueError(f"{name}{first_item(bad)} must be non-negative and not all zero")
    return weights / total


def squares_fit(values: Tensor) -> bool:
    """Whether single precision holds the squares of the largest value and of its rounding error."""
    if not values.numel():
        return True
    largest = values.detach().abs().nan_to_num(0, 0).amax()
    return bool((largest == 0) | (largest.log10().abs() < 10))


def narrowed(values: Tensor, dtype: torch.dtype) -> Tensor:
    """`values` in `dtype`, or in double precision if they are too large or too small for it."""
    return values.to(dtype) if squares_fit(values) else widen(values)


def near_origin(manifold: Manifold, points: Tensor) -> tuple[Tensor, Tensor]:
    """A sample translated to where steps among its points keep their digits, and the way back."""
    flat = manifold.translation_mask()
    if not flat.any():
        return points, points.new_zeros(manifold.shape)
    # Each entry's median, since an outlier would take the digits of all the others.
    middle = points.detach().nanmedian(manifold.sample_axis).values.nan_to_num(0, 0, 0)
    offset = middle * flat.to(points.device)
    return points - offset.unsqueeze(manifold.sample_axis), offset


def pick(manifold: Manifold, points: Tensor, index: Tensor) -> Tensor:
    """The sample at `index` (...) of each batch item of points (..., N, *shape)."""
    index = manifold.per_point(index.unsqueeze(-1))
    points, index = torch.broadcast_tensors(points, index)
    axis = manifold.sample_axis
    return points.gather(axis, index.narrow(axis, 0, 1)).squeeze(axis)


def distances_from(manifold: Manifold, x: Tensor, points: Tensor) -> Tensor:
    return manifold.dist(x.unsqueeze(manifold.sample_axis), points)


def weighted_sum(manifold: Manifold, values: Tensor, weights: Tensor) -> Tensor:
    """Of points or tangents (..., N, *shape). A matrix product would lose digits over many."""
    return (manifold.per_point(weights) * values).sum(manifold.sample_axis)


def upper_median(values: Tensor, weights: Tensor) -> Tensor:
    """The least value with more than half of the weight at or below it, as (..., 1)."""
    values, order = torch.broadcast_tensors(values, weights)[0].sort()
    below = widen(weights).expand(order.shape).gather(-1, order).cumsum(-1)
    half = 0.5 + 8 * torch.finfo(weights.dtype).eps
    return values.gather(-1, (below <= half).sum(-1, keepdim=True))


def warm_started(center: Center) -> Center:
    """`center` with a fourth argument, a point near the answer, which closed forms ignore."""
    if "init" in inspect.signature(center).parameters:
        return lambda *sample_and_init: center(*sample_and_init[:3], init=sample_and_init[3])
    return lambda *sample_and_init: center(*sample_and_init[:3])


def exact(manifold: Manifold, point: Tensor, tied: Tensor | None = None) -> Estimate:
    """A closed form, reported as iterations are: converged, unless NaN or `tied` with others."""
    residual = 0 * manifold.largest(point.detach().abs())
    finite = residual == 0
    warn_unconverged("the mean", finite, residual, "look for non-finite samples")
    if tied is None or not tied.any():
        return Estimate(point, finite, residual)
    warnings.warn(
        f"the mean{first_item(tied)} is one of many that are equally good: the samples balance "
        "out, so split them into clusters",
        ConvergenceWarning,
        stacklevel=3,
    )
    return Estimate(point, finite & ~tied, residual)
