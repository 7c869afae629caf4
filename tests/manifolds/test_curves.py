import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import manifoldnet as mn
from manifoldnet.testing import check_manifold

ANGLE, ELASTIC = mn.AngleCurves(64), mn.ElasticCurves(64)
both = pytest.mark.parametrize("space", [ANGLE, ELASTIC], ids=repr)


def blob(seed, n=150):
    """A star-shaped outline with uneven lobes."""
    random = np.random.default_rng(seed)
    t, k = np.linspace(0, 2 * np.pi, n, endpoint=False), np.arange(2, 7)
    waves = random.uniform(0, 0.15, 5) * np.cos(k * t[:, None] + random.uniform(0, 7, 5))
    return torch.from_numpy((1 + waves.sum(1))[:, None] * np.stack([np.cos(t), np.sin(t)], 1))


def blobs(space, count):
    return space.from_outline([blob(seed) for seed in range(count)])


@pytest.mark.parametrize(
    ("space", "radius", "atol"),
    [(mn.AngleCurves(16), 0.005, 1e-7), (mn.ElasticCurves(12), 0.003, 1e-8)],
    ids=repr,
)
def test_contract(space, radius, atol, device):
    check_manifold(space, radius=radius, atol=atol, device=device)


@both
@given(seed=st.integers(0, 999), start=st.integers(0, 149), way=st.sampled_from([1, -1]))
def test_how_an_outline_is_drawn_makes_no_difference(space, seed, start, way):
    outline = blob(seed)
    turn = outline.new_tensor([[0.6, 0.8], [-0.8, 0.6]])
    other = (3 * outline @ turn + 100).numpy()[::way]
    other = np.roll(other, start, 0)[[0, 0, *range(150), 0]]
    kept = other.copy()
    assert space.dist(space.from_outline(outline), space.from_outline(other)) < 1e-9
    assert (other == kept).all()


@both
def test_distances_are_symmetric_and_ignore_the_start_of_a_point(space, device):
    x = blobs(space, 6).to(device)
    table = space.dist(x[:, None], x)
    torch.testing.assert_close(table, table.T, atol=1e-12, rtol=0)
    torch.testing.assert_close(space.cdist(x), table)
    restarted = x.roll(-9, 1)
    if space is ANGLE:
        restarted[:, -9:] += 2 * math.pi
        restarted -= 9 * 2 * math.pi / 64
    assert space.contains(restarted).all() and (space.dist(x, restarted) < 1e-7).all()


@both
def test_mirroring_is_an_option(space):
    mirrored = type(space)(64, mirror=True)
    x, image, other = space.from_outline([blob(1), blob(1).flip(-1), blob(2)])
    assert mirrored.dist(x, image) < 1e-9 < 0.05 < space.dist(x, image)
    for a, b in [(image, other), (other, image)]:
        torch.testing.assert_close(mirrored.dist(a, b), mirrored.dist(x, other), rtol=0.03, atol=0)
        v = mirrored.log(a, b)
        carried, back = mirrored.transport(a, b, v), -mirrored.log(b, a)
        assert mirrored.norm(b, carried - back) < 0.5 * mirrored.norm(a, v)


@both
def test_geodesics_stay_closed_and_end_at_their_shapes(space, device):
    x, y = blobs(space, 2).to(device)
    path, length = space.geodesic(x, y, torch.linspace(0, 1, 5)), space.dist(x, y)
    assert space.contains(path).all()
    steps = torch.linspace(0, 1, 5).to(length)
    torch.testing.assert_close(space.dist(x, path) / length, steps, atol=0.1, rtol=0)
    assert space.dist(path[-1], y) < 1e-2 * length


@both
def test_a_mean_lies_between_its_shapes_in_any_order_without_a_warning(space, recwarn):
    points = blobs(space, 5)
    medoid = space.cdist(points).square().mean(1).min()
    for center in (mn.stats.karcher_mean, mn.stats.extrinsic_mean):
        mean = center(space, torch.stack([points, points[[3, 4, 2, 0, 1]]]))
        assert mean.converged.all() and space.dist2(mean.point[0], points).mean() < medoid
        assert space.dist(*mean.point) < 1e-5
    assert not recwarn


@both
def test_the_circle_and_the_straight_line(space):
    circle = space.project(torch.zeros(space.shape, dtype=torch.float64))
    radii = space.outline(circle).norm(dim=-1)
    torch.testing.assert_close(radii, torch.full_like(radii, 0.5 / math.pi), rtol=1e-3, atol=0)
    (y,) = blobs(space, 1)
    length = space.to_coords(circle, space.log(circle, y)).norm()
    assert length.item() == pytest.approx(space.dist(circle, y).item(), rel=0.1)


