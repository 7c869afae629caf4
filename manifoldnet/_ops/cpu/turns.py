"""The plane rotation that makes two columns a and b orthogonal, from aᵀa, bᵀb and aᵀb."""

from typing import Any

from manifoldnet._ops.cpu.launch import helper
from manifoldnet._ops.cpu.simd import sqrt, where
from manifoldnet._ops.layout import NEGLIGIBLE


@helper
def is_skewed(aa: Any, bb: Any, ab: Any, eps: Any, p: int) -> Any:
    return ab * ab > eps * eps * (1 + p / 4) * aa * bb + NEGLIGIBLE


@helper
def turn_between(aa: Any, bb: Any, ab: Any, active: Any) -> Any:
    """The tangent and the sine of the angle, and the tangent of its half; 0 unless `active`."""
    half_gap = 0.5 * (bb - aa)
    root = sqrt(half_gap * half_gap + ab * ab)
    tangent = where(active, ab / (half_gap + where(half_gap < 0, 0 - root, root)), 0)
    secant = sqrt(1 + tangent * tangent)
    return tangent, tangent / secant, tangent / (1 + secant)


@helper
def is_coarse(aa: Any, bb: Any, ab: Any, tangent: Any, eps: Any) -> Any:
    """A sweep of only tiny turns between nearly orthogonal columns leaves nothing but rounding."""
    return (ab * ab > 0.1 * eps * aa * bb) | (tangent * tangent > 0.1 * eps)


@helper
def rotate(a: Any, b: Any, length: int, sine: Any, half_tangent: Any) -> None:
    """Written as a correction, since a rounded cosine would stretch the columns a little."""
    for k in range(length):
        x, y = a[k], b[k]
        a[k], b[k] = x - sine * (y + half_tangent * x), y + sine * (x - half_tangent * y)
