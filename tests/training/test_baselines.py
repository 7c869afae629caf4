import torch

import manifoldnet as mn
from manifoldnet.training import ManifoldData, Splits
from manifoldnet.training.selection.baselines import nearest_neighbor


def test_the_nearest_neighbor_is_found_in_any_block_and_far_from_the_origin():
    x, queries = 1000 + torch.randn(20_000, 6), 1000 + torch.randn(40, 6)

    class Numbered(ManifoldData):
        def read(self):
            samples = mn.data.Samples.from_pairs(x, torch.arange(20_000.0)[:, None])
            return Splits(mn.Euclidean(1), samples, samples, samples)

    found = nearest_neighbor(Numbered())(queries)[:, 0].long()
    assert torch.equal(found, torch.cdist(queries.double(), x.double()).argmin(1))
