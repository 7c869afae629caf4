"""The maps of subspaces through `eigh` of a p x p Gram matrix: the fastest way by hand.

They lose digits at small angles, and their gradients are NaN at ties. Each takes tensors or JAX's
arrays.
"""

from typing import Any

import torch

Array = Any


def library(a: Array) -> Any:
    return torch if isinstance(a, torch.Tensor) else a.__array_namespace__()


def _adjoint(a: Array) -> Array:
    return a.mT.conj()


def _function(vectors: Array, values: Array) -> Array:
    return (vectors * values[..., None, :]) @ _adjoint(vectors)


def _angles(cosines2: Array) -> Array:
    xp = library(cosines2)
    return xp.acos(xp.sqrt(xp.clip(cosines2, 1e-12, 1 - 2 * float(xp.finfo(cosines2.dtype).eps))))


def exp(x: Array, h: Array) -> Array:
    xp = library(x)
    squares, vectors = xp.linalg.eigh(_adjoint(h) @ h)
    t = xp.sqrt(xp.clip(squares, 1e-30))
    return x @ _function(vectors, xp.cos(t)) + h @ _function(vectors, xp.sin(t) / t)


def log(x: Array, y: Array) -> Array:
    xp, overlap = library(x), _adjoint(x) @ y
    cosines2, vectors = xp.linalg.eigh(_adjoint(overlap) @ overlap)
    t = _angles(cosines2)
    of_y = _function(vectors, 2 * t / xp.sin(2 * t)) @ _adjoint(overlap)
    return y @ of_y - x @ (overlap @ of_y)


def angles(overlap: Array) -> Array:
    return _angles(library(overlap).linalg.eigvalsh(_adjoint(overlap) @ overlap))


def loss(x: Array, y: Array) -> Array:
    return (angles(_adjoint(x) @ y) ** 2).sum(-1).mean()


def polar(a: Array) -> Array:
    squares, vectors = library(a).linalg.eigh(_adjoint(a) @ a)
    return a @ _function(vectors, squares**-0.5)
