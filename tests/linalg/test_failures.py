"""Kernels and caches that fail, and errors that are not theirs."""

import errno
import importlib.util
import inspect
import sys

import numba
import pytest
import torch
from numba.core.caching import IndexDataCacheFile

from manifoldnet import linalg
from manifoldnet._ops import cache, cpu
from manifoldnet._ops.cpu import launch, simd
from manifoldnet._ops.guard import failures, guarded, kernels_enabled
from manifoldnet._ops.layout import describe

pytestmark = pytest.mark.filterwarnings("error::manifoldnet.linalg.KernelWarning")


def test_a_numba_that_cannot_compile_gives_the_references_and_one_warning(monkeypatch):
    def broken(*args, **options):
        raise numba.TypingError("Failed in nopython mode pipeline")

    monkeypatch.setattr(numba, "cfunc", broken)
    monkeypatch.setattr(launch, "entry", launch.entry.__wrapped__)
    a = torch.randn(2, 1, 13, 1, 4, 4)  # a shape that has no plan yet
    with pytest.warns(linalg.KernelWarning, match="TypingError: Failed in nopython") as caught:
        torch.testing.assert_close(linalg.matmul(a, a), a @ a)
        torch.testing.assert_close(linalg.svdvals(a), torch.linalg.svdvals(a))
    assert len(caught) == 1 and not kernels_enabled() and failures.pop("cpu")


def test_bad_shapes_raise_torchs_own_error_and_leave_kernels_on():
    with pytest.raises(RuntimeError, match="must match the size") as raised:
        linalg.matmul(torch.ones(2, 3, 3), torch.ones(5, 3, 3))
    assert kernels_enabled() and raised.value.__suppress_context__


@pytest.mark.parametrize(
    "error", [KeyboardInterrupt(), MemoryError(), torch.OutOfMemoryError("CUDA out of memory")]
)
def test_interrupts_and_lack_of_memory_pass_through(error):
    def kernel():
        raise error

    with pytest.raises(type(error)):
        guarded("cpu", kernel, lambda: 0)()
    assert kernels_enabled()


def test_torchs_lack_of_memory_on_the_cpu_passes_through():
    with pytest.raises(RuntimeError, match="allocate"):
        guarded("cpu", lambda: torch.empty(2**60, dtype=torch.uint8), lambda: 0)()
    assert kernels_enabled()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def greedy(block, start, stop, like):
    numbers, owner = launch.scratch(launch.size(block, 0), like)
    numbers[0] = launch.output(block, 1, like)[0] = 1
    simd.keep_until_here(owner)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_kernel_without_its_workspace_raises_and_returns_no_garbage(folder):
    a = torch.ones(1, 2)
    assert launch.plan(greedy, describe([a], 1), a.dtype, [()], [1], 1)(a) == 1
    with pytest.raises(MemoryError):
        launch.plan(greedy, describe([a], 1), a.dtype, [()], [2**54], 1)(a)


@pytest.fixture
def module(tmp_path, folder, monkeypatch):
    (tmp_path / "third.py").write_text("PARTS = 3\ndef share(a):\n    return a / PARTS\n")
    spec = importlib.util.spec_from_file_location("third", tmp_path / "third.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "third", module)
    spec.loader.exec_module(module)
    return module


def share_of_one(module, kind="f8"):
    """The answer, and whether the code came from the cache."""
    code = cache.compiled(numba.cfunc, module.share, f"{kind}({kind})")
    return code.ctypes(1), bool(code.cache_hits)


def zeroed(data):
    """As a lost block leaves it: it still unpickles, to machine code that crashes."""
    at = data.find(b"\x7fELF") + 64
    return data[:at] + bytes(64) + data[at + 64 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc", "sha256"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"", zeroed])
def test_a_damaged_cache_is_compiled_again_and_mended(module, folder, suffix, damage):
    share_of_one(module)
    (file,) = folder.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [share_of_one(module), share_of_one(module)] == [(1 / 3, False), (1 / 3, True)]


def test_a_full_disk_after_an_upgrade_never_gives_the_code_of_another_dtype(module, monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert share_of_one(module, "f4")[0] == pytest.approx(1 / 3)
    monkeypatch.setattr(numba, "__version__", "99.0")
    with monkeypatch.context() as disk:
        disk.setattr(IndexDataCacheFile, "_save_data", full)
        assert share_of_one(module) == (1 / 3, False)
    assert [share_of_one(module), share_of_one(module)] == [(1 / 3, False), (1 / 3, True)]


def test_each_dtype_and_each_value_of_a_constant_has_its_own_files(module, folder):
    share_of_one(module, "f4"), share_of_one(module)
    module.PARTS = 4  # as if it were imported from a file that changed
    assert share_of_one(module) == (0.25, False)
    assert len(list(folder.rglob("*.nbi"))) == 3


def test_no_key_holds_an_address_which_would_differ_in_the_next_process():
    for _, planner in inspect.getmembers(cpu, inspect.isfunction):
        cache._collect(planner, sources := {})
        assert not any(b" at 0x" in text for text in sources.values())


def test_the_key_covers_every_file_that_a_kernel_can_reach():
    from manifoldnet._ops.cpu import annealing, rotations

    for body, names in [
        (rotations._turned, {"rotations", "triples", "trig", "simd", "launch", "layout"}),
        (annealing._runs, {"manifoldnet._ops.annealing"}),
    ]:
        cache._collect(body, sources := {})
        assert all(any(source.endswith(name) for source in sources) for name in names)
