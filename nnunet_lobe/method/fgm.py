"""The fissure generation module (section 2.2)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nnunet_lobe.anatomy import FISSURE_LOBES, Lobe
from nnunet_lobe.method.dilation import dilate
from nnunet_lobe.method.tensors import full_precision, one_hot

LOBE_CHANNELS = tuple(int(lobe) for lobe in Lobe)


def generate_fissures(
    probabilities: Tensor, kernel_size: int | Sequence[int] = 3, *, lobe_channels: Sequence[int] = LOBE_CHANNELS
) -> Tensor:
    """Lobe probabilities (B, 6, Z, Y, X) -> fissure probabilities (B, 5, Z, Y, X), channel 0 background (eq. 4-6).

    `lobe_channels` says which channel holds each lobe, in the order of `Lobe`.
    """
    if probabilities.ndim != 5 or probabilities.shape[1] <= max(lobe_channels):
        raise ValueError(
            f"Expected probabilities (B, {max(lobe_channels) + 1}, Z, Y, X), not {tuple(probabilities.shape)}."
        )
    y = full_precision(probabilities).split(1, dim=1)
    pooled = {lobe: dilate(y[channel], kernel_size) for lobe, channel in zip(Lobe, lobe_channels, strict=True)}
    fissures = [pooled[i] * pooled[ii] for i, ii in FISSURE_LOBES.values()]  # eq. 4
    background = math.prod((1 - z for z in fissures[1:]), start=1 - fissures[0])  # eq. 5
    return torch.cat([background, *fissures], dim=1) * sum(fissures, background).reciprocal()  # eq. 6


@torch.no_grad()
def fissure_truth(
    target: Tensor, kernel_size: int | Sequence[int] = 3, *, lobe_channels: Sequence[int] = LOBE_CHANNELS
) -> Tensor:
    """G_f of section 2.2.1: where two lobes' dilated masks meet. Fissures that overlap share the voxel equally."""
    return generate_fissures(one_hot(target, max(lobe_channels) + 1), kernel_size, lobe_channels=lobe_channels)


def pooling_size(spacing_mm: Sequence[float], radius_mm: float = 1.0) -> tuple[int, ...]:
    """The odd size per axis that reaches `radius_mm`. At least 3, or lobes that touch along that axis never meet."""
    return tuple(2 * max(1, round(radius_mm / spacing)) + 1 for spacing in spacing_mm)
