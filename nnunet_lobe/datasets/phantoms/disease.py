"""Findings that hide or imitate fissures and pleura. They all lie inside the lobes' labels."""

from collections.abc import Iterator

import numpy as np

from nnunet_lobe.datasets.phantoms.chest import Chest, paint, ramp, sample
from nnunet_lobe.datasets.phantoms.grid import Grid
from nnunet_lobe.datasets.phantoms.tubes import unit


def add_disease(hu: np.ndarray, vessels: np.ndarray, chest: Chest, rng: np.random.Generator) -> None:
    """Change the lung tissue `hu`, and the share of each voxel that is vessel, in place."""

    def lesions(
        chance: float, most: int, radius_mm: tuple[float, float], confined: float
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Grid, list[np.ndarray]]]:
        """For each: a view of `hu`, depth (1 in the centre, 0 on the ragged edge), and the view's grid and axes."""
        if rng.random() >= chance:
            return
        for centre in sample(chest.lung, chest.grid, int(rng.integers(1, most + 1)), rng):
            radius = float(np.exp(rng.uniform(*np.log(radius_mm))))
            spacing = chest.grid.spacing_mm
            low = np.maximum((centre - 1.7 * radius) // spacing, 0).astype(int)
            box = tuple(map(slice, low, ((centre + 1.7 * radius) // spacing + 2).astype(int)))
            grid = Grid(hu[box].shape, spacing)
            axes = grid.axes(centre - low * spacing)
            distance = np.sqrt(sum((axis * rng.uniform(0.9, 1.3) / radius) ** 2 for axis in axes))
            depth = 1 - distance + 0.15 * grid.noise(rng, 0.6 * radius)
            if rng.random() < confined:
                depth[chest.labels[box] != chest.grid.lookup(chest.labels, centre[None])] = -1
            yield hu[box], depth, grid, axes

    if rng.random() < 0.22:  # emphysema, worse at the top
        z = chest.grid.axes(chest.centre)[0]
        severity = 0.6 * chest.grid.noise(rng, 60) + z * rng.uniform(0, 0.012) + rng.uniform(-1.8, 0)
        holes = ramp(severity + chest.grid.noise(rng, np.maximum(rng.uniform(4, 10), chest.grid.spacing_mm)), 0, 0.7)
        paint(hu, holes, rng.uniform(-995, -965))
        vessels *= 1 - 0.5 * holes * (vessels < 0.5)
    for view, depth, _, _ in lesions(0.08, 3, (8, 28), 1):  # bullae
        paint(view, ramp(depth, -0.1, 0), -750)
        paint(view, ramp(depth, 0, 0.1), -990)
    for view, depth, grid, _ in lesions(0.25, 5, (12, 55), 0.6):  # ground glass
        view += rng.uniform(80, 330) * ramp(depth + 0.15 * grid.noise(rng, 9), 0, 0.5)
    for view, depth, grid, _ in lesions(0.15, 2, (15, 42), 0.9):  # consolidation
        paint(view, ramp(depth + 0.1 * grid.noise(rng, 7), -0.1, 0.3), rng.uniform(-20, 45))
    for view, depth, _, _ in lesions(0.5, 4, (2.5, 14), 0.7):  # nodules
        paint(view, ramp(depth, -0.15, 0.15), rng.uniform(-100, 80))
    # Scars, plates of atelectasis and accessory fissures: lines that part no lobes.
    for view, depth, grid, axes in lesions(0.4, 3, (15, 50), 1):
        height = sum(axis * part for axis, part in zip(axes, unit(rng.normal(size=3)).tolist(), strict=True))
        plate = ramp(np.abs(height + 2 * grid.noise(rng, 25)), max(rng.uniform(1, 3), 0.8 * grid.spacing_mm.min()), 0)
        paint(view, plate * ramp(depth, 0, 0.5) * rng.uniform(0.2, 0.9) ** 2, 20)
