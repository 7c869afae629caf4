"""Classes from a linear discriminant."""

import torch
import torch.nn.functional as F
from torch import Tensor

from manifoldnet.manifolds import Manifold
from manifoldnet.nn.heads.classes import ClassHead, best_temperature, quarters

_SHRINKAGES = (1e-4, 1e-3, 0.01, 0.1, 0.3, 0.6, 0.8, 0.9, 0.97)
_MOST_LOGITS = 1 << 18  # of a held-out quarter


class DiscriminantHead(ClassHead):
    """Linear discriminant analysis as a `ClassHead`. Fit it with `solve`.

    The within-class covariance is shrunk towards a multiple of the identity. The shrinkage and the
    temperature are chosen to maximise the likelihood of held-out samples, or of held-out groups.

    Args:
        in_features: The number of input features.
        manifold: `Sphere(classes)`.

    Examples:
        >>> x = torch.linspace(-1, 1, 20).unsqueeze(1)
        >>> head = mn.nn.DiscriminantHead(1, mn.Sphere(2))
        >>> head.solve(x, (x[:, 0] > 0).long())
        >>> head(torch.tensor([[-0.7], [0.7]])).argmax(1)
        tensor([0, 1])
    """

    def __init__(self, in_features: int, manifold: Manifold) -> None:
        super().__init__(in_features, manifold, "cross_entropy")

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
        classes, x = self.manifold.n, features.double()
        targets = self._checked(targets, features.new_empty(1).expand(len(x), classes))
        labels = targets.argmax(1) if targets.is_floating_point() else targets
        quarter, shrinkage = quarters(len(x), groups).to(x.device), 0.5
        logits, truths = [], []
        for held in (quarter == k for k in quarter.unique() if quarter.any()):
            rows = held.nonzero()[:, 0]
            rows = rows[:: 1 + len(rows) * classes // _MOST_LOGITS]
            rest = _Discriminant(x[~held], labels[~held], classes)
            logits.append(torch.stack([F.linear(x[rows], *rest.at(s)) for s in _SHRINKAGES]))
            truths.append(labels[rows])
        if logits:
            found, truth = torch.cat(logits, 1).float(), torch.cat(truths)
            temperatures = [best_temperature(each, F.one_hot(truth, classes)) for each in found]
            losses = [
                F.cross_entropy(a / t, truth) for a, t in zip(found, temperatures, strict=True)
            ]
            best = int(torch.stack(losses).argmin())
            shrinkage = _SHRINKAGES[best]
            self.temperature.copy_(temperatures[best])
        weight, bias = _Discriminant(x, labels, classes).at(shrinkage)
        self.linear.weight.copy_(weight)
        self.linear.bias.copy_(bias)


class _Discriminant:
    """The class means, and the principal axes within the classes, which serve every shrinkage."""

    def __init__(self, x: Tensor, labels: Tensor, classes: int) -> None:
        self.counts, self.center = labels.bincount(minlength=classes).to(x), x.mean(0)
        sums = x.new_zeros(classes, x.shape[1]).index_add_(0, labels, x - self.center)
        self.means = sums / self.counts.clamp_min(1)[:, None]
        within = (x - self.center - self.means[labels]) / len(x) ** 0.5
        if len(x) >= x.shape[1]:
            self.variances, self.axes = torch.linalg.eigh(within.T @ within)
        else:
            self.axes, roots, _ = torch.linalg.svd(within.T, full_matrices=False)
            self.variances = roots.square()
        self.variances = self.variances.clamp_min(0)
        # Classes of one sample each have no spread but that between them.
        self.level = (
            float(self.variances.sum() / x.shape[1] + 1e-6 * x.var(0, correction=0).mean()) or 1
        )

    def at(self, shrinkage: float) -> tuple[Tensor, Tensor]:
        """The weight and the bias of the logits."""
        floor = shrinkage * self.level
        change = 1 / ((1 - shrinkage) * self.variances + floor) - 1 / floor
        weight = self.means / floor + (self.means @ self.axes * change) @ self.axes.T
        priors = self.counts.clamp_min(1e-3).log()
        return weight, priors - (weight * (self.center + self.means / 2)).sum(1)
