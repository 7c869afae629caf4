"""Any of torchvision's classification networks as a backbone."""

import torch.nn.functional as F
from torch import Tensor, nn


class Torchvision(nn.Module):
    """The network `name` without its last layer. A grey image is given to it in three channels.

    Args:
        name: One of `torchvision.models.list_models(torchvision.models)`.
        weights: The name of published weights to start from, such as DEFAULT. They are fetched
            by `load_pretrained`, which `manifoldnet fit` calls; a saved run needs no download.
        size: Resize images to this side first, as vision transformers need.
    """

    def __init__(
        self, name: str = "resnet18", weights: str | None = None, size: int | None = None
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
        self.weights, self.size = known.get(weights), size
        has_side_outputs = name in ("googlenet", "inception_v3")
        options = {"aux_logits": False, "init_weights": True} if has_side_outputs else {}
        self.network = models.get_model(name, weights=None, **options)
        dense = [key for key, part in self.network.named_modules() if isinstance(part, nn.Linear)]
        if dense:
            self.network.set_submodule(dense[-1], nn.Identity())

    def load_pretrained(self) -> None:
        """Fetch and load the published `weights`, if any were named."""
        if self.weights is not None:
            published = self.weights.get_state_dict(check_hash=True, weights_only=True)
            needed = [key for key in self.network.state_dict() if "num_batches" not in key]
            if missing := [key for key in needed if key not in published]:
                raise ValueError(f"{self.weights} lacks {missing[0]}: train without weights")
            self.network.load_state_dict(published, strict=False)

    def forward(self, images: Tensor) -> Tensor:
        """Images (N, 1 or 3, H, W) to features (N, F)."""
        if self.size:
            images = F.interpolate(images, (self.size, self.size), mode="bilinear")
        return self.network(images.expand(-1, 3, -1, -1))
