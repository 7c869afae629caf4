from .analysis import analyze
from .bootstrap import bootstrap_region
from .circle import circle_mean
from .classifiers import KNeighborsClassifier, LikelihoodClassifier, NearestCentroid
from .covariance import tangent_covariance
from .extrinsic import extrinsic_mean
from .flags import flag_mean, flag_median
from .gaussian_process.estimator import GaussianProcessRegression
from .geodesic_regression import GeodesicRegression
from .goodall import goodall_test
from .hierarchy import AgglomerativeClustering
from .hotelling import hotelling_test
from .karcher import karcher_mean
from .kernel_regression import KernelRegression
from .kmeans import KMeans
from .median import geometric_median
from .particle_filter import ParticleFilter
from .pca import TangentPCA
from .permutation import permutation_test, two_sample_test
from .pga import ExactPGA
from .pga_start import pga_indicators
from .subspaces import GEODESIC_PAIR, NORMAL_PAIR, SuppressOutliers, TangentPair, subspace_mean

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
