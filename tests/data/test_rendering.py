import math

import pytest
import torch

import manifoldnet as mn
from manifoldnet.data import Mesh, render_mesh, toy_mesh
from manifoldnet.data.synthetic.meshes import _TOYS

LIGHT = torch.tensor([0.36, 0.48, 0.8], dtype=torch.float64)
CROSSED = [((0, 0, 0), (1.6, 0.3, 0.5), (1, 0, 0)), ((0.1, 0, 0.1), (0.3, 1.4, 0.5), (0, 1, 0))]


def cast_rays(boxes, rotation, size, fine=6):
    """An independent picture: the slab test on a fine grid of rays."""
    axis = (torch.arange(size * fine, dtype=torch.float64) + 0.5) * 2 / (size * fine) - 1
    y, x = torch.meshgrid(-axis, axis, indexing="ij")
    origins, direction = torch.stack([x, y, 0 * x + 5], -1) @ rotation, -rotation[2]
    image, nearest = x.new_zeros(*x.shape, 3), torch.full_like(x, math.inf)
    for box in boxes:
        center, extent, colors = (torch.tensor(part, dtype=torch.float64) for part in box)
        half = direction.sign() * extent / 2
        enter, side = ((center - half - origins) / direction).max(-1)
        hit = (enter < ((center + half - origins) / direction).amin(-1)) & (enter < nearest)
        facing = (-direction.sign() * (LIGHT @ rotation)).clamp_min(0)
        color = colors.expand(6, 3)[2 * side + (direction[side] > 0)]
        image[hit], nearest[hit] = (color * (0.2 + 0.8 * facing[side, None]))[hit], enter[hit]
    return torch.nn.functional.avg_pool2d(image.permute(2, 0, 1), fine)


@pytest.mark.parametrize("boxes", [*_TOYS.values(), CROSSED], ids=[*_TOYS, "crossed"])
def test_images_match_ray_casting(boxes, device):
    rotations = mn.SO(3).random(3, dtype=torch.float64)
    images = render_mesh(Mesh.of_boxes(boxes), rotations.float().to(device), 32).cpu()
    errors = (images - torch.stack([cast_rays(boxes, r, 32) for r in rotations])).abs()
    assert errors.mean() < 0.003
    assert (errors > 0.1).float().mean() < 0.01  # only where edges of several layers meet


def test_a_convex_body_covers_its_exact_area():
    rotations = mn.SO(3).random(20, dtype=torch.float64)
    cube = Mesh.of_boxes([((0, 0, 0), (1, 1, 1), (1,))])
    area = render_mesh(cube, rotations, 9, ambient=1).mean((1, 2, 3)) * 4
    torch.testing.assert_close(area, rotations[:, 2].abs().sum(-1))


@pytest.mark.parametrize("turned", [False, True])
def test_gradients_match_finite_differences(turned):
    square = Mesh([[-0.5, -0.4, 0.1], [0.6, -0.4, 0.1], [0.6, 0.45, 0.1]], [[0, 1, 2]])
    mesh = toy_mesh("truck") if turned else square  # whose edges are level and upright
    start = mn.SO(3).random(dtype=torch.float64) if turned else torch.eye(3, dtype=torch.float64)
    weights = torch.rand(7, 7, dtype=torch.float64)

    def score(numbers):
        rotation = mn.SO(3).exp(start, mn.SO(3).from_coords(start, numbers[:3]))
        image = render_mesh(mesh, rotation, 7, light=LIGHT + numbers[3:6], shift=numbers[6:])
        return (image * weights).sum()

    numbers = torch.zeros(8, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(score, numbers, atol=1e-4)


def test_the_kernel_has_the_values_and_derivatives_of_plain_torch(monkeypatch):
    mesh, weights = toy_mesh("plane"), torch.randn(20, 3, 9, 9).double()
    views = [
        mn.SO(3).random(20),
        torch.randn(20, 3),
        torch.randn(20, 2) / 2,
    ]  # some leave the frame
    rotation, light, shift = leaves = [t.double().requires_grad_() for t in views]

    def derivatives(twice):
        image = render_mesh(mesh, rotation, 9, light=light, shift=shift)
        first = torch.autograd.grad((image * weights).square().sum(), leaves, create_graph=twice)
        return torch.autograd.grad(first[0].sum(), leaves) if twice else (image, *first)

    with mn.linalg.use_kernels(False):
        expected = derivatives(False), derivatives(True)
    torch.testing.assert_close(derivatives(True), expected[1], rtol=1e-5, atol=1e-4)
    monkeypatch.setattr("manifoldnet.data.synthetic.rendering._paint", None)
    torch.testing.assert_close(derivatives(False), expected[0], rtol=1e-6, atol=1e-6)


def test_batches_broadcast_and_a_bad_item_spoils_only_itself():
    mesh, rotations, lights = toy_mesh("chair"), mn.SO(3).random(4, 1), mn.Sphere(3).random(5)
    rotations[3] = math.nan
    images = render_mesh(mesh, rotations, 8, light=lights)
    assert images.shape == (4, 5, 3, 8, 8)
    torch.testing.assert_close(images[1, 2], render_mesh(mesh, rotations[1, 0], 8, light=lights[2]))
    assert images[3].isnan().all() and images[:3].isfinite().all()
    assert render_mesh(toy_mesh("cube", gray=True), rotations[:0, 0], 8).shape == (0, 1, 8, 8)


@pytest.mark.parametrize(
    ("faces", "colors", "message"),
    [
        ([[1, 2, 4]], (1,), r"faces\[0\].*from 0 to 3"),
        ([[0, 1, 2], [0, 1, 2, 3]], (1,), r"faces\[1\] is not flat"),
        ([[0, 1, 2]], [[1], [1]], "colors has shape"),
        ([[0, 1, 2]] * 2001, (1,), "simplify"),
    ],
)
def test_bad_meshes_are_named(faces, colors, message):
    with pytest.raises(ValueError, match=message):
        Mesh([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 1]], faces, colors)
