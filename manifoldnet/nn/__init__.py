"""Heads that end a network on a manifold, and losses that measure its error there."""

from manifoldnet.nn.backbones import MLP, ConvNet
from manifoldnet.nn.classes import ClassHead
from manifoldnet.nn.containing import ContainingHead, ContainmentLoss
from manifoldnet.nn.gaussian_process import GaussianProcessHead
from manifoldnet.nn.head import Head
from manifoldnet.nn.heads import ProjectionHead, TangentHead
from manifoldnet.nn.likelihood import MatrixFisherHead, TangentNormalHead, VonMisesFisherHead
from manifoldnet.nn.linear import ManifoldLinear
from manifoldnet.nn.losses import ChordalLoss, CosineLoss, GeodesicLoss, TangentLoss
from manifoldnet.nn.multipole import MultiPoleHead
from manifoldnet.nn.pixels import PixelHead, UNet
from manifoldnet.nn.pooling import KarcherPooling
from manifoldnet.nn.rotations import RotationHead, SymmetricLoss
from manifoldnet.nn.scaling import InputScaling
from manifoldnet.nn.spectral import SpectralHead
from manifoldnet.nn.vision import Torchvision

__all__ = [
    "MLP",
    "ChordalLoss",
    "ClassHead",
    "ContainingHead",
    "ContainmentLoss",
    "ConvNet",
    "CosineLoss",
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
    "SpectralHead",
    "SymmetricLoss",
    "TangentHead",
    "TangentLoss",
    "TangentNormalHead",
    "Torchvision",
    "UNet",
    "VonMisesFisherHead",
]
