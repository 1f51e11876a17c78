"""A middle lobe that is fused with the lower one, so that its horizontal fissure is the only sheet at the front.

A network may then tangle the two lobes. Or it takes that sheet for the oblique fissure, so that the lower lobe swallows
the middle one, and cuts a false middle lobe out of the upper one.
"""

from dataclasses import replace

import numpy as np

from nnunet_lobe.anatomy import RIGHT_HORIZONTAL, Lobe
from nnunet_lobe.errors import Code, Remark
from nnunet_lobe.fissures.lung import Lung
from nnunet_lobe.scans.shape import MAX_LOWER_FRONT_SHARE, Shape, lower_front_share
from nnunet_lobe.scans.upright import SAMPLING_MM

MIN_UPPER_SHARE = 0.1  # of the lung. After an upper lobectomy, the lower lobe does come forward.
MAX_TANGLED_ML = 25.0  # Less is only flagged, as most of that boundary is still worth more than a plane.
MAX_HORIZONTAL_PERCENT = 25.0  # A middle lobe under a visible fissure is no false one.
USUAL_MIDDLE_SHARE, USUAL_SLOPE = 0.18, np.radians(70)  # of the right lung; a lower oblique fissure that branches off
GUESSED = Remark(
    "The model found no plausible boundary between the right middle and lower lobes, which may be fused. "
    "It was guessed as a plane. Ignore the middle lobe if it has been resected.",
    Code.LOBES_MISPLACED,
)


def with_middle_lobe_guessed(lung: Lung) -> Lung | None:
    """With a usual middle lobe cut off the lower one. None if the lung needs no such guess."""
    if (heir := _heir_of_middle_lobe(lung)) is None:
        return None
    labels = np.where(lung.labels.array == Lobe.RIGHT_MIDDLE, np.uint8(heir), lung.labels.array)
    lower = labels == Lobe.RIGHT_LOWER
    z, y, _ = (np.arange(size) * mm for size, mm in zip(lower.shape, lung.labels.spacing_mm, strict=True))
    height = np.broadcast_to((z[:, None] * np.cos(USUAL_SLOPE) + y * np.sin(USUAL_SLOPE))[..., None], lower.shape)
    share = min(USUAL_MIDDLE_SHARE * np.count_nonzero(labels) / np.count_nonzero(lower), 0.5)
    labels[lower & (height > np.quantile(height[lower], 1 - share))] = Lobe.RIGHT_MIDDLE
    return replace(lung, labels=replace(lung.labels, array=labels))


def _heir_of_middle_lobe(lung: Lung) -> Lobe | None:
    sample = lung.labels.coarser(SAMPLING_MM)
    if np.count_nonzero(sample.array == Lobe.RIGHT_UPPER) <= MIN_UPPER_SHARE * np.count_nonzero(sample.array):
        return None
    if Shape(sample.array, sample.spacing_mm).middle_behind_lower_ml() > MAX_TANGLED_ML:
        return Lobe.RIGHT_LOWER
    if lower_front_share(sample.array) <= MAX_LOWER_FRONT_SHARE:
        return None
    seen_percent = lung.read(RIGHT_HORIZONTAL).completeness.completeness_percent or 0
    return None if seen_percent > MAX_HORIZONTAL_PERCENT else Lobe.RIGHT_UPPER
