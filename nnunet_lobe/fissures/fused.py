"""A middle lobe that is fused with the lower one, so that its horizontal fissure is the only sheet at the front.

A network may then tangle the lobes under that sheet. Or it takes the sheet for the oblique fissure, so that the lower
lobe swallows the middle one, and cuts a false middle lobe out of the upper one.
"""

from collections.abc import Callable
from dataclasses import replace

import cc3d
import numpy as np

from nnunet_lobe.anatomy import RIGHT_HORIZONTAL, RIGHT_OBLIQUE, Lobe, WholeFissure
from nnunet_lobe.errors import Code, Remark
from nnunet_lobe.fissures.lung import Lung
from nnunet_lobe.fissures.surface import spread
from nnunet_lobe.fissures.trace import SEEN
from nnunet_lobe.scans.shape import MAX_LOWER_FRONT_SHARE, Shape, lower_front_share
from nnunet_lobe.scans.upright import SAMPLING_MM

MIN_UPPER_SHARE = 0.1  # of the lung. After an upper lobectomy, the lower lobe does come forward.
MAX_TANGLED_ML = 25.0  # Less is only flagged, as most of that boundary is still worth more than a plane.
MAX_UNSEEN_PERCENT = 25.0  # A middle lobe that lies on a visible fissure is no false one.
MIN_SEEN_SHARE = 0.25  # of a boundary, for its largest visible patch to stand for all of it
CHANCE_PERCENT = 10.0  # So much is seen of a boundary that lies on no fissure.
USUAL_UPPER_SHARE = 0.38  # of the right lung, in Tang's maps
USUAL_MIDDLE_SHARE, USUAL_SLOPE = 0.18, np.radians(70)  # of the right lung; a lower oblique fissure that branches off
LOWER_OBLIQUE = replace(RIGHT_OBLIQUE, above=(Lobe.RIGHT_MIDDLE,))
GUESSED = Remark(
    "The model found no plausible boundary between the right middle and lower lobes, which may be fused. "
    "It was guessed as a plane. Ignore the middle lobe if it has been resected.",
    Code.LOBES_MISPLACED,
)


def with_middle_lobe_guessed(lung: Lung, refine: Callable[[Lung], Lung]) -> Lung | None:
    """With a usual middle lobe cut off the lower one. None if the lung needs no such guess."""
    if not _needs_guess(lung):
        return None
    halves = [refine(_without_middle_lobe(lung, heir)) for heir in (Lobe.RIGHT_LOWER, Lobe.RIGHT_UPPER)]
    labels = _cut_along_sheet(max(halves, key=_likelihood))
    lower = labels == Lobe.RIGHT_LOWER
    z, y, _ = (np.arange(size) * mm for size, mm in zip(lower.shape, lung.labels.spacing_mm, strict=True))
    height = np.broadcast_to((z[:, None] * np.cos(USUAL_SLOPE) + y * np.sin(USUAL_SLOPE))[..., None], lower.shape)
    share = min(USUAL_MIDDLE_SHARE * np.count_nonzero(labels) / np.count_nonzero(lower), 0.5)
    labels[lower & (height > np.quantile(height[lower], 1 - share))] = Lobe.RIGHT_MIDDLE
    return replace(lung, labels=replace(lung.labels, array=labels))


def _without_middle_lobe(lung: Lung, heir: Lobe) -> Lung:
    labels = np.where(lung.labels.array == Lobe.RIGHT_MIDDLE, np.uint8(heir), lung.labels.array)
    return replace(lung, labels=replace(lung.labels, array=labels))


def _likelihood(half: Lung) -> tuple[float, float]:
    """Of a lung in two lobes: by the fissure that parts them, and where none does, by the upper lobe's size."""
    sample = half.labels.coarser(SAMPLING_MM).array
    share = np.count_nonzero(sample == Lobe.RIGHT_UPPER) / np.count_nonzero(sample)
    return max(_seen_percent(half, RIGHT_OBLIQUE), CHANCE_PERCENT), -abs(share - USUAL_UPPER_SHARE)


def _cut_along_sheet(lung: Lung) -> np.ndarray:
    """The upper and the lower lobe, without the folds that refinement leaves far from the fissure."""
    labels = lung.labels
    if (surface := lung.surface(RIGHT_OBLIQUE)) is None:
        return labels.array
    visible = surface.inside & (lung.ridges.at(surface.points(np.zeros(1)))[..., 0] >= SEEN)
    seen = cc3d.largest_k(visible, 1, connectivity=4) > 0
    if seen.sum() < MIN_SEEN_SHARE * surface.inside.sum():
        return labels.array
    # The folds have tilted the surface's own plane, so the sheet goes on along that of its visible part.
    terms = np.dstack([*np.indices(seen.shape), np.ones(seen.shape)])
    slope = terms @ np.linalg.lstsq(terms[seen], surface.heights[seen], rcond=None)[0]
    surface, cut = replace(surface, heights=slope + spread(surface.heights - slope, seen)), labels.array.copy()
    for index, plane in enumerate(cut):
        [heights] = surface.locate(labels.positions(plane[None] > 0) + labels.spacing_mm * (index, 0, 0))
        plane[plane > 0] = np.where(heights > 0, Lobe.RIGHT_UPPER, Lobe.RIGHT_LOWER)
    return cut


def _seen_percent(lung: Lung, fissure: WholeFissure) -> float:
    return lung.read(fissure).completeness.completeness_percent or 0


def _needs_guess(lung: Lung) -> bool:
    sample = lung.labels.coarser(SAMPLING_MM)
    if np.count_nonzero(sample.array == Lobe.RIGHT_UPPER) <= MIN_UPPER_SHARE * np.count_nonzero(sample.array):
        return False
    shape = Shape(sample.array, sample.spacing_mm)

    def tangled(fissure: WholeFissure) -> bool:
        return shape.behind_right_lower_ml(fissure.above) > MAX_TANGLED_ML

    def unseen(fissure: WholeFissure) -> bool:
        return _seen_percent(lung, fissure) <= MAX_UNSEEN_PERCENT

    return (
        tangled(LOWER_OBLIQUE)
        or (lower_front_share(sample.array) > MAX_LOWER_FRONT_SHARE and unseen(RIGHT_HORIZONTAL))
        or (tangled(RIGHT_OBLIQUE) and unseen(RIGHT_HORIZONTAL) and unseen(LOWER_OBLIQUE))
    )
