"""Numba kernels, each under the name of its primitive."""
# ruff: noqa: F401

from manifoldnet._ops.cpu.angle_paths import angle_geodesic, close_angles
from manifoldnet._ops.cpu.arcs import arc_tangent, arc_transport, squared_arc
from manifoldnet._ops.cpu.eigenbasis import compose, weigh_in_basis
from manifoldnet._ops.cpu.frames import coefficients, squared_gaps
from manifoldnet._ops.cpu.householder import qr
from manifoldnet._ops.cpu.hyperboloid import (
    hyperbolic_dist,
    hyperbolic_dist_gradient,
    hyperbolic_exp,
    hyperbolic_exp_gradient,
    hyperbolic_inner,
    hyperbolic_log,
    hyperbolic_log_gradient,
)
from manifoldnet._ops.cpu.jacobi import right_singular, svd, svdvals
from manifoldnet._ops.cpu.neighbors import class_neighbors
from manifoldnet._ops.cpu.planar import preshape, squared_planar_arc, turned_onto
from manifoldnet._ops.cpu.products import matmul
from manifoldnet._ops.cpu.rotations import (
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
from manifoldnet._ops.cpu.rows import arc_end, arc_end_gradient, dots, rejection, unit
from manifoldnet._ops.cpu.slopes import quotients, slopes
from manifoldnet._ops.cpu.symmetry import with_transpose
from manifoldnet._ops.cpu.tables import chord_table
from manifoldnet._ops.cpu.taylor import exponential
from manifoldnet._ops.cpu.triangular import cholesky
from manifoldnet._ops.cpu.tridiagonal import eigh
from manifoldnet._ops.cpu.warp_refinement import refine_warp
from manifoldnet._ops.cpu.warping import best_warp
from manifoldnet._ops.cpu.wide_cholesky import is_above
