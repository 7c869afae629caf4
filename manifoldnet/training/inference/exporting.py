"""Write a trained model as a `torch.export` program or an ONNX model, and check it."""

import contextlib
import copy
import io
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from manifoldnet._core.files import replacing, require_new
from manifoldnet._core.messages import names_own_arguments
from manifoldnet._core.torch_private import assert_metadata_op
from manifoldnet._ops.precision import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.named_product import target_names
from manifoldnet.training.inference.model import ManifoldModel, weight_of

SUFFIXES = (".pt2", ".onnx")
TOLERANCE = 1e-3
_ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


@names_own_arguments
def export(model: ManifoldModel, path: str | os.PathLike[str], overwrite: bool = False) -> float:
    """Export a model to ONNX or `torch.export`, for batches of any size.

    The file is first run on synthetic inputs. If it differs from the model by more than 1e-3, an
    error is raised and nothing is written.

    Args:
        model: What `mn.load` returned, on the CPU.
        path: A file that ends in .onnx or .pt2. ONNX needs the extra `export`.
        overwrite: Replace the file if it exists.

    Returns:
        The largest difference from the model, relative to the largest entry of a point.
    """
    path = Path(path)
    check_exportable(model, path, overwrite)
    inputs = _likely_inputs(model.eval())
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial, torch.no_grad(), _quiet():
        write = _write_onnx if path.suffix.lower() == ".onnx" else _write_program
        try:
            run = write(model, _as_given(model, inputs[:3]), partial)
            answers = [run(_as_given(model, batch)) for batch in (inputs[:1], inputs[1:])]
        except OSError:
            raise
        except Exception as error:  # the exporters and the runtime have many types of their own
            raise ValueError(
                f"cannot export to {path} ({_first_cause(error)}): use another format, head or "
                "backbone, or manifoldnet.load"
            ) from error
        expected, differences = _named(model.by_name(model.unchecked(inputs)), "y"), []
        radii = _named(model.radius(), "y") if model.calibration else {}
        for name, (manifold, offset) in _targets(model).items():
            written = torch.cat([_named(answer, "y")[name] for answer in answers])
            gap, difference = _mismatch(manifold, offset, written, expected[name])
            # Single precision cannot tell apart the targets of some models trained in double.
            rounded = written.element_size() < expected[name].element_size() and radii
            if not difference <= TOLERANCE or (rounded and gap > radii[name] / 10):
                raise ValueError(
                    f"the exported model is off by {difference:.2g}, so {path} was not written: "
                    "use the other format, or manifoldnet.load"
                )
            differences.append(difference)
    return max(differences)


def _named(values: Any, name: str) -> dict[str, Any]:
    return values if isinstance(values, dict) else {name: values}


def _as_given(model: ManifoldModel, inputs: Tensor) -> Any:
    """A batch as a caller would give it: of several inputs, a dict."""
    if not model.packing:
        return inputs.clone()
    parts = model.packing.unpack(inputs).items()
    return {name: part.clone(memory_format=torch.contiguous_format) for name, part in parts}


def _with_batch(inputs: Any, size: Any) -> list[Any]:
    return [{name: {0: size} for name in inputs} if isinstance(inputs, dict) else {0: size}]


def _targets(model: Any) -> dict[str, tuple[Manifold, Tensor]]:
    """The manifold of each output, and where the head's origin lies in it."""
    manifold, scaling = model.manifold, model.target_scaling
    offsets = model.by_name(scaling.offset if scaling else torch.zeros(manifold.shape))
    if not target_names(manifold):
        return {"y": (manifold, offsets)}
    return {name: (manifold.factors[k], offsets[name]) for k, name in enumerate(offsets)}


def _mismatch(
    manifold: Manifold, offset: Tensor, written: Tensor, expected: Tensor
) -> tuple[float, float]:
    """The largest difference, and the same relative to the size of the points."""
    gap = float((written - expected).abs().max())
    difference = gap and gap / float((expected - offset).abs().max())
    is_unitless = written.shape[1:] == manifold.shape and not manifold.translation_mask().any()
    if difference > TOLERANCE and is_unitless and manifold.contains(written, TOLERANCE).all():
        # Another frame of the same subspace is the same point.
        distance = float(manifold.dist(widen(written), widen(expected)).max())
        return min(gap, distance), min(difference, distance)
    return gap, difference


