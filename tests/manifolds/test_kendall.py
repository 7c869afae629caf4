import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import manifoldnet as mn
from manifoldnet.manifolds.shapes.shape_space import ShapeSpace
from manifoldnet.testing import check_manifold

SQUARE = torch.tensor([[1.0, 1], [-1, 1], [-1, -1], [1, -1]]).double()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("manifold", "radius"),
    [(mn.Kendall(3), 0.7), (mn.Kendall(9, 3), 0.3), (mn.Kendall(12, mirror=True), 0.3)],
    ids=repr,
)
def test_contract(manifold, radius, dtype, device):
    check_manifold(manifold, dtype=dtype, device=device, radius=radius, extreme=True)


def test_a_square_against_a_rectangle_and_against_itself():
    space = mn.Kendall(4)
    square = space.project(SQUARE)
    rectangle = space.project(SQUARE * torch.tensor([2, 1]))
    assert space.dist(square, rectangle).item() == pytest.approx(math.atan(1 / 3), abs=1e-14)
    moving = square.clone().requires_grad_()
    assert not torch.autograd.grad(space.dist2(square, moving), moving)[0].any()


@given(m=st.integers(2, 3), scale=st.floats(1e-3, 1e3), seed=st.integers(0, 999))
def test_similarities_change_no_shape_and_reflections_do_unless_mirrored(m, scale, seed):
    torch.manual_seed(seed)
    raw, space = torch.randn(7, m).double(), mn.Kendall(7, m)
    moved = scale * raw @ mn.SO(m).random(dtype=raw.dtype) + torch.randn(m)
    x, y, image = space.project(torch.stack([raw, moved, moved.flip(-1)]))
    assert space.dist(x, y) < 1e-10 < 0.01 < space.dist(x, image)
    assert mn.Kendall(7, m, mirror=True).dist(x, image) < 1e-10


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("m", [2, 3])
def test_all_pairs_of_far_shapes(m, mirror, device):
    space = mn.Kendall(6, m, mirror)
    x = space.random(30, device=device)
    with mn.linalg.use_kernels(False):
        expected = space.dist(x[:, None], x)
    for table in (space.cdist(x), space.dist(x[:, None], x)):
        torch.testing.assert_close(table, expected, atol=1e-5, rtol=0)


def test_the_cut_locus_of_triangles():
    space = mn.Kendall(3)
    x = space.project(torch.tensor([[0, 0], [1, 0], [0.5, 0.75**0.5]], dtype=torch.float64))
    v = space.log(x, x.flip(-1))
    assert space.norm(x, v).item() == pytest.approx(math.pi / 2)
    assert space.dist(space.exp(x, v), x.flip(-1)) < 1e-12


def test_a_small_angle_in_single_precision():
    space = mn.Kendall(8)
    x = space.random(dtype=torch.float64)
    y = space.exp(x, space.from_coords(x, 1e-4 * torch.eye(space.dim)[0]))
    assert space.dist(x.float(), y.float()).item() == pytest.approx(1e-4, rel=2e-3)


def test_integrated_transport_matches_the_planar_closed_form():
    space = mn.Kendall(5)
    x, y = space.random(2, 4, dtype=torch.float64)
    v, u = space.to_tangent(x, torch.randn_like(x)), space.log(x, y)
    torch.testing.assert_close(
        ShapeSpace._carried(space, x, u, v, 1e-11), space._carried(x, u, v, 0)
    )


def test_transport_in_space_matches_the_integration_of_all_landmarks():
    space = mn.Kendall(11, 3)
    x, y = space.random(2, 4, dtype=torch.float64)
    v, u = space.to_tangent(x, torch.randn_like(x)), space.log(x, y)
    expected = ShapeSpace._carried(space, x, u, v, 1e-11)
    torch.testing.assert_close(space._carried(x, u, v, 1e-11), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("k", "m"), [(3, 2), (4, 2), (19, 2), (5, 3)])
def test_kernels_agree_with_the_reference(k, m, dtype):
    space, raw = mn.Kendall(k, m), torch.randn(37, k, m + 1, dtype=dtype)[..., 1:]
    raw[0], raw[1], raw[2], raw[3, 1, 1] = 7, 1e30 * raw[1], 1e-30 * raw[2], math.nan

    def members():
        x = space.project(raw)
        return x, space.align(x[5], x), space.dist(x[5], x)

    with mn.linalg.use_kernels(False):
        expected = members()
    torch.testing.assert_close(members(), expected, equal_nan=True)


def test_coincident_landmarks_give_a_point_and_a_finite_gradient():
    space, raw = mn.Kendall(4, 3), torch.zeros(4, 3, requires_grad=True)
    x = space.project(raw)
    assert space.contains(x)
    assert torch.autograd.grad(space.dist2(x, space.random()), raw)[0].isfinite().all()


def on_a_line(space, *batch, dtype=torch.float64):
    return space.project(torch.randn(*batch, space.k, 1, dtype=dtype) * torch.randn(3))


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 1e-4), (torch.float64, 1e-7)], ids=str)
def test_transport_from_to_and_among_collinear_landmarks(dtype, atol):
    space = mn.Kendall(8, 3)
    (line, other), solid = on_a_line(space, 2, dtype=dtype), space.random(dtype=dtype)
    x, y = torch.stack([line, solid, line, line]), torch.stack([solid, line, other, line])
    velocity = space.log(x, y)
    carried = space.transport(x, y, velocity)
    assert (space.dist(space.exp(y, -carried), x) < atol).all()
    v = space.to_tangent(solid, torch.randn_like(solid))
    there = space.transport(solid, line, v)
    torch.testing.assert_close(there.norm(), v.norm(), atol=atol, rtol=atol)
    again = space.transport(line, line, there)  # the same, up to a spin about the line
    assert space.dist(space.exp(line, again / 4), space.exp(line, there / 4)) < atol


def test_collinear_and_thin_landmarks_have_coordinates():
    space = mn.Kendall(6, 3)
    x, y = on_a_line(space, 2)
    thin = space.project(x + 1e-3 * torch.randn_like(x)).float()
    for base in (x, thin):
        v = space.log(base, y.to(base))
        torch.testing.assert_close(
            space.from_coords(base, space.to_coords(base, v)), v, atol=1e-3, rtol=0
        )