@both
def test_a_bad_outline_is_named(space):
    with pytest.raises(ValueError, match=r"outline\[1\] encloses no area"):
        space.from_outline([blob(0), torch.arange(8.0).view(4, 2)])
    with pytest.raises(ValueError, match=r"outline\[0\] holds NaN"):
        space.from_outline(torch.stack([blob(0) * torch.nan, blob(1)]))
    with pytest.raises(ValueError, match="in rows"):
        space.from_outline(blob(0).T)


def test_a_square_is_its_staircase_away_from_the_circle():
    space, square = mn.AngleCurves(400), [[0, 0], [1, 0], [1, 1], [0, 1]]
    x = space.from_outline(square).double()
    sawtooth = math.pi / 2 / math.sqrt(12)
    distance = space.dist(x, space.project(torch.zeros_like(x)))
    assert distance.item() == pytest.approx(sawtooth, rel=1e-3)


def test_the_angle_distance_is_the_length_that_shooting_finds_and_not_the_chord(device):
    x, y = (ANGLE.from_noise(3 * torch.randn(4, 64).double()).to(device) for _ in "xy")
    near = ANGLE.align(x, y)
    shot = ANGLE.preshapes.dist(x, near) / 8
    torch.testing.assert_close(ANGLE.dist(x, y), shot, rtol=1e-4, atol=0)
    torch.testing.assert_close(ANGLE.dist(x.float(), y.float()), shot.float(), rtol=1e-4, atol=0)
    with mn.linalg.use_kernels(False):
        torch.testing.assert_close(ANGLE.dist(x, y), shot, rtol=1e-4, atol=0)
    assert (shot > 1.001 * ANGLE.chordal_dist(x, y)).any()


def test_the_start_point_is_found_below_one_sample():
    def angles(shift):
        s = (torch.arange(64.0).double() + 0.5) * math.pi / 32
        return s + 0.5 * (2 * (s + shift)).sin() + 0.3 * (4 * (s + shift) + 1).cos()

    assert ANGLE.chordal_dist(angles(0), angles(0.777)) < 1e-9


def test_a_thin_spike_leaves_one_turn():
    hook = [[0, 0], [4, 0], [4, 2], [2.01, 2], [2.5, 4], [2, 6], [2.49, 4], [2, 2], [0, 2]]
    for m in range(16, 40):
        theta = mn.AngleCurves(m).from_outline(hook)
        assert (theta[0] + 2 * math.pi - theta[-1]).abs() < 1.3 * math.pi


def test_an_angle_function_cannot_hold_a_loop():
    t = torch.linspace(0, 2 * math.pi, 200)
    limacon = (0.5 + t.cos())[:, None] * torch.stack([t.cos(), t.sin()], 1)
    with pytest.raises(ValueError, match="outline crosses itself"):
        mn.AngleCurves(200).from_outline(limacon)


@pytest.mark.parametrize("size", [1, 30])
def test_the_kernel_closes_curves_as_torch_does(size):
    noise = size * torch.randn(20, 64).double()
    with mn.linalg.use_kernels(False):
        expected = ANGLE.from_noise(noise)
    torch.testing.assert_close(ANGLE.from_noise(noise), expected, atol=1e-9, rtol=0)


def test_very_far_pairs_have_a_distance(recwarn):
    x, y = ANGLE.from_noise(7 * torch.randn(2, 40, 64).double())
    with mn.linalg.use_kernels(False):
        expected = ANGLE.dist(x, y)
    assert ((ANGLE.dist(x, y) / expected - 1).abs() < 1e-3).sum() >= 38 and not recwarn


def test_the_elastic_distance_of_rectangles_has_a_closed_form():
    # Side matches side, and contributes the root of the product of its two lengths.
    space = mn.ElasticCurves(240)
    square, wide = space.from_outline([[[0, 0], [w, 0], [w, 1], [0, 1]] for w in (1.0, 3.0)])
    expected = math.acos(2 * math.sqrt(1 / 4 * 3 / 8) + 2 * math.sqrt(1 / 4 * 1 / 8))
    assert space.dist(square, wide).item() == pytest.approx(expected, rel=0.03)


def smooth_curve(angles, depth=0.15):
    radii = 1 + depth * (2 * angles).cos() + 0.12 * (3 * angles + 1).cos()
    z = torch.polar(radii, angles)
    edges = z.roll(-1) - z
    return torch.view_as_real(edges / (edges.abs() * edges.abs().sum()).sqrt())


