"""First divided differences in one pass: in plain torch they are most of a backward pass."""

import math
from typing import Any

import torch
from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, item, operand, output, plan, scratch, size
from manifoldnet._ops.layout import Plan, alike, describe

_NAMES = ("exp", "log", "cos_sqrt", "sinc_sqrt")
_EXP, _LOG, _COS_SQRT = range(3)
_TIE = 6e-6  # the cube root of the rounding of a double


def slopes(values: Tensor, name: str) -> Plan | None:
    if not alike(values):
        return None
    p, layout = values.shape[-1], describe([values], 1, dense=True)
    return plan(_slopes, layout, values.dtype, [(p, p)], (p, _NAMES.index(name)), p * (40 + 4 * p))


def quotients(points: Tensor, at: Tensor, slope: Tensor, scale_free: bool) -> Plan | None:
    if not (alike(points) and alike(at, slope) and at.dtype == torch.float64):
        return None
    p, layout = points.shape[-1], describe([points, at, slope], 1, dense=True)
    return plan(_quotients, layout, points.dtype, [(p, p)], (p, scale_free), 2 * p * p)


@helper
def _fill(t: Any, at: Any, slope: Any, p: int, scale_free: bool, out: Any) -> None:
    for i in range(p):
        point, value, derivative = 1.0 * t[i], at[i], slope[i]
        tie = _TIE * (abs(point) if scale_free else 1)
        for j in range(p):
            gap, limit, rise = point - t[j], 0.5 * (derivative + slope[j]), value - at[j]
            out[i * p + j] = limit if abs(gap) <= tie else rise / gap


@helper
def _value_and_slope(t: float, function: int) -> tuple[float, float]:
    if function == _EXP:
        value = math.exp(t)
        return value, value
    if function == _LOG:
        return math.log(t), 1 / t
    angle = math.sqrt(t)
    cosine, sinc = math.cos(angle), 1.0 if t == 0 else math.sin(angle) / angle
    if function == _COS_SQRT:
        return cosine, -0.5 * sinc
    return sinc, (t - 10 - t * t / 28) / 60 if t < 1e-3 else (cosine - sinc) / (2 * t)


def _slopes(block: Any, start: int, stop: int, like: Any) -> None:
    p, function = size(block, 0), size(block, 1)
    at, owner = scratch(p // 4 + 1, simd.as_doubles(like))
    slope = simd.advance(at, p)
    for index in range(start, stop):
        t = item(operand(block, 0, like), index)
        out = simd.advance(output(block, 1, like), index * p * p)
        for i in range(p):
            at[i], slope[i] = _value_and_slope(1.0 * t[i], function)
        _fill(t, at, slope, p, function == _LOG, out)
    simd.keep_until_here(owner)


def _quotients(block: Any, start: int, stop: int, like: Any) -> None:
    p, doubles = size(block, 0), simd.as_doubles(like)
    for index in range(start, stop):
        t = item(operand(block, 0, like), index)
        at, slope = item(operand(block, 1, doubles), index), item(operand(block, 2, doubles), index)
        _fill(
            t, at, slope, p, size(block, 1) > 0, simd.advance(output(block, 3, like), index * p * p)
        )
