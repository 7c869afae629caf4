"""Decides between a kernel and its reference, and survives a kernel that fails."""

import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_COMPILERS = {"cpu": "Numba", "cuda": "Triton"}
_SETTING = os.environ.get("MANIFOLDNET_KERNELS") or "1"
if _SETTING not in ("0", "1"):
    raise ValueError(f"MANIFOLDNET_KERNELS is {_SETTING!r}: set it to 0 for no kernels, or to 1")

_enabled = _allowed = _SETTING == "1"
failures: dict[str, str] = {}  # why the kernels of a device are off


class _Listening(threading.local):
    recorder: Any = None  # what takes note of this thread's kernels: see `replay`


listening = _Listening()


class KernelWarning(RuntimeWarning):
    """A kernel failed, so its device computes in plain torch from now on."""


@contextmanager
def use_kernels(enabled: bool) -> Iterator[None]:
    """Switch the Numba and Triton kernels off or on within a `with` block, in all threads.

    `MANIFOLDNET_KERNELS=0` in the environment keeps them off for the whole process.

    Args:
        enabled: False makes every primitive use its plain torch version.

    Returns:
        A context manager.

    Examples:
        >>> with mn.linalg.use_kernels(False):
        ...     mn.linalg.svdvals(2 * torch.eye(2))
        tensor([2., 2.])
    """
    global _enabled
    previous, _enabled = _enabled, enabled and _allowed
    try:
        yield
    finally:
        _enabled = previous


def kernels_enabled() -> bool:
    """Whether the CPU's kernels are in use."""
    return _enabled and "cpu" not in failures


def guarded(
    device: str, kernel: Callable[..., Any], reference: Callable[..., Any]
) -> Callable[..., Any]:
    """`kernel`, or `reference` where kernels are off or it returns None or fails.

    All that needs Numba or Triton, their import included, happens inside `kernel`.
    """

    def run(*args: Any) -> Any:
        if not _enabled or device in failures:
            return reference(*args)
        try:
            out = kernel(*args)
        except Exception as error:
            if _is_out_of_memory(error):
                raise
            return _instead(device, error, reference, args)
        return reference(*args) if out is None else out

    return run


def _instead(device: str, error: Exception, reference: Callable[..., Any], args: Any) -> Any:
    try:
        out = reference(*args)
    except Exception as refusal:  # so the arguments are at fault, and not the kernel
        raise refusal from None
    cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    if failures.setdefault(device, cause) is cause:
        warnings.warn(
            f"the {device.upper()} kernels failed ({cause}), so plain torch takes their place, "
            f"which is slower: repair {_COMPILERS[device]} or clear its cache, or set "
            "MANIFOLDNET_KERNELS=0 to do without kernels",
            KernelWarning,
            stacklevel=2,
        )
    return out


def _is_out_of_memory(error: Exception) -> bool:
    """torch's CPU allocator and the CUDA driver say so only in words."""
    words = re.search("out of memory|DefaultCPUAllocator", str(error))
    return isinstance(error, MemoryError) or bool(words)
