"""The classifiers of `point_networks`. Each yields its predictions after some numbers of steps."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pyriemann.tangentspace import TangentSpace
from pyriemann.transfer import TLCenter, TLScale, encode_domains
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor, nn

import manifoldnet as mn

_BATCH, _DOMAINS_IN_BATCH, _LEARNING_RATE = 64, 3, 0.02
_SPREAD = 5.0  # of recentred covariances: about what EEG has, so that penalties are alike


class Split(NamedTuple):
    """Inputs with their labels and domains. No classifier reads the labels outside `train`."""

    inputs: Tensor
    labels: Tensor
    domains: Tensor
    train: Tensor

    @property
    def classes(self) -> int:
        return int(self.labels[self.train].max()) + 1

    def pooled(self) -> "Split":
        """All as one domain, which leaves nothing to adapt to."""
        return self._replace(domains=torch.zeros_like(self.domains))


Predictions = Iterator[tuple[int, Tensor]]


def tangent_classifier(split: Split, steps: Sequence[int], C: float) -> Predictions:
    features, train = _tangent_features(split), split.train.numpy()
    model = LogisticRegression(C=C, max_iter=1000).fit(features[train], split.labels[train])
    yield 0, torch.as_tensor(model.predict(features[~train]))


def spdnet(split: Split, steps: Sequence[int], size: int, decay: float) -> Predictions:
    from spd_learn.models import SPDNet

    n = split.inputs.shape[-1]
    model = SPDNet("cov", subspacedim=size, n_chans=n, n_outputs=split.classes)
    split = split._replace(inputs=_recentred_by_pyriemann(split)).pooled()
    return _trained(model, model.classifier, lambda x, _: model(x), split, steps, decay)


def tsmnet(split: Split, steps: Sequence[int], size: int, decay: float) -> Predictions:
    """Its layers after the covariance, with a copy of the batch norm for each domain."""
    from spd_learn.modules import BiMap, LogEig, ReEig, SPDBatchNormMeanVar

    start, log = nn.Sequential(BiMap(split.inputs.shape[-1], size), ReEig(1e-4)), LogEig()
    norms = [SPDBatchNormMeanVar(size, bias_requires_grad=False) for _ in split.domains.unique()]
    for norm in norms:
        norm.parametrizations.weight = norms[0].parametrizations.weight
    head = nn.Linear(size * (size + 1) // 2, split.classes)

    def forward(x: Tensor, domains: Tensor) -> Tensor:
        x = start(x)
        normal = torch.empty_like(x)
        for domain in domains.unique():
            normal[domains == domain] = norms[domain](x[domains == domain])
        return head(log(normal))

    def adapt(x: Tensor, domains: Tensor) -> None:
        for domain in domains.unique():
            norms[domain].momentum, norms[domain].n_iter = 1.0, 10
            norms[domain].train()(start(x[domains == domain]))

    model = nn.ModuleList([start, *norms, head])
    split = split._replace(inputs=_whitened(split.pooled()))
    return _trained(model, head, forward, split, steps, decay, adapt)


def one_map(split: Split, steps: Sequence[int], size: int, decay: float) -> Predictions:
    """The same form as `tsmnet`, from this library's layers."""
    start = nn.Sequential(mn.nn.BiMap(split.inputs.shape[-1], size), mn.nn.ReEig())
    norm = mn.nn.ManifoldBatchNorm(mn.SPD(size), len(split.domains.unique()), output="features")
    head = nn.Linear(norm.manifold.dim, split.classes)
    return _trained(
        nn.ModuleList([start, norm, head]),
        head,
        lambda x, domains: head(norm(start(x), domains)),
        split._replace(inputs=_whitened(split.pooled())),
        steps,
        decay,
        lambda x, domains: norm.adapt(start(x), domains),
    )


def several_maps(
    split: Split, steps: Sequence[int], size: int, maps: int, decay: float
) -> Predictions:
    head = nn.Linear(maps * mn.SPD(size).dim, split.classes)
    bimap = mn.nn.BiMap(split.inputs.shape[-1], size, channels=maps)
    model = nn.Sequential(bimap, mn.nn.LogEig(1e-4), nn.Flatten(), head)
    split = split._replace(inputs=_recentred(split)).pooled()
    return _trained(model, head, lambda x, _: model(x[:, None]), split, steps, decay)


def nearest_subspace(split: Split, steps: Sequence[int], rank: int) -> Predictions:
    M, points, train = *_subspaces(split, rank), split.train
    yield 0, split.labels[train][M.cdist(points[~train], points[train]).argmin(1)]


def projection_svm(split: Split, steps: Sequence[int], rank: int, C: float) -> Predictions:
    M, points, train = *_subspaces(split, rank), split.train
    kernel = rank - M.cdist(points, points[train], metric=M.chordal_dist).square()
    model = SVC(C=C, kernel="precomputed").fit(kernel[train], split.labels[train])
    yield 0, torch.as_tensor(model.predict(kernel[~train]))


