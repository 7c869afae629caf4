import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from manifoldnet._ops.guard import failures

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def pytest_collection_finish():
    """Every run fits a Gaussian process as a baseline, whose accuracy has tests of its own."""
    if baselines := sys.modules.get("manifoldnet.training.selection.baselines"):
        baselines._EFFORT = 0.003


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_kernel_fails():
    """The fallback would hide a broken kernel, and leave later tests with the references."""
    yield
    found = dict(failures)
    failures.clear()
    assert not found, f"a kernel failed: {found}"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets."""
    if "MANIFOLDNET_DATA" not in os.environ:
        pytest.skip("set MANIFOLDNET_DATA to the folder of real data sets")
    return Path(os.environ["MANIFOLDNET_DATA"])
