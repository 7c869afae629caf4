import numpy as np
import pytest
import scipy.linalg
import torch
from torch import nn
from torch.autograd import gradcheck

import manifoldnet as mn
from manifoldnet.nn import BiMap, FRMap, LogEig, ReEig, TangentFeatures

both_fields = pytest.mark.parametrize("complex", [False, True])


def with_spectrum(values, complex=False):
    values = torch.tensor(values, dtype=torch.float64)
    axes = mn.Grassmann(len(values), len(values), complex).random(dtype=torch.float64)
    return (axes * values) @ axes.mH, axes


@both_fields
def test_bimap_stays_orthonormal_under_a_plain_optimiser_and_finds_the_strongest_plane(complex):
    x, _ = with_spectrum([5, 4, 1, 1, 0.5], complex)
    layer = BiMap(5, 2, complex=complex).double()
    optimizer = torch.optim.AdamW(layer.parameters(), 0.1, betas=(0.5, 0.99))
    for _ in range(60):
        optimizer.zero_grad()
        (-layer(x).trace().real).backward()
        optimizer.step()
    weight = layer.weight
    torch.testing.assert_close(weight.mH @ weight, torch.eye(2).to(x))
    torch.testing.assert_close(layer(x), weight.mH @ x @ weight)
    assert layer(x).trace().real > 8.95


def test_each_channel_has_its_own_map():
    layer, x = BiMap(4, 2, channels=3), mn.SPD(4).random(5, 1)
    torch.testing.assert_close(layer(x)[:, 2], layer.weight[2].T @ x[:, 0] @ layer.weight[2])


@both_fields
@pytest.mark.parametrize("rows", [3, 8])
def test_frmap_gives_the_span_of_the_image_whatever_the_frame(complex, rows):
    layer = FRMap(6, rows, complex=complex).double()
    x = mn.Grassmann(6, 2, complex).random(dtype=torch.float64)
    turn = mn.Grassmann(2, 2, complex).random(dtype=torch.float64)
    image = scipy.linalg.orth((layer.weight.mH @ x).detach().numpy())
    torch.testing.assert_close(layer(x) @ layer(x).mH, torch.tensor(image @ image.conj().T))
    torch.testing.assert_close(layer(x @ turn), layer(x) @ turn)
    # A widening layer starts as an isometry, where all singular values are tied.
    assert gradcheck(layer, x.requires_grad_(), fast_mode=True)


@both_fields
@pytest.mark.parametrize("relative, floor", [(False, 0.5), (True, 0.5 * 1.64)])
def test_rectification_and_logarithm_are_right_at_ties_on_both_sides(complex, relative, floor):
    x, axes = with_spectrum([3, 3, 2, 0.1, 0.1], complex)
    expected = (axes * torch.tensor([3, 3, 2, floor, floor], dtype=torch.float64)) @ axes.mH
    rectify, fused = ReEig(0.5, relative), LogEig(0.5, relative)
    torch.testing.assert_close(rectify(x), expected)
    torch.testing.assert_close(fused(x), TangentFeatures(mn.SPD(5, complex))(expected))
    torch.testing.assert_close(LogEig()(expected), fused(x))
    assert fused(x).norm().item() == pytest.approx(np.linalg.norm(scipy.linalg.logm(expected)))
    for layer in (rectify, fused):
        assert gradcheck(layer, x.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("unit", [1e-24, 1e12])
def test_the_units_of_a_signal_only_shift_the_logarithm(unit):
    x, _ = with_spectrum([3, 1, 0])
    for layer in (LogEig(1e-2), nn.Sequential(ReEig(1e-2), LogEig())):
        scaled = (x * unit).float().requires_grad_()
        shift = np.log(unit) * torch.tensor([1, 0, 0, 1, 0, 1])
        torch.testing.assert_close(layer(scaled), layer(x).float() + shift, atol=1e-4, rtol=0)
        assert torch.autograd.grad(layer(scaled).sum(), scaled)[0].isfinite().all()


def test_autocast_leaves_the_matrices_in_single_precision(device):
    network = nn.Sequential(BiMap(4, 3), ReEig(), LogEig()).to(device)
    x = mn.SPD(4).random(5, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        found = network(x)
    torch.testing.assert_close(found, network(x))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: BiMap(3, 4), "lower out_features"),
        (lambda: BiMap(3, 2)(torch.eye(4)), "change in_features"),
        (lambda: BiMap(3, 2, channels=2)(torch.eye(3)), "unsqueeze"),
        (lambda: BiMap(3, 2)(torch.eye(3) + 0j), "complex=True"),
        (lambda: FRMap(4, 2)(torch.eye(4, 3)), "no room for 3"),
        (lambda: ReEig(-1), "threshold"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
