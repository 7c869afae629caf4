"""A procedural face: a height map and an albedo map, both drawn at random for each person.

The crop runs from the forehead to the chin. In it x and y go from -1 to 1, rightward and upward,
and heights are in the same unit. Every size below is a typical value and its spread. As in a
morphable model, the sizes vary together: each is a fixed mixture of a person's random factors.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_FACTORS = 40
_DECAY = 0.8  # the k-th factor's weight is k ** -_DECAY


def draw_faces(people: int, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Heights in pixels and albedos in (0, 1], each (people, size, size)."""
    faces = _Faces(people, size, generator)
    return faces.height() * (size / 2), faces.albedo()


class _Faces:
    """The layout of the features, which shape and albedo share."""

    def __init__(self, people: int, size: int, generator: torch.Generator) -> None:
        self.size = size
        self.factors = torch.randn(people, _FACTORS, generator=generator)
        self.population = torch.Generator().manual_seed(2017)  # the same mixtures for everyone
        axis = (torch.arange(size) + 0.5) * (2 / size) - 1
        # A smooth warp makes each face a little asymmetric.
        self.x = axis * self.vary(1, 0.05) + 0.015 * self.smooth_noise(4)
        self.y = -axis[:, None] * self.vary(1, 0.04) + 0.015 * self.smooth_noise(4)
        self.eye_x, self.eye_y = self.vary(0.44, 0.025), self.vary(0.40, 0.02)
        self.brow_y = self.eye_y + self.vary(0.22, 0.025)
        self.nose_y, self.nose_width = self.vary(-0.12, 0.04), self.vary(0.12, 0.015)
        self.mouth_y, self.mouth_width = self.vary(-0.55, 0.03), self.vary(0.28, 0.035)
        self.lip = self.vary(0.05, 0.009)

    def traits(self, count: int) -> Tensor:
        """The next `count` traits of each person, each standard normal."""
        mixtures = torch.randn(count, _FACTORS, generator=self.population)
        return self.factors @ F.normalize(mixtures * torch.arange(1, _FACTORS + 1) ** -_DECAY).T

    def vary(self, typical: float, spread: float) -> Tensor:
        return typical + spread * self.traits(1)[..., None].clamp(-2.5, 2.5)

    def smooth_noise(self, knots: int) -> Tensor:
        coarse = self.traits(knots * knots).view(-1, 1, knots, knots)
        return F.interpolate(coarse, self.size, mode="bicubic", align_corners=True)[:, 0]

    def blob(
        self, x: Tensor | float, y: Tensor | float, width: Tensor | float, height: Tensor | float
    ) -> Tensor:
        """A Gaussian bump at (x, y) and its mirror image."""
        radius2 = ((self.x.abs() - x) / width).square() + ((self.y - y) / height).square()
        return radius2.clamp_(max=30).neg_().exp_()  # the clamp avoids slow subnormal numbers

    def patch(
        self, x: Tensor | float, y: Tensor | float, width: Tensor | float, height: Tensor | float
    ) -> Tensor:
        """An ellipse with a soft edge, and its mirror image."""
        return (3 * self.blob(x, y, width, height) - 0.6).clamp_(0, 1)

    def height(self) -> Tensor:
        vary, blob, x, y = self.vary, self.blob, self.x, self.y
        half_width = vary(1.22, 0.05) - vary(0.16, 0.04) * y.clamp(max=0).square()
        radius2 = (x / half_width).square() + ((y - 0.1) / vary(1.9, 0.12)).square()
        head = vary(1.0, 0.1) * F.softplus(1 - radius2, beta=8).sqrt()
        # The ridge climbs slowly from between the eyes, then falls quickly below the tip.
        ridge_length = torch.where(y > self.nose_y, vary(0.42, 0.05), vary(0.11, 0.012))
        return (
            head
            + vary(0.28, 0.045) * blob(0, self.nose_y, self.nose_width, ridge_length)
            + vary(0.09, 0.02) * blob(1.4 * self.nose_width, self.nose_y - 0.03, 0.08, 0.09)
            - vary(0.15, 0.035) * blob(self.eye_x - 0.04, self.eye_y, 0.27, vary(0.16, 0.02))
            + vary(0.06, 0.015) * blob(self.eye_x, self.eye_y - 0.01, 0.15, 0.08)
            + vary(0.04, 0.02) * blob(0.36, self.brow_y, 0.34, 0.1)
            + vary(0.07, 0.03) * blob(vary(0.56, 0.05), vary(-0.04, 0.07), 0.26, 0.26)
            + vary(0.05, 0.025) * blob(0, self.mouth_y + 0.05, 0.4, 0.25)
            + vary(0.05, 0.012) * blob(0, self.mouth_y + self.lip, self.mouth_width, self.lip)
            + vary(0.055, 0.012) * blob(0, self.mouth_y - 1.4 * self.lip, 0.22, 1.2 * self.lip)
            + vary(0.08, 0.03) * blob(0, vary(-0.98, 0.04), 0.32, 0.15)
            + 0.008 * self.smooth_noise(7)
        )

    def albedo(self) -> Tensor:
        vary, blob, patch = self.vary, self.blob, self.patch
        skin = vary(0.62, 0.12) * (1 + 0.04 * self.smooth_noise(5) + 0.02 * self.smooth_noise(14))
        arch = self.brow_y - vary(0.6, 0.25) * (self.x.abs() - self.eye_x).square()
        brows = patch(self.eye_x, arch, vary(0.25, 0.025), vary(0.05, 0.012))
        lips = patch(0, self.mouth_y, self.mouth_width, 2 * self.lip)
        beard = (blob(0, -0.95, 0.75, 0.3) + blob(0.1, self.mouth_y + 0.16, 0.25, 0.07)).clamp(0, 1)
        marks: list[tuple[Tensor | float, Tensor]] = [
            (vary(0.55, 0.15), brows),
            (vary(0.25, 0.08), lips),
            (0.5, blob(0, self.mouth_y, self.mouth_width, 0.02)),
            (0.6, blob(0.9 * self.nose_width, self.nose_y - 0.1, 0.05, 0.03)),
            (vary(-0.1, 0.3).clamp(min=0), beard),
            (vary(0.3, 0.1), blob(self.eye_x, self.eye_y + 0.04, 0.19, 0.05)),
        ]
        for darkness, region in marks:
            skin = skin * (1 - darkness * region)
        eyes = patch(self.eye_x, self.eye_y, vary(0.15, 0.012), vary(0.05, 0.008))
        iris = patch(self.eye_x, self.eye_y, 0.07, 0.08)
        return skin.lerp(0.8 - vary(0.66, 0.04) * iris, eyes).clamp(0.02, 1)
