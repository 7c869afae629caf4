"""The logarithm, exponential, powers and rectification of symmetric or Hermitian matrices.

Each takes the Hermitian part of its argument, and has derivatives of every order that are right at
repeated eigenvalues.
"""

from torch import Tensor

from manifoldnet.linalg import scalar
from manifoldnet.linalg.products import sym
from manifoldnet.linalg.scalar import Scalar
from manifoldnet.linalg.spectral import Floored, Power, matrix_function


def logm(x: Tensor, min: float | None = None) -> Tensor:
    """The logarithm of positive definite matrices.

    Args:
        x: Symmetric or Hermitian matrices (..., n, n).
        min: If given, smaller eigenvalues are raised to it first, at no further cost.

    Returns:
        The logarithms (..., n, n); NaN for a matrix with a negative eigenvalue.

    Example:
        >>> logm(torch.eye(3)).abs().max()
        tensor(0.)
    """
    return _apply(scalar.log if min is None else Floored(scalar.log, min), x)


def expm(s: Tensor) -> Tensor:
    """The exponentials (..., n, n) of symmetric or Hermitian matrices `s` (..., n, n)."""
    return _apply(scalar.exp, s)


def sqrtm(x: Tensor) -> Tensor:
    """The positive definite square roots (..., n, n) of positive definite `x` (..., n, n)."""
    return _apply(scalar.sqrt, x)


def invsqrtm(x: Tensor) -> Tensor:
    """The inverses of `sqrtm(x)`, which whiten data whose covariances are `x` (..., n, n)."""
    return powm(x, -0.5)


def powm(x: Tensor, p: float) -> Tensor:
    """Positive definite matrices `x` (..., n, n) to the power of the number `p`."""
    return _apply(Power(p), x)


def clamp_eigenvalues(x: Tensor, min: float) -> Tensor:
    """`x` (..., n, n) with its eigenvalues under the number `min` raised to it, as in ReEig."""
    return _apply(Floored(Power(1.0), min), x)


def _apply(f: Scalar, x: Tensor) -> Tensor:
    return matrix_function(f, sym(x))
