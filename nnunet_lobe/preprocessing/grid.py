"""Carry a scan to the network's grid, and the network's logits back to the scan's."""

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from nnunet_lobe.preprocessing.recipe import Recipe
from nnunet_lobe.preprocessing.resample import AxisMap, apply, slab_planes, slabs
from nnunet_lobe.scans.geometry import Turn, affine_of, bounding_box, image_like, spacing_zyx

Box = tuple[slice, ...]
# From lung to tissue, as the background's logit from 0 to 6: (low, high, offset, scale), like `Grid.window`.
EDGE_WINDOW = (-700, -300, -700, 400 / 6)


@dataclass(frozen=True)
class Grid:
    """The grid that nnU-Net would resample the whole scan to. Boxes and points are in its voxels and axis order."""

    image: sitk.Image
    recipe: Recipe
    axes: tuple[int, ...]  # the scan's array axis behind each of the network's
    signs: tuple[int, ...]
    scan_shape: tuple[int, ...]
    scan_spacing_mm: tuple[float, ...]
    shape: tuple[int, ...]
    window: tuple[float, float, float, float]

    @classmethod
    def of(cls, image: sitk.Image, recipe: Recipe, orientation: str) -> "Grid":
        axes, signs = Turn.of(image, "".join(orientation[::-1][axis] for axis in recipe.transpose))
        voxels = sitk.GetArrayViewFromImage(image)
        sizes, spacing_mm = tuple(voxels.shape[a] for a in axes), tuple(spacing_zyx(image)[a] for a in axes)
        shape = tuple(max(1, round(a / b * n)) for a, b, n in zip(spacing_mm, recipe.spacing_mm, sizes, strict=True))
        return cls(image, recipe, axes, signs, sizes, spacing_mm, shape, recipe.window(voxels))

    def locate(self, points_xyz: np.ndarray, image: sitk.Image) -> np.ndarray:
        """The voxels (3, N) of this grid nearest to the voxels (3, N) of an image in the scan's physical space."""
        matrix = np.linalg.solve(affine_of(self.image), affine_of(image))
        points = (matrix[:3, :3] @ points_xyz + matrix[:3, 3:])[::-1][list(self.axes)]
        shape, scan_shape, signs = (np.array(row)[:, None] for row in (self.shape, self.scan_shape, self.signs))
        fractions = 0.5 + signs * ((points + 0.5) / scan_shape - 0.5)
        # Rounded first, so that a point on a voxel's face falls the same way however the scan is stored.
        return np.floor(np.round(fractions * shape, 3)).astype(int).clip(0, shape - 1)

    def network_input(self, box: Box, device: torch.device) -> Tensor:
        """The normalized scan inside `box`, with nnU-Net's zeros wherever the box overhangs the scan."""
        inside = self._clip(box)
        orders = self.recipe.to_network.orders(self.scan_spacing_mm, self.recipe.spacing_mm)
        maps = [AxisMap.of(self.scan_shape[a], self.shape[a], inside[a], order=orders[a]) for a in range(3)]
        voxels = self._turn(sitk.GetArrayViewFromImage(self.image))[tuple(axis.inputs for axis in maps)]
        first, second, third = (axis.bands(device) for axis in maps)
        low, high, offset, scale = self.window

        planes = torch.empty(len(voxels), len(maps[1].weights), len(maps[2].weights), device=device)
        for slab in slabs(len(voxels), voxels[0].size, device):
            part = torch.from_numpy(np.array(voxels[slab], np.float32, order="C")).to(device)
            planes[slab] = apply(apply(part.clamp_(low, high), second, 1), third, 2)
        result = torch.zeros([side.stop - side.start for side in box], device=device)
        for band in first:
            # nnU-Net's splines, too, are kept from overshooting the values that they interpolate.
            result[within(inside, box)][band[0]] = apply(planes, [band], 0).clamp_(low, high).sub_(offset).div_(scale)
        return result

    def restore(self, logits: Tensor, box: Box, device: torch.device, *, sharpen: bool = False) -> np.ndarray:
        """The most likely class at each voxel of the scan, from logits (classes, *box); 0 outside the box.

        `sharpen` adds to the background's logit the detail of the scan that the network's grid is too coarse for.
        That moves the outline onto the pleura, and does nothing where dense lung meets the wall without an edge.
        """
        inside = self._clip(box)
        logits, labels = logits[:, *within(inside, box)], np.zeros(self.image.GetSize()[::-1], np.uint8)
        background = logits[0].to(device)
        if sharpen:  # What is left is the least that it can be at the scan's own voxels.
            background = background - replace(self, window=EDGE_WINDOW).network_input(inside, device)
        # Interpolation cannot change a unanimous result, so only the box around the lobes is resampled.
        lobes = [
            (logits[1:, slab].to(device).amax(0) > background[slab]).cpu().numpy()
            for slab in slabs(len(background), logits[:, 0].numel(), device)
        ]
        if (found := bounding_box(np.concatenate(lobes), margin=1)) is None:
            return labels
        outputs = tuple(
            slice(round((whole.start + side.start) * new / old), round((whole.start + side.stop) * new / old))
            for whole, side, old, new in zip(inside, found, self.shape, self.scan_shape, strict=True)
        )
        target, hu = (self._turn(array)[outputs] for array in (labels, sitk.GetArrayViewFromImage(self.image)))
        if not target.size:
            return labels
        orders = self.recipe.from_network.orders(self.recipe.spacing_mm, self.scan_spacing_mm)
        maps = [
            AxisMap.of(self.shape[a], self.scan_shape[a], outputs[a], order=orders[a], known=inside[a])
            for a in range(3)
        ]
        used = within(tuple(axis.inputs for axis in maps), inside)
        background, logits = background[used], logits[1:, *used]
        second, third = maps[1].bands(device), maps[2].bands(device)
        low, high, offset, scale = EDGE_WINDOW
        rows = slab_planes((1 + len(logits)) * max(target[0].size, background[0].numel()), device)
        for slab, inputs, weights in maps[0].bands(device, rows):
            part = torch.cat([background[None, inputs].float(), logits[:, inputs].to(device).float()]).contiguous()
            part = apply(apply(apply(part, [(slab, slice(None), weights)], 1), third, 3), second, 2)
            if sharpen:
                edges = torch.from_numpy(np.array(hu[slab], np.float32, order="C")).to(device)
                part[0] += edges.clamp_(low, high).sub_(offset).div_(scale)
            target[slab] = argmax(part).cpu().numpy()
        return labels

    def as_image(self, labels: np.ndarray) -> sitk.Image:
        return image_like(labels, self.image)

    def _turn(self, array: np.ndarray) -> np.ndarray:
        """A view of one of the scan's arrays in the network's axis order and directions."""
        return Turn(self.axes, self.signs).view(array)

    def _clip(self, box: Box) -> Box:
        return tuple(slice(max(s.start, 0), min(s.stop, size)) for s, size in zip(box, self.shape, strict=True))


def within(part: Box, box: Box) -> Box:
    """`part` as indices into an array that holds `box`."""
    return tuple(slice(p.start - b.start, p.stop - b.start) for p, b in zip(part, box, strict=True))


def argmax(logits: Tensor, axis: int = 0) -> Tensor:
    """As uint8. On a CPU, torch's own takes several times as long."""
    first, *others = logits.unbind(axis)
    best = first.clone()
    labels = torch.zeros_like(best, dtype=torch.uint8)
    for label, scores in enumerate(others, 1):
        torch.maximum(labels, (scores > best).view(torch.uint8) * label, out=labels)
        torch.maximum(best, scores, out=best)
    return labels
