"""Geometry on the zeros of equations in Rⁿ. An item on which a routine fails comes back as NaN."""

from manifoldnet.manifolds.constrained.equations import Equations, Normals, land
from manifoldnet.manifolds.constrained.straightening import straighten

__all__ = ["Equations", "Normals", "land", "straighten"]
