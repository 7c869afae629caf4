"""The distributions from which the posterior's integrals draw rotations around each mode."""

from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.seeding import normal
from manifoldnet.linalg import cholesky
from manifoldnet.manifolds.rotations.quaternions import matrix_to_quaternion


class Proposal(NamedTuple):
    """K angular central Gaussians for each image: the directions of normal 4-vectors.

    As unit quaternions those are rotations, whose rotation vectors have a Cauchy distribution near
    the mode. Its heavy tails suit importance sampling, and its density needs no logarithm.
    `spread` (B, K, 4, 4) maps standard normal vectors to them, and `whiten` is its inverse.
    """

    spread: Tensor
    whiten: Tensor
    peak: Tensor

    @staticmethod
    def around(modes: Tensor, precision: Tensor) -> "Proposal":
        """From modes (B, K, 3, 3), and the precision of a rotation vector in the axes of each."""
        q = matrix_to_quaternion(modes, True)
        x, y, z, w = (q / q.norm(dim=-1, keepdim=True)).unbind(-1)
        columns = [(w, z, -y, -x), (-z, w, x, -y), (y, -x, w, -z), (x, y, z, w)]
        frame = torch.stack([torch.stack(column, -1) for column in columns], -1)
        lower, inverse = cholesky(4 * precision)  # a quaternion moves by half the angle
        spread, whiten = (
            torch.cat([frame[..., :3] @ scale, frame[..., 3:]], -1) for scale in (inverse.mT, lower)
        )
        return Proposal(spread, whiten.mT, lower.diagonal(0, -2, -1).prod(-1, keepdim=True))

    def draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        """Unit quaternions (B, K * count, 4), with the real part last."""
        q = normal((*self.spread.shape[:2], count, 4), self.spread, generator) @ self.spread.mT
        return (q / q.norm(dim=-1, keepdim=True)).flatten(1, 2)

    def density(self, quaternions: Tensor) -> Tensor:
        """The sum (B, N) of the K densities at (B, N, 4), against the uniform distribution."""

        def block(whiten: Tensor, peak: Tensor, q: Tensor) -> Tensor:
            white = (whiten.flatten(1, 2) @ q.mT).unflatten(1, (-1, 4))
            return (peak.mT @ white.square_().sum(2).square_().reciprocal_()).squeeze(1)

        cost = 16 * self.peak.shape[1] * quaternions.shape[1]
        return in_blocks(block, cost, self.whiten, self.peak, quaternions)
