"""The vector spaces in which points are regressed, and the way back from each to the manifold."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_length, in_blocks
from manifoldnet._core.convergence import roughly
from manifoldnet._core.messages import require_one_of
from manifoldnet.linalg import polar, widen
from manifoldnet.linalg.purification import purified
from manifoldnet.manifolds import Grassmann, Manifold
from manifoldnet.manifolds.base import inherits
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.components.span import find_span, lift_frames, reduce_frames
from manifoldnet.stats.leading_eigenpairs import leading_eigen

SpaceName = Literal["auto", "tangent", "ambient", "snapshots", "covariance"]
SPACES: tuple[str, ...] = get_args(SpaceName)

_NUMBERS = 1 << 23  # in the matrices of all the centres
_LARGEST_SIDE = 128  # of a matrix that is factorised for each prediction
_WHOLE_SPAN = 256


def check_space(manifold: Manifold, space: str) -> None:
    """Raise a ValueError unless `space` exists for `manifold`."""
    require_one_of("space", space, SPACES)
    if space in ("snapshots", "covariance") and not isinstance(manifold, Grassmann):
        raise ValueError(f"space={space!r} is for subspaces, not {manifold}: use 'auto'")
    if space == "ambient" and not _embeds(manifold):
        raise ValueError(f"the points of {manifold} cannot be averaged as they are: use 'tangent'")


def _embeds(manifold: Manifold) -> bool:
    """Whether `embed` gives the same for every form of a point; subspaces have projectors."""
    plain = manifold.has_plain_chords or inherits(manifold, "chordal_dist2")
    return plain or isinstance(manifold, Grassmann)


class Chart(NamedTuple):
    """What turns regressed values into points. A part that the space does not need is empty.

    Attributes:
        basis: For subspaces, the span (n, r) in whose coordinates all else is.
        pole: The point whose tangent space it is.
        probe: Fixed columns, whose projections on a predicted subspace give its frame.
    """

    basis: Tensor
    pole: Tensor
    probe: Tensor

    def inner_manifold(self, manifold: Manifold) -> Manifold:
        """The manifold of the pole: for subspaces, those of the span."""
        if not self.basis.numel():
            return manifold
        return Grassmann(self.basis.shape[1], manifold.shape[1], manifold.is_complex)

    def decode(self, inner: Manifold, space: str, values: Tensor, real: torch.dtype) -> Tensor:
        """Points of `inner`, in the precision `real`."""
        dtype = torch.promote_types(real, torch.complex64) if values.is_complex() else real
        if space == "tangent":
            pole = self.pole.to(dtype)
            # Large coefficients of both signs leave the tangent space by more than rounding.
            return inner.bounded_exp(pole, inner.to_tangent(pole, values.to(dtype)))
        if not self.probe.numel():
            return inner.unembed(values.to(dtype))
        if space == "snapshots":
            columns = values @ _leading_part(values.mH @ values, self.probe, semidefinite=True)
        else:
            columns = _leading_part(values, self.probe)
        frames = polar(columns).to(dtype)
        return torch.nn.functional.pad(frames, (0, 0, 0, inner.shape[0] - frames.shape[-2]))

    def lift(self, points: Tensor) -> Tensor:
        """Points of the inner manifold as those of the whole one."""
        return lift_frames(self.basis.to(points.dtype), points) if self.basis.numel() else points


def _leading_part(hermitian: Tensor, probe: Tensor, semidefinite: bool = False) -> Tensor:
    """The projection of `probe` (r, p) on the eigenspace of the p largest eigenvalues."""
    side, p = probe.shape
    if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
        return purified(hermitian, p, semidefinite) @ probe
    poison = (hermitian.detach() * 0).sum((-2, -1), keepdim=True)  # one NaN fails LAPACK's batch
    values, vectors = torch.linalg.eigh(hermitian.detach().where(poison == 0, 0))
    rest, top = (vectors + poison).split([side - p, p], -1)
    if hermitian.requires_grad:  # only the gaps across the cut enter, so other ties do no harm
        gaps = values[..., None, side - p :] - values[..., : side - p, None]
        change = rest.mH @ (hermitian - hermitian.detach()) @ top
        top = top + rest @ (change / gaps.where(gaps > 0, math.inf))
    return top @ (top.mH @ probe)


class Sample(NamedTuple):
    """Some targets on the inner manifold, and the squared distances `lost` on the way there."""

    points: Tensor
    lost: Tensor
    snapshots: Tensor | None


class Space(NamedTuple):
    """`encode` gives the values (N, *item) of a sample, and `chart` takes values back."""

    name: str
    chart: Chart
    encode: Callable[[Sample], Tensor]


class Errors(NamedTuple):
    """For each sample, the geodesic distance, and the share of its snapshots that is `missed`."""

    distances: Tensor
    missed: Tensor | None

    def score(self) -> float:
        """What spaces are compared by. The distance alone would let weak modes decide."""
        score = self.distances.mean()
        if self.missed is not None:
            score = (score * self.missed.mean()).sqrt()
        return float(score.nan_to_num(math.inf))


class Targets:
    """The training targets. Subspaces are handed out in the coordinates of their common span."""

    def __init__(
        self, manifold: Manifold, points: Tensor, weights: Tensor | None, snapshots: Tensor | None
    ) -> None:
        self.manifold, self.points = manifold, points
        self.weights, self.snapshots = weights, snapshots
        empty = torch.empty(0, device="cpu")
        self.chart = Chart(empty, empty, empty)
        if isinstance(manifold, Grassmann):
            self.chart = Chart(_basis(manifold, points), empty, empty)
        self.inner = self.chart.inner_manifold(manifold)

    def take(self, index: Tensor) -> Sample:
        """The samples at `index`, in double precision on the host."""
        if not isinstance(self.manifold, Grassmann):
            points = widen(self.points[index].cpu())
            return Sample(points, points.real.new_zeros(len(points)), None)
        frames, p = self._reduced(self.manifold, self.points, index), self.manifold.p
        lost = p - frames.abs().square().sum((1, 2))
        lost = lost * (lost > 100 * p * torch.finfo(self.points.dtype).eps)
        snapshots = None
        if self.snapshots is not None:
            snapshots = self._reduced(self.manifold, self.snapshots, index)
        elif self.weights is not None:
            snapshots = frames * self.weights[index].cpu().unsqueeze(1)
        return Sample(polar(frames), lost, snapshots)

    def _reduced(self, manifold: Grassmann, columns: Tensor, index: Tensor) -> Tensor:
        length = max(block_length(columns, *columns.shape[1:]), 96 // columns.shape[2])
        parts = (reduce_frames(manifold, self.chart.basis, columns[i]) for i in index.split(length))
        return widen(torch.cat(list(parts)).cpu())

    def spaces(self, wanted: str, sample: Sample, centers: int) -> list[Space]:
        """Those that `wanted` stands for, made to suit `sample` and a model of so many centres."""
        names = [wanted]
        if wanted in ("auto", "snapshots", "covariance"):
            names = ["snapshots"] * (self.snapshots is not None and wanted != "covariance")
            names += ["covariance"] * (sample.snapshots is not None)
        if wanted == "auto":
            embeds = _embeds(self.manifold) and not self.manifold.is_euclidean
            names = ["tangent", *["ambient"] * embeds, *names]
        if not names:
            raise ValueError(f"space={wanted!r} needs snapshots or weights: give them, or use auto")
        return [self._space(name, sample, centers) for name in names]

    def _space(self, name: str, sample: Sample, centers: int) -> Space:
        inner = self.inner
        if name == "tangent":
            pole = _pole(inner, sample.points)
            chart = self.chart._replace(pole=pole)
            return Space(name, chart, lambda some: inner.log(pole, some.points))
        if not isinstance(inner, Grassmann):
            return Space(name, self.chart, lambda some: inner.embed(some.points))
        if name == "snapshots":
            side, encode = _columns(sample, _side(inner, _NUMBERS // (centers * inner.n)))
        else:
            side = min(inner.n, _side(inner, math.isqrt(_NUMBERS // centers)))

            def encode(some: Sample) -> Tensor:
                columns = (some.points if name == "ambient" else _roots(some))[:, :side]
                return columns @ columns.mH

        generator = torch.Generator().manual_seed(0)
        probe = torch.randn(side, inner.p, generator=generator, dtype=torch.float64, device="cpu")
        return Space(name, self.chart._replace(probe=probe.to(sample.points.dtype)), encode)

    def errors(self, space: Space, values: Tensor, sample: Sample) -> Errors:
        """Those of the points that `values` stand for, against the points of `sample`."""

        def decode(block: Tensor) -> Tensor:
            return space.chart.decode(self.inner, space.name, block, torch.float64)

        found = in_blocks(decode, 4 * values[0].numel(), values)
        distances = torch.hypot(self.inner.dist(found, sample.points), sample.lost.sqrt())
        if sample.snapshots is None:
            return Errors(distances, None)
        modes = sample.points @ (sample.points.mH @ _normalized(sample))
        return Errors(distances, torch.linalg.matrix_norm(modes - found @ (found.mH @ modes)))


def _side(manifold: Grassmann, affordable: int) -> int:
    return max(2 * manifold.p, min(_LARGEST_SIDE, affordable))


def _basis(manifold: Grassmann, frames: Tensor) -> Tensor:
    """All that the frames span, where that costs little."""
    frames = frames[:: math.ceil(len(frames) / 2000)]
    size = None
    if frames.numel() <= _NUMBERS and min(manifold.n, len(frames) * manifold.p) <= _WHOLE_SPAN:
        size = min(manifold.n, _WHOLE_SPAN)
    return find_span(manifold, frames, size, tol=1e-5).basis


def _pole(manifold: Manifold, points: Tensor) -> Tensor:
    """Near the Karcher mean. Any central point will do, so the descent is short."""
    some = points[:32]
    start = some[manifold.cdist(some, some).square().sum(1).argmin()]
    with roughly():
        return karcher_mean(manifold, points[:256], init=start, max_iter=10).point


def _normalized(sample: Sample) -> Tensor:
    """Snapshots of norm 1, since their size says nothing of their subspace."""
    assert sample.snapshots is not None
    snapshots = sample.snapshots / sample.snapshots.abs().amax((1, 2), keepdim=True)
    return (snapshots / torch.linalg.matrix_norm(snapshots, keepdim=True)).nan_to_num(0)


def _columns(sample: Sample, most: int) -> tuple[int, Callable[[Sample], Tensor]]:
    """Snapshots as at most so many combinations of their columns, the same for all samples."""
    snapshots = _normalized(sample)
    if snapshots.shape[2] <= most:
        return snapshots.shape[2], _normalized
    rows = snapshots.flatten(0, 1)
    combinations = leading_eigen(rows, min(most, len(rows))).vectors
    return combinations.shape[1], lambda some: _normalized(some) @ combinations


def _roots(sample: Sample) -> Tensor:
    """Columns C for which C Cᴴ is the square root of the snapshots' covariance."""
    vectors, values, _ = torch.linalg.svd(_normalized(sample), full_matrices=False)
    return vectors * values.sqrt().unsqueeze(1)
