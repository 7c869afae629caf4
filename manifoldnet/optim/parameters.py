"""Manifold parameters, and the guards that keep torch from taking them off their manifold.

torch rebuilds, overwrites and steps parameters without asking them, so the guards sit on the
modules and optimisers that hold one. Three global hooks put them there. They are registered when
the first manifold parameter is made, and do nothing to models that have none.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.optim.swa_utils import AveragedModel

from manifoldnet._core import torch_private as private
from manifoldnet.manifolds import Manifold
from manifoldnet.optim.adapter import GeooptManifold, geoopt

_HALVES = (torch.float16, torch.bfloat16)
_UNSHARDABLE = (
    "cannot be sharded, since its pieces would step off the manifold: use DistributedDataParallel "
    "in place of FSDP or, if it is frozen, list it in the ignored_params of fully_shard"
)


class ManifoldParameter(geoopt.ManifoldParameter):
    """The type of the parameters that `parameter` and `constrain` create.

    It is a `geoopt.ManifoldParameter`. Creating the first one registers three global torch hooks,
    which guard manifold parameters and leave other models alone.

    Attributes:
        manifold: The `GeooptManifold` that wraps `geometry`, for geoopt.
    """

    def __new__(cls, data: Tensor, manifold: GeooptManifold, requires_grad: bool = True) -> Any:
        _register_hooks()
        instance: Any = private.make_subclass(cls, data.detach(), requires_grad)
        instance.manifold = manifold
        return instance

    @property
    def geometry(self) -> Manifold:
        """The manifold that this parameter stays on."""
        return self.manifold.geometry

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (self.data, self.manifold, self.requires_grad)


def parameter(manifold: Manifold, value: Tensor, requires_grad: bool = True) -> nn.Parameter:
    """Create a parameter that stays on `manifold` during training.

    Args:
        manifold: Any manifold.
        value: The starting points (..., *shape), which are copied. They must be on the manifold.
        requires_grad: Whether to train it.

    Returns:
        A `ManifoldParameter` of the shape of `value`.

    Examples:
        >>> mn.optim.parameter(mn.Stiefel(4, 2), torch.eye(4, 2)).geometry
        Stiefel(4, 2)
    """
    adapter = GeooptManifold(manifold)
    if isinstance(value, Tensor) and not (value.is_floating_point() or value.is_complex()):
        value = value.to(torch.get_default_dtype())
    if not getattr(value, "is_meta", False):
        manifold.validate(value, "value")
    if manifold.is_complex:
        value = value.to(torch.promote_types(value.dtype, torch.complex64))
    copy = value.detach().clone(memory_format=torch.contiguous_format)
    return ManifoldParameter(copy, adapter, requires_grad)


@torch.no_grad()
def project_parameters(model: nn.Module) -> None:
    """Project each manifold parameter of a model onto its manifold, in place.

    Args:
        model: A module whose weights you have averaged or initialised yourself.
    """
    for each in model.parameters():
        if isinstance(each, ManifoldParameter):
            each.copy_(each.manifold.projx(each))


def is_curved(tensor: Tensor) -> bool:
    """Whether ordinary steps would be wrong for this parameter, be it ours or geoopt's own."""
    if isinstance(tensor, ManifoldParameter):
        return not tensor.geometry.is_euclidean
    return isinstance(tensor, geoopt.ManifoldTensor)


def is_riemannian(optimizer: Optimizer) -> bool:
    """geoopt's optimisers are, and any other that says so with `riemannian = True`."""
    return isinstance(optimizer, geoopt.optim.mixin.OptimMixin) or getattr(
        optimizer, "riemannian", False
    )


@functools.cache
def _register_hooks() -> None:
    torch_module.register_module_parameter_registration_hook(_guard_owner)
    torch_module.register_module_module_registration_hook(_guard_wrapper)
    register_optimizer_step_pre_hook(_refuse_flat_steps)


@private.never_compiled  # Dynamo would see only plain parameters
def _refuse_flat_steps(optimizer: Optimizer, *_: Any) -> None:
    if is_riemannian(optimizer):
        return
    for group in optimizer.param_groups:
        for each in group["params"]:
            if type(each) is not ManifoldParameter or not is_curved(each):
                continue
            if each.requires_grad or each.grad is not None:
                raise TypeError(
                    f"{type(optimizer).__name__} would move a parameter off {each.geometry}: use "
                    "mn.optim.RiemannianAdam or RiemannianSGD, which serve plain parameters too"
                )


