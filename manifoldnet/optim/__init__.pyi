from .adapter import GeooptManifold
from .minimization import Minimum, minimize
from .optimizers import RiemannianAdam, RiemannianSGD, riemannian
from .parameters import ManifoldParameter, parameter, project_parameters

__all__ = [
    "GeooptManifold",
    "ManifoldParameter",
    "Minimum",
    "RiemannianAdam",
    "RiemannianSGD",
    "minimize",
    "parameter",
    "project_parameters",
    "riemannian",
]
