"""A model that was trained elsewhere, calibrated, scored and saved as a run."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from manifoldnet._core.files import require_empty
from manifoldnet._core.messages import naming_settings
from manifoldnet._core.state import evaluating
from manifoldnet.data.formats.reading import warn_of_data
from manifoldnet.data.splits import TEST, TRAIN, VALIDATION
from manifoldnet.manifolds import Manifold
from manifoldnet.nn import ClassHead
from manifoldnet.training.array_runs import NOT_EMPTY, argument_name, plan_on_arrays, write_run
from manifoldnet.training.candidates import OWN
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.datamodules.in_memory import InMemory, as_array
from manifoldnet.training.datamodules.seen import Seen
from manifoldnet.training.errors import EVALUATION_BATCH
from manifoldnet.training.inference.checkpoint import HEADER, restore_model
from manifoldnet.training.inference.model import ManifoldModel, as_inputs, weight_of
from manifoldnet.training.inference.tracing import take_apart
from manifoldnet.training.modules.regressor import ManifoldRegressor
from manifoldnet.training.runs import Result
from manifoldnet.training.selection.evaluation import evaluate
from manifoldnet.training.selection.fitted import Fitted
from manifoldnet.training.selection.fitting import describe_run
from manifoldnet.training.selection.isolation import isolated

_COMPARED = 16


@naming_settings(argument_name)
@isolated()
def save_run(
    model: nn.Module,
    folder: str | os.PathLike[str],
    train: Any,
    held_out: Any,
    *,
    manifold: str | Manifold | None = None,
    **settings: Any,
) -> Result:
    """Calibrate and score a model that you trained yourself, and write it as a run.

    The model is left as it is. Its `forward` is traced, so the run opens without your code.

    Args:
        model: A `ManifoldRegressor`, or any module or LightningModule from inputs to points.
        folder: A new or empty folder. It also gets the samples, as data.npz.
        train: The samples that it learnt from: `(x, y)`, `(x, y, groups)`, a Dataset or a
            DataLoader that neither augments nor drops samples. The baselines learn from them too.
        held_out: Likewise, samples that had no part in its training. Half of them set the radii,
            and the other half are the test split.
        manifold: The targets' manifold, if the model does not end in a head of `manifoldnet.nn`.
        **settings: How to read the targets, as for `ManifoldEstimator`: `quaternion="xyzw"`.

    Returns:
        The result, whose `metrics()` are those of metrics.json.
    """
    require_empty(Path(folder), NOT_EMPTY)
    if isinstance(model, ManifoldRegressor):
        model = nn.Sequential(model.backbone, model.head)
    with evaluating(model):
        parts = take_apart(model)
    if any(isinstance(each, ClassHead) for each in model.modules()):
        manifold = manifold or "classes"
    if not (manifold := manifold or parts.manifold):
        raise ValueError("the model does not end in a head: name the targets' manifold=")
    learnt, others = _arrays(train, "train"), _arrays(held_out, "held_out")
    if [each.shape[1:] for each in learnt] != [each.shape[1:] for each in others]:
        raise ValueError("train and held_out differ in their shapes or groups: give them alike")
    x, y, *groups = map(np.concatenate, zip(learnt, others, strict=True))
    config, data, given = plan_on_arrays(
        x, y, groups[0] if groups else None, {"manifold": manifold, **settings}
    )
    assert isinstance(data, InMemory)
    data = data.with_sides(_sides(data, len(learnt[0])))
    double = weight_of(model).dtype == torch.float64
    config |= {"candidates": [OWN], "candidate_settings": {}, "refit": False}
    config["model"] |= {"scaling": None, "backbone": parts.backbone, "head": parts.head}
    config["model"]["loss"], config["trainer"]["precision"] = None, "64-true" if double else None
    header: dict[str, Any] = describe_run(config, data) | {"history": []}
    header["architecture"] |= {"scaling": None, "target_scaling": False}
    state = {"head.like": weight_of(model).new_empty(0)} if parts.manifold is None else {}
    state = {key: value.to("cpu", copy=True) for key, value in (state | parts.state).items()}
    fitted = Fitted(_same_as(model, {HEADER: header, "state_dict": state}, data), data, header)
    fitted.calibrate()
    checkpoint = fitted.checkpoint() | {"seen": dict(vars(Seen().including(data)))}
    result = Result(evaluate(fitted.model, data), checkpoint[HEADER])
    write_run(folder, config, checkpoint, result, given)
    return result


def _arrays(samples: Any, name: str) -> list[np.ndarray]:
    """Inputs, targets and any groups."""
    if isinstance(samples, Dataset):
        samples = DataLoader(samples, EVALUATION_BATCH)
    batches = list(samples) if isinstance(samples, DataLoader) else [samples]
    if not batches or not isinstance(batches[0], tuple | list) or len(batches[0]) not in (2, 3):
        raise ValueError(f"{name} must be (x, y) or (x, y, groups), or a loader of such batches")
    columns = zip(*batches, strict=True)
    arrays = [np.concatenate([as_array(each, name) for each in column]) for column in columns]
    if len(set(map(len, arrays))) > 1:
        raise ValueError(f"the arrays of {name} differ in length: give each a row for each sample")
    return arrays


def _sides(data: InMemory, learnt: int) -> Tensor:
    """For data whose first `learnt` rows were trained on. The others are halved, unit by unit."""
    samples, trained = data.all_samples(), data.checked.rows < learnt
    assert samples is not None
    units = samples.unit_index
    fresh = ~torch.isin(units, units[trained])
    distinct, index = units[fresh].unique(return_inverse=True)
    if len(distinct) < 2:
        raise ValueError(
            "held_out has under two samples or groups that train lacks: give some that the model "
            "has not seen"
        )
    if shared := int((~fresh & ~trained).sum()):
        warn_of_data(
            f"{shared:,} samples of held_out share a group or an input with train, and count as "
            "training samples"
        )
    order = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(data.seed))
    sides = torch.full([len(samples)], TRAIN)
    sides[fresh] = torch.tensor([TEST, VALIDATION])[order % 2][index]
    return sides


@torch.no_grad()
def _same_as(model: nn.Module, checkpoint: dict[str, Any], data: ManifoldData) -> ManifoldModel:
    """The model as it will be loaded, once it is seen to give the same answers."""
    try:
        loaded = restore_model(checkpoint, "the copy")
    except ValueError as error:
        raise ValueError(f"the model cannot be saved: {error.__cause__ or error}") from error
    inputs = data.splits.test.inputs[:_COMPARED]
    with evaluating(model):
        own = model(as_inputs(inputs, model)).cpu()
    features = loaded.features(inputs)
    copied = features if "head.like" in checkpoint["state_dict"] else loaded.points(features)
    # A GPU multiplies with fewer digits.
    if not (own.reshape(copied.shape) - copied).abs().max() <= 1e-2 * copied.abs().max():
        raise ValueError(
            "the model cannot be saved, as a copy of it gives other answers: keep hooks and "
            "random numbers out of its forward, and change no layer's settings after it is made"
        )
    return loaded
