"""Rotations of R³ in closed form, by way of quaternions. A quaternion's real part comes first.

Each formula runs on whole components, since torch is slow along an axis of length 3.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet._ops.primitive import accelerated, primitive
from manifoldnet._ops.rule import Gradients, Rule
from manifoldnet.linalg.frames import frame_defect
from manifoldnet.linalg.products import dot, matmul
from manifoldnet.linalg.scalar import angle_over_sine, cos_sqrt, elementwise, sinc_sqrt
from manifoldnet.linalg.skew_coords import hat, vee


def components(a: Tensor) -> Tensor:
    """The last axis moved to the front, with each component contiguous."""
    return a.movedim(-1, 0).contiguous()


def matrix_of(quaternion: Sequence[Tensor], scale: Tensor | float = 2.0) -> Tensor:
    """The rotation matrix, from four components and 2 / |q|²."""
    w, x, y, z = quaternion
    sx, sy, sz = scale * x, scale * y, scale * z
    xx, yy, zz, xy, xz, yz = sx * x, sy * y, sz * z, sx * y, sx * z, sy * z
    wx, wy, wz = sx * w, sy * w, sz * w
    entries = [
        1 - (yy + zz), xy - wz, xz + wy,
        xy + wz, 1 - (xx + zz), yz - wx,
        xz - wy, yz + wx, 1 - (xx + yy),
    ]  # fmt: skip
    return torch.stack(entries).movedim(0, -1).contiguous().unflatten(-1, (3, 3))


def quaternion_of(rotation: Tensor) -> Tensor:
    """The unit quaternion (4, ...) with w >= 0: the best-scaled row of 4 q qᵀ (Shepperd)."""
    xx, xy, xz, yx, yy, yz, zx, zy, zz = components(rotation.flatten(-2)).unbind()
    a, b, c, d, e, f = zy - yz, xz - zx, yx - xy, xy + yx, xz + zx, yz + zy
    plus, minus, total, gap = 1 + zz, 1 - zz, xx + yy, xx - yy
    q = torch.where(
        zz >= 0,
        torch.where(
            total >= 0, torch.stack([plus + total, a, b, c]), torch.stack([c, e, f, plus - total])
        ),
        torch.where(
            gap >= 0, torch.stack([a, minus + gap, d, e]), torch.stack([b, d, minus - gap, f])
        ),
    )
    scale = (q * q).sum(0).rsqrt()
    return q * torch.where(q[0] < 0, -scale, scale)


def quaternion_to_matrix(q: Tensor, real_last: bool) -> Tensor:
    """The rotation of a quaternion (..., 4) of any length but zero."""
    return _FromQuaternion.apply(real_last, q)


@accelerated("cpu", "cuda")
def matrix_to_quaternion(rotation: Tensor, real_last: bool) -> Tensor:
    q = quaternion_of(rotation)
    return (q.roll(-1, 0) if real_last else q).movedim(0, -1).contiguous()


def vector_to_matrix(vector: Tensor) -> Tensor:
    """The turn by |vector| about it."""
    return _FromVector.apply(None, vector)


@accelerated("cpu", "cuda")
def matrix_to_vector(rotation: Tensor) -> Tensor:
    """The rotation vector, of length at most π."""
    q = quaternion_of(rotation)
    return (q[1:] * (2 * elementwise(angle_over_sine, q[0]))).movedim(0, -1).contiguous()


@primitive
def squared_turn(x: Tensor, y: Tensor) -> Tensor:
    """The squared angle between rotations, from a sine and a cosine that are exact at x = y."""
    step = y - x
    sine = torch.linalg.vector_norm(vee(matmul(x.mT, step)), dim=-1)
    return torch.atan2(sine, 1 - 0.25 * step.square().sum((-2, -1))).square() + 0 * sine


@accelerated("cpu")
def rotation_defect(x: Tensor) -> Tensor:
    """The largest entry of |xᵀx - I|, or infinity unless the determinant is positive."""
    first, second, third = x.unbind(-2)
    proper = dot(first, torch.linalg.cross(second, third), 1) > 0
    return torch.where(proper, frame_defect(x), torch.inf)


@accelerated("cpu", "cuda")
def turn_tangent(x: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
    """The tangent at x of the shortest turn to y, times `weight` (..., 1, 1)."""
    vector = matrix_to_vector(matmul(x.mT, y))
    return matmul(x, hat(vector if weight is None else vector * weight[..., 0], 3))


@accelerated("cpu", "cuda")
def turned(x: Tensor, v: Tensor) -> Tensor:
    """Where x arrives when it turns with the velocity v."""
    return matmul(x, vector_to_matrix(vee(matmul(x.mT, v))))


@accelerated("cpu")
def mean_turn(vector: Tensor, a: Tensor, inverse: bool) -> Tensor:
    """J a or J⁻¹ a, where J is the mean of exp(t vector) over t in [0, 1]: the left Jacobian."""
    vector, a = (components(t) for t in torch.broadcast_tensors(vector, a))
    quarter = 0.25 * (vector * vector).sum(0)
    # With h half the angle: sinc h, cos h and (sinc h - cos h) / h², none of which cancels.
    sinc, cosine = elementwise(sinc_sqrt, quarter), elementwise(cos_sqrt, quarter)
    bessel = -2 * elementwise(sinc_sqrt, quarter, order=1)
    sinc2 = sinc.square()
    once = cross(vector, a)
    if inverse:
        out = a - 0.5 * once + 0.25 * bessel / sinc * cross(vector, once)
    else:
        out = a + 0.5 * sinc2 * once + 0.25 * (sinc2 - cosine * bessel) * cross(vector, once)
    return out.movedim(0, -1).contiguous()


def cross(a: Tensor, b: Tensor) -> Tensor:
    """The cross product of vectors (3, ...)."""
    (ax, ay, az), (bx, by, bz) = a.unbind(), b.unbind()
    return torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])


def _scaled(q: Tensor, real_last: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Components at a scale whose squares are safe, the real one first; 2 / |q|²; the scale."""
    q = components(q.roll(1, -1) if real_last else q)
    scale = q.detach().abs().amax(0)
    q = q / scale
    return q, 2 / (q * q).sum(0), scale


