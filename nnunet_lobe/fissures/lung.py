"""One lung's labels beside what the detector sees in it."""

from dataclasses import dataclass, replace

import numpy as np

from nnunet_lobe.anatomy import LUNG_LOBES, RIGHT_HORIZONTAL, WHOLE_FISSURES, WholeFissure
from nnunet_lobe.fissures.completeness import read_fissure
from nnunet_lobe.fissures.detector import Block, Detector, resample
from nnunet_lobe.fissures.fit import find_move, mend_pieces
from nnunet_lobe.fissures.readings import NO_BOUNDARY, Reading
from nnunet_lobe.fissures.surface import Labels, Surface, side_table
from nnunet_lobe.scans.geometry import bounding_box
from nnunet_lobe.scans.upright import Upright


@dataclass(frozen=True)
class Lung:
    fissures: list[WholeFissure]
    box: tuple[slice, ...]  # in the upright scan
    labels: Labels  # of this lung alone
    hu: Block
    ridges: Block

    @classmethod
    def of(cls, side: str, ct: Upright, lobes: Upright, detector: Detector) -> "Lung | None":
        first, last = int(min(LUNG_LOBES[side])), int(max(LUNG_LOBES[side]))
        sample = lobes.sample(lobes.steps)
        if (coarse := bounding_box((sample >= first) & (sample <= last), margin=2)) is None:
            return None
        box = tuple(slice(part.start * step, part.stop * step) for part, step in zip(coarse, lobes.steps, strict=True))
        array = np.array(lobes.array[box], order="C")
        array *= (array >= first) & (array <= last)
        labels = Labels(array, lobes.spacing_mm, np.array([part.start for part in box]) * lobes.spacing_mm)
        ends = np.array([(part.start, part.stop - 1) for part in bounding_box(array) or ()]).T
        hu = resample(ct, *(labels.origin_mm + ends * labels.spacing_mm))
        return cls([fissure for fissure in WHOLE_FISSURES if fissure.lung == side], box, labels, hu, detector(hu))

    def surface(self, fissure: WholeFissure) -> Surface | None:
        return Surface.between(self.labels, side_table(fissure))

    def refined(self, *, thick_slices: bool, coarse: bool) -> "Lung":
        """With its boundaries on the fissures: the oblique first, since the horizontal one ends on it."""
        lung = replace(self, labels=replace(self.labels, array=self.labels.array.copy()))
        for fissure in self.fissures:
            lung._fit(fissure, wary=thick_slices and fissure == RIGHT_HORIZONTAL, coarse=coarse)
        mend_pieces(lung.labels.array, self.labels.array)
        return lung

    def _fit(self, fissure: WholeFissure, *, wary: bool, coarse: bool) -> None:
        labels, sides = self.labels, side_table(fissure)
        horizontal = self.surface(RIGHT_HORIZONTAL) if len(fissure.above) > 1 else None
        surface = self.surface(fissure)
        move = find_move(surface, self.ridges, labels, sides, horizontal) if surface else None
        if not move or (wary and move.may_be_streaks(coarse=coarse)):
            return
        if not coarse and move.is_needless(labels.spacing_mm):
            return
        voxels, above = move.crossings(labels, sides)
        upper = np.full(len(voxels), max(fissure.above, key=lambda lobe: np.sum(labels.coarser(6).array == lobe)))
        if horizontal:
            [heights] = horizontal.locate(voxels * labels.spacing_mm + labels.origin_mm)
            upper = np.where(heights > 0, *RIGHT_HORIZONTAL.above, *RIGHT_HORIZONTAL.below)
        labels.array[tuple(voxels.T)] = np.where(above, upper, *fissure.below)

    def read(self, fissure: WholeFissure) -> Reading:
        if (surface := self.surface(fissure)) is None:
            return Reading(NO_BOUNDARY)
        return read_fissure(surface, self.ridges, self.hu, self.labels, side_table(fissure))
