"""The criteria of a projection. Larger is better."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.bases import Space
from manifoldnet.oca.neighbors import class_neighbors


class Projection(NamedTuple):
    """What a criterion receives: a basis, and the data projected on it.

    Attributes:
        basis: The components as columns, (..., n, d).
        features: The projected training items, (..., N, d). `OCA` centres them.
        labels: Their class numbers from 0, (N,), or None.
        queries: The projected items to recognise, (..., Q, d). None means the training items.
        query_labels: Their class numbers, (Q,). With None, query i stands for training item i and
            may not match it.
    """

    basis: Tensor
    features: Tensor
    labels: Tensor | None = None
    queries: Tensor | None = None
    query_labels: Tensor | None = None


Function = Callable[[Projection], Tensor]


class Criterion(ABC):
    """A function of a `Projection` that can be weighted and added: `a + 0.1 * b`.

    Calling a subclass gives one value (...) for each basis of a batch. `Criterion.of` wraps a plain
    function of one basis.

    Attributes:
        needs_labels: Whether the criterion reads the classes.
        reads_basis: Whether it reads the basis as well as the features. If it does not, the search
            may run in other coordinates, which is faster.

    Examples:
        >>> first = mn.oca.Criterion.of(lambda projection: projection.basis[0, 0])
        >>> axis = mn.oca.Projection(torch.eye(3, 1), features=torch.zeros(5, 1))
        >>> (first + 0.5 * mn.oca.Sparseness())(axis)
        tensor(1.5000)
    """

    needs_labels = False
    reads_basis = True

    @abstractmethod
    def __call__(self, projection: Projection) -> Tensor: ...

    @staticmethod
    def of(function: Function) -> "Criterion":
        """Make a criterion of `function`, from the `Projection` of one basis (n, d) to a scalar."""
        if not callable(function):
            raise TypeError(
                f"a criterion is a callable, such as mn.oca.Recognition(), not {function!r}"
            )
        if isinstance(function, type):
            raise TypeError(f"the criterion is a class: call it, as in {function.__name__}()")
        return function if isinstance(function, Criterion) else _OneAtATime(function)

    @property
    def terms(self) -> tuple[tuple[float, "Criterion"], ...]:
        """The weights and the criteria that this one sums."""
        return ((1.0, self),)

    def __add__(self, other: Function) -> "Criterion":
        return _Sum(self.terms + Criterion.of(other).terms)

    def __sub__(self, other: Function) -> "Criterion":
        return self + -Criterion.of(other)

    def __neg__(self) -> "Criterion":
        return self * -1

    def __mul__(self, weight: float) -> "Criterion":
        return _Sum(tuple((float(weight) * each, term) for each, term in self.terms))

    def __radd__(self, other: Function | Literal[0]) -> "Criterion":
        return self if other == 0 else self + other  # `sum` starts with 0

    __rmul__ = __mul__


@dataclass(frozen=True)
class Recognition(Criterion):
    """A smooth nearest-neighbour accuracy: the mean of 1 / (1 + exp(-2 beta (ρ - 1))).

    For each query, ρ is the distance to the nearest training item of another class, over `eps` plus
    the mean distance to the `k` nearest of its own (Liu, Srivastava and Gallivan, 2004). A smaller
    class gives as many as it has, and a query that lacks either kind of neighbour does not count.

    Args:
        k: The number of neighbours of the query's own class.
        beta: The steepness of the sigmoid. With k = 1, a large one gives the accuracy itself.
        eps: Guards against division by zero, in the units of the features.

    Examples:
        >>> features, labels = torch.tensor([[0.0], [1], [2], [3]]), torch.tensor([0, 0, 1, 1])
        >>> projection = mn.oca.Projection(torch.ones(1, 1), features, labels)
        >>> mn.oca.Recognition(k=1)(projection)  # ρ is 2, 1, 1 and 2
        tensor(0.6904)
    """

    k: int = 3
    beta: float = 1.0
    eps: float = 1e-12

    needs_labels, reads_basis = True, False

    def __post_init__(self) -> None:
        size("k", self.k)
        if not (0 < self.beta < math.inf and 0 < self.eps < math.inf):
            raise ValueError(f"beta and eps must be positive, not {self.beta} and {self.eps}")

    def __call__(self, projection: Projection) -> Tensor:
        distances, found = _neighbor_distances(projection, self.k)
        mates = found[..., 1:].sum(-1).clamp_min(1)
        own = (distances[..., 1:] * found[..., 1:]).sum(-1) / mates
        ratios = distances[..., 0] / (own + self.eps)
        # Where items coincide ρ jumps, and its slope of 1 / rounding would drown all the others.
        ratios = torch.where(own > 1e-4 * own.mean(-1, keepdim=True), ratios, ratios.detach())
        return _mean_where_found(torch.sigmoid(2 * self.beta * (ratios - 1)), found)


@dataclass(frozen=True)
class Sparseness(Criterion):
    """1 - H / log n, averaged over the columns, where H is the entropy of their squared entries.

    It is 1 for an axis, and 0 for a column whose entries are all of one size. It depends on the
    basis, so it is not defined on `grassmann`.
    """

    def __call__(self, projection: Projection) -> Tensor:
        squares = projection.basis.square()
        shares = (squares / squares.sum(-2, keepdim=True)).clamp_min(1e-30)
        return 1 + (shares * shares.log()).sum(-2).mean(-1) / math.log(max(2, shares.shape[-2]))


@dataclass(frozen=True)
class Independence(Criterion):
    """The mean squared excess kurtosis of the features: 0 if they are Gaussian.

    Use it on `stiefel`, because nothing in it keeps two components apart.
    """

    reads_basis = False

    def __call__(self, projection: Projection) -> Tensor:
        features = projection.features
        squares = (features - features.mean(-2, keepdim=True)).square()
        variances = squares.mean(-2, keepdim=True)
        kurtosis = (squares / (variances + (variances == 0))).square().mean(-2)
        return ((kurtosis - 3) * (kurtosis > 0)).square().mean(-1)


@dataclass(frozen=True)
class Variance(Criterion):
    """The total variance of the features, in the squared units of the data. PCA maximises it.

    Use it on `grassmann` or `stiefel`. It is unbounded on `euclidean`, and `directions` would all
    converge to the first principal axis.
    """

    reads_basis = False

    def __call__(self, projection: Projection) -> Tensor:
        return projection.features.var(-2, correction=0).sum(-1)


@dataclass(frozen=True)
class _OneAtATime(Criterion):
    function: Function

    def __call__(self, projection: Projection) -> Tensor:
        basis, features, labels, queries, query_labels = projection
        if basis.ndim > 2:
            each = [None] * len(basis) if queries is None else queries
            parts = zip(basis, features, each, strict=True)
            values = [self(Projection(b, f, labels, q, query_labels)) for b, f, q in parts]
            return torch.stack(values)
        value = self.function(projection)
        if not isinstance(value, Tensor) or value.ndim:
            raise TypeError(f"the criterion {self} must return a tensor of one number: reduce it")
        return value

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


class _Sum(Criterion):
    def __init__(self, terms: tuple[tuple[float, Criterion], ...]) -> None:
        self._terms = tuple((weight, term) for weight, term in terms if weight) or terms
        self.needs_labels = any(term.needs_labels for _, term in self._terms)
        self.reads_basis = any(term.reads_basis for _, term in self._terms)

    @property
    def terms(self) -> tuple[tuple[float, Criterion], ...]:
        return self._terms

    def __call__(self, projection: Projection) -> Tensor:
        return torch.stack([weight * term(projection) for weight, term in self.terms]).sum(0)

    def __repr__(self) -> str:
        return " + ".join(f"{weight:g} * {term}" for weight, term in self.terms)


@torch.no_grad()
def accuracy(projection: Projection) -> Tensor:
    """The share of queries whose nearest training item is of their own class."""
    distances, found = _neighbor_distances(projection, 1)
    return _mean_where_found((distances[..., 1] < distances[..., 0]).to(distances.dtype), found)


@torch.no_grad()
def require_defined(criterion: Criterion, space: Space, projection: Projection) -> None:
    """Raise an error if the criterion differs between two bases of the same point of `space`.

    It is tried on one projection, whose basis should be in general position.
    """
    if space not in ("grassmann", "directions"):
        return
    basis, features, labels, queries, query_labels = projection
    d = basis.shape[-1]
    if space == "grassmann":
        noise = torch.randn(d, d, generator=torch.Generator().manual_seed(0), device="cpu")
        turn = torch.linalg.qr(noise.to(basis))[0] if d > 1 else -basis.new_ones(1, 1)
    else:
        turn = (1 - 2 * torch.eye(1, d)[0]).diag().to(basis)
    moved = None if queries is None else queries @ turn
    turned = Projection(basis @ turn, features @ turn, labels, moved, query_labels)
    for _, term in criterion.terms:
        if isinstance(term, Recognition | Variance):
            continue
        known = isinstance(term, Sparseness | Independence) and space == "grassmann" and d > 1
        if known or not torch.allclose(term(projection), term(turned), 1e-4, 1e-7, equal_nan=True):
            what = "basis of the subspace" if space == "grassmann" else "signs of the directions"
            raise ValueError(
                f"the criterion {term} depends on the {what}, so it is not defined on "
                f"space={space!r}: use space='stiefel'"
            )


def _neighbor_distances(projection: Projection, k: int) -> tuple[Tensor, Tensor]:
    """From each query to one rival and k mates, and which of them exist.

    The search has no gradient; only these (1 + k) Q distances are differentiated.
    """
    _, features, labels, queries, query_labels = projection
    if labels is None:
        raise ValueError("recognition needs class labels: pass y")
    queries = features if queries is None else queries
    leave_out = query_labels is None
    asked = labels if query_labels is None else query_labels
    places = class_neighbors(queries, asked, features, labels, k, leave_out)
    rows = places.clamp_min(0).flatten(-2).unsqueeze(-1)
    chosen = features.gather(-2, rows.expand(*rows.shape[:-1], features.shape[-1]))
    differences = chosen.unflatten(-2, places.shape[-2:]) - queries.unsqueeze(-2)
    return torch.linalg.vector_norm(differences, dim=-1), places >= 0


def _mean_where_found(values: Tensor, found: Tensor) -> Tensor:
    counts = found[..., 0] & found[..., 1]
    return (values * counts).sum(-1) / counts.sum(-1).clamp_min(1)
