"""Findings that hide or imitate fissures and pleura. They all lie inside the lobes' labels."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nnunet_lobe.anatomy import Lobe
from nnunet_lobe.datasets.phantoms.chest import Chest, paint, ramp, sample
from nnunet_lobe.datasets.phantoms.grid import Grid
from nnunet_lobe.datasets.phantoms.tubes import unit


def add_disease(hu: np.ndarray, vessels: np.ndarray, chest: Chest, rng: np.random.Generator) -> None:
    """Change the lung tissue `hu`, and the share of each voxel that is vessel, in place."""

    lesions = partial(_lesions, chest, rng)
    if rng.random() < 0.22:  # emphysema, worse at the top
        z = chest.grid.axes(chest.centre)[0]
        severity = 0.6 * chest.grid.noise(rng, 60) + z * rng.uniform(0, 0.012) + rng.uniform(-1.8, 0)
        holes = ramp(severity + chest.grid.noise(rng, np.maximum(rng.uniform(4, 10), chest.grid.spacing_mm)), 0, 0.7)
        paint(hu, holes, rng.uniform(-995, -965))
        vessels *= 1 - 0.5 * holes * (vessels < 0.5)
    for box, depth, _, _ in lesions(0.08, 3, (8, 28), 1):  # bullae
        paint(hu[box], ramp(depth, -0.1, 0), -750)
        paint(hu[box], ramp(depth, 0, 0.1), -990)
    for box, depth, grid, _ in lesions(0.25, 5, (12, 55), 0.6):  # ground glass
        hu[box] += rng.uniform(80, 330) * ramp(depth + 0.15 * grid.noise(rng, 9), 0, 0.5)
    for box, depth, grid, _ in lesions(0.15, 2, (15, 42), 0.9):  # consolidation
        paint(hu[box], ramp(depth + 0.1 * grid.noise(rng, 7), -0.1, 0.3), rng.uniform(-20, 45))
    for box, depth, _, _ in lesions(0.5, 4, (2.5, 14), 0.7):  # nodules
        paint(hu[box], ramp(depth, -0.15, 0.15), rng.uniform(-100, 80))
    # Scars, plates of atelectasis and accessory fissures: lines that part no lobes.
    for box, depth, grid, axes in lesions(0.4, 3, (15, 50), 1):
        height = sum(axis * part for axis, part in zip(axes, unit(rng.normal(size=3)).tolist(), strict=True))
        plate = ramp(np.abs(height + 2 * grid.noise(rng, 25)), max(rng.uniform(1, 3), 0.8 * grid.spacing_mm.min()), 0)
        paint(hu[box], plate * ramp(depth, 0, 0.5) * rng.uniform(0.2, 0.9) ** 2, 20)


def add_severe_disease(hu: np.ndarray, vessels: np.ndarray, chest: Chest, rng: np.random.Generator) -> None:
    """Likewise, the findings that turn much of a lung black or white."""
    grid, lesions = chest.grid, partial(_lesions, chest, rng)
    z, y, _ = grid.axes(chest.centre)
    coarse, step = grid.coarser(6.0)
    # About 0.5 on the pleura, and 0 deep in the lung.
    outer = 1 - grid.enlarge(coarse.blur(coarse.pool(chest.lung, step), 8), step)
    rind = chest.lung & (outer >= min(0.3, outer[chest.lung].max()))

    def grain(scale_mm: float) -> np.ndarray:
        return grid.noise(rng, np.maximum(scale_mm, grid.spacing_mm))

    def by_lobe(spread: float) -> np.ndarray:
        return rng.normal(0, spread, len(Lobe) + 1).astype(np.float32)[chest.labels]

    if rng.random() < 0.11 * chest.inflation**3:  # confluent or paraseptal emphysema, which prunes the vessels
        severity = grain(70) + by_lobe(rng.uniform(0, 0.8)) + z * rng.uniform(-0.008, 0.02) + rng.uniform(-1.5, 1)
        holes = ramp(severity + rng.uniform(0, 2) ** 2 * outer + 0.7 * grain(rng.uniform(5, 16)), -0.2, 0.8)
        paint(hu, holes * rng.uniform(0.75, 1), rng.uniform(-1000, -970))
        vessels *= 1 - rng.uniform(0.4, 0.9) * holes * (vessels < 0.8)
    for box, depth, local, _ in lesions(0.07 * chest.inflation**2, 4, (14, 65), 1, rind):  # large bullae, with septa
        inside = ramp(depth * max(local.shape) * local.spacing_mm.min(), 0, 8)
        paint(hu[box], inside, -1000 + rng.uniform(0, 120) * ramp(np.abs(local.noise(rng, 35)), 0.1, 0))
        hu[box] += rng.uniform(100, 700) * inside * (1 - inside)
        vessels[box] *= 1 - inside
    if rng.random() < 0.08:  # mosaic of trapped air
        hu += (hu + 1000) * rng.uniform(0.2, 0.6) * (ramp(grain(22) + by_lobe(0.5), -0.2, 0.2) - 0.4)
    if rng.random() < 0.1:  # widespread pneumonia, mostly in the periphery
        extent = grain(rng.uniform(25, 60)) + 0.4 * grain(10) + rng.uniform(0, 4) * outer + by_lobe(0.4) - y / 120
        haze = ramp(extent - rng.uniform(0.3, 2), 0, 1.2) * (1 + 0.2 * grain(5))
        paint(hu, np.minimum(haze * rng.uniform(0.25, 1), 1), 20)
    if rng.random() < 0.05:  # fibrosis: a net under the pleura, worst at the bases
        extent = ramp(4 * outer + 0.4 * grain(40) - z / 130 - rng.uniform(0.3, 1.3), 0, 1)
        paint(hu, extent, -950 + rng.uniform(400, 800) * ramp(np.abs(grain(7)), 0.8, 0.1))
    if rng.random() < 0.12:  # collapse under the lung's own weight
        extent = (float(chest.low[1]) + rng.uniform(5, 35) - y - 0.12 * z) / 14 + 3 * outer + 0.4 * grain(20) - 1
        paint(hu, ramp(extent, 0, 1.5) * rng.uniform(0.4, 1), 30)
    for box, depth, local, _ in lesions(0.12, 1, (50, 115), 1):  # consolidation of much of a lobe
        paint(hu[box], ramp(depth + 0.08 * local.noise(rng, 9), -0.05, rng.uniform(0.1, 0.5)), rng.uniform(-30, 50))
    for where, chance in ((rind, 0.2), (chest.lung, 0.08)):  # masses, most of them against the wall
        for box, depth, local, _ in lesions(chance, 1, (15, 55), 0.75, where):
            paint(hu[box], ramp(depth + 0.04 * local.noise(rng, 5), -0.06, 0.06), rng.uniform(15, 70))


def _lesions(
    chest: Chest,
    rng: np.random.Generator,
    chance: float,
    most: int,
    radius_mm: tuple[float, float],
    confined: float,
    where: np.ndarray | None = None,
) -> Iterator[tuple[tuple[slice, ...], np.ndarray, Grid, list[np.ndarray]]]:
    """For each: its box, depth (1 in the centre, 0 on the ragged edge), and the box's grid and axes."""
    if rng.random() >= chance:
        return
    for centre in sample(chest.lung if where is None else where, chest.grid, int(rng.integers(1, most + 1)), rng):
        radius = float(np.exp(rng.uniform(*np.log(radius_mm))))
        box, grid, axes = chest.grid.around(centre, 1.7 * radius)
        distance = np.sqrt(sum((axis * rng.uniform(0.9, 1.3) / radius) ** 2 for axis in axes))
        depth = 1 - distance + 0.15 * grid.noise(rng, 0.6 * radius)
        if rng.random() < confined:
            own = chest.labels[box] == chest.grid.lookup(chest.labels, centre[None])
            # Up to the wall, or a dark rim of partial volume would give the pleura away.
            depth[~(own | (chest.varied & ~chest.lung[box]))] = -1
        yield box, depth, grid, axes
