"""Adam and SGD for models that mix manifold parameters with plain ones.

Plain parameters take torch's own step, so they move exactly and as fast as they would there.
The step of a manifold parameter costs mostly the calls of small operations, so parameters that are
alike take it together. States have the names of torch's, which are also geoopt's.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from manifoldnet._core.blocks import block_length
from manifoldnet._core.torch_private import (
    UnscaledBeforeStep,
    copy_each_,
    never_compiled,
    without_hooks,
)
from manifoldnet.linalg import full_precision
from manifoldnet.optim.adapter import GeooptManifold
from manifoldnet.optim.parameters import is_curved, is_riemannian
from manifoldnet.optim.steps import Steps, steps_on

Group = dict[str, Any]
State = dict[str, Any]

_UNSUPPORTED = ("capturable", "differentiable")
_HELD = 16  # numbers that a step holds for each entry of a parameter


class _Mixed(UnscaledBeforeStep, Optimizer):
    """Moves manifold parameters by `_moved`, and the others by the step of `_plain`."""

    riemannian = True
    _plain: type[Optimizer]

    def add_param_group(self, param_group: Group) -> None:
        for name in _UNSUPPORTED:
            if self.defaults.get(name):
                raise TypeError(f"{type(self).__name__} cannot be {name}: leave that option out")
        super().add_param_group(param_group)

    @never_compiled  # Dynamo takes an optimiser's manifold parameters for plain ones
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        groups, plain = self.param_groups, []
        stacks: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
        for number, group in enumerate(groups):
            flat = []
            for each in group["params"]:
                if each.grad is None:
                    continue
                if not is_curved(each):
                    flat.append(each)
                elif each.grad.is_sparse and (manifold := _row_manifold(each)):
                    self._step_rows(each, manifold, group)
                else:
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
                without_hooks(self._plain.step)(self)  # this step has run them
            finally:
                self.param_groups = groups
        return loss

    @torch.no_grad()
    def _step_together(self, points: list[Any], group: Group) -> None:
        def stacked(parts: list[Tensor]) -> Tensor:
            return torch.stack(parts) if len(points) > 1 else parts[0]

        def apart(stack: Tensor) -> list[Tensor]:
            return list(stack.unbind()) if len(points) > 1 else [stack]

        states = [self.state[each] for each in points]
        old = {
            name: int(value) if name == "step" else stacked([each[name] for each in states])
            for name, value in states[0].items()
        }
        gradient = stacked([each.grad.to_dense() for each in points])
        x, new = self._step(points[0].manifold, stacked(points), gradient, old, group)
        copy_each_(points, apart(x))
        for name, value in new.items():
            if name == "step":
                for each in states:
                    each[name] = value
            elif name in old:
                copy_each_([each[name] for each in states], apart(value))
            else:
                for each, part in zip(states, apart(value), strict=True):
                    each[name] = part.clone()

    @torch.no_grad()
    def _step_rows(self, table: Any, manifold: Any, group: Group) -> None:
        """As in `SparseAdam`, rows without a gradient keep their places and their states."""
        gradient, state = table.grad.coalesce(), self.state[table]
        rows = gradient.indices()[0]
        old = {name: int(value) if name == "step" else value[rows] for name, value in state.items()}
        x, new = self._step(manifold, table[rows], gradient.values(), old, group)
        table.index_copy_(0, rows, x.to(table.dtype))
        for name, value in new.items():
            if name == "step":
                state[name] = value
                continue
            if name not in state:
                state[name] = value.new_zeros(len(table), *value.shape[1:])
            state[name].index_copy_(0, rows, value.to(state[name].dtype))

    def _step(
        self, manifold: Any, x: Tensor, gradient: Tensor, state: State, group: Group
    ) -> tuple[Tensor, State]:
        with full_precision(x):
            gradient = -gradient if group["maximize"] else gradient
            return self._moved(steps_on(manifold, x), x, gradient, state, group)

    @staticmethod
    def _moved(
        steps: Steps, x: Tensor, ambient: Tensor, state: State, group: Group
    ) -> tuple[Tensor, State]:
        """The next point and state, from the ambient gradient. The first state is empty."""
        raise NotImplementedError


def _row_manifold(table: Any) -> Any:
    """The manifold of each row of a table with a sparse gradient; None if rows depend on others."""
    manifold = table.manifold
    if table.grad.sparse_dim() != 1:
        return None
    if manifold.ndim < table.ndim:
        return manifold
    if isinstance(manifold, GeooptManifold) and manifold.stored_shape is None:
        factors = manifold.geometry.split_factors(table)
        if len(factors) == 1 and factors[0][0].shape == table.shape[1:]:
            return GeooptManifold(factors[0][0])
    return None


def _kind(point: Any, state: State) -> tuple[Any, ...]:
    """Equal for parameters that can be stacked."""
    manifold = point.manifold
    if isinstance(manifold, GeooptManifold):
        layout = manifold.stored_shape, manifold.transposed
        manifold = manifold.fingerprint or id(manifold.geometry), layout
    return manifold, point.shape, point.dtype, point.device, int(state.get("step", 0)), *state


class RiemannianAdam(_Mixed, Adam):
    """`torch.optim.Adam` for models with manifold parameters, plain parameters, or both.

    It takes Adam's arguments, except `capturable` and `differentiable`. Plain parameters take
    torch's own step, which may be `fused`. `weight_decay` acts on them only, and
    `decoupled_weight_decay=True` gives AdamW.

    A manifold parameter has one second moment for each point, or for each factor of a `Power`. So a
    step moves each point a distance of about `lr` (Bécigneul and Ganea, 2019). Momentum is moved by
    the manifold's `carry_momentum`. That is parallel transport on SPD matrices and on your own
    manifold if it defines `inner`, and elsewhere the cheaper projection onto the new tangent space.
    Each factor of a product follows its own rule.

    Parameters of one group, manifold and shape are stepped together. Two manifolds of your own
    count as the same only if they are the same object. With a sparse gradient, only the rows that
    have a gradient move or update their moments, as in `SparseAdam`.

    On `Stiefel` and `SO`, a point of 2,048 entries or more steps by matrix products alone. The step
    Y = X + V is mapped to its polar factor Y (I + E)^(-1/2), with E = YᵀY - I, by as many terms of
    the binomial series as E needs. A short step takes three or four products, and a step longer
    than 100 is cut to that length. Momentum is projected only before a step longer than 0.7, as the
    polar factor ignores its normal part to first order.

    Examples:
        >>> w = mn.optim.parameter(mn.Sphere(2), torch.tensor([1.0, 0.0]))
        >>> w[1].backward()
        >>> mn.optim.RiemannianAdam([w], lr=0.01).step()
        >>> w.detach().round(decimals=3)  # a step of length lr along the circle
        tensor([ 1.0000, -0.0100])
    """

    _plain = Adam

    @staticmethod
    def _moved(
        steps: Steps, x: Tensor, ambient: Tensor, state: State, group: Group
    ) -> tuple[Tensor, State]:
        (first, second), step = group["betas"], state.get("step", 0) + 1
        gradient, square = steps.measured_gradient(x, ambient)
        square = (1 - second) * square
        if state:
            mean = state["exp_avg"].to(gradient.dtype).lerp_(gradient, 1 - first)
            square = square.add(state["exp_avg_sq"], alpha=second)
        else:
            mean = (1 - first) * gradient
        new = {"step": step, "exp_avg_sq": square}
        if group["amsgrad"]:
            square = new["max_exp_avg_sq"] = square.maximum(state.get("max_exp_avg_sq", square))
        size = square.div(1 - second**step).sqrt_().add_(group["eps"])
        rate = -group["lr"] / (1 - first**step) / size
        x, new["exp_avg"] = steps.move_with(x, mean, rate, mean)
        return x, new


class RiemannianSGD(_Mixed, SGD):
    """`torch.optim.SGD` for models with manifold parameters, plain parameters, or both.

    It takes SGD's arguments, except `differentiable`. `weight_decay` acts on plain parameters only.
    Momentum, sparse gradients and large orthogonal weights are handled as in `RiemannianAdam`.
    """

    _plain = SGD

    @staticmethod
    def _moved(
        steps: Steps, x: Tensor, ambient: Tensor, state: State, group: Group
    ) -> tuple[Tensor, State]:
        momentum = group["momentum"]
        buffer = gradient = steps.gradient(x, ambient)
        if not momentum:
            return steps.move(x, gradient, -group["lr"]), {}
        if state:
            buffer = (momentum * state["momentum_buffer"]).add(buffer, alpha=1 - group["dampening"])
        direction = gradient.add(buffer, alpha=momentum) if group["nesterov"] else buffer
        x, buffer = steps.move_with(x, direction, -group["lr"], buffer)
        return x, {"momentum_buffer": buffer}


_COUNTERPARTS: dict[type, Callable[..., Optimizer]] = {
    Adam: RiemannianAdam,
    AdamW: RiemannianAdam,
    SGD: RiemannianSGD,
}


def riemannian(optimizer: Optimizer) -> Optimizer:
    """Convert an optimiser to its Riemannian form, if it holds a trainable manifold parameter.

    Args:
        optimizer: An Adam, AdamW or SGD that has taken no step.

    Returns:
        A `RiemannianAdam` or `RiemannianSGD` with the same groups and settings, or `optimizer`
        itself if it already suits its parameters.

    Examples:
        >>> adamw = torch.optim.AdamW(mn.nn.ManifoldLinear(8, 3).parameters())
        >>> type(mn.optim.riemannian(adamw)).__name__
        'RiemannianAdam'
    """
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
    settings = {k: v for k, v in optimizer.defaults.items() if k not in _UNSUPPORTED}
    return _COUNTERPARTS[type(optimizer)]([dict(group) for group in groups], **settings)
