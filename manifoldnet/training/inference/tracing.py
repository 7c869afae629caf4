"""Take a user's trained module apart into the backbone and the head that a checkpoint describes."""

import inspect
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, fx, nn

from manifoldnet.manifolds import Manifold
from manifoldnet.nn import Head
from manifoldnet.training.inference.traced import OWNERS, PlainOutputs, Traced, is_known
from manifoldnet.training.specs import KNOWN_PACKAGES, Spec, describe, public_path

_FROM_THE_RUN = ("device", "dtype")
_KEPT_AS = {"loss": "kind"}  # a head's `loss` is a method


class Parts(NamedTuple):
    """The specs of a `backbone` and a `head`, their weights, and the manifold of any head."""

    backbone: Spec
    head: Spec
    state: dict[str, Tensor]
    manifold: Manifold | None


def take_apart(model: nn.Module) -> Parts:
    """By tracing it down to known layers or, failing that, down to the user's own classes."""
    try:
        return _parts(model, own_classes=False)
    except ValueError as error:
        try:
            return _parts(model, own_classes=True)
        except ValueError:
            raise error from None


def _parts(model: nn.Module, own_classes: bool) -> Parts:
    root = nn.Sequential(model)  # the tracer leaves constants on it
    try:
        *nodes, output = _Tracer(own_classes).trace(root).nodes
    except Exception as error:  # from the user's own code, when it is given no real tensor
        raise _cannot(f"its forward cannot be traced ({error})") from error
    last: Any = output.args[0]
    head: Any = None
    if not isinstance(last, fx.Node):
        raise _cannot("its forward gives more than one tensor")
    if last.op == "call_module" and isinstance(root.get_submodule(str(last.target)), Head):
        head, last = root.get_submodule(str(last.target)), last.args[0]
        nodes.remove(output.args[0])
    layers, tensors, steps = _steps(root, nodes)
    steps.append(["torch", "flatten", [{"step": nodes.index(last)}, 1], {}])
    state = {f"backbone.tensor{k}": tensor.detach() for k, tensor in enumerate(tensors)}
    state |= nn.ModuleList(layers).state_dict(prefix="backbone.layers.")
    facts = [
        {"shape": list(each.shape), "dtype": str(each.dtype)[6:], "learns": each.requires_grad}
        for each in tensors
    ]
    arguments = {"layers": list(map(_spec, layers)), "tensors": facts, "steps": steps}
    backbone = {"class_path": public_path(Traced), "init_args": arguments}
    if head is None:
        return Parts(backbone, {"class_path": public_path(PlainOutputs)}, state, None)
    spec = _spec(head, without=("in_features", "manifold"))
    return Parts(backbone, spec, state | head.state_dict(prefix="head."), head.manifold)


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def __init__(self, own_classes: bool) -> None:
        super().__init__()
        self.own_classes = own_classes

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if isinstance(m, Head):
            return True
        if isinstance(m, nn.Sequential) or any(isinstance(each, Head) for each in m.modules()):
            return False
        home = type(m).__module__
        if not home.startswith(KNOWN_PACKAGES) and not self.own_classes:
            return False
        return home.startswith("torch.nn") or all(hasattr(m, name) for name, _ in _arguments(m))


def _steps(root: nn.Module, nodes: list[fx.Node]) -> tuple[list[Any], list[Tensor], list[Any]]:
    def encoded(value: Any) -> Any:
        if isinstance(value, fx.Node):
            return {"step": nodes.index(value)}
        if isinstance(value, list | tuple):
            return list(map(encoded, value))
        if isinstance(value, slice):
            return {"slice": encoded([value.start, value.stop, value.step])}
        if value is not ... and not isinstance(value, int | float | str | None):
            raise _cannot(f"its forward uses {value!r}")
        return {"ellipsis": True} if value is ... else value

    found: dict[str, dict[Any, Any]] = {"layer": {}, "tensor": {}}
    steps = []
    for node in nodes[1:]:
        target: Any = node.target
        args, kwargs = node.args, node.kwargs
        if node.op in ("call_module", "get_attr"):
            kind = "layer" if node.op == "call_module" else "tensor"
            found[kind].setdefault(target, operator.attrgetter(target)(root))
            target = list(found[kind]).index(target)
        elif target is getattr:
            kind, target, args = "attribute", args[1], args[:1]
        elif target == "to" and set(kwargs) == {"memory_format"}:  # which changes no number
            kind, target, kwargs = "method", "contiguous", {}
        elif node.op == "call_method":
            kind = "method"
        else:
            name = target.__name__
            owners = (key for key, owner in OWNERS.items() if getattr(owner, name, None) is target)
            kind, target = next(owners, ""), name
        if not is_known(kind, target):
            raise _cannot(f"its forward uses {target}")
        steps.append([kind, target, encoded(args), {k: encoded(v) for k, v in kwargs.items()}])
    return list(found["layer"].values()), list(found["tensor"].values()), steps


def _arguments(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """The names and the defaults of its constructor's."""
    for name, each in list(inspect.signature(type(module).__init__).parameters.items())[1:]:
        if name not in _FROM_THE_RUN and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield name, each.default


def _spec(module: nn.Module, without: tuple[str, ...] = ()) -> Spec:
    """From the attributes that are named like arguments. The caller tests what comes of it."""
    if isinstance(module, nn.RNNBase):  # whose subclasses hand their arguments on
        names = [*nn.RNNBase.__constants__[1:]]
        arguments = {name: getattr(module, name) for name in names if getattr(module, name)}
        arguments["bias"] = module.bias
        return {"class_path": public_path(type(module)), "init_args": arguments}
    arguments = {}
    for name, default in _arguments(module):
        value = getattr(module, _KEPT_AS.get(name, name), default)
        if isinstance(default, bool) and not isinstance(value, bool):  # such as a bias
            value = value is not None
        elif isinstance(value, Tensor):  # the weights will fill it in
            value = value.tolist() if name == "gain" else default
        if name not in without:
            if value is inspect.Parameter.empty:
                raise _cannot(f"{type(module).__name__} does not keep its argument {name}")
            arguments[name] = describe(value)
    return {"class_path": public_path(type(module)), "init_args": arguments}


def _cannot(reason: str) -> ValueError:
    return ValueError(
        f"the model cannot be saved, as {reason}: put that part in a module of its own, in a file "
        "that can be imported, and keep each argument of its constructor as an attribute"
    )
