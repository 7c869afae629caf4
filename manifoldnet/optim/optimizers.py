"""Adam and SGD for models that mix manifold parameters with plain ones.

Plain parameters take torch's own step, so they move exactly and as fast as they would there.
Manifold parameters take geoopt's, on inputs arranged so that it does what torch's options say.
Its cost is mostly that of calling small operations, so parameters that are alike take one step.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from manifoldnet.blocks import block_length
from manifoldnet.optim.adapter import GeooptManifold, geoopt
from manifoldnet.optim.parameters import is_curved, is_riemannian

Group = dict[str, Any]

_HELD = 16  # numbers that a step holds for each entry of a parameter


class _Mixed(Optimizer):
    """Divides each step between the two optimisers."""

    riemannian = True
    _plain: type[Optimizer]
    _curved: type[Optimizer]

    @torch._disable_dynamo  # which takes an optimiser's manifold parameters for plain ones
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        groups, plain = self.param_groups, []
        stacks: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
        with torch.no_grad():
            for number, group in enumerate(groups):
                flat = []
                for each in group["params"]:
                    if each.grad is None:
                        continue
                    if not is_curved(each):
                        flat.append(each)
                    elif each.grad.is_sparse:
                        raise RuntimeError(
                            f"a parameter on {each.manifold} has a sparse gradient: "
                            "make it dense, as with sparse=False"
                        )
                    else:
                        self._prepare(each, group)
                        stacks[number, *_kind(each, self.state[each])].append(each)
                if flat:
                    plain.append(group | {"params": flat})
            for (number, *_), points in stacks.items():
                length = block_length(points[0], points[0].numel(), _HELD)
                for first in range(0, len(points), length):
                    self._step_together(points[first : first + length], groups[number])
        if plain:
            try:
                self.param_groups = plain
                _without_hooks(self._plain.step)(self)
            finally:
                self.param_groups = groups
        return loss

    def _step_together(self, points: list[Any], group: Group) -> None:
        """One step for all of `points`, on a stack of them."""
        first, states = points[0], [self.state[each] for each in points]
        if len(points) == 1:
            return self._geoopt_step(first.manifold, first, first.grad, states[0], group)
        names = [name for name in states[0] if name != "step"]
        parts = [points, *([each[name] for each in states] for name in names)]
        stacks = [torch.stack(part) for part in parts]
        state = states[0] | dict(zip(names, stacks[1:], strict=True))
        gradient = torch.stack([each.grad for each in points])
        self._geoopt_step(first.manifold, stacks[0], gradient, state, group)
        for part, stack in zip(parts, stacks, strict=True):
            torch._foreach_copy_(part, stack.unbind())
        if "step" in state:
            for each in states:
                each["step"] = state["step"]

    def _geoopt_step(
        self, manifold: Any, values: Tensor, gradient: Tensor, state: Group, group: Group
    ) -> None:
        """Move `values` and `state` in place."""
        point: Any = Tensor._make_subclass(geoopt.ManifoldParameter, values)
        point.manifold = manifold
        if gradient.dtype != values.dtype:
            point.grad_dtype = gradient.dtype
        if group["maximize"]:  # which geoopt ignores
            point.grad = -gradient
        else:  # it adds the weight decay to the gradient in place, and Nesterov's momentum
            point.grad = gradient.clone() if group.get("nesterov") else gradient.contiguous()
        # Shrinking toward zero means nothing on a manifold, and retractions shed drift.
        group = group | {"params": [point], "weight_decay": 0, "stabilize": None}
        optimizer = SimpleNamespace(param_groups=[group], state={point: state})
        _without_hooks(self._curved.step)(optimizer)

    def _prepare(self, point: Any, group: Group) -> None:
        """Set the state that geoopt's step will find."""
        raise NotImplementedError


def _kind(point: Any, state: Group) -> tuple[Any, ...]:
    """Equal for parameters that can be stacked."""
    manifold = point.manifold
    if isinstance(manifold, GeooptManifold):
        manifold = manifold.name if manifold.is_named_fully else id(manifold.geometry)
    return manifold, point.shape, point.dtype, point.device, state.get("step"), *state


class RiemannianAdam(_Mixed, Adam):
    """`torch.optim.Adam`, with manifold parameters moved along their manifolds.

    Such a parameter has one second moment for each point, so a step moves each point a distance of
    about `lr` (Bécigneul and Ganea, 2019). `weight_decay` acts on plain parameters only; with
    `decoupled_weight_decay` it is that of AdamW.
    """

    _plain, _curved = Adam, geoopt.optim.RiemannianAdam

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
            foreach=foreach,
            fused=fused,
        )
        self._step_supports_amp_scaling = False  # so a GradScaler unscales for geoopt too

    def _prepare(self, point: Any, group: Group) -> None:
        state = self.state[point]
        if not state:
            zero = torch.zeros_like(point)
            square = point.manifold.component_inner(point, zero).zero_()
            state.update(step=0, exp_avg=zero, exp_avg_sq=square)
            if group["amsgrad"]:
                state["max_exp_avg_sq"] = square.clone()
        state["step"] = int(state["step"])  # loading makes it a tensor, which rounds differently


class RiemannianSGD(_Mixed, SGD):
    """`torch.optim.SGD`, with manifold parameters moved along their manifolds.

    Momentum is carried from point to point. `weight_decay` acts on plain parameters only.
    """

    _plain, _curved = SGD, geoopt.optim.RiemannianSGD

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            momentum,
            dampening,
            weight_decay,
            nesterov,
            maximize=maximize,
            foreach=foreach,
            fused=fused,
        )
        self._step_supports_amp_scaling = False

    def _prepare(self, point: Any, group: Group) -> None:
        state = self.state[point]
        if group["momentum"] and "momentum_buffer" not in state:
            # geoopt's update of this leaves exactly the gradient, which is torch's first buffer.
            share = group["dampening"] / group["momentum"] * (-1 if group["maximize"] else 1)
            state["momentum_buffer"] = share * point.manifold.egrad2rgrad(point, point.grad)


_COUNTERPARTS: dict[type, type[_Mixed]] = {
    Adam: RiemannianAdam,
    AdamW: RiemannianAdam,
    SGD: RiemannianSGD,
}


def riemannian(optimizer: Optimizer) -> Optimizer:
    """`optimizer` if it suits its parameters; else its Riemannian form, with the same settings."""
    groups = optimizer.param_groups
    curved = [p for group in groups for p in group["params"] if is_curved(p) and p.requires_grad]
    if not curved or is_riemannian(optimizer):
        return optimizer
    if type(optimizer) not in _COUNTERPARTS:
        raise ValueError(
            f"{type(optimizer).__name__} has no Riemannian form, and the model has a parameter on "
            f"{curved[0].manifold}: use Adam, AdamW or SGD"
        )
    if optimizer.state:
        raise ValueError("the optimizer has taken steps, whose state would be lost: pass a new one")
    counterpart = _COUNTERPARTS[type(optimizer)]
    known = inspect.signature(counterpart).parameters
    settings = {name: value for name, value in optimizer.defaults.items() if name in known}
    return counterpart([dict(group) for group in groups], **settings)


def _without_hooks(step: Any) -> Any:
    """torch wraps the `step` of each class that it has seen, to run hooks. Ours has run them."""
    return step.__wrapped__ if getattr(step, "hooked", False) else step
