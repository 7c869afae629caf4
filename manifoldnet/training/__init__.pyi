from .checkpoint import load
from .classifier import SphereClassifier
from .config import read_config
from .datamodule import ManifoldData, Splits
from .evaluation import Evaluation, evaluate
from .exporting import export
from .fitting import Training
from .frobenius import FrobeniusLoss
from .illumination import RenderedFaces, SubjectFolders
from .labelled_images import CIFAR10, MNIST, ImageArrays, LabelledImages
from .model import ManifoldModel
from .oca import OCAModule
from .own_files import Files
from .prediction import predict
from .regressor import ManifoldRegressor
from .replay import train_in_memory
from .runs import evaluate_run, fit
from .synthetic_subjects import SynthesizedSubjects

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
