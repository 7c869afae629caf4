"""Small 3-D models made of flat faces, and a few built-in ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from manifoldnet._core.color import LUMA

MOST_FACES = 2000
_FLAT = 1e-5  # of the model's size: nearer than this to a plane is on it

_BOX_FACES = [(4, 6, 7, 5), (0, 1, 3, 2), (2, 3, 7, 6), (0, 4, 5, 1), (1, 5, 7, 3), (0, 2, 6, 4)]
_RED, _GREEN, _BLUE = (0.9, 0.25, 0.2), (0.25, 0.75, 0.3), (0.25, 0.4, 0.95)
_YELLOW, _WHITE, _PURPLE = (0.95, 0.85, 0.25), (0.95, 0.95, 0.95), (0.55, 0.25, 0.65)
# Each box is a centre, a size and a colour, or six colours. All fit in the unit ball.
_TOYS: dict[str, list[tuple[Any, Any, Any]]] = {
    "cube": [((0, 0, 0), (1.1, 1.1, 1.1), (_RED, _GREEN, _BLUE, _YELLOW, _WHITE, _PURPLE))],
    "chair": [
        ((0, -0.4, 0.1), (0.8, 0.5, 0.7), _YELLOW),
        ((0, 0.05, -0.35), (0.8, 1.4, 0.2), _GREEN),
        ((0.3, 0, 0.1), (0.2, 0.3, 0.7), _RED),
    ],
    "plane": [
        ((0, 0, 0), (0.35, 0.35, 1.8), _YELLOW),
        ((0, 0, 0.2), (1.7, 0.12, 0.55), _GREEN),
        ((0, 0.35, -0.6), (0.12, 0.4, 0.4), _RED),
    ],
    "truck": [
        ((-0.25, 0.05, 0), (1.1, 0.8, 0.7), _GREEN),
        ((0.55, -0.1, 0), (0.5, 0.5, 0.6), _YELLOW),
        ((-0.35, -0.45, 0), (0.4, 0.2, 0.9), _RED),
    ],
}


class Mesh:
    """A small 3-D model for `render_mesh`, made of up to 2,000 flat convex faces.

    Faces may cut through one another. They are then split, and the pieces count toward the limit.

    Args:
        vertices: Coordinates `(V, 3)`. A model within the unit ball is in view at every rotation.
        faces: For each face, the indices of its corners, anticlockwise as seen from outside.
        colors: One colour `(channels,)`, or one for each face `(faces, channels)`. Any number of
            channels works.

    Examples:
        >>> triangle = mn.data.Mesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]])
        >>> mn.data.render_mesh(triangle, torch.eye(3), size=2, ambient=1).round(decimals=2)
        tensor([[[0.0000, 0.5000],
                 [0.0000, 0.0000]]])
    """

    def __init__(self, vertices: Any, faces: Sequence[Sequence[int]], colors: Any = (1,)) -> None:
        vertices = torch.as_tensor(vertices, dtype=torch.float64).detach().cpu()
        colors = torch.as_tensor(colors, dtype=torch.float64).detach().cpu()
        if vertices.ndim != 2 or vertices.shape[1] != 3 or not vertices.isfinite().all():
            raise ValueError(
                f"vertices must be finite, of shape (V, 3): got {tuple(vertices.shape)}"
            )
        _check_count(len(faces), "faces")
        if colors.ndim == 0 or colors.shape[:-1] not in [(), (len(faces),)]:
            raise ValueError(
                f"colors has shape {tuple(colors.shape)}: "
                f"give (channels,) or ({len(faces)}, channels)"
            )
        flat = _FLAT * float(vertices.abs().max())
        polygons = [_polygon(vertices, face, index, flat) for index, face in enumerate(faces)]
        planes = torch.stack([_plane(polygon) for polygon in polygons])
        pieces, owners = _untangle(polygons, planes, flat)

        self.normals = planes[owners, :3]
        self.colors = colors.expand(len(faces), -1)[owners]
        self.edges, self.incidence = _shared_edges(pieces)
        # Among faces that the camera sees from the front, who may hide whom is the same in every
        # view: entry (i, j) says that j lies before the plane of i, and i behind that of j.
        lowest, highest = _heights(_padded(pieces), planes[owners])
        self.occluders = (highest > flat) & (lowest < -flat).mT

    @classmethod
    def of_boxes(cls, boxes: Sequence[tuple[Any, Any, Any]]) -> "Mesh":
        """Make a mesh from axis-aligned boxes, which may overlap.

        Each of `boxes` is a centre (3,), a size (3,), and one colour or six. Six colours go to the
        sides +x, -x, +y, -y, +z and -z.
        """
        corners = torch.cartesian_prod(*[torch.tensor([-0.5, 0.5], dtype=torch.float64)] * 3)
        parts = [[torch.as_tensor(x, dtype=torch.float64) for x in box] for box in boxes]
        return cls(
            torch.cat([center + size.abs() * corners for center, size, _ in parts]),
            [[8 * k + i for i in face] for k in range(len(parts)) for face in _BOX_FACES],
            torch.cat([color.expand(6, -1) for _, _, color in parts]),
        )


def toy_mesh(name: str, gray: bool = False) -> Mesh:
    """A built-in model that fits in the unit ball.

    Args:
        name: `"cube"`, which has six colours, or `"chair"`, `"plane"` or `"truck"`, which are three
            coloured boxes each.
        gray: Give it one channel, the luminance, in place of red, green and blue.

    Returns:
        The mesh.
    """
    if name not in _TOYS:
        raise ValueError(f"there is no toy {name!r}: choose from {', '.join(_TOYS)}")
    mesh = Mesh.of_boxes(_TOYS[name])
    if gray:
        mesh.colors = mesh.colors @ mesh.colors.new_tensor(LUMA).unsqueeze(1)
    return mesh


def _check_count(count: int, what: str) -> None:
    if not 0 < count <= MOST_FACES:
        raise ValueError(f"a mesh takes 1 to {MOST_FACES} {what}, not {count}: simplify the model")


def _polygon(vertices: Tensor, face: Sequence[int], index: int, flat: float) -> Tensor:
    corners = [int(corner) for corner in face]
    if len(corners) < 3 or not 0 <= min(corners) <= max(corners) < len(vertices):
        raise ValueError(
            f"faces[{index}] is {corners}: list three or more indices from 0 to {len(vertices) - 1}"
        )
    polygon = vertices[corners]
    plane = _plane(polygon)
    sides = polygon.roll(-1, 0) - polygon
    turns = torch.linalg.cross(sides, sides.roll(-1, 0)) @ plane[:3]
    bent = (polygon @ plane[:3] - plane[3]).abs().max() > flat
    if bent or turns.min() < -flat * sides.abs().max():
        raise ValueError(f"faces[{index}] is not flat and convex: cut it into triangles")
    return polygon


def _plane(polygon: Tensor) -> Tensor:
    """The unit normal and the offset along it; zero for a face without area."""
    spokes = polygon - polygon[0]
    area = torch.linalg.cross(spokes, spokes.roll(-1, 0)).sum(0)
    normal = torch.nn.functional.normalize(area, dim=0, eps=1e-300)
    return torch.cat([normal, (polygon[0] @ normal)[None]])


def _padded(polygons: Sequence[Tensor]) -> Tensor:
    """(F, most corners, 3), with corners repeated where a face has fewer."""
    places = torch.arange(max(map(len, polygons)))
    return torch.stack([polygon[places % len(polygon)] for polygon in polygons])


def _heights(corners: Tensor, planes: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and the highest corner of each face (columns) over each plane (rows)."""
    lowest, highest = torch.einsum("pi,fki->pfk", planes[:, :3], corners).aminmax(dim=-1)
    return lowest - planes[:, 3:], highest - planes[:, 3:]


