import torch

import manifoldnet as mn


def test_offsets_of_groups_do_not_absorb_what_the_centers_miss(monkeypatch):
    """With a few more samples than centres, the offsets could fit those few at any price."""
    monkeypatch.setattr("manifoldnet.stats.regression.gaussian_process.fitting._CENTERS", 100)
    groups = torch.arange(312) % 8
    x = torch.randn(312, 4) @ torch.randn(4, 120) / 2 + 0.2 * torch.randn(312, 120)
    x = x + torch.randn(8, 120)[groups]
    y = x @ torch.randn(120, 2) / 120**0.5
    biased = y + 0.2 * torch.randn(8, 2)[groups]
    head = mn.nn.GaussianProcessHead(120, mn.Euclidean(2), "tangent")
    head.solve(x[:112], biased[:112], groups=groups[:112])
    assert (head(x[112:]) - y[112:]).norm(dim=1).mean() < 0.5