def test_a_smooth_warp_changes_no_elastic_shape():
    space, t = mn.ElasticCurves(100), torch.arange(100).double() * math.pi / 50
    warped = torch.stack([smooth_curve(t + 0.03 + size * t.sin()) for size in (0, 0.03, 0.3)])
    assert (space.dist(smooth_curve(t), warped) < 0.006).all()


def test_one_principal_component_holds_a_family_of_one_parameter():
    space, t = mn.ElasticCurves(64), torch.arange(64).double() * math.pi / 32
    depths = torch.linspace(0.1, 0.2, 9).double()
    warps = t + torch.rand(9, 1) + 0.2 * torch.rand(9, 1) * t.sin()
    pca = mn.stats.TangentPCA(space, 1).fit(torch.stack([*map(smooth_curve, warps, depths)]))
    assert pca.explained_variance_ratio_ > 0.97
    assert space.dist(pca.mean_, smooth_curve(t)) < 0.015


@pytest.mark.parametrize("depth", [0.17, 0.25])
def test_the_elastic_distance_is_the_least_over_smooth_warps_of_exact_curves(depth):
    t = torch.arange(400).double() * math.pi / 200
    phases = torch.arange(12)[:, None] * t
    waves, target = torch.cat([phases.cos(), phases[1:].sin()]), smooth_curve(t)

    def angle(warp):
        other = smooth_curve(t + torch.from_numpy(warp) @ waves, depth)
        product = torch.vdot(torch.view_as_complex(other), torch.view_as_complex(target))
        return product.abs().acos().item()

    expected = minimize(angle, np.zeros(len(waves)), tol=1e-3).fun
    x, y = smooth_curve(t[::4]), smooth_curve(t[::4] + 0.4, depth)
    assert mn.ElasticCurves(100).dist(x, y).item() == pytest.approx(expected, rel=0.02)


@both
def test_log_inverts_exp_along_shortest_paths(space):
    x, y = blobs(space, 8).split(4)
    v = 0.5 * space.log(x, y)
    errors = space.norm(x, space.log(x, space.exp(x, v)) - v) / space.norm(x, v)
    assert errors.median() < 0.01  # another warp can be as good, so only the length is sure
    lengths = space.dist(x, space.exp(x, v))
    torch.testing.assert_close(lengths, space.norm(x, v), rtol=0.02, atol=0)
    assert (space.dist(space.exp(x, 2 * v), y) < 0.15 * space.dist(x, y)).all()


@both
def test_a_template_follows_its_weights(space):
    points = blobs(space, 5)
    assert space.dist(space.center_start(points, torch.eye(5).double()[3]), points[3]) < 1e-7


def test_the_elastic_distance_is_the_length_of_the_geodesics_among_closed_curves():
    x, y = blobs(ELASTIC, 8).split(4)
    there, back = ELASTIC.log(x, y), ELASTIC.log(y, x)
    squares = (ELASTIC.inner(x, there, there) + ELASTIC.inner(y, back, back)) / 2
    torch.testing.assert_close(ELASTIC.dist2(x, y), squares, rtol=1e-3, atol=0)


@pytest.mark.parametrize("M", [mn.AngleCurves(16), mn.ElasticCurves(16)], ids=repr)
def test_no_random_curves(M):
    assert M.random(0).shape == (0, *M.shape)


def test_exp_of_log_keeps_limbs_that_the_start_has_no_room_for():
    space, t = mn.ElasticCurves(100), torch.arange(1000).double() * math.pi / 500
    places, heights = 2 * math.pi * torch.rand(2, 12, 3, 1), 0.5 + torch.rand(2, 12, 3, 1)
    radii = 1 + (heights * (((t - places).cos() - 1) / 0.01).exp()).sum(-2)
    x, y = space.from_outline(torch.view_as_real(torch.polar(radii, t.expand_as(radii))))
    end = space.exp(x, space.log(x, y))
    assert (space.dist(end, y) / space.dist(x, y)).median() < 0.05

    def reach(shape):  # which owes nothing to `dist`
        vertices = space.outline(shape)
        return torch.cdist(vertices, vertices).amax((1, 2))

    torch.testing.assert_close(reach(end), reach(y), rtol=0.02, atol=0)


@pytest.mark.filterwarnings("ignore:only the largest part")
def test_exp_of_log_ends_at_real_silhouettes(data_dir, tmp_path):
    for file in sorted((data_dir / "mpeg7").rglob("*.png"))[3::35]:
        (tmp_path / file.name).symlink_to(file)
    space = mn.ElasticCurves(100)
    shapes = space.from_outline(mn.data.read_outlines(tmp_path).points)
    x, y = shapes[::2], shapes[1::2]
    assert (space.dist(space.exp(x, space.log(x, y)), y) / space.dist(x, y)).median() < 0.05
