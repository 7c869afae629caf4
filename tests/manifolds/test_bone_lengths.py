import math

import pytest
import torch
from torch.testing import assert_close

import manifoldnet as mn
from manifoldnet.testing import check_manifold

ARM = mn.BoneLengths([-1, 0, 1, 1, 3], [0, 2, 0, 0.5, 1])


def bones(x):
    return (x[..., [1, 3, 4], :] - x[..., [0, 1, 3], :]).flatten(-2)


def test_keeps_the_contract(device):
    check_manifold(ARM, device=device, extreme=True)


def test_turning_the_whole_arm_costs_the_arc_of_each_bone():
    along = torch.tensor([0, 2, 2, 2.5, 3.5]).unsqueeze(1)
    x, y = (along * torch.tensor([math.cos(t), math.sin(t), 0]) for t in (0, 0.7))
    assert ARM.dim == 6 and ARM.contains(x) and not ARM.contains(x + 0.01)
    assert_close(ARM.dist(x, y).item(), 0.7 * math.sqrt(4 + 0.25 + 1), rtol=1e-6, atol=0)


def test_is_the_level_set_of_the_bone_vectors():
    squares = torch.tensor([4, 0.25, 1])
    level = mn.LevelSet(lambda b: b.unflatten(-1, (3, 3)).square().sum(-1) - squares, 9)
    x = ARM.random(3, dtype=torch.float64)
    y = ARM.project(x + 0.2 * torch.randn_like(x))
    assert_close(level.log(bones(x), bones(y)), bones(ARM.log(x, y)), atol=1e-8, rtol=0)


def test_level_set_of_the_joints_agrees_with_automatic_derivatives():
    def lengths(e):
        joints = torch.nn.functional.pad(e, (3, 0)).unflatten(-1, (4, 3))
        return joints.diff(dim=-2).square().sum(-1) - torch.tensor([4, 0.25, 1])

    x = ARM.random(2, dtype=torch.float64)[:, ARM.moving_joints].flatten(1)
    level = ARM.level_set()
    v = level.to_tangent(x, 0.2 * torch.randn_like(x))
    y = mn.LevelSet(lengths, 9).exp(x, v)
    assert_close(level.exp(x, v), y, atol=1e-9, rtol=0)
    assert_close(level.log(x, y), v, atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    ("parents", "lengths", "message"),
    [
        ([-1, 0], [0], "2 parents but 1 lengths"),
        ([0, 0], [0, 1], "joint 0 is the root"),
        ([-1, 2, 0], [0, 1, 1], r"parents\[1\]"),
        ([-1, 0], [0, math.nan], r"lengths\[1\]"),
        ([-1, 0], [0, 0], "positive length"),
    ],
)
def test_refuses_what_is_no_skeleton(parents, lengths, message):
    with pytest.raises(ValueError, match=message):
        mn.BoneLengths(parents, lengths)
