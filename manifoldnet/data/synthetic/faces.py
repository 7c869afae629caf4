"""The built-in data: procedural faces under the 64 light directions of the Yale B rig."""

import torch
import torch.nn.functional as F

from manifoldnet.data.subjects import Subjects, require_room
from manifoldnet.data.synthetic.face_model import draw_faces
from manifoldnet.data.synthetic.shading import light_directions, shade, surface_normals

# Degrees: azimuth -> elevations. The rig is symmetric, so each azimuth stands for both signs.
_RIG = {
    0: (-35, -20, 0, 20, 45, 90),
    5: (-10, 10),
    10: (-20, 0),
    15: (20,),
    20: (-40, -10, 10),
    25: (0,),
    35: (-20, 15, 40, 65),
    50: (-40, 0),
    60: (-20, 20),
    70: (-35, 0, 45),
    85: (-20, 20),
    95: (0,),
    110: (-20, 15, 40, 65),
    120: (0,),
    130: (20,),
}
LIGHTS = sorted({(side * a, e) for a, column in _RIG.items() for e in column for side in (-1, 1)})
"""(azimuth, elevation) in degrees, in the order of each rendered person's images."""

_OVERSAMPLING = 2
_PEOPLE_AT_ONCE = 125  # fixed, as it decides the order of the random draws


def render_faces(people: int = 250, size: int = 28, seed: int = 0) -> Subjects:
    """Render random synthetic faces under the 64 light directions of the Yale B rig.

    Args:
        people: The number of faces.
        size: The height and width of an image, in pixels.
        seed: Decides which faces are drawn.

    Returns:
        A dict from each face's name to its images `(64, size, size)`, from 0 to 1 and in the order
        of `LIGHTS`.

    Examples:
        >>> mn.data.render_faces(people=1, size=8)["face 0-0"].shape
        torch.Size([64, 8, 8])
    """
    if people < 1 or size < 4:
        raise ValueError(f"people={people}, size={size}: render at least 1 person at 4 pixels")
    require_room(people * len(LIGHTS), size, size)
    generator = torch.Generator().manual_seed(seed)
    lights = light_directions(*torch.tensor(LIGHTS, dtype=torch.get_default_dtype()).T)
    images = torch.empty(people, len(LIGHTS), size, size)
    for block in images.split(_PEOPLE_AT_ONCE):
        height, albedo = draw_faces(len(block), _OVERSAMPLING * size, generator)
        normals = surface_normals(height)
        for index, light in enumerate(lights):
            block[:, index] = F.avg_pool2d(shade(height, albedo, normals, light), _OVERSAMPLING)
    return {f"face {seed}-{index}": stack for index, stack in enumerate(images)}
