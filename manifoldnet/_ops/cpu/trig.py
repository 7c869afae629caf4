"""Trigonometry across SIMD lanes, by series, since the C library's takes one number at a time."""

import math
from typing import Any

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper
from manifoldnet._ops.cpu.simd import absolute, sqrt, where


@helper
def angle_from_chords(dd: Any, ss: Any) -> Any:
    """2 atan √(dd / ss): reduced to a tangent under 0.42, then by the series."""
    obtuse = dd > ss
    tangent = sqrt(where(obtuse, ss / dd, dd / ss))
    shifted = tangent > math.sqrt(2) - 1
    tangent = where(shifted, (tangent - 1) / (tangent + 1), tangent)
    terms = 8 if simd.width(dd) == 16 else 19  # for single and for double precision
    series = 0 * dd
    for k in range(terms, -1, -1):
        series = 2 / (2 * k + 1) - series * (tangent * tangent)
    angle = series * tangent + where(shifted, math.pi / 2, 0 * dd)
    return where(obtuse, math.pi - angle, angle)


@helper
def atan2(y: Any, x: Any) -> Any:
    """From the tangent of half the angle, y / (r + x) = (r - x) / y."""
    far = sqrt(x * x + y * y) + absolute(x)
    angle = angle_from_chords(where(x < 0, far * far, y * y), where(x < 0, y * y, far * far))
    return where(y < 0, 0 - angle, angle)


@helper
def cos_and_sin(angle: Any) -> Any:
    """Both up to one sign, by their series after taking off a whole number of half turns."""
    single = simd.width(angle) == 16
    rounder = 1.5 * 2.0**23 if single else 1.5 * 2.0**52
    turns = (angle * (1 / math.pi) + rounder) - rounder
    rest = angle - turns * 3.140625 - turns * 9.676535897932385e-4
    rest = where(absolute(rest) > 2, 0 * rest, rest)  # an angle so large that it has no digits
    cosine = sinc = 0 * rest + 1
    for k in range(6 if single else 11, 0, -1):
        cosine = 1 - cosine * (rest * rest * (1 / (2 * k * (2 * k - 1))))
        sinc = 1 - sinc * (rest * rest * (1 / (2 * k * (2 * k + 1))))
    return cosine, sinc * rest


@helper
def half_angle(square: Any) -> Any:
    """For h, half the root of `square`: h, then cos h and sin h / h up to one sign."""
    half = 0.5 * sqrt(square + 1e-36)
    cosine, sine = cos_and_sin(half)
    return half, cosine, sine / half
