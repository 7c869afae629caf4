"""The search for the shortest geodesic between two frames.

It lies in the span of both, of dimension m <= 2p. There it is the shortest of all the rotations
that take one frame to the other, which differ by a turn Φ of the m - p spare axes. The gradient
of |logm|² / 2 in Φ is the corner of the logarithm on those axes (Zimmermann, 2017).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.convergence import warn_unconverged
from manifoldnet._ops.primitive import define_op
from manifoldnet._solvers.line_search import Problem, search, shortened
from manifoldnet.linalg import dot, matmul, widen
from manifoldnet.linalg.exponential import expm, logm
from manifoldnet.linalg.factor import orientation, qr, svd, svdvals

_LONGEST_TURN = 1.0
# Rival minima lie across a half turn. None has been seen to beat one whose angles are under 2.8.
_SAFE_ANGLE = 2.5


def _search(x: Tensor, y: Tensor, max_iter: int) -> tuple[Tensor, Tensor, Tensor]:
    x, y = torch.broadcast_tensors(x, y)
    batch, (n, p) = x.shape[:-2], x.shape[-2:]
    step = y - x  # exact for near frames
    spare = qr(torch.cat([x, step[..., : n - p]], -1))[0][..., p:]
    basis = torch.cat([x, spare], -1)
    m = basis.shape[-1]
    target = widen(matmul(basis.mT, step)).reshape(-1, m, p)
    target = target + torch.eye(m, p, dtype=target.dtype, device=target.device)

    tol = max(0.5 * torch.finfo(x.dtype).eps, 16 * m * torch.finfo(target.dtype).eps)
    generator, residual = _shortest_generator(target, tol, max_iter)
    residual = residual.reshape(batch)
    converged = residual <= tol
    remedy = "call estimate_log with a larger max_iter"
    if n == p:
        remedy = "no path joins square frames of opposite determinant; use SO(n) for rotations"
    # As in every other map, an item that is not finite gives NaN and no more.
    warn_unconverged("Stiefel.log", converged | residual.isnan(), residual, remedy)
    coordinates = generator[..., :p].to(x.dtype).reshape(*batch, m, p)
    return matmul(basis, coordinates), converged, residual.to(x.dtype)


def _shortest_generator(target: Tensor, tol: float, max_iter: int) -> tuple[Tensor, Tensor]:
    """The shortest skew matrices whose exponentials begin with the columns `target` (N, m, p)."""
    m, p = target.shape[-2:]
    q, r = qr(torch.nn.functional.pad(target, (0, m - p)))
    rotation = q * torch.ones_like(q[:, 0]).copysign(r.diagonal(0, -2, -1)).unsqueeze(-2)
    sign = orientation(rotation)
    if m == p:
        apart = sign < 0
        residual = (0 * target.sum((-2, -1))).masked_fill(apart, math.inf)
        return logm(rotation).masked_fill(apart[:, None, None], math.nan), residual
    rotation[..., -1] *= sign.unsqueeze(-1)
    # Start from the rotation nearest to the identity in a straight line.
    u, _, v = svd(rotation[:, p:, p:], proper=True)
    generator, residual = _descend(_turn_spare(rotation, matmul(v, u.mT)), p, tol, max_iter)
    if m - p > 1 and (dot(generator, generator, 2) > 2 * _SAFE_ANGLE**2).any():
        far = (svdvals(generator)[:, 0] > _SAFE_ANGLE).nonzero()[:, 0]
        # Start again a third of a turn either way, in the plane that the first start fits worst.
        plane = torch.zeros_like(u[0])
        plane[-1, -2], plane[-2, -1] = 2 * math.pi / 3, -2 * math.pi / 3
        turns = matmul(matmul(v[far], expm(torch.stack([plane, -plane])).unsqueeze(1)), u[far].mT)
        starts = _turn_spare(rotation[far].repeat(2, 1, 1), turns.flatten(0, 1))
        rivals, residuals = _descend(starts, p, tol, max_iter)
        for rival, miss in zip(rivals.chunk(2), residuals.chunk(2), strict=True):
            known = dot(generator[far], generator[far], 2)
            shorter = (miss <= tol) & (dot(rival, rival, 2) < (1 - 1e-14) * known)
            generator[far[shorter]], residual[far[shorter]] = rival[shorter], miss[shorter]
    return generator, residual


def _turn_spare(rotation: Tensor, turn: Tensor) -> Tensor:
    p = rotation.shape[-1] - turn.shape[-1]
    return torch.cat([rotation[..., :p], matmul(rotation[..., p:], turn)], -1)


class _Place(NamedTuple):
    rotation: Tensor
    generator: Tensor
    value: Tensor
    gradient: Tensor


@dataclass
class _Shortening(Problem):
    p: int
    tol: float

    def visit(self, rotation: Tensor) -> _Place:
        log = logm(rotation)
        return _Place(rotation, log, 0.5 * dot(log, log, 2), log[:, self.p :, self.p :])

    def move(self, at: _Place, way: Tensor) -> _Place:
        return self.visit(_turn_spare(at.rotation, expm(way)))

    def going(self, at: _Place, way: Tensor) -> Tensor:
        return self.inner(at, at.gradient, at.gradient) > 2 * self.tol**2

    def admit(self, at: _Place, way: Tensor) -> Tensor:
        return shortened(way, _LONGEST_TURN)


def _descend(rotation: Tensor, p: int, tol: float, max_iter: int) -> tuple[Tensor, Tensor]:
    """Barzilai-Borwein steps: the Hessian is so near the identity that a memory does not pay."""
    problem = _Shortening(p, tol)
    at = problem.visit(rotation)
    noise = 1e-13 * at.value + 1e-14 * at.value.sqrt()
    at = search(problem, at, -at.gradient, noise, max_iter, pairs=0, fading=0.2)
    return at.generator, torch.linalg.matrix_norm(at.gradient) / math.sqrt(2)


def _shapes(x: Tensor, y: Tensor, max_iter: int) -> tuple[Tensor, Tensor, Tensor]:
    shape = torch.broadcast_shapes(x.shape, y.shape)
    return x.new_empty(shape), x.new_empty(shape[:-2], dtype=torch.bool), x.new_empty(shape[:-2])


# As one op, the loop stays inside a compiled graph and sees the whole batch of a vmap.
shortest_tangent = define_op("stiefel_log", _search, _shapes, [torch.Tag.cudagraph_unsafe])
