import pytest
import torch

import manifoldnet as mn
from manifoldnet.data import translating_disc, turning_texture


def test_distance_is_the_shift_and_symmetric(device):
    a, b = translating_disc(torch.tensor([[-2.0, 0], [1, 4]], device=device))
    there, back, none = mn.flow.distance(torch.stack([a, b, a]), torch.stack([b, a, a]))
    assert there.item() == pytest.approx(5, abs=0.15)
    assert there.item() == pytest.approx(back.item()) and none < 1e-3


def test_a_straight_edge_moves_only_across_itself():
    a, b = mn.data.wedgelets(torch.tensor(0.3), torch.tensor([-1.0, 2]))
    assert mn.flow.distance(a, b).item() == pytest.approx(3, abs=0.2)


def test_a_lost_flow_is_refused():
    a, near, far = turning_texture(torch.tensor([0, 0.2, 1.8]))
    assert mn.flow.match(a, torch.stack([near, far])).accepted.tolist() == [True, False]
    with pytest.warns(mn.flow.FlowWarning, match="FlowGraph"):
        mn.flow.interpolate(a, torch.rand_like(a))


@pytest.mark.filterwarnings("error")
def test_interpolation_moves_a_colored_disc(device):
    centers = torch.linspace(-4, 4, 5, device=device)[:, None].expand(5, 2)
    discs = translating_disc(centers) * torch.tensor([1, 0.5, 0.2], device=device)[:, None, None]
    made = mn.flow.interpolate(discs[0], discs[4], [0, 0.25, 0.5, 0.75, 1])
    torch.testing.assert_close(made[::4], discs[::4], atol=1e-4, rtol=0)
    fade = ((discs[0] + discs[4]) / 2 - discs[2]).square().mean()
    assert (made - discs).square().mean() < fade / 50


@pytest.mark.parametrize("shape", [(1, 2, 2), (3, 9, 200), (1, 200, 5), (0, 1, 8, 8)])
def test_blank_images_of_any_shape_stay_as_they_are(shape):
    blank = torch.full(shape, 0.5, dtype=torch.float64)
    torch.testing.assert_close(mn.flow.interpolate(blank, blank), blank)


