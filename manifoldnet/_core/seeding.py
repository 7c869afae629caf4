"""Random numbers from a generator on any device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.types import Device


def noise(
    draw: Callable[..., Tensor],
    shape: Sequence[int],
    like: Tensor,
    generator: torch.Generator | None,
) -> Tensor:
    """`torch.rand` or `torch.randn` for the device of `like`, wherever the generator lives."""
    source = device_of(generator, like.device)
    return draw(shape, generator=generator, dtype=like.real.dtype, device=source).to(like.device)


def normal(shape: Sequence[int], like: Tensor, generator: torch.Generator | None) -> Tensor:
    """Standard normal noise. For float64 on a CPU, inverting the CDF is twice as fast as randn."""
    if not (like.is_cpu and like.dtype == torch.float64):
        return noise(torch.randn, shape, like, generator)
    centered = noise(torch.rand, shape, like, generator).mul_(2).sub_(1 - 2**-53)
    return centered.erfinv_().mul_(2**0.5)


def host_noise(
    shape: Sequence[int], like: Tensor, generator: torch.Generator | None = None
) -> Tensor:
    """Normal noise that is the same on every device and, without a `generator`, in every call."""
    generator = generator or torch.Generator().manual_seed(0)
    return torch.randn(shape, generator=generator, device="cpu").to(like)


def device_of(generator: torch.Generator | None, default: Device = None) -> Device:
    """Where to draw: a generator makes numbers on its own device only."""
    return default if generator is None else generator.device
