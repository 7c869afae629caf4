"""Heads that end a network on a manifold, and losses that measure its error there."""

from manifoldnet.nn.backbones.small import MLP, ConvNet
from manifoldnet.nn.backbones.vision import Torchvision
from manifoldnet.nn.heads.base import Head
from manifoldnet.nn.heads.classes import ClassHead
from manifoldnet.nn.heads.containing import ContainingHead, ContainmentLoss
from manifoldnet.nn.heads.gaussian_process import GaussianProcessHead
from manifoldnet.nn.heads.likelihood import MatrixFisherHead, TangentNormalHead, VonMisesFisherHead
from manifoldnet.nn.heads.multipole import MultiPoleHead
from manifoldnet.nn.heads.plain import ProjectionHead, TangentHead
from manifoldnet.nn.heads.rotations import RotationHead, SymmetricLoss
from manifoldnet.nn.heads.spectral.head import SpectralHead
from manifoldnet.nn.layers.linear import ManifoldLinear
from manifoldnet.nn.layers.pooling import CovariancePooling, KarcherPooling, SubspacePooling
from manifoldnet.nn.layers.scaling import InputScaling, Scaling
from manifoldnet.nn.layers.tangent_features import TangentFeatures
from manifoldnet.nn.losses import ChordalLoss, CosineLoss, GeodesicLoss, TangentLoss
from manifoldnet.nn.pixels import PixelHead, UNet

__all__ = [
    "MLP",
    "ChordalLoss",
    "ClassHead",
    "ContainingHead",
    "ContainmentLoss",
    "ConvNet",
    "CosineLoss",
    "CovariancePooling",
    "GaussianProcessHead",
    "GeodesicLoss",
    "Head",
    "InputScaling",
    "KarcherPooling",
    "ManifoldLinear",
    "MatrixFisherHead",
    "MultiPoleHead",
    "PixelHead",
    "ProjectionHead",
    "RotationHead",
    "Scaling",
    "SpectralHead",
    "SubspacePooling",
    "SymmetricLoss",
    "TangentFeatures",
    "TangentHead",
    "TangentLoss",
    "TangentNormalHead",
    "Torchvision",
    "UNet",
    "VonMisesFisherHead",
]