def subspace_network(split: Split, steps: Sequence[int], rank: int, size: int) -> Predictions:
    (M, points), train = _subspaces(split, rank), split.train
    reduce = mn.nn.FRMap(M.n, size)
    scores = mn.nn.PrototypeScores(mn.Grassmann(size, rank), split.classes)
    with torch.no_grad():
        reduce.entries.copy_(mn.nn.SubspacePooling(size)(torch.cat(list(points[train]), -1)))
        scores.initialize(reduce(points[train]), split.labels[train])
    model = nn.Sequential(reduce, scores)
    slow: dict[str, Any] = {"params": reduce.parameters(), "lr": 0.001}  # its entries are small
    optimizer = torch.optim.Adam([slow, {"params": scores.parameters()}], 0.01)
    split = split._replace(inputs=points).pooled()
    return _descend(model, optimizer, lambda x, _: model(x), split, steps, None)


@functools.lru_cache(4)
def _tangent_features(split: Split) -> np.ndarray:
    inputs = _recentred_by_pyriemann(split).double().numpy()
    return TangentSpace().fit(inputs[split.train.numpy()]).transform(inputs)


def _subspaces(split: Split, rank: int) -> tuple[mn.Grassmann, Tensor]:
    return mn.Grassmann(split.inputs.shape[-2], rank), _pooled_sets(split.inputs, rank)


@functools.lru_cache(4)
def _pooled_sets(sets: Tensor, rank: int) -> Tensor:
    return mn.nn.SubspacePooling(rank)(sets)


def _for_each_domain(recentre: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Split], Tensor]:
    """Apply `recentre(own, known)` to each domain, from its training inputs if it has any."""

    @functools.cache
    def once(inputs: Tensor, own: tuple[int, ...], known: tuple[int, ...]) -> Tensor:
        return recentre(inputs[list(own)], inputs[list(known or own)])

    def apply(split: Split) -> Tensor:
        out = torch.empty_like(split.inputs)
        for own in split.domains.unique()[:, None] == split.domains:
            places = (tuple(mask.nonzero()[:, 0].tolist()) for mask in (own, own & split.train))
            out[own] = once(split.inputs, *places)
        return out

    return apply


@_for_each_domain
def _whitened(points: Tensor, known: Tensor) -> Tensor:
    """In place of the learnt spatial filters that come before the covariance in TSMNet."""
    root = mn.linalg.invsqrtm(mn.stats.karcher_mean(mn.SPD(points.shape[-1]), known).point)
    return root @ points @ root


@_for_each_domain
def _recentred(points: Tensor, known: Tensor) -> Tensor:
    norm = mn.nn.ManifoldBatchNorm(mn.SPD(points.shape[-1]), spread=_SPREAD, affine=False)
    norm.adapt(known)
    return norm.eval()(points)


@_for_each_domain
def _recentred_by_pyriemann(points: Tensor, known: Tensor) -> Tensor:
    matrices, ones = known.double().numpy(), np.ones(len(known), int)
    domains = encode_domains(matrices, ones, ones)[1]
    center, scale = TLCenter("1"), TLScale("1", _SPREAD**2, centered_data=True)
    scale.fit(center.fit_transform(matrices, domains), domains)
    return torch.as_tensor(scale.transform(center.transform(points.double().numpy()))).float()


Forward = Callable[[Tensor, Tensor], Tensor]
Adapt = Callable[[Tensor, Tensor], None] | None


def _trained(
    model: nn.Module,
    head: nn.Linear,
    forward: Forward,
    split: Split,
    steps: Sequence[int],
    decay: float,
    adapt: Adapt = None,
) -> Predictions:
    """Adam, with the last layer started at zero and penalised."""
    nn.init.zeros_(head.weight)
    others = [each for each in model.parameters() if each is not head.weight]
    optimizer = torch.optim.Adam(others, _LEARNING_RATE)
    optimizer.add_param_group({"params": [head.weight], "weight_decay": decay})
    return _descend(model, optimizer, forward, split, steps, adapt)


def _descend(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    forward: Forward,
    split: Split,
    steps: Sequence[int],
    adapt: Adapt,
) -> Predictions:
    inputs, labels, domains, train = split
    known = domains[train].unique()
    for step in range(1, max(steps) + 1):
        chosen = known[torch.randperm(len(known))[:_DOMAINS_IN_BATCH]]
        batch = (train & torch.isin(domains, chosen)).nonzero()[:, 0]
        batch = batch[torch.randperm(len(batch))[:_BATCH]]
        optimizer.zero_grad()
        model.train()
        loss = nn.functional.cross_entropy(forward(inputs[batch], domains[batch]), labels[batch])
        loss.backward()
        optimizer.step()
        if step in steps:
            with torch.no_grad():
                if adapt and (new := ~torch.isin(domains, known)).any():
                    adapt(inputs[new], domains[new])
                model.eval()
                predictions = forward(inputs[~train], domains[~train]).argmax(1)
            yield step, predictions


METHODS: dict[str, tuple[str, Callable[..., Predictions]]] = {
    "tangent_classifier": ("pyRiemann, tangent logistic regression", tangent_classifier),
    "spdnet": ("spd_learn, SPDNet", spdnet),
    "tsmnet": ("spd_learn, TSMNet's layers", tsmnet),
    "one_map": ("These layers, in TSMNet's form", one_map),
    "four_maps": ("These layers, 4 maps", functools.partial(several_maps, maps=4)),
    "sixteen_maps": ("These layers, 16 maps", functools.partial(several_maps, maps=16)),
    "nearest_subspace": ("Nearest subspace", nearest_subspace),
    "projection_svm": ("Projection-kernel SVM", projection_svm),
    "subspace_network": ("FRMap and PrototypeScores", subspace_network),
}
