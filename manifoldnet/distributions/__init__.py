"""Probability distributions on manifolds. Every density is relative to the Riemannian volume."""

from manifoldnet.distributions.bingham import Bingham
from manifoldnet.distributions.law import Law
from manifoldnet.distributions.matrix_bingham import MatrixBingham
from manifoldnet.distributions.matrix_fisher import MatrixFisher
from manifoldnet.distributions.tangent_normal import TangentNormal
from manifoldnet.distributions.von_mises_fisher import VonMisesFisher

__all__ = ["Bingham", "Law", "MatrixBingham", "MatrixFisher", "TangentNormal", "VonMisesFisher"]
