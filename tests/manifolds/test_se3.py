import math

import pytest
import scipy.linalg
import torch

import manifoldnet as mn
from manifoldnet.testing import check_manifold

SE3 = mn.SE3()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_contract(dtype, device):
    check_manifold(SE3, dtype=dtype, device=device, extreme=True)


@pytest.mark.parametrize("kernels", [True, False], ids=["kernel", "reference"])
@pytest.mark.parametrize("angle", [0, 1e-9, 1e-4, 0.1, 1.9, 2.1, math.pi - 1e-6])
def test_screw_motion_is_the_matrix_exponential(angle, kernels):
    xi = torch.randn(6, dtype=torch.float64)
    xi[3:] *= angle / xi[3:].norm()
    a, b, c, x, y, z = xi.tolist()
    twist = [[0, -z, y, a], [z, 0, -x, b], [-y, x, 0, c], [0, 0, 0, 0]]
    pose = torch.from_numpy(scipy.linalg.expm(twist))
    with mn.linalg.use_kernels(kernels):
        for dtype, atol in [(torch.float64, 1e-14), (torch.float32, 2e-6)]:
            close = {"atol": atol, "rtol": 0, "check_dtype": False}
            torch.testing.assert_close(SE3.group_exp(xi.to(dtype)), pose, **close)
            torch.testing.assert_close(SE3.group_log(pose.to(dtype)), xi, **close)


@pytest.mark.parametrize("angle", [0, 1e-3, 2.5])
def test_screw_derivatives(angle):
    xi = torch.tensor([1, -2, 0.5, 0, 0.6 * angle, 0.8 * angle], dtype=torch.float64)
    for f, at in [(SE3.group_exp, xi), (SE3.group_log, SE3.group_exp(xi))]:
        at = at.clone().requires_grad_()
        assert torch.autograd.gradcheck(f, at, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(f, at, fast_mode=True)


def test_mean_of_two_turns_and_the_product_metric():
    turns = mn.rotations.from_rotvec(torch.tensor([[0, 0, 0], [0, 0, 1], [0, 0, 0.5]]))
    poses = SE3.join(turns, torch.tensor([[0, 0, 0], [2, 0, 2], [1, 0, 1]]))
    torch.testing.assert_close(mn.stats.karcher_mean(SE3, poses[:2]).point, poses[2])
    assert SE3.dist(poses[0], poses[1]).item() == pytest.approx(3)


def test_parts_and_inverse():
    x = SE3.random(4)
    torch.testing.assert_close(SE3.inverse(x), torch.linalg.inv(x))
    rotation, translation = SE3.split(x)
    assert torch.equal(SE3.join(rotation, translation), x)
    assert SE3.join(rotation[0], translation.double()).shape == (4, 4, 4)
    assert SE3.join(rotation, translation[0]).shape == (4, 4, 4)
    assert not SE3.contains(x.mT).any()
    with pytest.raises(ValueError, match=r"xi must be real with shape \(\.\.\., 6\)"):
        SE3.group_exp(x)
