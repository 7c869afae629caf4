"""Shape analysis: Procrustes alignment, annealed clusters, hierarchies and class models."""

from manifoldnet.manifolds.shapes.polygons import resample_outline
from manifoldnet.shapes.classifier import ShapeClassifier
from manifoldnet.shapes.clustering import Clusters, anneal_clusters
from manifoldnet.shapes.hierarchy import ShapeHierarchy
from manifoldnet.shapes.procrustes import Procrustes, generalized_procrustes
from manifoldnet.shapes.retrieval import bulls_eye

__all__ = [
    "Clusters",
    "Procrustes",
    "ShapeClassifier",
    "ShapeHierarchy",
    "anneal_clusters",
    "bulls_eye",
    "generalized_procrustes",
    "resample_outline",
]
