"""Pooling of points."""

import torch
from torch import Tensor, nn

from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.sample import pick, shaped_sample, shaped_weights


class KarcherPooling(nn.Module):
    """The Karcher mean of points (..., N, *shape), with implicit gradients.

    By default the output is (..., *shape). With `in_points` and `out_points` the layer learns that
    many convex combinations of its N = `in_points` inputs and returns (..., out_points, *shape):
    the counterpart of a linear layer, which commutes with every isometry of the manifold.
    """

    def __init__(
        self,
        manifold: Manifold,
        in_points: int | None = None,
        out_points: int | None = None,
        *,
        tol: float | None = None,
        max_iter: int = 200,
    ) -> None:
        super().__init__()
        self.manifold, self.tol, self.max_iter = manifold, tol, max_iter
        self.logits: nn.Parameter | None = None
        if in_points is not None or out_points is not None:
            if in_points is None or out_points is None:
                raise ValueError("give both in_points and out_points, or neither")
            shape = size("out_points", out_points), size("in_points", in_points)
            self.logits = nn.Parameter(torch.randn(shape))

    def forward(self, points: Tensor, weights: Tensor | None = None) -> Tensor:
        """`weights` (..., N) may be attention, or a mask: padding of weight 0 is never read."""
        manifold, axis = self.manifold, self.manifold.sample_axis
        samples = shaped_sample(manifold, points)
        count = samples.shape[axis]
        if self.logits is not None and count != self.logits.shape[1]:
            raise ValueError(f"there are {count} points, but in_points is {self.logits.shape[1]}")
        if weights is not None:
            weights = shaped_weights(weights, count, samples)
            filler = pick(manifold, points.detach(), weights.argmax(-1)).unsqueeze(axis)
            points = torch.where(manifold.per_point(weights == 0), filler, points)
        if self.logits is not None:
            learnt = self.logits.to(samples.real.dtype).softmax(-1)
            weights = learnt if weights is None else learnt * weights.unsqueeze(-2)
            points = points.unsqueeze(axis - 1)
        return karcher_mean(manifold, points, weights, tol=self.tol, max_iter=self.max_iter).point

    def extra_repr(self) -> str:
        sizes = () if self.logits is None else reversed(self.logits.shape)
        return ", ".join(map(repr, [self.manifold, *sizes]))
