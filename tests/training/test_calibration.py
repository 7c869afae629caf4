import pytest
import torch

from manifoldnet.training.inference.calibration import Calibration


@pytest.mark.parametrize(
    ("count", "coverage", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (100, 0.9, 91), (99, 0.5, 50)]
)
def test_the_radius_is_the_conformal_order_statistic(count, coverage, rank):
    calibration = Calibration(torch.randperm(count) + 1.0)
    assert calibration.radius(coverage) == rank and calibration.suffices(coverage)


def test_too_few_errors_give_the_largest_and_no_promise():
    calibration = Calibration(torch.arange(8.0))
    assert calibration.radius() == 7 and not calibration.suffices()
    with pytest.raises(ValueError, match="between 0 and 1"):
        calibration.radius(90)


@pytest.mark.parametrize("groups", [9, 30])
@pytest.mark.parametrize("shared", [0, 0.1, 0.5, 0.9, 1])
def test_a_new_group_is_covered_however_alike_its_samples_are(groups, shared):
    owners = torch.arange(groups).repeat_interleave(torch.randint(5, 40, (groups,)))
    radii = []
    for _ in range(400):
        own = (1 - shared) ** 0.5 * torch.randn(len(owners))
        radii.append(Calibration(shared**0.5 * torch.randn(groups)[owners] + own, owners).radius())
    assert 0.89 < torch.special.ndtr(torch.tensor(radii)).mean() < 0.96
