"""The manifolds: plain tensors in, plain tensors out, base point first."""

from manifoldnet.manifolds.angle_curves import AngleCurves
from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.bone_lengths import BoneLengths
from manifoldnet.manifolds.constrained import Equations
from manifoldnet.manifolds.elastic_curves import ElasticCurves
from manifoldnet.manifolds.euclidean import Euclidean
from manifoldnet.manifolds.grassmann import Grassmann
from manifoldnet.manifolds.hyperbolic import Hyperbolic
from manifoldnet.manifolds.kendall import Kendall
from manifoldnet.manifolds.level_set import LevelSet
from manifoldnet.manifolds.product import Power, Product
from manifoldnet.manifolds.se3 import SE3
from manifoldnet.manifolds.so import SO
from manifoldnet.manifolds.spd import SPD, LogEuclideanSPD
from manifoldnet.manifolds.sphere import Sphere
from manifoldnet.manifolds.stiefel import Stiefel
from manifoldnet.manifolds.targets import TargetForm, Targets
from manifoldnet.manifolds.torus import Torus
from manifoldnet.manifolds.weighted_grassmann import WeightedGrassmann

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
    "Power",
    "Product",
    "Sphere",
    "Stiefel",
    "TargetForm",
    "Targets",
    "Torus",
    "WeightedGrassmann",
]
