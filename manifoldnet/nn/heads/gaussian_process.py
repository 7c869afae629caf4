"""A head that is a whole Gaussian-process regression."""

from typing import Any

import torch
from torch import Tensor

from manifoldnet.manifolds import Manifold
from manifoldnet.nn.heads.base import Head
from manifoldnet.nn.layers.scaling import FixedPrecision
from manifoldnet.nn.pole import default_point
from manifoldnet.stats.regression.gaussian_process.fitting import fit_posterior
from manifoldnet.stats.regression.gaussian_process.posterior import Posterior
from manifoldnet.stats.regression.gaussian_process.spaces import SPACES, SpaceName, check_space


class GaussianProcessHead(Head):
    """Gaussian-process regression from features to points. It has no parameters: call `solve`.

    Until then it predicts one fixed point. Its kernel is computed in double precision, whatever
    the dtype of the module, and its state loads into a new head for any number of samples.

    Args:
        in_features: The number of features.
        manifold: Where the targets lie.
        space: What is regressed: `tangent` vectors at the mean, the `ambient` embedding, or, for
            subspaces, their `snapshots` or the `covariance` of these. `auto` takes the one with
            the least leave-one-out error, which `chosen_space` then names.

    Example:
        >>> x = torch.linspace(-1, 1, 12).unsqueeze(1)
        >>> head = GaussianProcessHead(1, mn.Sphere(2))
        >>> head.solve(x, torch.cat([x.cos(), x.sin()], 1))
        >>> points, doubts = head(x + 0.1), head.doubt(x + 0.1)
    """

    space_number: Tensor
    chosen_space: str | None
    inner: Manifold

    def __init__(self, in_features: int, manifold: Manifold, space: SpaceName = "auto") -> None:
        super().__init__()
        check_space(manifold, space)
        self.in_features, self.manifold, self.space = in_features, manifold, space
        self.posterior = _Stored(Posterior)
        self.register_buffer("space_number", torch.zeros((), dtype=torch.long))
        self.register_load_state_dict_post_hook(_read_state)
        _read_state(self)

    def solve(
        self,
        features: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
        snapshots: Tensor | None = None,
        groups: Tensor | None = None,
        effort: float = 1.0,
    ) -> None:
        self._check_width(features)
        self.manifold.validate(targets, "targets")
        fit = fit_posterior(
            self.manifold, features, targets, self.space, weights, snapshots, groups, effort
        )
        with torch.inference_mode(False):  # or the buffers could never be loaded into again
            self.posterior.put(fit.posterior)
            self.space_number = self.space_number.new_tensor(SPACES.index(fit.space))
        _read_state(self)

    def forward(self, features: Tensor) -> Tensor:
        """Features (..., in_features) to points (..., *manifold.shape)."""
        rows, shape = self._rows(features), (*features.shape[:-1], *self.manifold.shape)
        real = torch.promote_types(features.dtype, torch.float32)
        if self.chosen_space is None:
            point = default_point(self.manifold).to(features.device)
            return point.to(torch.promote_types(point.dtype, real)).expand(shape)
        points = self.posterior.get().predict(self.inner, self.chosen_space, rows, real)
        return points.reshape(shape)

    def details(self, features: Tensor) -> dict[str, Tensor]:
        """`deviation`: the expected root mean square distance to the truth, without noise."""
        return {"deviation": self._deviation(features, noisy=False)}

    def doubt(self, features: Tensor) -> Tensor:
        """The expected root mean square distance to a new sample, noise included."""
        doubts = self._deviation(features, noisy=True)
        return doubts.clamp_min(torch.finfo(doubts.dtype).tiny)

    def _deviation(self, features: Tensor, noisy: bool) -> Tensor:
        rows, real = self._rows(features), torch.promote_types(features.dtype, torch.float32)
        if self.chosen_space is None:
            return features.new_ones(features.shape[:-1], dtype=real)
        return self.posterior.get().deviation(rows, noisy).to(real).reshape(features.shape[:-1])

    def _rows(self, features: Tensor) -> Tensor:
        self._check_width(features)
        return features.reshape(-1, self.in_features)

    def _check_width(self, features: Tensor) -> None:
        if features.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"features have shape {tuple(features.shape)}, but must end with {self.in_features}"
            )

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.manifold}, space={self.chosen_space or self.space!r}"


def _read_state(head: GaussianProcessHead, *_: Any) -> None:
    """Keep as plain attributes what `forward` branches on, so that it can be traced."""
    number = 0 if head.space_number.is_meta else int(head.space_number)
    head.chosen_space = SPACES[number] if number else None
    head.inner = head.posterior.get().chart.inner_manifold(head.manifold)


class _Stored(FixedPrecision):
    """Nested named tuples of tensors as buffers, whose shapes and dtypes the fit decides."""

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind
        for name, part in kind.__annotations__.items():
            if part is Tensor:
                self.register_buffer(name, torch.empty(0))
            else:
                self.add_module(name, _Stored(part))

    def get(self) -> Any:
        parts = (getattr(self, name) for name in self.kind._fields)
        return self.kind(*[part if isinstance(part, Tensor) else part.get() for part in parts])

    def put(self, values: Any) -> None:
        for name, value in values._asdict().items():
            if isinstance(value, Tensor):
                copy = value.to(self.like.device, memory_format=torch.contiguous_format, copy=True)
                setattr(self, name, copy)
            else:
                getattr(self, name).put(value)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, own in list(self.named_buffers(recurse=False)):
            if (saved := state.get(prefix + name)) is not None:
                setattr(self, name, own.new_empty(saved.shape, dtype=saved.dtype))
        super()._load_from_state_dict(state, prefix, *args)
