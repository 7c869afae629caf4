"""A smooth leave-one-out likelihood of the classes, with a weight decay that sets itself.

Each query picks a neighbour at random, as in NCA (Goldberger and others, 2004), but by Student's
kernel. The weight decay follows MacKay's (1992) evidence rule, so no data are held out for it.
"""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from manifoldnet.oca.sample import Sample, shuffled, times
from manifoldnet.oca.searches import Objective

_POWER = 0.3  # p^0.3 in place of log p bounds the pull of a mislabelled item
_NOISE = 0.3  # added to queries, in standard deviations within a class
_RELEVANCE = 0.2  # the share of a feature's prior variance that follows its present weights
_DECAYS = 0.01, 10.0, 1000.0  # the least, first and largest weight decay
_QUERIES = 256, 768  # the least and most for each step, which otherwise takes 1 in 32


def neighbor_likelihood(
    queries: Tensor, references: Tensor, mates: Tensor, barred: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The sum of p^0.3 / 0.3 over the queries, and its gradients by the queries and references.

    p is the probability that a query (..., Q, d) picks one of its `mates` (Q, N) among the
    references (..., N, d). It cannot pick the reference `barred` (Q,). The gradients are written
    out because autograd would keep and pass over a dozen tables (Q, N).
    """
    tail = max(2, (queries.shape[-1] + 1) // 2)  # any heavier, and far items would outweigh near
    lengths = [each.square().sum(-1, keepdim=True) / tail for each in (queries, references)]
    closeness = (queries * (-2 / tail) @ references.mT).add_(lengths[0] + 1).add_(lengths[1].mT)
    closeness = closeness.clamp_min_(1).reciprocal_()
    if barred is not None:
        closeness[..., torch.arange(len(barred), device=barred.device), barred] = 0
    picks = closeness / closeness.amax(-1, keepdim=True)
    picks = picks.clamp_min_(1e-20 ** (1 / tail)).pow_(tail)  # subnormal numbers are slow
    total = picks.sum(-1, keepdim=True)
    right = (picks * mates).sum(-1, keepdim=True) / total
    value = (right + 1e-6) ** _POWER
    pulls = picks.mul_(closeness).mul_(mates - right).mul_(2 * value / ((right + 1e-6) * total))
    return (
        value.sum((-2, -1)) / _POWER,
        pulls @ references - pulls.sum(-1, keepdim=True) * queries,
        pulls.mT @ queries - pulls.sum(-2).unsqueeze(-1) * references,
    )


class PenalizedLikelihood:
    """The objectives of a search over all matrices (chains, r, d), one for each batch.

    Args:
        count: The number of queries in all the batches together.
        centers: The class means (classes, r), in the coordinates of the search.
        weights: The matrix (n, r) that takes a basis to weights on the features.
        variances: Of the features within a class, along their principal axes.
        generator: Draws the queries and their noise.
    """

    def __init__(
        self,
        count: int,
        centers: Tensor,
        weights: Tensor,
        variances: Tensor,
        generator: torch.Generator,
    ) -> None:
        self.count, self.centers, self.weights = count, centers, weights
        self.variances, self.generator = variances, generator
        self.decay = self.next_decay = weights.new_tensor(_DECAYS[1])

    def __call__(self, batches: Iterator[Sample]) -> Iterator[Objective]:
        size = min(max(_QUERIES[0], self.count // 32), _QUERIES[1])
        for batch in batches:
            asked = shuffled(len((batch.queries or batch.train).rows), self.generator)[:size]
            donors = asked.new_empty(len(asked)).random_(
                len(batch.train.rows), generator=self.generator
            )
            self.decay = self.decay.lerp(self.next_decay, 0.2)
            yield functools.partial(self._value, batch, asked, donors)

    def _value(self, batch: Sample, asked: Tensor, donors: Tensor, bases: Tensor) -> Tensor:
        """The objective, for each query. The noise of a query is its donor's residual."""
        _, features, labels, others, other_labels = batch.project(bases)
        assert labels is not None
        centers = times(self.centers, bases).index_select(-2, labels[donors])
        residuals = features.index_select(-2, donors) - centers
        queries = (features if others is None else others).index_select(-2, asked)
        queries = queries + _NOISE * residuals
        mates = (labels if other_labels is None else other_labels)[asked, None] == labels
        value, by_queries, by_features = neighbor_likelihood(
            queries.detach().float(),
            features.detach().float(),
            mates.float(),
            asked if others is None else None,
        )
        # This term has the gradients that were found above, and its value is taken off again.
        linear = (by_queries * queries).sum((-2, -1)) + (by_features * features).sum((-2, -1))
        value = (value + linear - linear.detach()) / len(asked)

        # Features that have large weights are penalised less: automatic relevance determination.
        squares = times(self.weights, bases).square().sum(-1)
        relevance = squares.detach() / squares.detach().mean(-1, keepdim=True)
        penalty = (squares / (1 - _RELEVANCE + _RELEVANCE * relevance)).sum(-1)
        self.next_decay = self._evidence_decay(by_queries, penalty.detach())
        return value - self.decay * penalty / self.count

    def _evidence_decay(self, gradients: Tensor, penalty: Tensor) -> Tensor:
        """Half the number of weights that the data determine, over the penalty.

        The curvature of the likelihood along each axis is estimated from its squared gradients.
        """
        curvatures = self.count * gradients.square().mean((-2, -1))[:, None] * self.variances
        determined = (curvatures / (curvatures + self.decay.unsqueeze(-1))).sum(-1)
        return (gradients.shape[-1] * determined / (2 * penalty)).clamp(_DECAYS[0], _DECAYS[2])
