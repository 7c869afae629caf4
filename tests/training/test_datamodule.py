import math

import pytest
import torch

import manifoldnet as mn
from manifoldnet.data import Samples
from manifoldnet.training import ManifoldData, Splits
from manifoldnet.training.selection import baselines


def on_circle(*angles):
    return torch.tensor([[math.cos(angle), math.sin(angle)] for angle in angles])


class Given(ManifoldData):
    def __init__(self, train, test=None, batch_size=2):
        super().__init__(batch_size)
        self.given = Splits(mn.Sphere(2), train, train, test or train)

    def read(self):
        return self.given


TRAIN = Samples(
    torch.tensor([[0.0], [1], [2], [9]]) + 1e4, on_circle(0, 1), torch.tensor([0, 0, 0, 1])
)


def test_the_constant_weighs_a_target_by_its_samples():
    predicted = baselines.constant(Given(TRAIN))(torch.zeros(2, 1))
    torch.testing.assert_close(predicted, on_circle(0.25, 0.25))


def test_the_nearest_neighbor_is_right_far_from_the_origin():
    predicted = baselines.nearest_neighbor(Given(TRAIN))(torch.tensor([[5.4], [5.6]] * 20) + 1e4)
    torch.testing.assert_close(predicted, on_circle(0, 1).repeat(20, 1))


def test_an_epoch_holds_each_sample_once_with_its_target():
    inputs, targets = map(torch.cat, zip(*Given(TRAIN).train_dataloader(), strict=True))
    order = inputs[:, 0].argsort()
    assert torch.equal(inputs[order], TRAIN.inputs)
    assert torch.equal(targets[order], on_circle(0, 0, 0, 1))


def test_no_training_batch_is_a_lone_sample():
    assert [len(x) for x, _ in Given(TRAIN, batch_size=3).train_dataloader()] == [3]


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        (torch.zeros(2, 3), on_circle(0, 1), r"test inputs have shape \(3,\)"),
        (torch.tensor([[0], [math.nan]]), on_circle(0, 1), "test input 1 holds NaN"),
        (torch.zeros(2, 1), torch.ones(2, 2), r"test targets.*not a point of Sphere\(2\)"),
        (torch.zeros(2, 1), torch.eye(3)[:2], "shape"),
        (torch.zeros(3, 1), on_circle(0, 1), "3 inputs but 2 targets"),
    ],
)
def test_bad_data_is_named(inputs, targets, message):
    with pytest.raises(ValueError, match=message):
        _ = Given(TRAIN, Samples.from_pairs(inputs, targets)).splits
