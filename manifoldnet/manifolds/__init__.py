"""Manifolds. Points and tangents are plain tensors, and the base point is the first argument."""

from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.euclidean import Euclidean
from manifoldnet.manifolds.grassmann.grassmann import Grassmann
from manifoldnet.manifolds.grassmann.weighted import WeightedGrassmann
from manifoldnet.manifolds.hyperbolic.hyperbolic import Hyperbolic
from manifoldnet.manifolds.level_set.bone_lengths import BoneLengths
from manifoldnet.manifolds.level_set.equations import Equations
from manifoldnet.manifolds.level_set.level_set import LevelSet
from manifoldnet.manifolds.named_product import NamedProduct
from manifoldnet.manifolds.product import Power, Product
from manifoldnet.manifolds.rotations.se3 import SE3
from manifoldnet.manifolds.rotations.so import SO
from manifoldnet.manifolds.shapes.angle_curves import AngleCurves
from manifoldnet.manifolds.shapes.elastic_curves import ElasticCurves
from manifoldnet.manifolds.shapes.kendall import Kendall
from manifoldnet.manifolds.spd.log_euclidean import LogEuclideanSPD
from manifoldnet.manifolds.spd.spd import SPD
from manifoldnet.manifolds.sphere import Sphere
from manifoldnet.manifolds.stiefel.stiefel import Stiefel
from manifoldnet.manifolds.targets import TargetForm, Targets
from manifoldnet.manifolds.torus import Torus

__all__ = [
    "SE3",
    "SO",
    "SPD",
    "AngleCurves",
    "BoneLengths",
    "ElasticCurves",
    "Equations",
    "Euclidean",
    "Grassmann",
    "Hyperbolic",
    "Kendall",
    "LevelSet",
    "LogEuclideanSPD",
    "Manifold",
    "NamedProduct",
    "Power",
    "Product",
    "Sphere",
    "Stiefel",
    "TargetForm",
    "Targets",
    "Torus",
    "WeightedGrassmann",
]
