"""Pass the samples through a frozen backbone once, instead of in every epoch."""

from dataclasses import replace
from pathlib import Path

import torch
from lightning.pytorch.utilities.model_helpers import is_overridden

from manifoldnet.data import Samples
from manifoldnet.nn.backbones.vision import PublishedNetwork
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.errors import EVALUATION_BATCH
from manifoldnet.training.inference.checkpoint import read_checkpoint
from manifoldnet.training.inference.model import ManifoldModel, weight_of

_MOST_NUMBERS = 1 << 28  # 1 GB


@torch.no_grad()
def with_features(
    data: ManifoldData, model: ManifoldModel, device: torch.device, resume_file: Path | None
) -> ManifoldData | None:
    """`data` with features for inputs in training and validation; None if they could change."""
    network = getattr(model.backbone, "network", None) if model.scaling else model.backbone
    frozen = isinstance(network, PublishedNetwork) and network.frozen
    if not frozen or is_overridden("on_after_batch_transfer", data):
        return None
    parts, home = (data.training_samples, data.splits.val), weight_of(model).device
    if sum(map(len, parts)) * model.features(parts[1].inputs[:1]).numel() > _MOST_NUMBERS:
        return None

    def read(samples: Samples) -> Samples:
        batches = (
            samples.inputs[rows] for rows in torch.arange(len(samples)).split(EVALUATION_BATCH)
        )
        return replace(samples, inputs=torch.cat([model.features(each).cpu() for each in batches]))

    if resume_file:  # nothing was downloaded, and Lightning has yet to read it
        model.load_state_dict(read_checkpoint(resume_file)["state_dict"], strict=False)
    model.to(device)
    train, val = map(read, parts)
    model.to(home)
    twin = data.with_splits(data.splits._replace(train=train, val=val))
    twin.training_samples = train
    return twin
