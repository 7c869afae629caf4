import itertools

import pytest
import torch

import manifoldnet as mn
from manifoldnet.oca import ClassBatches, GradientSearch, StochasticSearch


def last(search, manifold, objective, start, steps):
    return list(search.run(manifold, itertools.repeat(objective), start, steps))[-1]


@pytest.mark.parametrize("search", [GradientSearch(), StochasticSearch()])
def test_every_chain_finds_the_leading_eigenspace(search, device):
    G, a = mn.Grassmann(6, 2), torch.tensor([5.0, 4, 1, 1, 1, 1], device=device)[:, None]
    end = last(search, G, lambda x: (a * x * x).sum((1, 2)), G.random(3, device=device), 150)
    assert G.dist(end, torch.eye(6, 2, device=device)).max() < 0.02


def test_a_proposal_has_the_published_drift_and_noise():
    line, search = mn.Euclidean(1), StochasticSearch(step=0.01, temperature=1e4)
    moved = last(search, line, lambda x: 0 * x[:, 0], torch.zeros(20_000, 1), 1)
    assert moved.std().item() == pytest.approx((2 * 0.01 * 1e4) ** 0.5, rel=0.02)
    cold = StochasticSearch(step=0.25, temperature=1e-12)
    x = last(cold, mn.Sphere(2), lambda x: 2 * x[:, 1], torch.tensor([[1.0, 0]]), 1)
    assert torch.atan2(x[0, 1], x[0, 0]).item() == pytest.approx(0.5, abs=1e-4)


def test_losses_are_accepted_with_the_published_probability():
    def cliff(x):  # every move loses 1
        return 0 * x[:, 0] - (x[:, 0] != 0).float()

    search = StochasticSearch(step=1, temperature=2, cooling=0.5)
    first, second = search.run(mn.Euclidean(1), [cliff] * 2, torch.zeros(20_000, 1), 2)
    assert (first != 0).float().mean().item() == pytest.approx(0.6065, abs=0.01)  # exp(-1 / 2)
    assert (second[first == 0] != 0).float().mean().item() == pytest.approx(0.3679, abs=0.02)


def test_annealing_leaves_a_local_maximum_that_holds_the_gradient():
    def hills(x):  # 0 at the start, and 2 opposite
        return x[:, 0].square() - x[:, 0]

    start = mn.Sphere(2).project(torch.tensor([[1.0, 0.1]])).expand(50, 2)
    assert last(GradientSearch(), mn.Sphere(2), hills, start, 60)[:, 0].min() > 0.9
    end = last(StochasticSearch(0.2, 1.0), mn.Sphere(2), hills, start, 200)
    assert (end[:, 0] < -0.9).float().mean() > 0.8


def test_batches_cover_every_item_and_bring_its_mates():
    labels = torch.arange(500).repeat(8)
    assert sorted(*ClassBatches(["b", "a", "b"])) == [0, 1, 2]
    batches = list(ClassBatches(labels, 100))
    assert sorted(itertools.chain(*batches)) == list(range(4000)) and len(batches) == 40
    assert all(labels[batch].unique(return_counts=True)[1].min() >= 4 for batch in batches)
