"""The `strong` augmentation: other chests, diseases and scanners. It runs on the training device, batch by batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_lobe.method.tensors import one_hot
from nnunet_lobe.preprocessing.grid import argmax
from nnunet_lobe.preprocessing.recipe import Recipe
from nnunet_lobe.training.random_fields import Draws, blur, ramp, slice_up

CROP_FACTOR = 1.125  # Patches are cut a little larger, so that a warp seldom reaches their edge.
MAX_TURN = math.radians(14)


@dataclass(frozen=True)
class StrongAugmentation:
    """Made for voxels that are about cubic."""

    recipe: Recipe
    labels: int  # their number, with the background and any ignore label
    scales: Sequence[Sequence[float]]  # of the targets, for deep supervision

    @property
    def voxel_mm(self) -> float:
        return math.prod(self.recipe.spacing_mm) ** (1 / 3)

    @torch.no_grad()
    def __call__(self, data: Tensor, target: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Both are (B, 1, Z, Y, X)."""
        low, high, offset, scale = self.recipe.window(np.empty(0))  # Our plans fix it, whatever the scan.
        draw = Draws((len(data), *self.recipe.patch), data.device)
        grid = self._warp(draw, data.shape[2:])
        sampled = F.grid_sample(torch.cat([data, one_hot(target, self.labels)], dim=1), grid, align_corners=False)
        hu, shares = sampled[:, 0] * scale + offset, sampled[:, 1:]
        hu = self._scan(self._disease(hu, shares, draw), draw)
        target = argmax(shares, 1)[:, None].to(target.dtype)
        steps = [[round(1 / factor) for factor in factors] for factors in self.scales]
        targets = [target[..., z // 2 :: z, y // 2 :: y, x // 2 :: x].contiguous() for z, y, x in steps]
        return ((hu.clamp_(low, high) - offset) / scale)[:, None], targets

    def _field(self, draw: Draws, width_mm: float) -> Tensor:
        return draw.field(max(width_mm / self.voxel_mm, 1))

    def _warp(self, draw: Draws, crop: Sequence[int]) -> Tensor:
        """A turn, a stretch along each axis, and a bend that changes the lobes' shares. Never a mirror image."""
        moved = draw.chance(0.85)  # The others stay as sharp as a scan that is resampled only once.
        size, bend_mm = draw.log_uniform(0.88, 1.14), draw.uniform(0, 11)
        axes = [axis * size * draw.log_uniform(0.87, 1.15) for axis in draw.axes()]
        for first, second in ((0, 1), (0, 2), (1, 2)):
            angle = draw.normal(MAX_TURN / 2.5).clamp(-MAX_TURN, MAX_TURN)
            axes[first], axes[second] = (
                axes[first] * angle.cos() - axes[second] * angle.sin(),
                axes[first] * angle.sin() + axes[second] * angle.cos(),
            )
        positions = []
        for axis, still, length in zip(axes, draw.axes(), crop, strict=True):
            bend = bend_mm / self.voxel_mm * (self._field(draw, 95) + 0.22 * self._field(draw, 35))
            positions.append(torch.where(moved, axis + bend, still) * (2 / length))
        return torch.stack(positions[::-1], dim=-1)

    def _disease(self, hu: Tensor, shares: Tensor, draw: Draws) -> Tensor:
        """Findings lie inside the labels, so that the lobes keep them."""
        lobes = shares[:, list(self.recipe.lobe_channels)]
        lung = lobes.sum(dim=1)

        def where(chance: float, width_mm: float, rarity: tuple[float, float], confined: float) -> Tensor:
            """Patches of lung. They may keep to some of the lobes, and so end at a fissure."""
            chosen = (torch.rand(*lobes.shape[:2], 1, 1, 1, device=hu.device) < 0.45) | ~draw.chance(confined)[:, None]
            level = self._field(draw, width_mm) + 0.25 * self._field(draw, width_mm / 4) - draw.uniform(*rarity)
            return ramp(level / draw.log_uniform(0.1, 0.7), 0, 1) * (lobes * chosen).sum(dim=1) * draw.chance(chance)

        density = (hu / 1000 + 1).clamp(min=0)
        air = (1 - density).clamp(min=0)
        density = density * (1 + lung * air * (draw.log_uniform(0.6, 1.7) - 1))
        holes = where(0.2, 70, (-1, 1), 0.4) * ramp(self._field(draw, 7) + draw.uniform(0, 2), 0, 1)
        density = density * (1 - holes * draw.uniform(0.6, 1) * air.sqrt())
        density = density + air * where(0.25, 40, (0, 1.5), 0.4) * draw.uniform(0.08, 0.5)  # ground glass
        solid = draw.uniform(0.97, 1.05) - 0.5 * ramp(self._field(draw, 5), 1.2, 2.5) * draw.chance(0.5)
        filled = where(0.2, 45, (1.3, 2.2), 0.6) + where(0.1, 110, (0.3, 1.4), 0.8)  # masses, and much of a lobe
        return 1000 * (torch.lerp(density, solid, filled.clamp_(max=1)) - 1)

    def _scan(self, hu: Tensor, draw: Draws) -> Tensor:
        hu = hu + draw.uniform(-0.6, 1.2) * draw.chance(0.6) * (hu - blur(hu, draw.uniform(0.5, 0.9)))
        hu = hu + draw.white() * draw.log_uniform(8, 90) * draw.chance(0.6) + draw.normal(10)
        return slice_up(hu, torch.where(draw.chance(0.2), draw.uniform(2, 6.5) / self.voxel_mm, 1).clamp(min=1))
