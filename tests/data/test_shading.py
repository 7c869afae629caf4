import math

import pytest
import torch

from manifoldnet.data.synthetic.shading import light_directions, shade, surface_normals, visibility


def light(azimuth, elevation):
    return light_directions(torch.tensor(float(azimuth)), torch.tensor(float(elevation)))


@pytest.mark.parametrize(("azimuth", "elevation"), [(0, 0), (40, 10), (-20, 50), (-70, -35)])
def test_a_sphere_is_shaded_by_lamberts_law(azimuth, elevation):
    axis = torch.arange(41.0) - 20
    x, y = axis.expand(41, 41), -axis[:, None].expand(41, 41)
    height = (40**2 - x**2 - y**2).sqrt()
    toward = light(azimuth, elevation)
    expected = 0.5 * (torch.stack([x, y, height], -1) / 40 @ toward).clamp(min=0)
    image = shade(height, torch.full_like(height, 0.5), surface_normals(height), toward)
    torch.testing.assert_close(image[1:-1, 1:-1], expected[1:-1, 1:-1], atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("azimuth", "elevation", "turns"), [(60, 0, 0), (0, 60, -1), (-60, 0, 2), (0, -60, 1)]
)
def test_a_wall_casts_a_shadow_of_the_right_length_away_from_the_light(azimuth, elevation, turns):
    wall = torch.zeros(50, 50)
    wall[:, 40] = 10  # to the right, until it is turned to face the light
    seen = visibility(wall.rot90(-turns), light(azimuth, elevation)).rot90(turns)[25]
    assert (seen[40:] == 1).all()
    dark = (seen < 1).nonzero()[:, 0].tolist()
    assert dark == list(range(40 - int(10 * math.tan(math.radians(60))), 40))


@pytest.mark.parametrize(("azimuth", "elevation"), [(50, 20), (-50, 30), (20, -50), (-30, -45)])
def test_a_block_shades_the_ground_behind_it_along_the_ray(azimuth, elevation):
    height = torch.zeros(61, 61)
    height[26:35, 26:35] = 16
    right, up, forward = light(azimuth, elevation).tolist()
    seen = visibility(height, light(azimuth, elevation))
    rows, columns = round(10 * up / forward), round(10 * right / forward)
    assert seen[30 + rows, 30 - columns] == 0
    assert seen[30 - rows, 30 + columns] == 1
    assert seen[30 - rows, 30 - columns] == 1 or abs(rows) < 8