def check_exportable(model: ManifoldModel, path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path} names no format: end it in .onnx, or .pt2 for torch.export")
    if model.manifold.exp_iterates:
        raise ValueError(
            f"the maps of {model.manifold} iterate, which no export can hold: use manifoldnet "
            "predict, or manifoldnet.load"
        )
    require_new(path, overwrite)
    if path.suffix.lower() == ".onnx" and (obstacle := onnx_obstacle(model)):
        raise obstacle


def onnx_obstacle(model: ManifoldModel) -> Exception | None:
    """The error that says why `model` cannot be written as ONNX here, if there is one."""
    has_complex = any(manifold.is_complex for manifold, _ in _targets(model).values())
    if has_complex or (model.scaling and model.scaling.complex):
        return ValueError("ONNX has no complex arithmetic: export this model to a .pt2 file")
    if missing := [name for name in _ONNX_PACKAGES if find_spec(name) is None]:
        return ModuleNotFoundError(
            f"ONNX export needs further packages: pip install {' '.join(missing)}"
        )
    return None


def _write_program(model: ManifoldModel, inputs: Any, path: Path) -> Callable[[Any], Any]:
    shapes = _with_batch(inputs, torch.export.Dim.DYNAMIC)
    program = torch.export.export(model, (inputs,), dynamic_shapes=shapes)
    for node in list(program.graph.nodes):
        node.meta.pop("stack_trace", None)  # it holds the paths of this computer
        if node.target is assert_metadata_op:
            program.graph.erase_node(node)  # it would refuse inputs of another dtype
    program.graph_module.recompile()
    buffer = io.BytesIO()  # Python's own write reports a full disk as an OSError
    torch.export.save(program, buffer, extra_files=_metadata(model))
    path.write_bytes(buffer.getbuffer())
    return torch.export.load(path).module()


def _write_onnx(model: ManifoldModel, inputs: Any, path: Path) -> Callable[[Any], Any]:
    import onnxruntime

    if weight_of(model).dtype != torch.float32:  # ONNX Runtime lacks many operations in others
        model = copy.deepcopy(model).float()
    program = torch.onnx.export(
        model,
        (inputs, {}),  # a dict in the last place is taken for keyword arguments
        dynamo=True,
        input_names=list(_named(inputs, "x")),
        output_names=(outputs := list(_targets(model))),
        dynamic_shapes=_with_batch(inputs, "batch"),
        optimize=False,  # it takes small constants for zero, and the runtime optimises anyway
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this computer
    program.model.metadata_props.update(_metadata(model))
    path.write_bytes(program.model_proto.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def run(batch: Any) -> dict[str, Tensor]:
        found = session.run(outputs, {name: x.numpy() for name, x in _named(batch, "x").items()})
        return dict(zip(outputs, map(torch.from_numpy, found), strict=True))

    return run


def _metadata(model: ManifoldModel) -> dict[str, str]:
    facts: dict[str, Any] = {"manifold": repr(model.manifold), "classes": model.classes}
    if model.calibration:
        facts |= {"radius": model.radius(), "coverage": model.calibration.promised()}
    if known := model.input_range:
        facts["input_range"] = {"low": known.low.tolist(), "high": known.high.tolist()}
    if len(model.columns or ()) > 1:
        facts["columns"] = model.columns
    return {"manifoldnet": json.dumps(facts)}


def _likely_inputs(model: ManifoldModel) -> Tensor:
    """Like those of training, and in single precision unless that would lose them."""
    if model.scaling:
        return model.scaling.examples(16)
    return torch.rand(16, *model.input_shape, generator=torch.Generator().manual_seed(0))


def _first_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:300]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters talk about their own insides; the result is checked instead."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
