"""Rotations of R³, one per thread. A vector is a tuple, and a matrix a tuple of its rows."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from manifoldnet._ops.cuda.arcs import angle_from_chords
from manifoldnet._ops.cuda.launch import Value, kernel, plan, start
from manifoldnet._ops.layout import Plan, alike, describe

_MATRIX = (3, 3)
_Shape = tuple[int, ...]


def quaternion_to_matrix(q: Tensor, real_last: bool) -> Plan | None:
    return _plan("from_quaternion", [q], [(4,)], _MATRIX, real_last)


def matrix_to_quaternion(rotation: Tensor, real_last: bool) -> Plan | None:
    return _plan("to_quaternion", [rotation], [_MATRIX], (4,), real_last)


def vector_to_matrix(vector: Tensor) -> Plan | None:
    return _plan("from_vector", [vector], [(3,)], _MATRIX)


def matrix_to_vector(rotation: Tensor) -> Plan | None:
    return _plan("to_vector", [rotation], [_MATRIX], (3,))


def squared_turn(x: Tensor, y: Tensor) -> Plan | None:
    return _plan("distance", [x, y], [_MATRIX] * 2, ())


def turn_tangent(x: Tensor, y: Tensor, weight: Tensor | None) -> Plan | None:
    if weight is None:
        return _plan("log", [x, y], [_MATRIX] * 2, _MATRIX)
    return _plan("log", [x, y, weight], [_MATRIX, _MATRIX, (1, 1)], _MATRIX, True)


def turned(x: Tensor, v: Tensor) -> Plan | None:
    return _plan("exp", [x, v], [_MATRIX] * 2, _MATRIX)


def triad(pair: Tensor) -> Plan | None:
    return _plan("triad", [pair], [(2, 3)], _MATRIX)


def triad_gradient(pair: Tensor, rotation: Tensor, grad: Tensor) -> Plan | None:
    return _plan("triad_gradient", [pair, rotation, grad], [(2, 3), _MATRIX, _MATRIX], (2, 3))


def _plan(
    name: str, operands: Sequence[Tensor], shapes: list[_Shape], out: _Shape, option: bool = False
) -> Plan | None:
    axes = len(shapes[0])
    if [t.shape[-axes:] for t in operands] != shapes or not alike(*operands):
        return None
    layout = describe(operands, axes)
    programs = triton.cdiv(layout.items, 128)
    dtype = operands[0].dtype
    return plan(
        _rotations, layout, [(out, dtype)], programs, name, option, torch.finfo(dtype).eps, 128
    )


@triton.jit
def _row(a: Value, step: Value) -> Value:
    return tl.load(a), tl.load(a + step), tl.load(a + 2 * step)


@triton.jit
def _rows(a: Value, strides: Value) -> Value:
    down, across = strides[2], strides[3]
    return _row(a, across), _row(a + down, across), _row(a + 2 * down, across)


@triton.jit
def _store_row(out: Value, a: Value) -> None:
    for i in tl.static_range(3):
        tl.store(out + i, a[i])


@triton.jit
def _store_rows(out: Value, a: Value) -> None:
    for i in tl.static_range(3):
        _store_row(out + 3 * i, a[i])


@triton.jit
def _dot(a: Value, b: Value) -> Value:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@triton.jit
def _cross(a: Value, b: Value) -> Value:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@triton.jit
def _times(s: Value, a: Value) -> Value:
    return s * a[0], s * a[1], s * a[2]


@triton.jit
def _minus(a: Value, b: Value) -> Value:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@triton.jit
def _transposed(a: Value) -> Value:
    return (a[0][0], a[1][0], a[2][0]), (a[0][1], a[1][1], a[2][1]), (a[0][2], a[1][2], a[2][2])


@triton.jit
def _apply(a: Value, v: Value) -> Value:
    return _dot(a[0], v), _dot(a[1], v), _dot(a[2], v)


@triton.jit
def _between(x: Value, y: Value) -> Value:
    """xᵀ y."""
    left, right = _transposed(x), _transposed(y)
    return _apply(right, left[0]), _apply(right, left[1]), _apply(right, left[2])


@triton.jit
def _axial(a: Value) -> Value:
    """Twice the vector of the skew part."""
    return a[2][1] - a[1][2], a[0][2] - a[2][0], a[1][0] - a[0][1]


@triton.jit
def _matrix(w: Value, v: Value) -> Value:
    """The rotation of the quaternion (w, v), of any length."""
    x, y, z = v
    sx, sy, sz = _times(2 / (w * w + _dot(v, v)), v)
    return (
        (1 - (sy * y + sz * z), sx * y - sz * w, sx * z + sy * w),
        (sx * y + sz * w, 1 - (sx * x + sz * z), sy * z - sx * w),
        (sx * z - sy * w, sy * z + sx * w, 1 - (sx * x + sy * y)),
    )


@triton.jit
def _quaternion(r: Value) -> Value:
    """The unit quaternion (w, v) with w >= 0: the best-scaled row of 4 q qᵀ."""
    a, b, c = _axial(r)
    d, e, f = r[0][1] + r[1][0], r[0][2] + r[2][0], r[1][2] + r[2][1]
    zz, total, gap = r[2][2], r[0][0] + r[1][1], r[0][0] - r[1][1]
    w = tl.where(zz < 0, tl.where(gap < 0, b, a), tl.where(total < 0, c, 1 + zz + total))
    x = tl.where(zz < 0, tl.where(gap < 0, d, 1 - zz + gap), tl.where(total < 0, e, a))
    y = tl.where(zz < 0, tl.where(gap < 0, 1 - zz - gap, d), tl.where(total < 0, f, b))
    z = tl.where(zz < 0, tl.where(gap < 0, f, e), tl.where(total < 0, 1 + zz - total, c))
    length = tl.sqrt(w * w + x * x + y * y + z * z)
    scale = 1 / tl.where(w < 0, -length, length) + 0 * length
    return scale * w, _times(scale, (x, y, z))


@triton.jit
def _exp(vector: Value) -> Value:
    half = 0.5 * tl.sqrt(_dot(vector, vector) + 1e-36)
    return _matrix(tl.cos(half), _times(0.5 * tl.sin(half) / half, vector))


@triton.jit
def _log(r: Value) -> Value:
    w, v = _quaternion(r)
    sine2 = _dot(v, v) + 1e-36
    return _times(angle_from_chords(sine2, w * w) / tl.sqrt(sine2), v)


@triton.jit
def _squared_angle(x: Value, y: Value) -> Value:
    """From twice the sine and the cosine, both exact at x = y, by the half-angle tangent."""
    step = _minus(y[0], x[0]), _minus(y[1], x[1]), _minus(y[2], x[2])
    axial = _axial(_between(x, step))
    sine2 = _dot(axial, axial)
    cosine = 2 - 0.5 * (_dot(step[0], step[0]) + _dot(step[1], step[1]) + _dot(step[2], step[2]))
    far = tl.sqrt(cosine * cosine + sine2) + tl.abs(cosine)
    angle = angle_from_chords(
        tl.where(cosine < 0, far * far, sine2), tl.where(cosine < 0, sine2, far * far)
    )
    return angle * angle


@triton.jit
def _choose(mask: Value, a: Value, b: Value) -> Value:
    return tl.where(mask, a[0], b[0]), tl.where(mask, a[1], b[1]), tl.where(mask, a[2], b[2])


@triton.jit
def _unit(a: Value, otherwise: Value) -> Value:
    scale = tl.abs(a[0]) + tl.abs(a[1]) + tl.abs(a[2])
    a = a[0] / scale, a[1] / scale, a[2] / scale
    return _choose(scale == 0, otherwise, _times(1 / tl.sqrt(_dot(a, a)), a))


@triton.jit
def _triad(first: Value, second: Value, eps: tl.constexpr) -> Value:
    zero = tl.zeros_like(first[0])
    x = _unit(first, (zero + 1, zero, zero))
    spare = _choose(tl.abs(x[1]) < 0.9, (zero, zero + 1, zero), (zero, zero, zero + 1))
    normal = _cross(x, _unit(second, spare))
    y = _cross(_choose(_dot(normal, normal) < 16 * eps * eps, _cross(x, spare), normal), x)
    y = _times(1 / tl.sqrt(_dot(y, y)), y)
    return _transposed((x, y, _cross(x, y)))


@triton.jit
def _triad_gradient(first: Value, second: Value, r: Value, grad: Value, eps: tl.constexpr) -> Value:
    x, y, z = _transposed(r)
    roll, pitch, yaw = _axial(_between(r, grad))
    length, along, across = _dot(first, x), _dot(second, x), _dot(second, y)
    roll = roll / tl.where(across > 8 * eps * tl.abs(along), across, 1)
    leading = _minus(_times(yaw, y), _times(pitch + along * roll, z))
    return _times(1 / tl.where(length > 0, length, 1), leading), _times(roll, z)


@kernel
def _rotations(
    a: Value, b: Value, c: Value, out: Value, items: Value, inner: Value, strides: Value,
    name: tl.constexpr, option: tl.constexpr, eps: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    """`option` says that a quaternion's real part is last, or that the log is weighted."""
    index = tl.minimum(tl.program_id(0) * block + tl.arange(0, block), items - 1)
    at = index.to(tl.int64)
    a += start(index, inner, strides[0])
    if name == "from_quaternion":
        step = strides[0][3]
        w, v = tl.load(a + (3 * step if option else 0)), _row(a + (0 if option else step), step)
        scale = 1 / (tl.abs(w) + tl.abs(v[0]) + tl.abs(v[1]) + tl.abs(v[2]))
        _store_rows(out + 9 * at, _matrix(scale * w, _times(scale, v)))
    elif name == "to_quaternion":
        w, v = _quaternion(_rows(a, strides[0]))
        tl.store(out + 4 * at + (3 if option else 0), w)
        _store_row(out + 4 * at + (0 if option else 1), v)
    elif name == "from_vector":
        _store_rows(out + 9 * at, _exp(_row(a, strides[0][3])))
    elif name == "to_vector":
        _store_row(out + 3 * at, _log(_rows(a, strides[0])))
    elif name == "triad":
        first, second = _row(a, strides[0][3]), _row(a + strides[0][2], strides[0][3])
        _store_rows(out + 9 * at, _triad(first, second, eps))
    elif name == "triad_gradient":
        first, second = _row(a, strides[0][3]), _row(a + strides[0][2], strides[0][3])
        r = _rows(b + start(index, inner, strides[1]), strides[1])
        grad = _rows(c + start(index, inner, strides[2]), strides[2])
        of_first, of_second = _triad_gradient(first, second, r, grad, eps)
        _store_row(out + 6 * at, of_first)
        _store_row(out + 6 * at + 3, of_second)
    else:
        x, y = _rows(a, strides[0]), _rows(b + start(index, inner, strides[1]), strides[1])
        if name == "distance":
            tl.store(out + at, _squared_angle(x, y))
        elif name == "exp":
            turn = _exp(_times(0.5, _axial(_between(x, y))))
            _store_rows(out + 9 * at, _between(_transposed(x), turn))
        else:
            v = _log(_between(x, y))
            if option:
                v = _times(tl.load(c + start(index, inner, strides[2])), v)
            _store_rows(out + 9 * at, (_cross(x[0], v), _cross(x[1], v), _cross(x[2], v)))
