"""The private names of torch that the package needs: look here first when an upgrade breaks it."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map as tree_map
from torch.utils._pytree import tree_map_only as tree_map_only

FakeTensor = torch._subclasses.FakeTensor
assert_metadata_op = torch.ops.aten._assert_tensor_metadata.default
copy_each_ = torch._foreach_copy_
dispatch_modes = torch._C._len_torch_dispatch_stack
# It takes a shape, strides and a dtype, and is not dispatched.
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
forward_mode_enabled = forward_ad._set_fwd_grad_enabled
in_func_transform = torch._C._are_functorch_transforms_active
is_autocasting = torch._C._is_any_autocast_enabled
is_jit_tracing = torch._C._is_tracing
make_subclass = Tensor._make_subclass
never_compiled = torch._disable_dynamo  # `torch.compiler.disable`, without its slow import
without_dispatch_modes = _disable_current_modes

# The methods of a module behind `to` and `load_state_dict`, and the child that FSDP wraps.
CONVERT_METHOD, LOAD_METHOD, FSDP_CHILD = "_apply", "_load_from_state_dict", "_fsdp_wrapped_module"

_PLAIN_KEYS = functools.reduce(
    torch.DispatchKeySet.add,
    [getattr(torch.DispatchKey, key) for key in ("ADInplaceOrView", "AutogradCPU", "AutocastCPU")],
    torch.DispatchKeySet(torch.DispatchKey.CPU),
).raw_repr()


class EagerDispatchMode(TorchDispatchMode):
    """A dispatch mode that does not make torch spend seconds on importing its compiler."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class UnscaledBeforeStep:
    """A base of optimizers that never leave it to their fused step to unscale gradients."""

    _step_supports_amp_scaling = property(lambda self: False, lambda self, value: None)


def is_plain_memory(t: object) -> bool:
    """Whether `t` is a dense CPU tensor whose memory holds its values, and nothing wraps it."""
    if type(t) is not Tensor and type(t) is not nn.Parameter:
        return False
    return torch._C._dispatch_keys(t).raw_repr() | _PLAIN_KEYS == _PLAIN_KEYS


def in_tracing_mode() -> bool:
    """Whether one of the dispatch modes that build graphs is active, as under `make_fx`."""
    keys = torch._C._TorchDispatchModeKey.__members__.values()
    return any(torch._C._get_dispatch_mode(key) for key in keys)


def gradients(out: Tensor, inputs: Sequence[Tensor], grad: Tensor) -> Any:
    """`torch.autograd.grad` with `allow_unused`, and without its slow import of sympy."""
    run = torch.autograd.graph._engine_run_backward
    return run((out,), (grad,), False, False, tuple(inputs), True, accumulate_grad=False)


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def without_tangent(t: Tensor) -> Tensor:
    """`t` without its innermost forward-mode tangent, which vmap alone cannot remove."""
    functorch = torch._C._functorch
    if not functorch.is_batchedtensor(t):
        return forward_ad.unpack_dual(t).primal
    inside = without_tangent(functorch.get_unwrapped(t))
    return functorch._add_batch_dim(
        inside, functorch.maybe_get_bdim(t), functorch.maybe_get_level(t)
    )


def conjugation() -> AbstractContextManager[object]:
    """A context for the body of an op, where torch.compile has torch ignore `conj()` and `mH`."""
    return torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.Conjugate, False)


def constant_when_compiled(function: Callable[..., bool]) -> Callable[..., bool]:
    """`torch.compiler.assume_constant_result`, without its slow import."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def cuda_device() -> int:
    return torch._C._cuda_getDevice()


def cuda_stream(device: int) -> int:
    return torch._C._cuda_getCurrentRawStream(device)


def unscale_before_step(optimizer: Any) -> None:
    """Have a `GradScaler` unscale the gradients, which a fused optimizer would do by itself."""
    optimizer._step_supports_amp_scaling = False


def without_hooks(step: Any) -> Any:
    """An optimizer's `step` without the wrapper that torch gives it to run hooks."""
    return step.__wrapped__ if getattr(step, "hooked", False) else step


def parameters_of(module: nn.Module) -> dict[str, Any]:
    return module._parameters


def override_method(module: nn.Module, name: str, method: Callable[..., Any]) -> None:
    """Give one module a method that holds it weakly, and follows it through copies and pickles."""
    setattr(module, name, nn.modules.module._WrappedHook(method, module))
