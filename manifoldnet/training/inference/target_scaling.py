"""The last layer of a model whose targets lie where single precision cannot work."""

import math

import torch
from torch import Tensor

from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.named_product import target_names
from manifoldnet.nn.layers.scaling import FixedPrecision

_USUAL_SIZES = (1e-9, 1e9)  # beyond them, the squared gradients of Adam leave float32


class TargetScaling(FixedPrecision):
    """offset + scale * points, which moves a head's answers to where the targets lie.

    The offset is a translation, and only a flat space is scaled, so the geometry stays the same.
    """

    offset: Tensor
    scale: Tensor

    def __init__(self, manifold: Manifold) -> None:
        super().__init__()
        self.manifold = manifold
        self.register_buffer("offset", torch.zeros(manifold.shape))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, points: Tensor) -> Tensor:
        dtype = torch.promote_types(points.dtype, self.offset.dtype)
        return self.offset + self.scale * points.to(dtype)

    def inverse(self, targets: Tensor) -> Tensor:
        """The answers that the head should give."""
        return (targets - self.offset.to(targets.device)) / self.scale.to(targets.device)

    @classmethod
    def fitted(cls, manifold: Manifold, targets: Tensor, offset: float) -> "TargetScaling | None":
        """For targets (N, ...) of an unusual size or over `offset` deviations out; else None."""
        movable = manifold.translation_mask()
        if not movable.any():
            return None
        deviations, center = torch.std_mean(targets.double(), 0, correction=0)
        center, spread = center * movable, float(deviations.max())
        usual = _USUAL_SIZES[0] < spread < _USUAL_SIZES[1] or not spread or not movable.all()
        if target_names(manifold):  # whose metric has the scale of each, and spreads do not compare
            usual, offset = True, 0
        if usual and center.abs().max() <= offset * spread:
            return None
        scaling = cls(manifold)
        scaling.offset = center.to(targets.dtype)
        scaling.scale = targets.new_tensor(1 if usual else 2.0 ** round(math.log2(spread)))
        return scaling
