import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import manifoldnet as mn
from manifoldnet.flow import MotionGroup, compose, invert, warp

INNER = (..., slice(12, -12), slice(12, -12))


def test_a_whole_pixel_flow_shifts_and_batches_broadcast(device):
    images = torch.rand(4, 1, 3, 9, 12, device=device)
    flows = torch.tensor([2.0, 1.0], device=device)[:, None, None].expand(5, 2, 9, 12)
    warped = warp(images, flows)
    assert warped.shape == (4, 5, 3, 9, 12)
    torch.testing.assert_close(warped[:, :1, :, :-1, :-2], images[..., 1:, 2:], atol=1e-5, rtol=0)
    assert warp(images[:0], flows).shape == (0, 5, 3, 9, 12)


def test_gradients_match_finite_differences():
    fields = [(0.4 * torch.rand(2, 4, 5).double() + 0.1).requires_grad_() for _ in range(3)]
    assert torch.autograd.gradcheck(lambda x, f, g: warp(x, compose(f, g)), fields, fast_mode=True)


def test_a_nan_flow_spoils_only_its_pixel():
    flow = torch.zeros(2, 4, 4)
    flow[0, 1, 2] = torch.nan
    assert warp(torch.rand(1, 4, 4), flow).isnan().nonzero().tolist() == [[0, 1, 2]]


@given(st.floats(-1.4, 1.4), st.floats(-1, 1), st.floats(-2, 2))
def test_flows_compose_and_invert_like_their_motions(angle, other, shift):
    group = MotionGroup("rigid")
    first, second = torch.tensor([[shift, 1, angle], [0, shift, other]]).double()
    flow = group.flow(first, 32, 32)
    both = group.flow(group.log(group.exp(second) @ group.exp(first)), 32, 32)
    torch.testing.assert_close(compose(flow, group.flow(second, 32, 32))[INNER], both[INNER])
    torch.testing.assert_close(invert(flow)[INNER], group.flow(-first, 32, 32)[INNER])


@pytest.mark.parametrize("kind", ["translation", "rigid", "similarity", "affine", "projective"])
def test_motions_are_fitted_despite_a_wrong_patch(kind, device):
    group = MotionGroup(kind)
    coords = torch.tensor([2, -1, 0.5, 0.1, 0.05, -0.08, 2e-3, -1e-3], device=device)[: group.dim]
    coords = torch.stack([coords, -coords / 2])
    flows = group.flow(coords, 24, 30)
    flows[..., :6, :6] += 5
    torch.testing.assert_close(group.fit(flows), coords, atol=2e-3, rtol=0)


def test_the_motion_between_images_is_the_one_that_drew_them():
    a, b = mn.data.turning_texture(torch.tensor([0, 0.3]), torch.tensor([1, 1.1]))
    group = MotionGroup("similarity")
    found = group.between(a, b)
    assert found[:2].abs().max() < 0.1
    assert found[2:].tolist() == pytest.approx([0.3, math.log(1.1)], abs=0.01)
    assert (group.act(found, a) - b).abs().mean() < 0.015
    assert group.between(a, torch.rand_like(a)).isnan().all()
    with pytest.raises(ValueError, match="mirrors"):
        group.log(torch.diag(torch.tensor([-1.0, 1, 1])))
    with pytest.raises(ValueError, match="singular"):
        group.log(torch.zeros(3, 3))


def test_log_of_a_matrix_of_whole_numbers():
    coords = mn.flow.MotionGroup("translation").log(torch.tensor([[2, 0, 1], [0, 2, 3], [0, 0, 2]]))
    assert coords.tolist() == pytest.approx([0.5, 1.5])


def test_inverse_of_a_strong_local_stretch():
    flow = torch.zeros(2, 4, 64)
    flow[0] = 6 * torch.tanh((torch.arange(64) - 31.5) / 4)
    assert mn.flow.compose(mn.flow.invert(flow, 12), flow).abs().max() < 0.02
