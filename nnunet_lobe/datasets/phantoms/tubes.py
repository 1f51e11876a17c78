"""Curved tubes, and the share of each voxel that they fill."""

from dataclasses import dataclass, fields

import numpy as np

from nnunet_lobe.datasets.phantoms.grid import Grid

# Steps of a low-discrepancy sequence, which fills a tube more evenly than random points do.
ANGLE_STEP, RADIUS_STEP = 0.7548777, 0.5698403


@dataclass(frozen=True)
class Tubes:
    """N quadratic Bézier curves: three (N, 3) positions in mm, and each curve's radius and lobe."""

    start: np.ndarray
    control: np.ndarray
    end: np.ndarray
    radius_mm: np.ndarray
    lobe: np.ndarray

    @classmethod
    def join(cls, parts: list["Tubes"]) -> "Tubes":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def select(self, which: np.ndarray) -> "Tubes":
        return Tubes(*(getattr(self, field.name)[which] for field in fields(self)))

    def fill(self, grid: Grid, labels: np.ndarray | None = None) -> np.ndarray:
        """The share of each voxel inside a tube. Given `labels`, no tube enters a lobe that is not its own."""
        aperture_mm3 = grid.aperture_mm.prod()
        step_mm = max(0.45 * aperture_mm3 ** (1 / 3), 0.45)
        chord = self.end - self.start
        length = np.linalg.norm(chord, axis=1)
        volume = np.pi * self.radius_mm**2 * length
        counts = np.ceil(np.maximum(length / step_mm, 2 * volume / step_mm**3) + 1e-6).astype(int)
        first = unit(np.cross(chord, (0.31, 0.57, 0.76)))
        second = unit(np.cross(chord, first))

        def each(values: np.ndarray) -> np.ndarray:
            return np.repeat(values.astype(np.float32), counts)

        order = (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)).astype(np.float32)
        t = (order + 0.5) / each(counts)
        turns = order * RADIUS_STEP
        angle, radius = order * (2 * np.pi * ANGLE_STEP), np.sqrt(turns - np.floor(turns)) * each(self.radius_mm)
        u, v = radius * np.cos(angle), radius * np.sin(angle)
        linear, square = 2 * (self.control - self.start), self.start - 2 * self.control + self.end
        voxel, keep = np.zeros(len(t), np.intp), np.ones(len(t), bool)
        for axis, (size, spacing) in enumerate(zip(grid.shape, grid.spacing_mm.tolist(), strict=True)):
            position = each(self.start[:, axis]) + t * (each(linear[:, axis]) + t * each(square[:, axis]))
            position += u * each(first[:, axis]) + v * each(second[:, axis])
            index = np.rint(position / spacing)
            keep &= (index >= 0) & (index < size) & (np.abs(position - index * spacing) <= grid.aperture_mm[axis] / 2)
            voxel = voxel * size + index.astype(np.intp)
        if labels is not None:
            found = labels.take(voxel, mode="clip")
            keep &= (found == 0) | (found == np.repeat(self.lobe, counts))
        share = np.zeros(grid.shape, np.float32)
        np.add.at(share.reshape(-1), voxel[keep], each(volume / counts / aperture_mm3)[keep])
        return np.minimum(share, 1, out=share)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
