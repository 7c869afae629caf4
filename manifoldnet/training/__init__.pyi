from .config.settings import read_config
from .datamodules.base import ManifoldData, Splits
from .datamodules.illumination import RenderedFaces, SubjectFolders
from .datamodules.labelled_images import CIFAR10, MNIST, ImageArrays, LabelledImages
from .datamodules.own_files import Files
from .datamodules.synthetic_subjects import SynthesizedSubjects
from .inference.checkpoint import load
from .inference.exporting import export
from .inference.model import ManifoldModel
from .inference.prediction import predict
from .modules.classifier import SphereClassifier
from .modules.frobenius import FrobeniusLoss
from .modules.oca import OCAModule
from .modules.regressor import ManifoldRegressor
from .modules.replay import train_in_memory
from .runs import evaluate_run, fit
from .selection.evaluation import Evaluation, evaluate
from .selection.fitting import Training

__all__ = [
    "CIFAR10",
    "MNIST",
    "Evaluation",
    "Files",
    "FrobeniusLoss",
    "ImageArrays",
    "LabelledImages",
    "ManifoldData",
    "ManifoldModel",
    "ManifoldRegressor",
    "OCAModule",
    "RenderedFaces",
    "SphereClassifier",
    "Splits",
    "SubjectFolders",
    "SynthesizedSubjects",
    "Training",
    "evaluate",
    "evaluate_run",
    "export",
    "fit",
    "load",
    "predict",
    "read_config",
    "train_in_memory",
]
