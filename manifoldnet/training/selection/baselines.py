"""What a trained model has to beat. Each baseline sees the training split and nothing else."""

import math

import torch
from torch import Tensor

from manifoldnet._core.convergence import roughly
from manifoldnet.data.stream import blocks, spread_over
from manifoldnet.manifolds.named_product import target_names
from manifoldnet.nn import GaussianProcessesHead, GaussianProcessHead
from manifoldnet.training.candidates import SIMPLE
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.errors import Predictor
from manifoldnet.training.selection.solving import solve

_KERNEL_NUMBERS = 1 << 26
_CENTERED_ON = 64
_EFFORT = 0.3


def constant(data: ManifoldData) -> Predictor:
    """Always the Fréchet mean of the training targets."""
    return always(data.mean)


def always(point: Tensor) -> Predictor:
    return lambda inputs: point.expand(len(inputs), *point.shape)


def nearest_neighbor(data: ManifoldData) -> Predictor:
    """The target of the training input that is nearest."""
    train = data.held
    # Expanding the square would lose inputs far from the origin.
    center = data.comparable(train.inputs[spread_over(len(train), _CENTERED_ON)]).mean(0)

    def predict(inputs: Tensor) -> Tensor:
        queries = data.comparable(inputs) - center
        least = queries.new_full([len(queries)], math.inf)
        nearest = torch.zeros(len(queries), dtype=torch.long)
        # In blocks, as a copy of all training inputs could be four times their size.
        for part in blocks((len(train), len(center) + len(queries))):
            known = data.comparable(train.inputs[part]) - center
            gaps = torch.linalg.vecdot(known, known).addmm(queries, known.T, alpha=-2)
            (nearer,) = (gaps.amin(1) < least).nonzero(as_tuple=True)  # amin is the faster by far
            least[nearer], places = gaps[nearer].min(1)
            nearest[nearer] = places + part.start
        return train.points[train.point_index[nearest]]

    return predict


def kernel(data: ManifoldData) -> Predictor:
    """Kernel regression in the tangent space at the mean, at its best leave-one-out bandwidth."""
    from manifoldnet.stats import KernelRegression  # scikit-learn is slow to import

    train, manifold = data.held, data.splits.manifold
    numbers = math.prod(train.inputs.shape[1:]) + math.prod(manifold.shape)
    some = spread_over(len(train), min(100_000, _KERNEL_NUMBERS // numbers + 64))
    first = data.comparable(train.inputs[:1])
    inputs = first.new_empty(len(some), first.shape[1])
    for part in blocks(inputs.shape):
        inputs[part] = data.comparable(train.inputs[some[part]])
    regression = KernelRegression(manifold, intrinsic=False)
    with roughly("karcher_mean"):
        regression.fit(inputs, train.points[train.point_index[some]])
    return lambda inputs: regression.predict(data.comparable(inputs))


def gaussian_process(data: ManifoldData) -> Predictor:
    """The strongest of the simple models, with its scales chosen by leave-one-out."""
    width = data.comparable(data.held.inputs[:1]).shape[1]
    manifold = data.splits.manifold
    kind = GaussianProcessesHead if target_names(manifold) else GaussianProcessHead
    head = kind(width, manifold)
    dtype = data.held.points[:1].real.dtype  # its answers have the precision of its inputs
    with roughly("karcher_mean"):
        solve(head, data.held, data.comparable, effort=_EFFORT)
    return lambda inputs: head(data.comparable(inputs).to(dtype))


BASELINES = {
    "constant": constant,
    "nearest_neighbor": nearest_neighbor,
    "kernel": kernel,
    SIMPLE: gaussian_process,
}
