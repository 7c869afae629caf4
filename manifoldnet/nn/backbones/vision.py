"""The image networks of torchvision and timm as backbones, with or without published weights."""

import difflib
import math
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.dtypes import at_least_single

_SIDES = {"maxvit_t": 224}  # of networks that take one size and do not say which


class PublishedNetwork(nn.Module):
    """A `network` from another library, behind the resizing and normalisation that it expects.

    Making one fetches nothing, so neither does opening a checkpoint. Only `load_pretrained` does.
    """

    network: nn.Module
    size: tuple[int, ...] | None
    mode = "bilinear"
    antialias = True
    levels: tuple[Sequence[float], Sequence[float]] | None = None
    """The mean and deviation of each channel, of pixels from 0 to 1."""

    def __init__(self, pretrained: bool, frozen: bool, lr_factor: float) -> None:
        super().__init__()
        if not 0 < lr_factor < torch.inf:
            raise ValueError(f"lr_factor is {lr_factor}: give a positive one, or frozen=True")
        self.pretrained, self.frozen = pretrained, frozen
        self.lr_factor = lr_factor if pretrained and not frozen else 1.0

    def _adopt(self, network: nn.Module) -> None:
        self.network = network.requires_grad_(False).eval() if self.frozen else network

    def train(self, mode: bool = True) -> Self:
        """A frozen network also keeps the statistics of its batch normalisation."""
        super().train(mode)
        self.network.train(mode and not self.frozen)
        return self

    def load_pretrained(self) -> None:
        """Fetch and load the published weights, if any were asked for."""
        if self.pretrained:
            with torch.random.fork_rng(devices=[]):
                published = self._published()
            if missing := self.network.load_state_dict(published, strict=False).missing_keys:
                raise ValueError(f"the published weights lack {missing[0]}: train without them")

    def _published(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        """From `images` (N, 1 or 3, H, W) to features (N, F)."""
        if self.training:
            return self._features(images)
        # Many small images, once enlarged, would fill the memory.
        return in_blocks(self._features, 3 * math.prod(self.size or images.shape[2:]), images)

    def _features(self, images: Tensor) -> Tensor:
        if self.size:
            # Enlarging bilinearly needs no filter, and ONNX has none that matches.
            smooth = max(images.shape[2:]) > min(self.size) or self.mode == "bicubic"
            wide = at_least_single(images)
            antialias = self.antialias and smooth
            images = F.interpolate(wide, self.size, mode=self.mode, antialias=antialias).to(images)
        images = images.expand(-1, 3, -1, -1)
        if self.levels:
            mean, deviation = images.new_tensor(self.levels)[..., None, None]
            images = (images - mean) / deviation
        return self.network(images)


class Torchvision(PublishedNetwork):
    """A torchvision classifier without its last layer: images (N, 1 or 3, H, W) to (N, F).

    Args:
        name: One of `torchvision.models.list_models(torchvision.models)`.
        weights: The name of pretrained weights, such as DEFAULT. The method `load_pretrained`
            downloads them. `manifoldnet fit` calls it, and a saved run needs no download. The
            network then takes pixels from 0 to 1, and normalises them as the weights expect.
        size: Resize images to this height and width first. A network that takes only one size, such
            as a vision transformer, gets that size by default.
        antialias: Average when shrinking an image, as the weights' own preprocessing does.
        frozen: Keep the network fixed, and train only the head.
        lr_factor: The learning rate of pretrained weights in `fit`, as a multiple of the head's.
    """

    def __init__(
        self,
        name: str = "resnet18",
        weights: str | None = None,
        size: int | None = None,
        antialias: bool = True,
        frozen: bool = False,
        lr_factor: float = 0.1,
    ) -> None:
        from torchvision import models  # slow to import

        super().__init__(weights is not None, frozen, lr_factor)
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
        network = models.get_model(name, weights=None, **options)
        size = size or getattr(network, "image_size", None) or _SIDES.get(name)
        self.size = (size, size) if size else None
        self.mode = "bicubic" if preset and preset.interpolation.value == "bicubic" else "bilinear"
        self.levels = (preset.mean, preset.std) if preset else None
        dense = [key for key, part in network.named_modules() if isinstance(part, nn.Linear)]
        if dense:
            network.set_submodule(dense[-1], nn.Identity())
        self._adopt(network)

    def _published(self) -> dict[str, Tensor]:
        from torchvision import models

        # The builder would unpickle whatever the file holds, so it is first read safely.
        self.weights.get_state_dict(check_hash=True, weights_only=True)
        # Each builder knows the quirks of its own files, such as DenseNet's old names.
        return models.get_model(self.name, weights=self.weights).state_dict()


class Timm(PublishedNetwork):
    """A timm network without its classifier: images (N, 1 or 3, H, W) to features (N, F).

    Args:
        name: A name from `timm.list_pretrained()` or `timm.list_models()`, with or without Hugging
            Face's prefix `timm/`.
        pretrained: Start from the pretrained weights. The method `load_pretrained` downloads them.
            `manifoldnet fit` calls it, and a saved run needs no download. The network then takes
            pixels from 0 to 1, and normalises them as the weights expect.
        size: Resize images to this height and width first; by default to the size of pretraining.
        frozen: Keep the network fixed, and train only the head.
        lr_factor: The learning rate of pretrained weights in `fit`, as a multiple of the head's.
        file: Read the pretrained weights from this file, and download nothing.
    """

    def __init__(
        self,
        name: str = "resnet18.a1_in1k",
        pretrained: bool = True,
        size: int | None = None,
        frozen: bool = False,
        lr_factor: float = 0.1,
        file: str | None = None,
    ) -> None:
        try:
            import timm
        except ImportError as error:
            raise ValueError("Timm needs timm: run pip install '.[timm]' in a clone") from error

        super().__init__(pretrained, frozen, lr_factor)
        self.name, self.file = name.removeprefix("timm/"), file
        # timm would fetch the description of a name such as hf-hub:..., even without its weights.
        known = {*timm.list_pretrained(), *timm.list_models()}
        if self.name not in known:
            likely = difflib.get_close_matches(self.name, known)
            remedy = f"try {', '.join(likely)}" if likely else "timm.list_pretrained() names them"
            raise ValueError(f"timm has no model {name}: {remedy}")
        published = timm.models.get_pretrained_cfg(self.name) or timm.models.PretrainedCfg()
        self.size = (size, size) if size else tuple(published.input_size[1:])
        self.mode = "bicubic" if published.interpolation == "bicubic" else "bilinear"
        self.levels = (published.mean, published.std) if pretrained else None
        self.options: Any = {"img_size": size} if size and published.fixed_input_size else {}
        self._adopt(timm.create_model(self.name, num_classes=0, **self.options))

    def _published(self) -> dict[str, Tensor]:
        import timm

        source: Any = {"pretrained_cfg_overlay": {"file": self.file}} if self.file else {}
        try:
            network = timm.create_model(self.name, True, num_classes=0, **self.options, **source)
        except Exception as error:  # the hub, torch and safetensors each have their own types
            remedy = "give the file that timm publishes" if self.file else "name a copy with file"
            reason = str(error).partition("\n")[0]
            raise ValueError(
                f"the weights of {self.name} could not be read from {self.file or 'the hub'} "
                f"({reason}): {remedy}, or set pretrained to false"
            ) from error
        return network.state_dict()
