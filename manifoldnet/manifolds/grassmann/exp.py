"""The exponential of subspaces as one rule, whose gradient in H takes one pass over tall frames."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from manifoldnet._ops.rule import Gradients, Rule, differentiating
from manifoldnet.linalg import Eigen, matmul, matrix_function, scalar
from manifoldnet.linalg.frames import coefficients
from manifoldnet.linalg.spectral import matrix_differential

_FUNCTIONS = scalar.cos_sqrt, scalar.sinc_sqrt


class Exp(Rule):
    """X cos √G + H sinc √G, from X, H and the eigenvalues and vectors of G = HᴴMH.

    The constant is the Grassmannian, which knows M.
    """

    @staticmethod
    def value(space: Any, x: Tensor, v: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        cosine, sinc = coefficients(vectors, values.unsqueeze(-2), vectors, None, False)
        return matmul(x, cosine, v, sinc)

    @staticmethod
    def vjp(space: Any, needed: Sequence[bool], grad: Tensor, *inputs: Tensor) -> Gradients:
        x, v = inputs[:2]
        point, (cosine, sinc) = _functions(space, *inputs[1:])
        in_x = matmul(grad, cosine) if needed[0] else None
        if not needed[1]:
            return [in_x]
        in_gram = matrix_differential(scalar.cos_sqrt, *point, matmul(x.mH, grad))
        in_gram = in_gram + matrix_differential(scalar.sinc_sqrt, *point, matmul(v.mH, grad))
        return [in_x, matmul(grad, sinc, space.weighted(v), in_gram + in_gram.mH)]

    @staticmethod
    def jvp(space: Any, tangents: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        x, v = inputs[:2]
        point, (cosine, sinc) = _functions(space, *inputs[1:])
        half = space.overlap(v, tangents[1])
        of_x, of_v = [matrix_differential(f, *point, half + half.mH) for f in _FUNCTIONS]
        return matmul(tangents[0], cosine, tangents[1], sinc) + matmul(x, of_x, v, of_v)


def _functions(
    space: Any, v: Tensor, values: Tensor, vectors: Tensor
) -> tuple[tuple[Tensor, Eigen], Sequence[Tensor]]:
    """G with its eigenpairs, and cos √G and sinc √G. Only higher derivatives read G itself."""
    eigen = Eigen(values, vectors)
    if not differentiating(v):
        return (vectors, eigen), coefficients(vectors, values.unsqueeze(-2), vectors, None, False)
    gram = space.gram(v)
    return (gram, eigen), [matrix_function(f, gram, eigen) for f in _FUNCTIONS]
