"""Any of torchvision's classification networks as a backbone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SIDES = {"maxvit_t": 224}  # of networks that take one size and do not say which


class Torchvision(nn.Module):
    """The network `name` without its last layer. A grey image is given to it in three channels.

    Args:
        name: One of `torchvision.models.list_models(torchvision.models)`.
        weights: The name of published weights to start from, such as DEFAULT. They are fetched
            by `load_pretrained`, which `manifoldnet fit` calls; a saved run needs no download.
            The network then takes pixels from 0 to 1, and normalises them as those weights expect.
        size: Resize images to this side first. A network that takes one size only, such as a
            vision transformer, gets that size by default.
        antialias: Average when shrinking an image, as the published weights' own resizing does.
    """

    def __init__(
        self,
        name: str = "resnet18",
        weights: str | None = None,
        size: int | None = None,
        antialias: bool = True,
    ) -> None:
        from torchvision import models  # slow to import

        super().__init__()
        if name not in models.list_models(models):
            raise ValueError(
                f"torchvision has no classification model {name}: use one of "
                + ", ".join(models.list_models(models))
            )
        known = models.get_model_weights(name).__members__
        if weights is not None and weights not in known:
            raise ValueError(f"{name} has no weights {weights}: use one of {', '.join(known)}")
        self.name, self.weights, self.antialias = name, known.get(weights), antialias
        preset = self.weights.transforms() if self.weights else None
        options: dict[str, Any] = {}
        if name in ("googlenet", "inception_v3"):
            options = {"aux_logits": False, "init_weights": True, "transform_input": bool(preset)}
        elif name.startswith("vit_") and preset:
            options = {"image_size": preset.crop_size[0]}
        self.network = models.get_model(name, weights=None, **options)
        self.size = size or getattr(self.network, "image_size", None) or _SIDES.get(name)
        self.mode = "bicubic" if preset and preset.interpolation.value == "bicubic" else "bilinear"
        self.levels = (preset.mean, preset.std) if preset else None
        dense = [key for key, part in self.network.named_modules() if isinstance(part, nn.Linear)]
        if dense:
            self.network.set_submodule(dense[-1], nn.Identity())

    def load_pretrained(self) -> None:
        """Fetch and load the published `weights`, if any were named."""
        from torchvision import models

        if self.weights is not None:
            # The builder would unpickle whatever the file holds, so it is first read safely.
            self.weights.get_state_dict(check_hash=True, weights_only=True)
            # Each builder knows the quirks of its own files, such as DenseNet's old names.
            with torch.random.fork_rng(devices=[]):
                published = models.get_model(self.name, weights=self.weights).state_dict()
            if missing := self.network.load_state_dict(published, strict=False).missing_keys:
                raise ValueError(f"{self.weights} lacks {missing[0]}: train without weights")

    def forward(self, images: Tensor) -> Tensor:
        """Images (N, 1 or 3, H, W) to features (N, F)."""
        if self.size:
            # Enlarging bilinearly needs no filter, and ONNX has none that matches.
            smooth = max(images.shape[2:]) > self.size or self.mode == "bicubic"
            wide = images.to(torch.promote_types(images.dtype, torch.float32))
            sides, antialias = (self.size, self.size), self.antialias and smooth
            images = F.interpolate(wide, sides, mode=self.mode, antialias=antialias).to(images)
        images = images.expand(-1, 3, -1, -1)
        if self.levels:
            mean, deviation = images.new_tensor(self.levels)[..., None, None]
            images = (images - mean) / deviation
        return self.network(images)
