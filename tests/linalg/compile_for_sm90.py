"""Compiles every Triton kernel for an H100, without one, and prints the name of each."""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import manifoldnet.linalg  # noqa: F401  # it declares the ops that kernels call
from manifoldnet._ops import cuda

triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
)
launch = triton.JITFunction.run


def compile_only(self, *args, warmup, **options):
    compiled = launch(self, *args, warmup=True, **options)
    assert compiled.asm["cubin"] and "sm_90" in compiled.asm["ptx"]
    print(compiled.name)


triton.JITFunction.run = compile_only

for dtype in (torch.float32, torch.float64):
    tall, small, rows = (
        torch.ones(256, *shape, dtype=dtype) for shape in [(784, 5), (3, 3), (128,)]
    )
    for planner, *args in [
        (cuda.matmul, tall.mT, tall, None, None),
        (cuda.matmul, small, small, small, small),
        (cuda.svd, small, True),
        (cuda.svdvals, small),
        (cuda.right_singular, small * 1j),
        (cuda.qr, tall),
        (cuda.cholesky, small),
        (cuda.coefficients, small, small[:, :1], small, small[:, :1, :1], True),
        (cuda.coefficients, small, small[:, :1], small, None, False),
        (cuda.squared_gaps, tall[..., :3], small, tall[..., :3], small, small[:, :1]),
        (cuda.unit, rows),
        (
            cuda.best_warp,
            *[t.float() for t in (tall[:, :100, :2], tall[:, :100, :2], small[:, :1])],
        ),
        (cuda.turn_tangent, small, small, small[:, :1, :1]),
        (cuda.triad, small[:, :2]),
        (cuda.triad_gradient, small[:, :2], small, small),
        (cuda.turned, small, small),
        (cuda.squared_turn, small, small),
        (cuda.quaternion_to_matrix, rows[:, :4], True),
        (cuda.matrix_to_quaternion, small, False),
        (cuda.slopes, rows, "sinc_sqrt"),
        (cuda.slopes, rows, "log"),
        (cuda.squared_arc, rows, rows),
        (cuda.arc_tangent, rows, rows, rows[:, :1]),
    ]:
        planner(*args)(*[a for a in args if isinstance(a, torch.Tensor)])
