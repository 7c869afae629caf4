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
    """Gaussian-process regression from features to points, as a layer. Fit it with `solve`.

    It has no parameters to train, and predicts one fixed point until it is fitted. The fit is
    deterministic. Its state holds the training inputs that serve as centres of the kernel, and
    loads into a new head whatever their number. The kernel is always computed in double precision.

    **The kernel** is the sum of a squared exponential, two Matérn kernels (5/2 and 1/2), a linear
    trend and noise. Their amplitudes and one common length scale are always fitted. Each of these
    further stages is kept only if it gains over one unit of log-likelihood per hyperparameter:

    1. A length scale for each input, for up to 100 inputs and fewer inputs than samples.
    2. A warp for each input: the logarithm of the input minus a fitted offset, or its mirror image.
       Inputs need not be positive. Outside the range of the samples, a warp continues linearly.
    3. A linear mixing of up to 24 warped inputs, which finds products and ratios of inputs.

    The objective blends the leave-one-out error, the marginal likelihood and a prior, because the
    first alone overfits small samples. Samples of one group are left out together, and may share
    part of their noise. Exact duplicates count once, and constant columns are ignored.

    **The uncertainty** is scaled to match the leave-one-out errors. From 50 samples on, a second
    regression looks for noise that varies with the input. If it finds any, the uncertainty follows
    it, and noisier samples get less weight.

    **Large problems** use subsets, drawn with a fixed seed. At `effort=1` the limits are:

    | What | Limit |
    |---|---|
    | Samples that choose the space and the hyperparameters | 400 |
    | Centres of the kernel | 2,000; down to 256 for very large inputs or points |
    | Samples that fit the coefficients | About 10,000 with 2,000 centres |
    | Directions of the span in which subspaces are regressed | 256, or 4p if that is more |
    | Directions kept of projectors and covariances | 64 to 128, or 2p if that is more |

    `effort=8` doubles the centres. For subspaces of Rⁿ, only finding the span and mapping to and
    from it take a time that depends on n. These steps use the manifold's `mass`, if it has one.

    Args:
        in_features: The number of input features.
        manifold: The manifold of the targets.
        space: What is regressed: `tangent` vectors at the mean, the `ambient` embedding, or, for
            subspaces, their `snapshots` or the `covariance` of these. `auto` takes the one with the
            least leave-one-out error.

    Attributes:
        chosen_space: The space that `solve` chose, or None before it is called.

    Examples:
        >>> x = torch.linspace(-1, 1, 12).unsqueeze(1)
        >>> head = mn.nn.GaussianProcessHead(1, mn.Sphere(2))
        >>> head.solve(x, torch.cat([x.cos(), x.sin()], 1), effort=0.1)
        >>> head(torch.tensor([0.5])).round(decimals=2)  # cos 0.5 and sin 0.5
        tensor([0.8800, 0.4800])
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