@pytest.mark.parametrize(
    ("b", "message"),
    [
        (torch.rand(16, 16), "a grey image is"),
        (torch.rand(16, 16, 3), "channels before"),
        (torch.rand(1, 16, 17), "one size"),
        (torch.full((1, 16, 16), 255.0), "from 0 to 1"),
        (torch.full((1, 16, 16), torch.nan), "finite"),
        (torch.ones(1, 16, 16, dtype=torch.uint8), "255"),
    ],
)
def test_bad_images_are_named(b, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mn.flow.interpolate(torch.rand(1, 16, 16), b)


def test_raft_is_wired_for_any_size(device):
    from torchvision.models.optical_flow import raft_small

    model, seen = raft_small(weights=None), []
    model.register_forward_pre_hook(lambda _, images: seen.append(images[0]))
    a = translating_disc(torch.zeros(2, device=device), 30)[..., :27]
    flow = mn.flow.optical_flow(a, a, mn.flow.RAFT(model, updates=1))
    assert flow.shape == (2, 30, 27) and flow.device == a.device and flow.isfinite().all()
    assert seen[0].shape == (1, 3, 128, 128) and (seen[0].min(), seen[0].max()) == (-1, 1)


def test_endpoint_error_on_middlebury(data_dir):
    scene = data_dir / "middlebury_flow" / "Venus"
    patch = (..., slice(100, 260), slice(130, 290))
    flow = mn.flow.optical_flow(*mn.data.read_views(scene, 1000).images[patch])
    assert (flow - mn.data.read_flo(scene / "flow10.flo")[patch]).norm(dim=0).nanmean() < 0.7


def test_views_beyond_bend_the_path():
    x = torch.tensor([-1.5, -0.5, 0, 0.5, 1.5])
    before, a, middle, b, after = translating_disc(torch.stack([3 * x, 2 * x * x - 2], 1), 40)
    straight = translating_disc(torch.tensor([0, -1.5]), 40)
    made = mn.flow.interpolate(a, b, beyond=(before, after))
    assert (made - middle).square().mean() < (straight - middle).square().mean() / 4


def test_equally_bright_colors_are_followed():
    discs = translating_disc(torch.tensor([[-2.0, 0], [2, 0]]), 40)
    noise = 0.01 * torch.rand(discs.shape, generator=torch.Generator().manual_seed(0))
    a, b = torch.cat([discs, (1 - discs) * 0.299 / 0.587, 0 * discs], 1) + noise
    assert mn.flow.distance(a, b).item() == pytest.approx(4, abs=0.3)


def test_images_from_minus_one_to_one_keep_their_dark_half():
    image = 2 * translating_disc(torch.zeros(2), 40) - 1
    for same in (
        mn.flow.push(image, torch.zeros(2, 40, 40)),
        mn.flow.MotionGroup("rigid").act(torch.zeros(3), image),
    ):
        torch.testing.assert_close(same, image, atol=1e-4, rtol=0)


def test_a_batch_of_several_blocks_gives_what_each_pair_does():
    a, b = torch.rand(2, 3, 1, 520, 520).unbind()

    def solver(first, second):
        return (first - second).expand(-1, 2, -1, -1) / 10

    with pytest.warns(mn.flow.FlowWarning):
        together = mn.flow.interpolate(a, b[0], [0.3], solver)
        alone = mn.flow.interpolate(a[2], b[0], 0.3, solver)
    torch.testing.assert_close(together[0, 2], alone)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("stride", [0, -1, 9, 2.5, None]),
        ("refinements", [-1, 2**31, 1.0]),
        ("smoothness", [-1, torch.nan, torch.inf, 1e39, "20"]),
    ],
)
def test_settings_that_opencv_would_not_survive_are_named(name, values):
    for value in values:
        with pytest.raises((TypeError, ValueError), match=f"{name} must be"):
            mn.flow.DIS(**{name: value})


@pytest.mark.parametrize("settings", [(1, 0, 5), (8, 1e6, 5), (8, 20, 0)])
def test_the_extreme_settings_follow_a_shift(settings):
    a, b = translating_disc(torch.tensor([[-1.0, 0], [1, 1]]))
    found = mn.flow.distance(a, b, mn.flow.DIS(*settings))
    assert found.item() == pytest.approx(5**0.5, abs=0.3)


def test_a_solver_checks_what_it_is_given_and_what_it_returns_is_checked():
    solver, images = mn.flow.DIS(), torch.rand(2, 1, 16, 16)
    for a, b in [(images[0], images[1]), (images, images[:1]), (images[:0], images[:0])]:
        with pytest.raises(ValueError, match="two batches"):
            solver(a, b)
    with pytest.raises(ValueError, match="finite values"):
        solver(images, images * torch.nan)
    with pytest.raises(ValueError, match="longer side"):
        mn.flow.optical_flow(*torch.rand(2, 1, 2, 40_000))
    with pytest.raises(ValueError, match="one for each of the 2 pairs"):
        mn.flow.optical_flow(images, images, lambda a, b: torch.zeros(2, 16, 16))


def test_counts_and_periods_that_mean_nothing_are_named():
    images, labels = torch.rand(3, 1, 16, 16), torch.arange(3.0)
    with pytest.raises(ValueError, match="updates must be"):
        mn.flow.RAFT(torch.nn.Identity(), updates=0)
    with pytest.raises(ValueError, match="steps must be"):
        mn.flow.invert(torch.ones(2, 4, 4), steps=0)
    with pytest.raises(ValueError, match="n_neighbors must be"):
        mn.flow.ParametricManifold(images, labels, n_neighbors=-1)
    with pytest.raises(ValueError, match="positive number or None"):
        mn.flow.ParametricManifold(images, labels, periods=[-360])
