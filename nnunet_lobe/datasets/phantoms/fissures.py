"""Random fissures for any outline of the lungs.

A fissure is a low polynomial over its mean plane, with bumps. The means and spreads of its terms are those of 48 maps
drawn by people (Tang et al.), widened a little.
"""

import numpy as np

from nnunet_lobe.anatomy import Lobe
from nnunet_lobe.datasets.phantoms.chest import LEFT, RIGHT, SIDES
from nnunet_lobe.datasets.phantoms.grid import Grid, bounds

USUAL_LUNG_MM3 = 2.5e6
USUAL_HEIGHT_PER_DEPTH = 1.25
SMALL_MIDDLE_LOBE_CHANCE = 0.18
ONE_SHEET_CHANCE, ONE_SHEET_DEGREES = 0.15, (18.0, 38.0)
UNUSUAL_CHANCE, UNUSUAL_SPREAD = 0.2, 1.6
# (mean, spread) of the terms in x, t², tx, x² and t³. t runs up the fissure and x outwards, in units of 100 mm.
OBLIQUE_TERMS = {
    LEFT: ((0, 0.17), (-0.055, 0.075), (-0.25, 0.15), (0.05, 0.17), (-0.01, 0.06)),
    RIGHT: ((-0.09, 0.15), (-0.07, 0.09), (-0.15, 0.13), (-0.045, 0.15), (-0.11, 0.06)),
}
# The same with t running forwards, and the term in t last.
HORIZONTAL_TERMS = ((0.05, 0.19), (-0.2, 0.17), (0.08, 0.24), (-0.09, 0.17), (0, 0.05), (-0.08, 0.16))
SLOPE_DEGREES = {LEFT: (54.0, 6.0), RIGHT: (45.0, 5.0)}


def divide_lungs(labels: np.ndarray, grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """The lungs of an RAS map, divided anew into all their lobes."""
    divided = np.zeros(labels.shape, np.uint8)
    # A patient's two lower lobes take similar shares.
    share = rng.normal(0.455, 0.055)
    for side, lobes in SIDES.items():
        lung = np.isin(labels, lobes)
        if lung.any():
            box = bounds(lung)
            part = lung[box]
            divided[box][part] = _divide(part, side, Grid(part.shape, grid.spacing_mm), share, rng)
    return divided


def _divide(lung: np.ndarray, side: int, grid: Grid, share: float, rng: np.random.Generator) -> np.ndarray:
    """The lobe of each voxel of one lung."""
    spread = UNUSUAL_SPREAD if rng.random() < UNUSUAL_CHANCE else 1.0
    unit_mm = 100 * (np.count_nonzero(lung) * grid.voxel_mm3 / USUAL_LUNG_MM3) ** (1 / 3)
    z, y, x = (np.broadcast_to(axis, lung.shape)[lung] / np.float32(unit_mm) for axis in grid.axes())

    def draw(mean: float, deviation: float) -> float:
        return mean + spread * deviation * float(np.clip(rng.normal(), -2.5, 2.5))

    def height(
        plane: np.ndarray, along: np.ndarray, level: float, terms: tuple[tuple[float, float], ...]
    ) -> np.ndarray:
        """Of each voxel above a surface that is bent about the middle of `plane == level`."""
        weight = np.exp(-10 * np.abs(plane - level) + 10 * np.abs(plane - level).min())
        # Bounded, or the polynomial would fold back into the far corners of the lung.
        t = 1.6 * np.tanh((along - np.average(along, weights=weight)) / 1.6)
        out = side * (x - np.average(x, weights=weight))
        powers = (out, t * t, t * out, out * out, t * t * t, t)
        surface = sum(draw(*term) * power for term, power in zip(terms, powers, strict=False))
        bumps = rng.uniform(1.8, 4.4) * grid.noise(rng, 42) + rng.uniform(0.3, 1.2) * grid.noise(rng, 17)
        return plane - surface + bumps[lung] / 100

    def sloping(angle: float, share: float) -> np.ndarray:
        """The height above an oblique surface that has `share` of the lung below it."""
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        plane = z * cos + y * sin
        above = height(plane, z * sin - y * cos, np.quantile(plane, share), OBLIQUE_TERMS[side])
        return above - np.quantile(above, share)

    # A tall, narrow lung has a steep fissure.
    stretch = (max(z.std(), 0.01) / max(y.std(), 0.01) / USUAL_HEIGHT_PER_DEPTH) ** 0.55
    angle = np.radians(draw(*SLOPE_DEGREES[side]))
    angle = np.arctan2(stretch * np.sin(angle), np.cos(angle))
    oblique = sloping(angle, float(np.clip(draw(share, 0.05), 0.22, 0.68)))
    front = oblique >= 0
    if side == LEFT:
        return np.where(front, Lobe.LEFT_UPPER, Lobe.LEFT_LOWER)

    if rng.random() < ONE_SHEET_CHANCE:
        # The horizontal fissure runs straight on from the upper oblique, and the lower oblique branches off.
        upper = sloping(np.radians(rng.uniform(*ONE_SHEET_DEGREES)), rng.uniform(0.55, 0.76)) >= 0
        forward = oblique + rng.uniform(0.2, 0.8) * y
        middle = forward > np.quantile(forward[~upper], rng.uniform(0.66, 0.88))
        return np.where(upper, Lobe.RIGHT_UPPER, np.where(middle, Lobe.RIGHT_MIDDLE, Lobe.RIGHT_LOWER))

    share, wedge = float(np.clip(draw(0.32, 0.07), 0.12, 0.52)), 0.0
    if rng.random() < SMALL_MIDDLE_LOBE_CHANCE:
        # A shrunken middle lobe is a wedge that lies on the oblique fissure.
        share, wedge = rng.uniform(0.06, 0.2), rng.uniform(0, 1.1)
    horizontal = height(z - 9 * ~front, y, np.quantile(z[front], share), HORIZONTAL_TERMS) + wedge * oblique
    # The steeper the oblique fissure, the further the horizontal one can dip forwards and still cut it at an angle.
    horizontal += 0.6 * (angle - np.radians(SLOPE_DEGREES[RIGHT][0])) * y
    # It seldom reaches far behind the hilum.
    horizontal += rng.uniform(0.5, 3) * np.maximum(y.mean() - 0.1 - y, 0) ** 2
    middle = horizontal < np.quantile(horizontal[front], share)
    return np.where(front, np.where(middle, Lobe.RIGHT_MIDDLE, Lobe.RIGHT_UPPER), Lobe.RIGHT_LOWER)
