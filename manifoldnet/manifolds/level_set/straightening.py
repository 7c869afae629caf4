"""The points of a level set that are nearest to given anchors, singly or as the nodes of a path.

A path is a polynomial whose Gauss-Lobatto nodes lie on the manifold. Its energy is that of its
chord plus a quadratic form in the offsets of the nodes from the chord. With N interior nodes, the
least energy and the first velocity are those of the geodesic to order 2N + 2.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet._solvers.active import choose, iterate
from manifoldnet.linalg import dot, matmul
from manifoldnet.manifolds.level_set.equations import Equations, Normals, land, length


class Path(NamedTuple):
    """Geodesics on [0, 1]. `offsets` (B, nodes, n) lead from the chord to the interior nodes."""

    offsets: Tensor
    velocity: Tensor
    length2: Tensor
    converged: Tensor


@torch.no_grad()
def straighten(
    equations: Equations,
    x: Tensor,
    y: Tensor,
    nodes: int = 3,
    tol: float = 1e-3,
    start: Tensor | None = None,
    max_iter: int = 60,
) -> Path:
    """Shorten the paths between points (B, n), from their chords plus the offsets `start`."""
    times, stiffness, green, momentum = (x.new_tensor(a) for a in lobatto(nodes))
    chord = y - x
    anchors = torch.addcmul(x.unsqueeze(1), times.unsqueeze(1), chord.unsqueeze(1))
    goal = tol * length(chord)[:, 0]
    start = torch.zeros_like(anchors) if start is None else start
    offsets, energy, excess = relax(equations, anchors, start, goal, max_iter, (stiffness, green))
    velocity = Normals(equations.linearized(x)[1]).reject(chord + matmul(momentum, offsets)[:, 0])
    return Path(offsets, velocity, dot(chord, chord, 1) + energy, excess <= 1)


def bow(nodes: int, middle: Tensor) -> Tensor:
    """The offsets (..., nodes, n) of a parabola that is `middle` (..., n) off its chord."""
    times = middle.new_tensor(lobatto(nodes)[0]).unsqueeze(1)
    return 4 * times * (1 - times) * middle.unsqueeze(-2)


class _Place(NamedTuple):
    """The offsets, their energy, its gradient, that preconditioned, and the product of the two."""

    z: Tensor
    energy: Tensor
    slope: Tensor
    way: Tensor
    slope2: Tensor


class _Course(NamedTuple):
    at: _Place
    step: Tensor
    ceiling: Tensor
    anchors: Tensor
    reach: Tensor
    goal: Tensor


def relax(
    equations: Equations,
    anchors: Tensor,
    start: Tensor,
    goal: Tensor,
    max_iter: int,
    form: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Offsets z (B, N, n) that put `anchors` on the manifold with locally least energy zᵀKz.

    `form` is K and its inverse, which preconditions the Barzilai-Borwein steps; by default the
    identity. Also returns the energy, and the length of its gradient as a multiple of `goal`.
    """
    eps = torch.finfo(anchors.dtype).eps

    def visit(anchors: Tensor, z: Tensor, slack: Tensor | float, max_steps: int) -> _Place:
        move, normals = land(equations, anchors + z, slack, max_steps)
        z = z + move
        force = matmul(form[0], z) if form else z
        slope = normals.reject(force)
        way = normals.reject(matmul(form[1], slope)) if form else slope
        return _Place(z, dot(z, force, 2), slope, way, dot(slope, way, 2))

    def advance(course: _Course) -> _Course:
        at, step, ceiling, anchors, reach, goal = course
        step = step.minimum((at.energy / at.slope2).sqrt())  # back to the anchors at most
        stride = step[:, None, None] * at.way
        new = visit(anchors, at.z - stride, 0.03 * length(stride).amax(1, keepdim=True), 8)
        # A long step may rise for a while, but not above a fading memory of the energy.
        accepted = new.energy <= ceiling + 64 * eps * (at.energy + reach * at.energy.sqrt())
        change = at.slope - new.slope
        bend = dot(change, at.way, 2)
        guess = torch.where(bend > 0, bend / dot(change, at.way - new.way, 2).abs(), 4)
        step = step * torch.where(accepted, guess.clamp_max(30), 0.25)
        at = new if accepted.all() else choose(accepted, new, at)
        return _Course(at, step, ceiling.lerp(at.energy, 0.3), anchors, reach, goal)

    def going(course: _Course) -> Tensor:
        return (course.at.slope2 > course.goal.square()) & (course.step > 1e-12)

    at = visit(anchors, start, 0.0, 60)
    reach = length(anchors + at.z).amax((1, 2))
    goal = goal + 4 * eps * reach + torch.finfo(anchors.dtype).tiny ** 0.4
    course = _Course(at, torch.ones_like(goal), at.energy, anchors, reach, goal)
    at = iterate(advance, going, course, max_iter)
    return at.z, at.energy, (at.slope2.abs().sqrt() / goal).nan_to_num(math.inf, math.inf)


@functools.cache
def lobatto(nodes: int) -> tuple[np.ndarray, ...]:
    """Interior times, their block of the energy's matrix, its inverse, and the momentum at 0."""
    degree = nodes + 1
    legendre = np.polynomial.Legendre.basis(degree, domain=[0, 1])
    times = np.concatenate([[0], legendre.deriv().roots().real, [1]])
    values, eye = legendre(times), np.eye(degree + 1)
    derivative = (1 - eye) * values[:, None] / (values * (times[:, None] - times + eye))
    derivative -= np.diag(derivative.sum(1))
    energy = derivative.T @ (derivative / (degree * (degree + 1) * values[:, None] ** 2))
    inner = energy[1:-1, 1:-1]
    return times[1:-1], inner, np.linalg.inv(inner), -energy[:1, 1:-1]
