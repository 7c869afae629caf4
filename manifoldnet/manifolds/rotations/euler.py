"""Euler angles. The axes (0, 1, 2 for x, y, z) are fixed in space unless `intrinsic`."""

import math

import torch
from torch import Tensor

from manifoldnet._ops.primitive import accelerated
from manifoldnet.linalg.scalar import safe_sqrt
from manifoldnet.manifolds.rotations.quaternions import components, matrix_of, quaternion_of


@accelerated("cpu")
def euler_to_matrix(angles: Tensor, i: int, j: int, k: int, intrinsic: bool) -> Tensor:
    """The turns about the axes i, j and k, in that order."""
    halves = components(0.5 * angles)
    turns = list(zip((i, j, k), halves.cos().unbind(), halves.sin().unbind(), strict=True))
    (axis, w, sine), *later = turns[::-1] if intrinsic else turns
    v = [sine if m == axis else torch.zeros_like(sine) for m in range(3)]
    for axis, cosine, sine in later:
        a, b = (axis + 1) % 3, (axis + 2) % 3
        w, v[axis] = cosine * w - sine * v[axis], cosine * v[axis] + sine * w
        v[a], v[b] = cosine * v[a] - sine * v[b], cosine * v[b] + sine * v[a]
    return matrix_of([w, *v])


@accelerated("cpu")
def matrix_to_euler(rotation: Tensor, i: int, j: int, k: int, intrinsic: bool) -> Tensor:
    """Half the sum of the outer angles is arg(a + ib), and half their difference arg(c + id).

    The method is that of Bernardes and Viollet (2022).
    """
    if intrinsic:
        i, k = k, i
    w, *v = quaternion_of(rotation).unbind()
    parity = 1 if j == (i + 1) % 3 else -1
    a, b, c, d = w, v[i], v[j], parity * v[3 - i - j]
    if i != k:
        a, b, c, d = a - c, b + d, c + a, d - b
    cosine2, sine2 = a * a + b * b, c * c + d * d
    middle = 2 * torch.atan2(safe_sqrt(sine2), safe_sqrt(cosine2))
    # In gimbal lock one pair is only rounding: choose it so that the last angle is 0.
    noise, lean = (4 * torch.finfo(w.dtype).eps) ** 2, 1 if intrinsic else -1
    a, b = torch.where(cosine2 < noise, c, a), torch.where(cosine2 < noise, lean * d, b)
    c, d = torch.where(sine2 < noise, a, c), torch.where(sine2 < noise, lean * b, d)
    ac, bd, bc, ad = a * c, b * d, b * c, a * d
    first, last = torch.atan2(bc - ad, ac + bd), torch.atan2(bc + ad, ac - bd)
    if i != k:
        middle, last = middle - math.pi / 2, parity * last
    return torch.stack([last, middle, first] if intrinsic else [first, middle, last], -1)
