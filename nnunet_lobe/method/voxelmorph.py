"""φ of section 2.3: a VoxelMorph network that registers one fissure map to another."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_lobe.anatomy import Fissure

MIN_CELL_MM = 2.0
RANGE_CELLS = 4  # the displacements that the network is trained to recover


def cell_size(spacing_mm: Sequence[float]) -> tuple[int, ...]:
    """Voxels per axis in a cell, the nearly cubic unit that registration works in: at least 2 voxels and 2 mm."""
    cell_mm = max(MIN_CELL_MM, 2 * min(spacing_mm))
    return tuple(max(1, round(cell_mm / spacing)) for spacing in spacing_mm)


def warp(volume: Tensor, field: Tensor, *, mode: str = "bilinear") -> Tensor:
    """volume(x + field(x)) for a (B, 3, Z, Y, X) field in voxels. A field smaller than the volume is centred on it."""
    positions = []
    for axis, (inner, outer) in enumerate(zip(field.shape[2:], volume.shape[2:], strict=True)):
        centres = torch.arange(inner, device=field.device, dtype=field.dtype) - (inner - 1) / 2
        positions.append((centres.view(-1, *[1] * (2 - axis)) + field[:, axis]) * (2 / outer))
    grid = torch.stack(positions[::-1], dim=-1)
    return F.grid_sample(volume, grid, mode=mode, padding_mode="border", align_corners=False)


def _convolution(inputs: int, outputs: int, *, stride: int = 1) -> nn.Module:
    layer = nn.Conv3d(inputs, outputs, 3, stride, padding=1)
    nn.init.kaiming_normal_(layer.weight, a=0.2)
    return nn.Sequential(layer, nn.LeakyReLU(0.2, inplace=True))


class FissureRegistration(nn.Module):
    """Two fissure maps (B, 5, Z, Y, X) -> the displacement field, in cells, that moves the first onto the second.

    The field has one vector for each 2×2×2 cells. There is no normalisation layer, so the field at a place depends
    only on the fissures near it, and a network trained on small patches serves patches of any size.
    """

    def __init__(self, cell: Sequence[int] = (2, 2, 2)) -> None:
        super().__init__()
        self.cell = tuple(cell)
        self.down = nn.ModuleList(
            _convolution(inputs, outputs, stride=2) for inputs, outputs in [(2 * len(Fissure), 16), (16, 32), (32, 48)]
        )
        self.up = nn.ModuleList([_convolution(48 + 32, 32), _convolution(32 + 16, 16)])
        self.flow = nn.Conv3d(16, 3, 3, padding=1)
        nn.init.normal_(self.flow.weight, std=1e-3)
        self.to(memory_format=torch.channels_last_3d)

    def to_cells(self, fissures: Tensor) -> Tensor:
        """The four fissures, averaged over each cell."""
        return F.avg_pool3d(fissures, self.cell, ceil_mode=True)[:, 1:]

    def register_cells(self, moving: Tensor, fixed: Tensor) -> Tensor:
        features = torch.cat([moving, fixed], dim=1)
        skips = []
        for layer in self.down:
            skips.append(features := layer(features))
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            doubled = F.interpolate(features, scale_factor=2)[..., : skip.shape[2], : skip.shape[3], : skip.shape[4]]
            features = layer(torch.cat([doubled, skip], dim=1))
        return self.flow(features)

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        return self.register_cells(self.to_cells(moving), self.to_cells(fixed))
