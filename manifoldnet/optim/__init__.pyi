from .adapter import GeooptManifold
from .constraints import constrain
from .minimization import Minimum, minimize
from .optimizers import RiemannianAdam, RiemannianSGD, riemannian
from .parameters import ManifoldParameter, parameter, project_parameters

__all__ = [
    "GeooptManifold",
    "ManifoldParameter",
    "Minimum",
    "RiemannianAdam",
    "RiemannianSGD",
    "constrain",
    "minimize",
    "parameter",
    "project_parameters",
    "riemannian",
]
