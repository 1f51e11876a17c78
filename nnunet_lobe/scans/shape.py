"""Faults that the centres and volumes of lobes do not show: a part out of order, and ragged or folded boundaries."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from nnunet_lobe.anatomy import LUNG_LOBES, Lobe
from nnunet_lobe.errors import Code, Remark
from nnunet_lobe.scans.geometry import bounding_box
from nnunet_lobe.scans.upright import SAMPLING_MM, Upright

MAX_OUT_OF_ORDER_ML = 5.0  # Tang's plausible maps have less than 0.1
MAX_LOWER_FRONT_SHARE = 0.42  # of the right lung's front quarter; Tang's lower lobes fill at most 0.26
MAX_FOLD_MM = 7.0  # root mean square, off the nearest quadratic surface; Tang's fissures stay under 4.8
# The smoothing in mm, and the area that it may take away: a share and cm². A lung's thin recesses always lose some.
FISSURE_LIMITS, OUTLINE_LIMITS = (8.0, 0.1, 15.0), (4.0, 0.25, 400.0)


@dataclass(frozen=True)
class _Boundary:
    name: str
    above: tuple[Lobe, ...]
    below: tuple[Lobe, ...]
    slopes: tuple[float, ...]  # of rays that cross it only once, in mm forward for each mm up
    disorder: str


_OBLIQUE_SLOPES = (0.5, 3)
_BOUNDARIES = (
    _Boundary(
        "left oblique fissure",
        (Lobe.LEFT_UPPER,),
        (Lobe.LEFT_LOWER,),
        _OBLIQUE_SLOPES,
        "the left upper lobe lies under or behind the lower one",
    ),
    _Boundary(
        "horizontal fissure",
        (Lobe.RIGHT_UPPER,),
        (Lobe.RIGHT_MIDDLE,),
        (0,),
        "the right upper lobe lies under the middle one",
    ),
    _Boundary(
        "right oblique fissure",
        (Lobe.RIGHT_UPPER, Lobe.RIGHT_MIDDLE),
        (Lobe.RIGHT_LOWER,),
        _OBLIQUE_SLOPES,
        "the right upper or middle lobe lies under or behind the lower one",
    ),
)


@dataclass(frozen=True)
class Shape:
    """The box of an upright map's lobes, sampled every 3 mm or at its own spacing where that is coarser."""

    labels: np.ndarray
    spacing_mm: np.ndarray

    @classmethod
    def of(cls, upright: Upright, sample: np.ndarray) -> "Shape":
        """`sample` is the map at `upright.steps`, and is not empty."""
        spacing_mm = np.maximum(upright.spacing_mm, SAMPLING_MM)
        ranges = zip(bounding_box(sample, margin=1) or (), upright.steps, spacing_mm / upright.spacing_mm, strict=True)
        picks = [np.arange(side.start * step, (side.stop - 1) * step + 0.5, by).round() for side, step, by in ranges]
        return cls(upright.array[np.ix_(*(pick.astype(int) for pick in picks))], spacing_mm)

    def out_of_order(self) -> list[str]:
        worst_ml = {b.disorder: self._disorder_ml(self._sides(b.above, b.below), b.slopes) for b in _BOUNDARIES}
        lungs = self._sides(LUNG_LOBES["right"], LUNG_LOBES["left"])
        worst_ml["a lobe of one lung lies in the other lung"] = self._disorder_ml(lungs.T, (0,))
        return [
            Remark(f"Impossible order: {words} ({ml:.0f} mL).", Code.LOBES_MISPLACED)
            for words, ml in worst_ml.items()
            if ml > MAX_OUT_OF_ORDER_ML
        ]

    def behind_right_lower_ml(self, lobes: tuple[Lobe, ...]) -> float:
        return self._disorder_ml(self._sides(lobes, (Lobe.RIGHT_LOWER,)), _OBLIQUE_SLOPES)

    def _disorder_ml(self, sides: np.ndarray, slopes: tuple[float, ...]) -> float:
        up_mm, forward_mm, _ = self.spacing_mm
        return max(_disorder(sides, slope * up_mm / forward_mm) for slope in slopes) * self.spacing_mm.prod() / 1000

    def ragged(self) -> list[str]:
        problems: list[str] = []
        outline = np.pad(self.labels > 0, 1).view(np.int8) * 2 - 1
        surfaces = [(b.name, self._sides(b.above, b.below), FISSURE_LIMITS) for b in _BOUNDARIES]
        surfaces.append(("outline of the lungs", outline, OUTLINE_LIMITS))
        for name, sides, (sigma_mm, max_share, max_cm2) in surfaces:
            area, smooth = self._areas_cm2(sides, sigma_mm)
            if area - smooth > max(max_share * smooth, max_cm2):
                problems.append(
                    Remark(
                        f"The {name} is ragged: it has {area / smooth - 1:.0%} more area than when smoothed.",
                        Code.RAGGED_BOUNDARY,
                    )
                )
        return problems

    def folded(self) -> list[str]:
        folds_mm = {b.name: self._fold_mm(self._sides(b.above, b.below)) for b in _BOUNDARIES}
        return [
            Remark(
                f"The {name} is folded: it strays {mm:.0f} mm from a gently curved sheet. Unless disease or surgery "
                "has bent it, a lobe reaches into its neighbour.",
                Code.RAGGED_BOUNDARY,
            )
            for name, mm in folds_mm.items()
            if mm > MAX_FOLD_MM
        ]

    def _fold_mm(self, sides: np.ndarray) -> float:
        faces = [np.argwhere(np.abs(np.diff(sides, axis=axis)) > 1) + np.eye(3)[axis] / 2 for axis in range(3)]
        points = np.concatenate(faces) * self.spacing_mm
        if not len(points):
            return 0.0
        points -= points.mean(axis=0)
        height, u, v = (points @ np.linalg.eigh(points.T @ points)[1]).T
        terms = np.column_stack([np.ones_like(u), u, v, u * u, u * v, v * v])
        return float(np.std(height - terms @ np.linalg.lstsq(terms, height, rcond=None)[0]))

    def _sides(self, positive: tuple[Lobe, ...], negative: tuple[Lobe, ...]) -> np.ndarray:
        """1, -1 or 0 for each voxel in the box of these lobes."""
        signs = np.array([(value in positive) - (value in negative) for value in range(len(Lobe) + 1)], np.int8)
        sides = signs.take(self.labels)
        return sides[bounding_box(sides) or (slice(1),) * 3]

    def _areas_cm2(self, sides: np.ndarray, sigma_mm: float) -> np.ndarray:
        """The faces between the sides, and what is left once opposite faces nearby have cancelled out.

        Smoothing the lobes themselves would wipe out a thin one, and so call its fissure ragged.
        """
        areas = np.zeros(2)
        for axis, face_mm2 in enumerate(self.spacing_mm.prod() / self.spacing_mm):
            steps = np.diff(sides, axis=axis)
            faces = (steps > 1).view(np.int8) - (steps < -1).view(np.int8)
            if box := bounding_box(faces):
                smooth = ndimage.gaussian_filter(faces[box], sigma_mm / self.spacing_mm, output="f4", truncate=2)
                areas += np.array([np.count_nonzero(faces), np.abs(smooth).sum()]) * face_mm2 / 100
        return areas.clip(1e-3)


def lower_front_share(labels: np.ndarray) -> float:
    """The share that the lower lobe takes of the front quarter of an upright map's right lung."""
    lung = np.isin(labels, LUNG_LOBES["right"]).sum(axis=(0, 2))
    front = lung.cumsum() > 0.75 * lung.sum()
    return float(np.count_nonzero(labels[:, front] == Lobe.RIGHT_LOWER) / max(lung[front].sum(), 1))


def _disorder(sides: np.ndarray, slope: float) -> int:
    """The fewest voxels that must change sides for every ray along axis 0 to meet all its -1 before any 1.

    The rays advance by `slope` voxels along axis 1 with each plane.
    """
    starts = np.rint(np.arange(len(sides))[::-1] * slope).astype(int)
    balance = np.zeros((sides.shape[1] + starts[0], sides.shape[2]), np.int16)
    lowest = balance.copy()
    for plane, start in zip(sides, starts, strict=True):
        balance[start : start + len(plane)] += plane
        np.minimum(lowest, balance, out=lowest)
    return int(np.count_nonzero(sides < 0) + lowest.sum())
