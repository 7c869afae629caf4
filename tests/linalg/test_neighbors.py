import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from manifoldnet.linalg import use_kernels
from manifoldnet.oca.neighbors import class_neighbors


def by_sorting(queries, asked, references, labels, k, leave_out):
    rows = []
    for i, (query, label) in enumerate(zip(queries, asked, strict=True)):
        order = (references - query).norm(dim=1).argsort().tolist()
        rivals = [j for j in order if labels[j] != label]
        mates = [j for j in order if labels[j] == label and not (leave_out and i == j)]
        rows.append([*rivals, -1][:1] + (mates + [-1] * k)[:k])
    return rows


@pytest.mark.parametrize("kernels", [True, False])
@given(*[st.integers(1, most) for most in (40, 12, 6, 5)], st.booleans())
def test_neighbors_are_those_of_a_full_sort(kernels, n, d, classes, k, leave_out):
    torch.manual_seed(n)
    count = n if leave_out else n // 2 + 1
    references, labels = torch.randn(2, d, n).double().mT + 100, torch.randint(classes, (n,))
    queries, asked = torch.randn(2, count, d).double() + 100, torch.randint(classes, (count,))
    asked = labels if leave_out else asked
    with use_kernels(kernels):
        found = class_neighbors(queries, asked, references, labels.flip(0).flip(0), k, leave_out)
    for i in range(2):
        expected = by_sorting(
            queries[i], asked.tolist(), references[i], labels.tolist(), k, leave_out
        )
        assert found[i].tolist() == expected


def test_half_precision_does_not_round_the_indices(device):
    points = torch.zeros(1001, 1, dtype=torch.bfloat16, device=device)
    points[[997, 999]] = 5
    labels = torch.arange(1001, device=device) % 500 == 499
    found = class_neighbors(points[999:1000], labels[999:1000], points, labels, 1)
    assert found.tolist() == [[997, 999]]
