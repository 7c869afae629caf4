"""The errors of a predictor on held-out samples, and what they show."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.linalg import widen
from manifoldnet.manifolds.named_product import target_names

Predictor = Callable[[Tensor], Tensor]

EVALUATION_BATCH = 256
_BATCH_NUMBERS = 1 << 23
_CONFIDENCE = 0.975
_NEGLIGIBLE = 0.01  # of a target's scale, so that one that is all but solved decides nothing


@dataclass(frozen=True)
class Errors:
    """Each sample's distance from its target, and its principal angles where points have them.

    `rows` says which samples these are, and `units` which of them depend on each other. Where
    targets were snapshots, `missed` is the share of their leading modes, each at its own strength,
    that lies outside the prediction. Of several targets, `parts` (N, K) holds the distance of each
    in its own units, and `relative` the same as a share of its scale, or 1 for a wrong class.
    `guesses` holds the class that was named: (N,), or (N, labelled targets).
    """

    distances: Tensor
    angles: Tensor | None
    hits: Tensor | None  # for classes, where a distance would favour overconfidence
    rows: Tensor
    units: Tensor
    missed: Tensor | None = None
    parts: Tensor | None = None
    relative: Tensor | None = None
    guesses: Tensor | None = None

    @classmethod
    def joined(cls, parts: Sequence["Errors"]) -> "Errors":
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*(None if each[0] is None else torch.cat(each) for each in columns))  # type: ignore[arg-type]

    @property
    def losses(self) -> Tensor:
        """What a verdict compares: the distance or, for classes, the share of mistakes."""
        return (self.distances if self.hits is None else 1 - self.hits).double()

    @property
    def by_target(self) -> Tensor:
        """What radii are set by: the distances (N,), or (N, K) of several targets."""
        return self.distances if self.parts is None else self.parts

    def of_target(self, place: int, classes: bool) -> "Errors":
        """Those of one of several targets."""
        assert self.parts is not None and self.relative is not None
        hits = 1 - self.relative[:, place] if classes else None
        return Errors(self.parts[:, place], None, hits, self.rows, self.units)

    def score(self) -> float:
        """What candidates are chosen by. The distance alone would let weak modes decide."""
        score = self.losses.mean()
        if self.relative is not None:  # to halve the error of any target counts the same
            score = (self.relative.double().mean(0) + _NEGLIGIBLE).log().mean().exp() - _NEGLIGIBLE
        if self.missed is not None:
            score = (score * self.missed.mean()).sqrt()
        return float(score.nan_to_num(math.inf))

    @property
    def score_name(self) -> str:
        """What `score` measures, for the user."""
        if self.relative is not None:
            return "geometric mean of the targets' relative errors"
        if self.missed is not None:
            return "geometric mean of the geodesic error and the snapshots' projection error"
        return "mean geodesic distance" if self.hits is None else "misclassification rate"

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "geodesic": self.distances.double().mean().item(),
            "standard_error": standard_error(self.distances, self.units),
            "median": self.distances.median().item(),
        }
        if self.angles is not None:
            summary["principal_angles"] = self.angles.double().mean(0).tolist()
        if self.missed is not None:
            summary["snapshots_missed"] = self.missed.double().mean().item()
        if self.hits is not None:
            summary["accuracy"] = self.hits.double().mean().item()
        return summary

    def compared_with(self, rival: "Errors") -> str:
        """`better`, `worse` or `unclear`, by a paired t-test at 5% on the samples of `rival`."""
        from scipy.special import stdtrit

        rows, order = self.rows.sort()
        gains = rival.losses - self.losses[order[torch.searchsorted(rows, rival.rows)]]
        error = standard_error(gains, rival.units)
        if error is None:
            return "unclear"
        margin = error * stdtrit(len(rival.units.unique()) - 1, _CONFIDENCE)
        return (
            "better" if gains.mean() > margin else "worse" if gains.mean() < -margin else "unclear"
        )


def standard_error(values: Tensor, units: Tensor) -> float | None:
    """That of their mean, where only the units are independent. None if there is just one."""
    values, index = values.double(), units.unique(return_inverse=True)[1]
    sums = index.bincount(values - values.mean())
    if len(sums) < 2:
        return None
    return float(sums.norm() / len(values) * (len(sums) / (len(sums) - 1)) ** 0.5)


@torch.no_grad()
def measure(
    predict: Predictor,
    samples: Samples,
    manifold: Any,
    classes: bool = False,
    batch_size: int = EVALUATION_BATCH,
) -> Errors:
    """The errors of `predict`; with `classes`, also how often it names the right one."""
    principal_angles = getattr(manifold, "principal_angles", None)
    distances, angles, hits, missed, parts, relative, done = [], [], [], [], [], [], 0
    guesses = []
    for inputs, targets in batches(samples, batch_size):
        points = predict(inputs)
        dtype = torch.promote_types(points.dtype, targets.dtype)  # targets keep their digits
        points, targets = points.to(dtype), targets.to(points.device, dtype)
        distances.append(manifold.dist(points, targets).cpu())
        if principal_angles:
            angles.append(principal_angles(points, targets).cpu())
        if classes:
            hits.append(_hits(points, targets).cpu())
            guesses.append(points.argmax(1).cpu())
        if target_names(manifold):
            parts.append(manifold.factor_dists(points, targets).cpu())
            relative.append(_relative(manifold, points, targets, parts[-1]))
            if named := [manifold.by_name(points)[key].argmax(1) for key in manifold.labelled]:
                guesses.append(torch.stack(named, 1).cpu())
        if samples.snapshots is not None and hasattr(manifold, "weighted"):
            snapshots = samples.snapshots[done : done + len(points)].to(points.device)
            missed.append(_missed(manifold, points, targets, snapshots).cpu())
        done += len(points)
    rows = torch.arange(len(samples))
    return Errors(
        torch.cat(distances),
        torch.cat(angles) if angles else None,
        torch.cat(hits) if hits else None,
        rows,
        samples.unit_index,
        *[torch.cat(each) if each else None for each in (missed, parts, relative, guesses)],
    )


def _hits(points: Tensor, targets: Tensor) -> Tensor:
    return targets.gather(1, points.argmax(1, keepdim=True))[:, 0].square()


def _relative(manifold: Any, points: Tensor, targets: Tensor, distances: Tensor) -> Tensor:
    shares = distances / distances.new_tensor(manifold.scales)
    for key in manifold.labelled:
        hits = _hits(manifold.by_name(points)[key], manifold.by_name(targets)[key])
        shares[:, manifold.keys.index(key)] = 1 - hits.cpu()
    return shares


def _missed(manifold: Any, points: Tensor, targets: Tensor, snapshots: Tensor) -> Tensor:
    dual = manifold.weighted(targets)
    modes = widen(dual).mH @ snapshots.to(widen(dual).dtype)
    modes = (modes / torch.linalg.matrix_norm(modes, keepdim=True)).to(dual.dtype)
    outside = targets - points @ (points.mH @ dual)
    overlaps = outside.mH @ manifold.weighted(outside)
    return (modes.conj() * (overlaps @ modes)).sum((-2, -1)).real.clamp_min(0).sqrt()


def batches(samples: Samples, size: int = EVALUATION_BATCH) -> Iterator[tuple[Tensor, Tensor]]:
    """Of `size` samples, or fewer where targets are large."""
    targets = samples.points if samples.snapshots is None else samples.snapshots
    size = max(1, min(size, _BATCH_NUMBERS // targets.shape[1:].numel()))
    return (samples[start : start + size] for start in range(0, len(samples), size))
