"""First divided differences in one launch: in plain torch they are most of a backward pass."""

import triton
import triton.language as tl
from torch import Tensor

from manifoldnet._ops.cuda.launch import Value, kernel, plan, start
from manifoldnet._ops.layout import Plan, alike, describe


def slopes(values: Tensor, name: str) -> Plan | None:
    p, layout = values.shape[-1], describe([values], 1)
    if not alike(values):
        return None
    programs = triton.cdiv(layout.items * p * p, 128)
    return plan(_slopes, layout, [((p, p), values.dtype)], programs, p, name, 128)


@triton.jit
def _value_and_slope(t: Value, name: tl.constexpr) -> Value:
    if name == "exp":
        return tl.exp(t), tl.exp(t)
    elif name == "log":
        return tl.log(t), 1 / t
    else:
        angle = tl.sqrt(t)
        cosine, sinc = tl.cos(angle), tl.where(t == 0, 1, tl.sin(angle) / angle)
        if name == "cos_sqrt":
            return cosine, -0.5 * sinc
        else:
            series = (t - 10 - t * t / 28) / 60
            return sinc, tl.where(t < 1e-3, series, (cosine - sinc) / (2 * t))


@kernel
def _slopes(
    values: Value, out: Value, items: Value, inner: Value, strides: Value, p: Value,
    name: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    wanted = tl.program_id(0) * block + tl.arange(0, block)
    flat = tl.minimum(wanted, items * p * p - 1)
    values += start(flat // (p * p), inner, strides[0])
    a = tl.load(values + flat // p % p * strides[0][3]).to(tl.float64)
    b = tl.load(values + flat % p * strides[0][3]).to(tl.float64)
    at_a, slope_a = _value_and_slope(a, name)
    at_b, slope_b = _value_and_slope(b, name)
    tied = tl.abs(a - b) <= 6e-6 * (a if name == "log" else 1)
    slope = tl.where(tied, 0.5 * (slope_a + slope_b), (at_a - at_b) / (a - b))
    tl.store(out + flat, slope, mask=flat == wanted)
