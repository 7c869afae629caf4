"""Numba kernels, each under the name of its primitive."""

from manifoldnet.linalg.kernels.cpu.angle_paths import angle_geodesic, close_angles
from manifoldnet.linalg.kernels.cpu.arcs import arc_tangent, arc_transport, squared_arc
from manifoldnet.linalg.kernels.cpu.frames import coefficients, squared_gaps
from manifoldnet.linalg.kernels.cpu.householder import qr
from manifoldnet.linalg.kernels.cpu.jacobi import right_singular, svd, svdvals
from manifoldnet.linalg.kernels.cpu.neighbors import class_neighbors
from manifoldnet.linalg.kernels.cpu.planar import preshape, squared_planar_arc, turned_onto
from manifoldnet.linalg.kernels.cpu.products import matmul
from manifoldnet.linalg.kernels.cpu.rotations import (
    euler_to_matrix,
    matrix_to_euler,
    matrix_to_quaternion,
    matrix_to_vector,
    mean_turn,
    quaternion_gradient,
    quaternion_to_matrix,
    rotation_defect,
    squared_turn,
    triad,
    triad_gradient,
    turn_tangent,
    turned,
    vector_to_matrix,
)
from manifoldnet.linalg.kernels.cpu.rows import arc_end, arc_end_gradient, dots, rejection, unit
from manifoldnet.linalg.kernels.cpu.slopes import slopes
from manifoldnet.linalg.kernels.cpu.symmetry import with_transpose
from manifoldnet.linalg.kernels.cpu.tables import chord_table
from manifoldnet.linalg.kernels.cpu.taylor import exponential
from manifoldnet.linalg.kernels.cpu.triangular import cholesky
from manifoldnet.linalg.kernels.cpu.warp_refinement import refine_warp
from manifoldnet.linalg.kernels.cpu.warping import best_warp

__all__ = [
    "angle_geodesic",
    "arc_end",
    "arc_end_gradient",
    "arc_tangent",
    "arc_transport",
    "best_warp",
    "cholesky",
    "chord_table",
    "class_neighbors",
    "close_angles",
    "coefficients",
    "dots",
    "euler_to_matrix",
    "exponential",
    "matmul",
    "matrix_to_euler",
    "matrix_to_quaternion",
    "matrix_to_vector",
    "mean_turn",
    "preshape",
    "qr",
    "quaternion_gradient",
    "quaternion_to_matrix",
    "refine_warp",
    "rejection",
    "right_singular",
    "rotation_defect",
    "slopes",
    "squared_arc",
    "squared_gaps",
    "squared_planar_arc",
    "squared_turn",
    "svd",
    "svdvals",
    "triad",
    "triad_gradient",
    "turn_tangent",
    "turned",
    "turned_onto",
    "unit",
    "vector_to_matrix",
    "with_transpose",
]
