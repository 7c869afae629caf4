"""What can be checked of the Triton kernels without a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

cuda = pytest.importorskip("manifoldnet.linalg.kernels.cuda")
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
    assert " passed" in python(
        "-m", "pytest", *options, str(HERE / "test_kernels.py"), TRITON_INTERPRET="1"
    )


def test_kernels_compile_for_sm90():
    compiled = set(python(str(HERE / "compile_for_sm90.py")).split())
    sources = Path(cuda.__file__).parent.glob("*.py")
    assert compiled == {
        name for file in sources for name in re.findall(r"@kernel\ndef (\w+)", file.read_text())
    }
