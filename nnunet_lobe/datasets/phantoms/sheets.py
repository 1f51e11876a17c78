"""Fissures as a scanner sees them: sheets far thinner than a voxel, with gaps at known places."""

from collections.abc import Sequence

import numpy as np

from nnunet_lobe.anatomy import Lobe
from nnunet_lobe.datasets.phantoms.chest import LEFT, RIGHT, Chest, ramp
from nnunet_lobe.datasets.phantoms.grid import Grid, bounds

# The left oblique, the right oblique and the horizontal fissure: the side, and the lobes above and below.
SHEETS = (
    (LEFT, (Lobe.LEFT_UPPER,), (Lobe.LEFT_LOWER,)),
    (RIGHT, (Lobe.RIGHT_UPPER, Lobe.RIGHT_MIDDLE), (Lobe.RIGHT_LOWER,)),
    (RIGHT, (Lobe.RIGHT_UPPER,), (Lobe.RIGHT_MIDDLE,)),
)
# A sheet's HU summed across it, over its peak, in a scan with thin slices and a middling kernel.
WIDTH_MM = 2.9
PEAKS_HU = (18.0, 125.0)
THICKENED_CHANCE = 0.08  # by fluid or scarring
ABSENT_CHANCES = (0.03, 0.03, 0.15)
FUSED_CHANCE = 0.2  # of the middle with the lower lobe


def draw_peak_hu(rng: np.random.Generator) -> float:
    peak_hu = float(np.exp(rng.uniform(*np.log(PEAKS_HU))))
    return peak_hu * (rng.uniform(2, 5) if rng.random() < THICKENED_CHANCE else 1)


def draw_completeness(rng: np.random.Generator) -> np.ndarray:
    """The share of each of `SHEETS` that exists."""
    shares = np.minimum(rng.triangular((0.3, 0.25, 0.05), (1.0, 0.9, 0.75), 1.2), 1)
    return shares * (rng.random(3) > ABSENT_CHANCES)


def fade_lower_oblique(added: np.ndarray, chest: Chest, rng: np.random.Generator) -> None:
    """In some patients, take most of the fissure between the middle and the lower lobe out of `added`."""
    if rng.random() < FUSED_CHANCE:
        middle, lower = (
            ramp(chest.grid.blur(chest.within((lobe,)), chest.grid.spacing_mm), 0, 0.05)
            for lobe in (Lobe.RIGHT_MIDDLE, Lobe.RIGHT_LOWER)
        )
        added *= 1 - middle * lower * min(rng.uniform(0.7, 1.3), 1)


def draw_sheets(
    chest: Chest, peak_hu: float, completeness: Sequence[float], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """HU to add, and how far the fissure is present (0 to 1) in the voxels on and beside each boundary."""
    added, presence = np.zeros((2, *chest.grid.shape), np.float32)
    for (side, above, below), share, stream in zip(SHEETS, completeness, rng.spawn(3), strict=True):
        upper, lower = chest.within(above), chest.within(below)
        if not (share and upper.any() and lower.any()):
            continue
        box = bounds(lower, 3)
        grid = Grid(lower[box].shape, chest.grid.spacing_mm)
        if min(grid.shape) < 2:
            continue
        both = (upper | lower)[box]
        # Smoothing puts the surface between the voxels' centres.
        level = grid.blur(lower[box], grid.spacing_mm) / np.maximum(grid.blur(both, grid.spacing_mm), 1e-3)
        near = both & (np.abs(level - 0.5) < 0.47)
        if not near.any():
            continue
        # Times the slope, any profile of unit area in `level` has unit area in mm, however the voxels are shaped.
        slope = np.sqrt(sum(part[near] ** 2 for part in np.gradient(level, *grid.spacing_mm)))
        sheet = ramp(np.abs(level[near] - 0.5), 0.36, 0) * slope / 0.36

        # Fissures are most often incomplete towards the hilum.
        points = np.argwhere(near) * grid.spacing_mm + [part.start for part in box] * grid.spacing_mm
        hilum_mm = np.linalg.norm((points - chest.hila[side]) * (0.6, 0.6, 1), axis=1)
        order = hilum_mm / stream.uniform(12, 40) + grid.noise(stream, 45)[near]
        ranked = order.argsort()
        edge = float(np.interp((1 - share) * sheet.sum(), sheet[ranked].cumsum(), order[ranked]))
        present = ramp(order, edge - 0.03, edge + 0.03) if share < 1 else np.ones_like(order)
        added[box][near] += WIDTH_MM * peak_hu * sheet * present * np.exp(0.2 * grid.noise(stream, 25)[near])
        # Where two fissures meet, a voxel beside the first keeps its value.
        presence[box][near] = np.where(presence[box][near] > 0, presence[box][near], present)
    return added, presence
