"""Batched linear algebra whose derivatives are right at repeated eigenvalues and singular values.

Leading axes broadcast, nothing waits for the device, and a non-finite item affects only itself.
"""

from manifoldnet._ops.guard import KernelWarning, use_kernels
from manifoldnet._ops.precision import full_precision, widen
from manifoldnet.linalg.complement import from_complement, to_complement
from manifoldnet.linalg.differentiable import eigh, qr, svd, svdvals
from manifoldnet.linalg.factor import SVD, Eigen, cholesky
from manifoldnet.linalg.hermitian import clamp_eigenvalues, expm, invsqrtm, logm, powm, sqrtm
from manifoldnet.linalg.polar import nearest_rotation, polar, sylvester
from manifoldnet.linalg.products import dot, gram, matmul, skew, sym
from manifoldnet.linalg.scalar import elementwise, safe_sqrt
from manifoldnet.linalg.spectral import matrix_function, trace_function

__all__ = [
    "SVD",
    "Eigen",
    "KernelWarning",
    "cholesky",
    "clamp_eigenvalues",
    "dot",
    "eigh",
    "elementwise",
    "expm",
    "from_complement",
    "full_precision",
    "gram",
    "invsqrtm",
    "logm",
    "matmul",
    "matrix_function",
    "nearest_rotation",
    "polar",
    "powm",
    "qr",
    "safe_sqrt",
    "skew",
    "sqrtm",
    "svd",
    "svdvals",
    "sylvester",
    "sym",
    "to_complement",
    "trace_function",
    "use_kernels",
    "widen",
]
