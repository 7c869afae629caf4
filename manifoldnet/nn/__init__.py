"""Heads that end a network on a manifold, their losses, layers on points, and backbones."""

from manifoldnet.nn.backbones.signals import SignalNet
from manifoldnet.nn.backbones.small import MLP, ConvNet
from manifoldnet.nn.backbones.vision import Timm, Torchvision
from manifoldnet.nn.heads.base import Head
from manifoldnet.nn.heads.classes import ClassHead
from manifoldnet.nn.heads.containing import ContainingHead, ContainmentLoss
from manifoldnet.nn.heads.discriminant import DiscriminantHead
from manifoldnet.nn.heads.gaussian_process import GaussianProcessHead
from manifoldnet.nn.heads.likelihood import MatrixFisherHead, TangentNormalHead, VonMisesFisherHead
from manifoldnet.nn.heads.multipole import MultiPoleHead
from manifoldnet.nn.heads.plain import ProjectionHead, TangentHead
from manifoldnet.nn.heads.process_classes import GaussianProcessClassHead
from manifoldnet.nn.heads.rotations import RotationHead, SymmetricLoss
from manifoldnet.nn.heads.several_targets import GaussianProcessesHead
from manifoldnet.nn.heads.spectral.head import SpectralHead
from manifoldnet.nn.layers.batch_norm import ManifoldBatchNorm, adapt_batch_norm
from manifoldnet.nn.layers.convolution import KarcherConv
from manifoldnet.nn.layers.covariance_scaling import CovarianceScaling
from manifoldnet.nn.layers.gradient_features import GradientFeatures
from manifoldnet.nn.layers.jitter import RandomJitter
from manifoldnet.nn.layers.linear import ManifoldLinear
from manifoldnet.nn.layers.matrices import BiMap, FRMap, LogEig, ReEig
from manifoldnet.nn.layers.point_scaling import PointScaling
from manifoldnet.nn.layers.pooling import CovariancePooling, KarcherPooling, SubspacePooling
from manifoldnet.nn.layers.rotating_memory import RotatingMemory
from manifoldnet.nn.layers.scaling import InputScaling, Scaling
from manifoldnet.nn.layers.scores import HyperplaneScores, PrototypeScores
from manifoldnet.nn.layers.several_inputs import Branches, PartScaling
from manifoldnet.nn.layers.tangent_features import TangentFeatures
from manifoldnet.nn.losses import ChordalLoss, CosineLoss, GeodesicLoss, TangentLoss
from manifoldnet.nn.pixels import PixelHead, UNet

__all__ = [
    "MLP",
    "BiMap",
    "Branches",
    "ChordalLoss",
    "ClassHead",
    "ContainingHead",
    "ContainmentLoss",
    "ConvNet",
    "CosineLoss",
    "CovariancePooling",
    "CovarianceScaling",
    "DiscriminantHead",
    "FRMap",
    "GaussianProcessClassHead",
    "GaussianProcessHead",
    "GaussianProcessesHead",
    "GeodesicLoss",
    "GradientFeatures",
    "Head",
    "HyperplaneScores",
    "InputScaling",
    "KarcherConv",
    "KarcherPooling",
    "LogEig",
    "ManifoldBatchNorm",
    "ManifoldLinear",
    "MatrixFisherHead",
    "MultiPoleHead",
    "PartScaling",
    "PixelHead",
    "PointScaling",
    "ProjectionHead",
    "PrototypeScores",
    "RandomJitter",
    "ReEig",
    "RotatingMemory",
    "RotationHead",
    "Scaling",
    "SignalNet",
    "SpectralHead",
    "SubspacePooling",
    "SymmetricLoss",
    "TangentFeatures",
    "TangentHead",
    "TangentLoss",
    "TangentNormalHead",
    "Timm",
    "Torchvision",
    "UNet",
    "VonMisesFisherHead",
    "adapt_batch_norm",
]
