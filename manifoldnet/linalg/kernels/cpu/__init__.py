"""Numba kernels, each under the name of its primitive."""
# ruff: noqa: F401

from manifoldnet.linalg.kernels.cpu.angle_paths import angle_geodesic, close_angles
from manifoldnet.linalg.kernels.cpu.arcs import arc_tangent, arc_transport, squared_arc
from manifoldnet.linalg.kernels.cpu.frames import coefficients, squared_gaps
from manifoldnet.linalg.kernels.cpu.householder import qr
from manifoldnet.linalg.kernels.cpu.hyperboloid import (
    hyperbolic_dist,
    hyperbolic_dist_gradient,
    hyperbolic_exp,
    hyperbolic_exp_gradient,
    hyperbolic_inner,
    hyperbolic_log,
    hyperbolic_log_gradient,
)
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