def _untangle(
    polygons: list[Tensor], planes: Tensor, flat: float
) -> tuple[list[Tensor], list[int]]:
    """Cut faces until no two cross each other's planes. Returns the pieces and their faces."""
    lowest, highest = _heights(_padded(polygons), planes)
    crosses = (lowest < -flat) & (highest > flat)
    pieces, owners = [], []
    for index, cutters in enumerate((crosses & crosses.mT).tril()):
        parts = [polygons[index]]
        for plane in planes[cutters]:
            parts = [half for part in parts for half in _cut(part, plane, flat)]
        pieces += parts
        owners += [index] * len(parts)
        _check_count(len(pieces), "faces, once those that cross are cut")
    return pieces, owners


def _cut(polygon: Tensor, plane: Tensor, flat: float) -> list[Tensor]:
    heights = polygon @ plane[:3] - plane[3]
    heights = heights * (heights.abs() > flat)
    if heights.min() >= 0 or heights.max() <= 0:
        return [polygon]
    following = heights.roll(-1)
    crossings = polygon.lerp(polygon.roll(-1, 0), (heights / (heights - following))[:, None])
    points = torch.stack([polygon, crossings], 1)
    crossed = heights * following < 0
    return [points[torch.stack([side * heights >= 0, crossed], 1)] for side in (1, -1)]


def _shared_edges(pieces: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Each edge once, (E, 2, 3), and the sign (F, E) with which each face runs along it."""
    points, starts = torch.cat(pieces).unique(dim=0, return_inverse=True)
    counts = [len(piece) for piece in pieces]
    ends = torch.cat([corners.roll(-1) for corners in starts.split(counts)])
    pairs, edge = torch.stack([starts, ends], 1).sort().values.unique(dim=0, return_inverse=True)
    face = torch.arange(len(pieces)).repeat_interleave(torch.tensor(counts))
    incidence = torch.zeros(len(pieces), len(pairs), dtype=torch.int8)
    incidence[face, edge] = (ends - starts).sign().to(torch.int8)
    return points[pairs], incidence
