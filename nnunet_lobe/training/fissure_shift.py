"""An augmentation that moves the fissures of a real scan and leaves the outline of its lungs."""

from collections.abc import Sequence
from typing import Any

import torch
from batchgeneratorsv2.transforms.base.basic_transform import BasicTransform
from torch import Tensor
from torch.nn import functional as F

CELL_MM = 12.0
HILL_MM = 110.0


class FissureShift(BasicTransform):
    """Warps image and labels by a smooth random field that slides along the pleura."""

    def __init__(self, spacing_mm: Sequence[float], lobe_ids: Sequence[int], shift_mm: float) -> None:
        super().__init__()
        self.spacing_mm, self.lobe_ids, self.shift_mm = torch.tensor(spacing_mm), torch.tensor(lobe_ids), shift_mm

    def apply(self, data_dict: dict[str, Any], **_: Any) -> dict[str, Any]:
        grid = self._grid(torch.isin(data_dict["segmentation"], self.lobe_ids).float()[None])
        for key, mode in (("image", "bilinear"), ("segmentation", "nearest")):
            values = data_dict[key]
            data_dict[key] = F.grid_sample(values[None].float(), grid, mode, "border", True)[0].to(values.dtype)
        return data_dict

    def _grid(self, lung: Tensor) -> Tensor:
        shape = lung.shape[2:]
        size_mm = torch.tensor(shape) * self.spacing_mm
        cells, hills = ((size_mm / mm).ceil().int().add(1).tolist() for mm in (CELL_MM, HILL_MM))
        inside = F.avg_pool3d(F.adaptive_avg_pool3d(lung, cells), 3, 1, 1, count_include_pad=False)
        field = F.interpolate(self.shift_mm * torch.randn(1, 3, *hills), cells, mode="trilinear", align_corners=True)
        normal = torch.cat(torch.gradient(inside, dim=(2, 3, 4)), dim=1)
        field -= normal * (field * normal).sum(1) / (normal.square().sum(1) + 0.003)
        field = F.avg_pool3d(field * (3 * inside).clamp(max=1), 3, 1, 1) * (2 / size_mm).view(3, 1, 1, 1)
        field += torch.stack(torch.meshgrid(*(torch.linspace(-1, 1, count) for count in cells), indexing="ij"))
        return F.interpolate(field.flip(1), shape, mode="trilinear", align_corners=True).movedim(1, -1)
