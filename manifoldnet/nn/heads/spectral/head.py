"""Predict a matrix, and answer with its leading eigenspace."""

from typing import Any

import torch
from torch import Tensor, nn

from manifoldnet._core.dtypes import as_real
from manifoldnet._ops.precision import full_precision
from manifoldnet.linalg import dot, matmul, safe_sqrt
from manifoldnet.linalg.differentiable import qr
from manifoldnet.manifolds import Grassmann, Manifold
from manifoldnet.nn.heads.base import StartsFromTargets
from manifoldnet.nn.heads.spectral.eigen import leading_space
from manifoldnet.nn.heads.spectral.fit import ModelSearch
from manifoldnet.nn.heads.spectral.model import Draw, encoded, hermitian, packed, resting_levels
from manifoldnet.nn.heads.spectral.step import Samples
from manifoldnet.nn.losses import require_paired
from manifoldnet.stats.components.span import Span, find_span, lift_frames, reduce_frames

_ENCODER = ("rates", "directions", "offset", "hidden")
_SPAN_COLUMNS = 50_000  # more would cost memory, and hardly move the span


class SpectralHead(StartsFromTargets):
    """Predicts a symmetric or Hermitian matrix, and returns its leading eigenspace.

    Either call `initialize(targets)` and train the head on `loss` behind a network, or fit it
    directly to the inputs with `solve`. These two methods and `load_state_dict` resize the
    parameters in place. An optimiser may be created before them, but must not have taken a step.

    The matrix is r x r, whatever n is. It acts on the span of the r leading left singular vectors
    of all training frames side by side, in the inner product of the manifold's `mass`. Finding this
    span takes a time that is linear in n.

    Args:
        in_features: The number of input features.
        manifold: `Grassmann(n, p)`, real or complex, with or without a mass matrix.
        size: The dimension r of the span, if the targets have that many directions. By default it
            is chosen by how much of held-out targets the span misses. Unless p is large, it is then
            at most 96 after `initialize`, and 128 after `solve`.

    Examples:
        >>> head = mn.nn.SpectralHead(4, mn.Grassmann(100, 3))
        >>> head(torch.zeros(8, 4), rank=5).shape
        torch.Size([8, 100, 5])
    """

    manifold: Grassmann
    basis: Tensor
    turn: Tensor
    directions: Tensor
    blur: Tensor

    def __init__(self, in_features: int, manifold: Manifold, size: int | None = None) -> None:
        super().__init__()
        if not isinstance(manifold, Grassmann):
            raise ValueError(f"SpectralHead is for targets on a Grassmann, not on {manifold}")
        n, p = manifold.shape
        if size is not None and not p <= size <= n:
            raise ValueError(f"size is {size}, but for {manifold} it must be from {p} to {n}")
        self.in_features, self.manifold, self.size = in_features, manifold, size
        self.weight, self.bias = nn.Parameter(torch.empty(0)), nn.Parameter(torch.empty(0))
        # Complex buffers are held as pairs of real numbers, which survive any cast of the module.
        for name in ("basis", "turn", "blur", *_ENCODER):
            self.register_buffer(name, torch.empty(0))
        count = size or min(n, max(16, 3 * p))
        axes = torch.eye(n, count, dtype=self._dtype)
        lower = torch.linalg.cholesky(axes.mH @ manifold.weighted(axes))
        self._rest_in(axes @ torch.linalg.inv(lower).mH, 0.5 ** (torch.arange(count) / p))
        self.register_load_state_dict_pre_hook(_take_shapes)

    def forward(self, features: Tensor, rank: int | None = None) -> Tensor:
        """From `features` (..., in_features) to frames (..., n, rank), leading directions first.

        `rank` is p by default, and can be anything up to the dimension of the span.
        """
        with full_precision(features):
            frames = lift_frames(self._held(self.basis), self.coordinates(features, rank))
            # One Newton step removes what rounding, or a cast of the module, did to the basis.
            overlaps = matmul(frames.mH, self.manifold.weighted(frames))
            return 1.5 * frames - matmul(frames, 0.5 * overlaps)

    def matrix(self, features: Tensor) -> Tensor:
        """The predicted matrices (..., r, r) for `features`."""
        if features.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"features have shape {tuple(features.shape)}, "
                f"but must be (..., {self.in_features})"
            )
        dtype = self._real
        with full_precision(features):
            features = features.to(dtype)
            if self.directions.ndim == 2:
                features = encoded(features, *(getattr(self, name).to(dtype) for name in _ENCODER))
            entries = features @ self.weight.flatten(1).to(dtype)
            return hermitian(
                entries.unflatten(-1, self.bias.shape) + self.bias, self.manifold.complex
            )

    def coordinates(self, features: Tensor, rank: int | None = None) -> Tensor:
        """The predicted frames for `features`, in the coordinates of the span: (..., r, rank)."""
        rank = self.manifold.p if rank is None else rank
        if not 1 <= rank <= len(self.bias):
            raise ValueError(
                f"rank is {rank}, but the span has {len(self.bias)} directions: ask for 1 to "
                f"{len(self.bias)}, or give SpectralHead a larger size"
            )
        with full_precision(features):
            columns, _ = leading_space(self.matrix(features), rank)
            return qr(matmul(self._held(self.turn), columns))[0]

    def reduce(self, targets: Tensor) -> Tensor:
        """The coordinates (..., r, p) of `targets` (..., n, p) in the span, for `reduced_loss`."""
        with full_precision(targets):
            return reduce_frames(self.manifold, self._held(self.basis), targets)

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """The mean chordal distance, not squared, to the part of the targets within the span."""
        require_paired(self.manifold, features, targets)
        return self.reduced_loss(features, self.reduce(targets))

    def reduced_loss(self, features: Tensor, reduced: Tensor) -> Tensor:
        """`loss` for `features` and targets `reduced` by `reduce`, at a cost independent of n."""
        frames = self.coordinates(features)
        reduced = reduced.to(frames.dtype)
        left = reduced - matmul(frames, matmul(frames.mH, reduced))
        return safe_sqrt(dot(left, left, 2)).mean()

    def details(self, features: Tensor) -> dict[str, Tensor]:
        """`eigengap`: the p-th eigenvalue minus the next one, in an arbitrary unit."""
        return {"eigengap": leading_space(self.matrix(features).detach(), self.manifold.p)[1]}

    def doubt(self, features: Tensor) -> Tensor:
        """The likely chordal error, from the eigengap; `solve` and `calibrate` set its scale."""
        return _likely_error(self.details(features)["eigengap"], *self.blur)

    @torch.no_grad()
    def calibrate(self, features: Tensor, targets: Tensor) -> None:
        """Fit `doubt` to the errors of held-out samples."""
        predictions = self(features)
        errors = self.manifold.chordal_dist(predictions, targets.to(predictions.dtype))
        self._fit_doubt(self.details(features)["eigengap"], errors)

    @torch.no_grad()
    def solve(
        self,
        features: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
        snapshots: Tensor | None = None,
        groups: Tensor | None = None,
        effort: float = 1.0,
    ) -> None:
        """Find the span and fit the head directly to the inputs, without a network.

        The matrix is a linear function of features of the input, fitted by Gauss-Newton steps. A
        Gaussian prior, whose covariance is learnt from the same data, suppresses irrelevant inputs
        and noisy directions. The first features are components of the input after a learnt warp
        (exp(ax) - 1) / a, which suits inputs that are logarithms of coefficients.

        The method then tries these changes, and keeps those that help on a held-out sixth or less
        of the samples. Its last steps use all samples.

        - A fixed second matrix, which makes the eigenproblem a generalised one.
        - A larger span, with more components of the input.
        - A layer of hidden units.
        - More weight on the samples near a crossing.

        The amount of work is set by the sizes and not by a clock, so the result is deterministic.
        It grows with the number of samples, up to about a minute on one core times `effort`.

        Args:
            features: Standardised inputs, (N, in_features).
            targets: Their frames, (N, n, p).
            weights: For subspaces taken from snapshots, the leading singular values (N, p). Weak
                modes then count less.
            snapshots: Not used.
            groups: Integers (N,). Samples with the same number are held out together.
            effort: A factor on the usual amount of work.
        """
        self._check(features, targets, weights, effort)
        p, x = self.manifold.p, features.to(self.bias.device, self._real)
        targets = targets.to(x.device)
        if weights is None:
            weights = x.new_ones(len(x), p)
        else:  # the root: a weak mode counts less, but is still part of the answer
            weights = (weights / weights[:, :1].clamp_min(1e-30)).to(x).clamp_min(1e-4).sqrt()
            weights = weights / weights.square().mean(1, keepdim=True).sqrt()
        with full_precision(x):
            span = self._span(targets, weights, 128)
            reduced = span.reduce(targets).to(self._dtype)
            lengths2 = reduced.abs().square().sum(1, keepdim=True)
            outside = (1 - lengths2 - 8 * torch.finfo(targets.dtype).eps).clamp_min(0).sqrt()
            samples = Samples(x, torch.cat([reduced, outside], 1), weights)
            levels = resting_levels(reduced.abs().square().sum(2).mean(0), p)
            model, (values, _, errors) = ModelSearch(samples, levels, span, groups, effort).run()
            model = model.with_size(levels[: self.size or max(model.size, 3 * p)])
            terms, turn = model.standard_form()
        terms, encoder = packed(terms), {name: getattr(model, name) for name in _ENCODER}
        self._set(
            basis=span.basis[:, : model.size], turn=turn, bias=terms[0], weight=terms[1:], **encoder
        )
        self._fit_doubt(values[:, p - 1] - values[:, p : p + 1].sum(1), errors)
        self.initialized.fill_(1)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.manifold}, size={len(self.bias)}"

    @property
    def _real(self) -> torch.dtype:
        """What it computes in: its parameters' precision, but at least single."""
        return torch.promote_types(self.bias.dtype, torch.float32)

    @property
    def _dtype(self) -> torch.dtype:
        return self._real.to_complex() if self.manifold.complex else self._real

    def _held(self, buffer: Tensor) -> Tensor:
        buffer = buffer.to(self._real)
        return torch.view_as_complex(buffer) if self.manifold.complex else buffer

    def _set(self, **tensors: Tensor) -> None:
        """Give parameters and buffers new shapes and values, but leave them the same objects."""
        for name, tensor in tensors.items():
            own = getattr(self, name)
            with torch.no_grad():
                own.set_(as_real(tensor).to(own, copy=True).contiguous())
            own.grad = None

    def _span(self, targets: Tensor, weights: Tensor | None, most: int) -> Span:
        count, _, p = targets.shape
        if count * p > _SPAN_COLUMNS:
            chosen = Draw(self.bias.float())(count).argsort()[: _SPAN_COLUMNS // p]
            targets, weights = targets[chosen], None if weights is None else weights[chosen]
        most = max(p, min(max(most, 4 * p), 3 * count * p // 4))
        targets = (
            targets.to(torch.promote_types(targets.dtype, torch.cfloat))
            if self.manifold.complex
            else targets
        )
        return find_span(self.manifold, targets, self.size, weights, max_size=most)

    def _start(self, targets: Tensor) -> None:
        span = self._span(targets, None, 96)
        # Gradient steps seldom come nearer than this, and a smaller matrix is much faster.
        enough = span.missed <= max(1e-3 * span.missed[0], 1.1 * span.missed[-1])
        span = span.first(self.size or max(int(enough.int().argmax()), 3 * self.manifold.p))
        self._rest_in(span.basis, span.shares)

    def _rest_in(self, basis: Tensor, shares: Tensor) -> None:
        """Predict the first p directions of `basis` for every input."""
        size, nothing = len(shares), torch.empty(0)
        self._set(
            basis=basis,
            turn=torch.eye(size, dtype=basis.dtype),
            bias=resting_levels(shares, self.manifold.p).diag(),
            weight=torch.zeros(self.in_features, size, size),
            blur=torch.tensor([0.05, 0.01]),
            **dict.fromkeys(_ENCODER, nothing),
        )

    def _fit_doubt(self, gaps: Tensor, errors: Tensor) -> None:
        """The floor and the blur whose `_likely_error` is nearest to `errors` in the logarithm."""
        grid = torch.logspace(-5, 0.5, 34).to(gaps)
        pairs = torch.cartesian_prod(grid, grid * gaps.abs().median().clamp_min(1e-6))
        likely = _likely_error(gaps[:5000], pairs[:, :1], pairs[:, 1:])
        misfits = (likely / errors[:5000].clamp_min(1e-6)).log().square().sum(1)
        self._set(blur=pairs[misfits.argmin()])

    def _check(
        self, features: Tensor, targets: Tensor, weights: Tensor | None, effort: float
    ) -> None:
        count, (n, p) = len(targets), self.manifold.shape
        wanted = {
            "targets": (count, n, p),
            "features": (count, self.in_features),
            "weights": (count, p),
        }
        for (name, shape), given in zip(wanted.items(), (targets, features, weights), strict=True):
            if given is not None and given.shape != shape:
                raise ValueError(f"{name} have shape {tuple(given.shape)}, but must be {shape}")
        if not features.isfinite().all():
            raise ValueError("features hold NaN or infinity: drop or fill those samples")
        if not effort > 0:
            raise ValueError(f"effort is {effort}, but must be positive")
        self.manifold.validate(targets, "targets")


def _likely_error(gaps: Tensor, floor: Tensor, blur: Tensor) -> Tensor:
    """An error of size `blur` in the matrix turns the eigenspace by about blur / gap."""
    return (floor.square() + blur.square() / (gaps.square() + blur.square())).sqrt()


def _take_shapes(head: SpectralHead, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Before loading, adopt the sizes that the stored head found, if it is of the same problem."""
    stored = {
        name: state.get(prefix + name) for name in ("basis", "turn", "weight", "bias", *_ENCODER)
    }
    if any(tensor is None for tensor in stored.values()):
        return
    shapes = {name: state[prefix + name].shape for name in stored}
    inputs = shapes["rates"][0] or shapes["weight"][0]
    rows = (shapes["basis"][0], len(shapes["basis"]))
    if inputs == head.in_features and rows == (len(head.basis), head.basis.ndim):
        changed = [name for name in shapes if getattr(head, name).shape != shapes[name]]
        head._set(**{name: state[prefix + name] for name in changed})
