"""nnU-Net's resampling for any part of a volume, one axis and one slab at a time, on any device.

Splines are separable, so each axis is a banded matrix. Time and memory then follow the part, not the scan.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

_BAND_ROWS = 32  # the shorter side of a block: few enough to skip most zeros, enough to fill the vector units
_SPLINE_REACH = 12  # a cubic spline's weights fall to 1e-7 within this many voxels


@dataclass(frozen=True)
class AxisMap:
    """`weights` (outputs, inputs) applies to the voxels `inputs` of one axis."""

    weights: np.ndarray
    inputs: slice

    @classmethod
    def of(cls, size: int, new_size: int, outputs: slice, *, order: int, known: slice | None = None) -> "AxisMap":
        """Part of resizing an axis with its outer faces aligned. Past `known`, the edge voxel repeats."""
        centres = (np.arange(outputs.start, outputs.stop)[:, None] + 0.5) * (size / new_size) - 0.5
        if order == 0 or size == new_size:
            taps, values = np.floor(centres + 0.5).astype(int), np.ones_like(centres)
        else:
            reach = 1 if order == 1 else _SPLINE_REACH
            taps = np.floor(centres).astype(int) + np.arange(1 - reach, reach + 1)
            impulse = np.eye(1, 4 * reach + 1, 2 * reach)[0]
            values = ndimage.map_coordinates(impulse, [2 * reach + centres - taps], order=order)
        return cls._of_taps(taps, values, known or slice(0, size))

    @classmethod
    def averaging(cls, centres: np.ndarray, size: int, *, width: float) -> "AxisMap":
        """A tent of that half-width around each of the centres, in voxels. A width of 1 interpolates linearly."""
        reach = math.ceil(width)
        taps = np.floor(centres).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
        values = np.maximum(1 - np.abs(taps - centres[:, None]) / width, 0)
        return cls._of_taps(taps, values / values.sum(axis=1, keepdims=True), slice(0, size))

    @classmethod
    def _of_taps(cls, taps: np.ndarray, values: np.ndarray, known: slice) -> "AxisMap":
        taps = taps.clip(known.start, known.stop - 1)
        first, stop = int(taps.min()), int(taps.max()) + 1
        weights = np.zeros((len(taps), stop - first), np.float32)
        np.add.at(weights, (np.arange(len(taps))[:, None], taps - first), values)
        return cls(weights, slice(first, stop))

    def bands(self, device: torch.device, rows: int | None = None) -> list[tuple[slice, slice, Tensor]]:
        """(outputs, inputs, weights) of the blocks that are not zero."""
        rows = rows or _BAND_ROWS * max(1, len(self.weights) // self.weights.shape[1])
        bands = []
        for start in range(0, len(self.weights), rows):
            block = self.weights[start : start + rows]
            used = np.flatnonzero(block.any(axis=0))
            inputs = slice(int(used[0]), int(used[-1]) + 1)
            bands.append((slice(start, start + len(block)), inputs, torch.tensor(block[:, inputs], device=device)))
        return bands


def apply(volume: Tensor, bands: Sequence[tuple[slice, slice, Tensor]], axis: int) -> Tensor:
    """Resample one axis of a contiguous float32 tensor."""
    before, after = volume.shape[:axis], volume.shape[axis + 1 :]
    if after:
        stack = volume.view(before.numel(), volume.shape[axis], -1)
        parts = [weights @ stack[:, inputs] for _, inputs, weights in bands]
    else:
        rows = volume.view(-1, volume.shape[axis])
        parts = [rows[:, inputs] @ weights.T for _, inputs, weights in bands]
    return (torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]).view(*before, -1, *after)


def slabs(planes: int, plane_voxels: int, device: torch.device) -> Iterator[slice]:
    """Slabs that stay in a CPU's cache, or that keep a GPU busy."""
    count = slab_planes(plane_voxels, device)
    return (slice(start, min(start + count, planes)) for start in range(0, planes, count))


def slab_planes(plane_voxels: int, device: torch.device) -> int:
    return max(1, (2**21 if device.type == "cpu" else 2**25) // plane_voxels)
