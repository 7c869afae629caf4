from .analysis import analyze
from .centers.circle import circle_mean
from .centers.extrinsic import extrinsic_mean
from .centers.flags import flag_mean, flag_median
from .centers.karcher import karcher_mean
from .centers.median import geometric_median
from .centers.subspaces import (
    GEODESIC_PAIR,
    NORMAL_PAIR,
    SuppressOutliers,
    TangentPair,
    subspace_mean,
)
from .clustering.classifiers import KNeighborsClassifier, LikelihoodClassifier, NearestCentroid
from .clustering.hierarchy import AgglomerativeClustering
from .clustering.kmeans import KMeans
from .components.covariance import tangent_covariance
from .components.pca import TangentPCA
from .components.pga import ExactPGA
from .components.pga_start import pga_indicators
from .inference.bootstrap import bootstrap_region
from .inference.goodall import goodall_test
from .inference.hotelling import hotelling_test
from .inference.particle_filter import ParticleFilter
from .inference.permutation import permutation_test, two_sample_test
from .regression.gaussian_process.estimator import GaussianProcessRegression
from .regression.geodesic import GeodesicRegression
from .regression.kernel import KernelRegression

__all__ = [
    "GEODESIC_PAIR",
    "NORMAL_PAIR",
    "AgglomerativeClustering",
    "ExactPGA",
    "GaussianProcessRegression",
    "GeodesicRegression",
    "KMeans",
    "KNeighborsClassifier",
    "KernelRegression",
    "LikelihoodClassifier",
    "NearestCentroid",
    "ParticleFilter",
    "SuppressOutliers",
    "TangentPCA",
    "TangentPair",
    "analyze",
    "bootstrap_region",
    "circle_mean",
    "extrinsic_mean",
    "flag_mean",
    "flag_median",
    "geometric_median",
    "goodall_test",
    "hotelling_test",
    "karcher_mean",
    "permutation_test",
    "pga_indicators",
    "subspace_mean",
    "tangent_covariance",
    "two_sample_test",
]
