"""What can be checked of the Triton kernels without a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from manifoldnet._ops.guard import failures, guarded
from manifoldnet._ops.layout import describe
from manifoldnet.linalg import KernelWarning

cuda = pytest.importorskip("manifoldnet._ops.cuda")
HERE = Path(__file__).parent


def python(*args, **environment):
    environment["PYTHONPATH"] = os.pathsep.join([str(HERE), *sys.path])
    done = subprocess.run(
        [sys.executable, *args], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_kernels_are_right_in_the_interpreter():
    # The interpreter is slow, so the wide matrices and extreme scales are left to a real GPU.
    chosen = "not reference and not 1e and not shape4 and not shape5 and not (float64 and shape7)"
    chosen += " and not wide and not (complex_svd and shape3)"
    options = ["-q", "-p", "triton_on_cpu", "-m", "not cuda", "-k", chosen, "-W", "ignore"]
    files = [str(HERE / name) for name in ("test_kernels.py", "test_dispatch.py")]
    assert " passed" in python("-m", "pytest", *options, *files, TRITON_INTERPRET="1")


def test_kernels_compile_for_sm90():
    compiled = set(python(str(HERE / "compile_for_sm90.py")).split())
    sources = Path(cuda.__file__).parent.glob("*.py")
    assert compiled == {
        name for file in sources for name in re.findall(r"@kernel\ndef (\w+)", file.read_text())
    }


def large(*shape):
    return torch.empty(shape, device="meta")


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("squared_arc", [(3,), (3,)], []),
        ("unit", [(3,)], []),
        ("squared_turn", [(3, 3), (3, 3)], []),
        ("squared_gaps", [(3, 1), (1, 1), (3, 1), (1, 1)], [None]),
        ("coefficients", [(2, 2), (1, 2), (2, 2)], [None, True]),
        ("matmul", [(2, 2), (2, 2)], [None, None]),
        ("svdvals", [(1, 1)], []),
        ("cholesky", [(1, 1)], []),
        ("qr", [(3, 1)], []),
        ("qr", [(9000, 2)], []),
        ("slopes", [(2,)], ["log"]),
        ("best_warp", [(8, 2), (8, 2), (1, 3)], []),
    ],
)
def test_items_beyond_32_bits_are_left_to_the_reference(name, shapes, options):
    planner = getattr(cuda, name)
    assert planner(*[large(1000, *shape) for shape in shapes], *options)
    for batch in [(2**31 - 1,), (2**16, 2**16)]:
        assert planner(*[large(*batch, *shape) for shape in shapes], *options) is None


def test_offsets_beyond_32_bits_within_an_item_are_left_to_the_reference():
    assert cuda.matrix_to_vector(large(3, 3, 2**20).movedim(-1, 0)[:5])
    assert cuda.matrix_to_vector(large(3, 3, 2**29).movedim(-1, 0)[:5]) is None
    assert cuda.squared_arc(large(2**31 - 1), large(2**31 - 1)) is None


def no_compiler(*args):
    raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")


def other_launcher(*args):
    """Runs as Triton's public call does, and returns internals with another signature."""
    args[1].copy_(2 * args[0])
    return SimpleNamespace(run=lambda grid, stream: None, function=0, packed_metadata=0)


@pytest.mark.parametrize("call", [no_compiler, other_launcher, lambda *args: object()])
def test_a_triton_that_cannot_launch_gives_the_reference_and_one_warning(call, monkeypatch):
    class Body:
        arg_names = ("a", "out", "items", "inner", "strides")

        def __getitem__(self, grid):
            return call

    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, raising=False)
    a = torch.randn(4, 3)
    plan = cuda.launch.plan(Body(), describe([a], 1), [((3,), a.dtype)], 1)
    double = guarded("cuda", plan, lambda a: 2 * a)
    with pytest.warns(KernelWarning, match="CUDA kernels failed.*Triton") as caught:
        assert all(torch.equal(double(a), 2 * a) for _ in range(3))
    assert len(caught) == 1 and failures.pop("cuda")