def _guard_owner(module: nn.Module, name: str, new: nn.Parameter) -> None:
    old = private.parameters_of(module).get(name)
    if isinstance(old, ManifoldParameter) and is_curved(old) and hasattr(new, "device_mesh"):
        raise TypeError(f"{type(module).__name__}.{name}, on {old.geometry}, {_UNSHARDABLE}")
    if isinstance(new, ManifoldParameter):
        guard(module)


def guard(module: nn.Module) -> None:
    """Have the module keep the manifold parameters that it holds on their manifolds."""
    _register_hooks()
    # FSDP2 writes past `_guard_owner` unless it finds a `__setattr__` other than torch's own.
    private.override_method(module, "__setattr__", _assign)
    private.override_method(module, private.CONVERT_METHOD, _convert)
    private.override_method(module, private.LOAD_METHOD, _load)
    private.override_method(module, "train", _train)


def _assign(module: nn.Module, name: str, value: Any) -> None:
    setattr(module, name, value)


def _guard_wrapper(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    averaged, flattened = isinstance(parent, AveragedModel), name == private.FSDP_CHILD
    if child is None or not (averaged or flattened):
        return
    # The first FSDP has taken the parameters away by now, but not the guards of their owners.
    if any(private.LOAD_METHOD in vars(each) for each in child.modules()):
        if flattened:
            raise TypeError(f"a manifold parameter of {type(child).__name__} {_UNSHARDABLE}")
        private.override_method(parent, "update_parameters", _update_average)


def _update_average(averaged: AveragedModel, model: nn.Module) -> None:
    type(averaged).update_parameters(averaged, model)
    project_parameters(averaged)


def _own(module: nn.Module) -> dict[str, ManifoldParameter]:
    held = private.parameters_of(module).items()
    return {n: p for n, p in held if isinstance(p, ManifoldParameter)}


@contextmanager
def _keeping_manifolds(module: nn.Module) -> Iterator[None]:
    """Where torch replaces a manifold parameter by a plain one, give the new one its manifold."""
    manifolds = {name: each.manifold for name, each in _own(module).items()}
    try:
        yield
    finally:
        for name, manifold in manifolds.items():
            new: Any = private.parameters_of(module)[name]
            new.__class__, new.manifold = ManifoldParameter, manifold


def _convert(module: nn.Module, *args: Any, **options: Any) -> nn.Module:
    """Behind `to`, `double`, `to_empty` and the like."""
    before = {name: (each.is_meta, each.dtype) for name, each in _own(module).items()}
    with _keeping_manifolds(module):
        getattr(type(module), private.CONVERT_METHOD)(module, *args, **options)
    for name, each in _own(module).items():
        was_empty, dtype = before[name]
        if not each.is_meta and (was_empty or (dtype in _HALVES and each.dtype != dtype)):
            values = each.data.zero_() if was_empty else each.data
            values.copy_(each.manifold.projx(values))
    return module


def _load(module: nn.Module, state: dict[str, Any], prefix: str, *args: Any) -> None:
    """Behind `load_state_dict`, whose `state` is its own shallow copy."""
    for name, each in _own(module).items():
        value = state.get(prefix + name)
        if isinstance(value, Tensor) and value.shape == each.shape and not value.is_meta:
            each.manifold.validate(value, f"the saved {prefix}{name}")
            coarse = value.dtype in _HALVES and each.dtype != value.dtype
            state[prefix + name] = (each.manifold.projx(value) if coarse else value).detach()
    with _keeping_manifolds(module):
        getattr(type(module), private.LOAD_METHOD)(module, state, prefix, *args)


def _train(module: nn.Module, mode: bool = True) -> nn.Module:
    """Behind `eval`: the last chance to notice weights that were written to by hand."""
    for name, each in _own(module).items():
        if mode or each.is_meta:
            continue
        try:
            each.manifold.validate(each, allow_nan=True)
        except ValueError:
            raise ValueError(
                f"{type(module).__name__}.{name} has left {each.geometry}, as happens when weights "
                "are averaged or initialised by hand: call mn.optim.project_parameters(model) then"
            ) from None
    return type(module).train(module, mode)
