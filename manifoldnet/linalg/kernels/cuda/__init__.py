"""Triton kernels, each under the name of its primitive."""
# ruff: noqa: F401

from manifoldnet.linalg.kernels.cuda.arcs import arc_tangent, squared_arc, unit
from manifoldnet.linalg.kernels.cuda.frames import coefficients, squared_gaps
from manifoldnet.linalg.kernels.cuda.householder import qr
from manifoldnet.linalg.kernels.cuda.jacobi import right_singular, svd, svdvals
from manifoldnet.linalg.kernels.cuda.products import matmul
from manifoldnet.linalg.kernels.cuda.rotations import (
    matrix_to_quaternion,
    matrix_to_vector,
    quaternion_to_matrix,
    squared_turn,
    triad,
    triad_gradient,
    turn_tangent,
    turned,
    vector_to_matrix,
)
from manifoldnet.linalg.kernels.cuda.slopes import slopes
from manifoldnet.linalg.kernels.cuda.triangular import cholesky
from manifoldnet.linalg.kernels.cuda.warping import best_warp
