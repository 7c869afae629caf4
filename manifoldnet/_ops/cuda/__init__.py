"""Triton kernels, each under the name of its primitive."""
# ruff: noqa: F401

from manifoldnet._ops.cuda.arcs import arc_tangent, squared_arc, unit
from manifoldnet._ops.cuda.frames import coefficients, squared_gaps
from manifoldnet._ops.cuda.householder import qr
from manifoldnet._ops.cuda.jacobi import right_singular, svd, svdvals
from manifoldnet._ops.cuda.products import matmul
from manifoldnet._ops.cuda.rotations import (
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
from manifoldnet._ops.cuda.slopes import slopes
from manifoldnet._ops.cuda.triangular import cholesky
from manifoldnet._ops.cuda.warping import best_warp
