"""The derivative of a squared distance, taken from the logarithm instead of from its formula."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from manifoldnet._ops.rule import Gradients, Rule
from manifoldnet.linalg import dot


class SquaredDistance(Rule):
    """d²(x, y), whose gradient in x is -2 log(x, y) where the metric is the ambient one.

    The constant is (dist2, weighted_log, axes), called as `dist2(x, y, *factors)` and
    `weighted_log(x, y, weight, *factors)`. Reversing `factors` must exchange x and y.
    """

    @staticmethod
    def value(geometry: Any, x: Tensor, y: Tensor, *factors: Tensor) -> Tensor:
        return geometry[0](x, y, *factors)

    @staticmethod
    def vjp(
        geometry: Any, needed: Sequence[bool], grad: Tensor, x: Tensor, y: Tensor, *factors: Tensor
    ) -> Gradients:
        _, log, axes = geometry
        weight = (-2 * grad).reshape((*grad.shape, *[1] * axes))
        return [
            log(x, y, weight, *factors) if needed[0] else None,
            log(y, x, weight, *factors[::-1]) if needed[1] else None,
        ]

    @staticmethod
    def jvp(
        geometry: Any, tangents: Sequence[Tensor], x: Tensor, y: Tensor, *factors: Tensor
    ) -> Tensor:
        _, log, axes = geometry
        at_x, at_y = log(x, y, None, *factors), log(y, x, None, *factors[::-1])
        return -2 * (dot(at_x, tangents[0], axes) + dot(at_y, tangents[1], axes))