@primitive
def _quaternion_to_matrix(q: Tensor, real_last: bool) -> Tensor:
    q, factor, _ = _scaled(q, real_last)
    return matrix_of(q.unbind(), factor)


def _rates(q: Tensor, real_last: bool) -> Tensor:
    """The matrix (..., 3, 4) that takes dq to the angular velocity in the turned axes."""
    q, factor, scale = _scaled(q, real_last)
    w, x, y, z = (q * (factor / scale)).unbind()
    rates = torch.stack([-x, w, z, -y, -y, -z, w, x, -z, y, -x, w], -1).unflatten(-1, (3, 4))
    return rates.roll(-1, -1) if real_last else rates


@accelerated("cpu")
def quaternion_gradient(row: Tensor, grad: Tensor, real_last: bool) -> Tensor:
    """The gradient in a quaternion, from that in its matrix. Quaternions are rows (..., 1, 4)."""
    q = row.squeeze(-2)
    spin = 2 * vee(matmul(quaternion_to_matrix(q, real_last).mT, grad))
    return matmul(spin.unsqueeze(-2), _rates(q, real_last))


class _FromQuaternion(Rule):
    @staticmethod
    def value(real_last: bool, q: Tensor) -> Tensor:
        return _quaternion_to_matrix(q, real_last)

    @staticmethod
    def vjp(real_last: bool, needed: Sequence[bool], grad: Tensor, q: Tensor) -> Gradients:
        return [quaternion_gradient(q.unsqueeze(-2), grad, real_last).squeeze(-2)]

    @staticmethod
    def jvp(real_last: bool, tangents: Sequence[Tensor], q: Tensor) -> Tensor:
        spin = matmul(_rates(q, real_last), tangents[0].unsqueeze(-1)).squeeze(-1)
        return matmul(quaternion_to_matrix(q, real_last), hat(spin, 3))


@primitive
def _vector_to_matrix(vector: Tensor) -> Tensor:
    vector = components(vector)
    quarter = 0.25 * (vector * vector).sum(0)
    return matrix_of([cos_sqrt(quarter, 0), *(vector * (0.5 * sinc_sqrt(quarter, 0))).unbind()])


class _FromVector(Rule):
    """dR = hat(J dω) R."""

    keeps_output = True

    @staticmethod
    def value(_: None, vector: Tensor) -> Tensor:
        return _vector_to_matrix(vector)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, vector: Tensor, r: Tensor) -> Gradients:
        return [mean_turn(vector, 2 * vee(matmul(r.mT, grad)), False)]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], vector: Tensor, r: Tensor) -> Tensor:
        return matmul(hat(mean_turn(vector, tangents[0], False), 3), r)
