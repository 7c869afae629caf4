from .comparison.comparing import Comparison, compare
from .config.settings import read_config
from .datamodules.base import ManifoldData, Splits
from .datamodules.illumination import RenderedFaces, SubjectFolders
from .datamodules.labelled_images import CIFAR10, MNIST, ImageArrays, LabelledImages
from .datamodules.own_files import Files
from .datamodules.synthetic_subjects import SynthesizedSubjects
from .estimator import ManifoldEstimator
from .inference.checkpoint import load
from .inference.exporting import export
from .inference.model import ManifoldModel
from .inference.prediction import predict
from .inference.traced import PlainOutputs, Traced
from .modules.classifier import SphereClassifier
from .modules.frobenius import FrobeniusLoss
from .modules.oca import OCAModule
from .modules.regressor import ManifoldRegressor
from .modules.replay import train_in_memory
from .own_models import save_run
from .runs import evaluate_run, fit
from .selection.evaluation import Evaluation, evaluate
from .selection.fitting import Training
from .sweeps.running import sweep
from .sweeps.summary import Sweep

__all__ = [
    "CIFAR10",
    "MNIST",
    "Comparison",
    "Evaluation",
    "Files",
    "FrobeniusLoss",
    "ImageArrays",
    "LabelledImages",
    "ManifoldData",
    "ManifoldEstimator",
    "ManifoldModel",
    "ManifoldRegressor",
    "OCAModule",
    "PlainOutputs",
    "RenderedFaces",
    "SphereClassifier",
    "Splits",
    "SubjectFolders",
    "Sweep",
    "SynthesizedSubjects",
    "Traced",
    "Training",
    "compare",
    "evaluate",
    "evaluate_run",
    "export",
    "fit",
    "load",
    "predict",
    "read_config",
    "save_run",
    "sweep",
    "train_in_memory",
]
