"""New subjects made from a few real ones, each with the subspace that its own images span."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from manifoldnet._core.seeding import noise
from manifoldnet.data.samples import Samples
from manifoldnet.data.subjects import require_room
from manifoldnet.linalg import eigh

# Fixed, unlike `block_length`, as they decide the order of the random draws.
_PIXELS_AT_ONCE = {"cpu": 2**22, "cuda": 2**26}
_ORDER_BONUS = 0.1  # the correlation that another image must gain to overrule the order of files


@dataclass(frozen=True)
class Variation:
    """How far new subjects stray from real ones; 0 switches a change off.

    Args:
        mirror: Also start from mirror images.
        blend: The share of new subjects that are a patchwork of two.
        warp: The typical displacement, as a share of half the image's side.
        albedo: The typical relative change of reflectance.
        contrast: The typical relative change of the power to which pixels are raised.
    """

    mirror: bool = True
    blend: float = 0.8
    warp: float = 0.045
    albedo: float = 0.15
    contrast: float = 0.07


def synthesize_subjects(
    stacks: Sequence[Tensor],
    count: int,
    rank: int,
    views: int = 16,
    shrink: int = 1,
    variation: Variation | None = None,
    generator: torch.Generator | None = None,
) -> Samples:
    """`count` new subjects from real `stacks` (lights, height, width), on their device.

    Each gives `views` random images as inputs. Its target is the top `rank` singular vectors of
    all its images, averaged down by `shrink`.
    """
    variation = variation or Variation()
    real = align_lights(stacks)
    lights, height, width = real.shape[1:]
    if count < 1 or views < 1 or not 1 <= rank <= lights:
        raise ValueError(
            f"count={count}, views={views}, rank={rank}: give 1 or more of each, and a rank of at "
            f"most {lights}, the number of lights"
        )
    views = min(views, lights)
    require_room(count * views, height, width)
    real = real / real.square().mean((1, 2, 3), keepdim=True).sqrt()
    if variation.mirror:
        real = torch.cat([real, mirror_subjects(real)])
    inputs = real.new_empty(count, views, height, width)
    targets = []
    at_once = max(1, _PIXELS_AT_ONCE["cpu" if real.is_cpu else "cuda"] // real[0].numel())
    for block in inputs.split(at_once):
        images = _vary(real, len(block), variation, generator)
        shown = noise(torch.rand, images.shape[:2], real, generator).argsort(1)[:, :views]
        block.copy_(images.take_along_dim(shown[..., None, None], 1))
        rows = F.avg_pool2d(images, shrink).flatten(2)
        leading = eigh(rows @ rows.mT).vectors[..., :rank]
        targets.append(F.normalize(rows.mT @ leading, dim=1))
    owners = torch.arange(count * views, device=real.device) // views
    return Samples(inputs.view(-1, 1, height, width), torch.cat(targets), owners)


def align_lights(stacks: Sequence[Tensor]) -> Tensor:
    """Images (subjects, lights, height, width), with one light at each place of the second axis.

    The first of the longest stacks sets the order. Other images are paired with the lights by
    correlation, and a missing one is replaced by the subject's most similar.
    """
    rig = max(stacks, key=len)
    for _ in range(2):  # the second pass compares with the mean face, which favours nobody
        aligned = torch.stack([stack[_pairing(rig, stack, True)] for stack in stacks])
        rig = aligned.mean(0)
    return aligned


def mirror_subjects(aligned: Tensor) -> Tensor:
    """Mirror images, lit as the real rig would light them: no rig is quite symmetric."""
    rig = aligned.mean(0)
    mirrored = aligned.flip(-1)[:, _pairing(rig, rig.flip(-1), False)]
    floor = 0.02 * rig.mean() + 1e-12
    return mirrored * ((rig + floor) / (mirrored.mean(0) + floor))


def _pairing(rig: Tensor, stack: Tensor, trust_order: bool) -> Tensor:
    """For each image of `rig`, the index of the image of `stack` under the same light."""
    from scipy.optimize import linear_sum_assignment

    ours, theirs = (F.adaptive_avg_pool2d(x, 8).flatten(1).cpu() for x in (rig, stack))
    ours, theirs = (F.normalize(x - x.mean(1, keepdim=True)) for x in (ours, theirs))
    similarity = ours @ theirs.T
    if trust_order and len(rig) == len(stack):
        similarity += _ORDER_BONUS * torch.eye(len(rig))
    order = similarity.argmax(1)
    lights, images = linear_sum_assignment(similarity.numpy(), maximize=True)
    order[lights] = torch.from_numpy(images)
    return order.to(stack.device)


def _vary(
    real: Tensor, count: int, variation: Variation, generator: torch.Generator | None
) -> Tensor:
    height, width = real.shape[-2:]

    def uniform(*shape: int) -> Tensor:
        return noise(torch.rand, shape, real, generator)

    def field(knots: int, maps: int = 1) -> Tensor:
        coarse = noise(torch.randn, (count, maps, knots, knots), real, generator)
        return F.interpolate(coarse, (height, width), mode="bicubic", align_corners=True)

    first, second = (uniform(2, count) * len(real)).long().clamp_max(len(real) - 1)
    share = torch.sigmoid(1.5 * (field(1) + field(4))) * (uniform(count, 1, 1, 1) < variation.blend)
    images = real[first].lerp_(real[second], share)
    if variation.warp:
        unmoved = torch.eye(2, 3).to(real)[None]
        grid = F.affine_grid(unmoved, [1, 1, height, width], align_corners=False)
        moves = 0.6 * (field(1, 2) + field(3, 2) + 0.7 * field(7, 2)).permute(0, 2, 3, 1)
        grid = grid + variation.warp * moves
        images = F.grid_sample(images, grid, "bicubic", "border", align_corners=False)
    images = images.clamp_min_(0).pow_((variation.contrast * field(1)).exp())
    return images.mul_((0.7 * variation.albedo * (field(4) + field(14))).exp())
