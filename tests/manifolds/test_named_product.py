import pytest
import torch

import manifoldnet as mn
from manifoldnet.testing import check_manifold

FACTORS = [mn.Sphere(3), mn.Euclidean(2)]


def test_contract():
    check_manifold(mn.NamedProduct(FACTORS, ["a", "b"], [0.5, 3.0]), dtype=torch.float64)


def test_each_distance_counts_in_units_of_its_scale():
    M = mn.NamedProduct(FACTORS, ["a", "b"], [torch.pi / 6, 12.5])
    x, y = torch.tensor([[1.0, 0, 0, 0, 0], [0, 1, 0, 30, 40]])
    assert M.factor_dists(x, y).tolist() == pytest.approx([torch.pi / 2, 50])
    assert M.dist(x, y).item() == pytest.approx(5) == M.cdist(x[None], y[None]).item()
    assert M.scaled_to(torch.stack([x, y])).scales == (1.57, 50)
    torch.testing.assert_close(M.unembed(M.embed(y)), y)


def test_names_must_differ():
    with pytest.raises(ValueError, match="its own key"):
        mn.NamedProduct(FACTORS, ["a", "a"])
