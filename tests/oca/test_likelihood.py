import itertools

import pytest
import torch

import manifoldnet as mn
from manifoldnet.oca.likelihood import PenalizedLikelihood, neighbor_likelihood
from manifoldnet.oca.sample import Items, Sample


@pytest.mark.parametrize(("d", "tail"), [(2, 2), (9, 5)])
def test_the_likelihood_and_its_gradients_follow_the_formula(d, tail, device):
    queries, references = (torch.randn(2, n, d, device=device).double() for n in (5, 8))
    labels, barred = torch.arange(8, device=device) % 3, torch.arange(5, device=device) + 2
    mates = (labels[barred, None] == labels).double()
    found = neighbor_likelihood(queries, references, mates, barred)

    squares = torch.cdist(queries.requires_grad_(), references.requires_grad_()).square()
    kernel = (1 + squares / tail) ** -tail * (1 - torch.eye(8, device=device)[barred])
    value = (((kernel * mates).sum(-1) / kernel.sum(-1) + 1e-6) ** 0.3).sum(-1) / 0.3
    gradients = torch.autograd.grad(value.sum(), (queries, references))
    torch.testing.assert_close(found, (value.detach(), *gradients))


def test_the_weight_decay_keeps_weights_off_features_of_noise():
    """80 items in 60 dimensions are separable by chance, along directions that are mostly noise."""
    labels, centers = torch.arange(80) % 2, torch.tensor([[-1.5], [1.5]]) * torch.eye(1, 60)
    rows = torch.randn(80, 60) + centers[labels]
    start = (rows[1::2] - rows[::2]).mean(0).view(1, 60, 1) / 3
    likelihood = PenalizedLikelihood(80, centers, torch.eye(60), torch.ones(60), torch.Generator())
    objectives = likelihood(itertools.repeat(Sample(Items(rows, labels))))
    *_, end = mn.oca.GradientSearch().run(mn.Euclidean(60, 1), objectives, start, 40)
    assert end[0, 1:].norm() / end[0, 0] < 0.5 * start[0, 1:].norm() / start[0, 0]
