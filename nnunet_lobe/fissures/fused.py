"""A middle lobe that is fused with the lower one.

Its horizontal fissure is then the only plain sheet at the front. A network may take that for the oblique fissure, so
that the lower lobe swallows the middle one, and then cut a false middle lobe out of the upper one.
"""

import numpy as np

from nnunet_lobe.anatomy import Lobe
from nnunet_lobe.errors import Code, Remark
from nnunet_lobe.fissures.surface import Labels
from nnunet_lobe.scans.shape import MAX_LOWER_FRONT_SHARE, lower_front_share

MIN_UPPER_SHARE = 0.1  # of the lung. After an upper lobectomy, the lower lobe does come forward.
MAX_HORIZONTAL_PERCENT = 25.0  # A middle lobe under a visible fissure is no false one.
USUAL_MIDDLE_SHARE, USUAL_SLOPE = 0.18, np.radians(70)  # of the right lung; a lower oblique fissure that branches off
GUESSED = Remark(
    "The model's right lower lobe filled the front of its lung, as when the middle lobe is fused with it or resected. "
    "So the middle lobe was guessed anew, under that lobe's upper boundary.",
    Code.LOBES_MISPLACED,
)


def is_swallowed(labels: Labels) -> bool:
    """For the labels of one lung."""
    sample = labels.coarser(3.0).array
    has_upper = np.count_nonzero(sample == Lobe.RIGHT_UPPER) > MIN_UPPER_SHARE * np.count_nonzero(sample)
    return has_upper and lower_front_share(sample) > MAX_LOWER_FRONT_SHARE


def guess_middle_lobe(labels: Labels) -> None:
    """In place: the false middle lobe returns to the upper one, and a plane cuts a usual one off the lower lobe."""
    labels.array[labels.array == Lobe.RIGHT_MIDDLE] = Lobe.RIGHT_UPPER
    lower = labels.array == Lobe.RIGHT_LOWER
    z, y = (np.arange(size) * mm for size, mm in zip(lower.shape[:2], labels.spacing_mm, strict=False))
    height = np.broadcast_to((z[:, None] * np.cos(USUAL_SLOPE) + y * np.sin(USUAL_SLOPE))[..., None], lower.shape)
    share = min(USUAL_MIDDLE_SHARE * np.count_nonzero(labels.array) / np.count_nonzero(lower), 0.5)
    labels.array[lower & (height > np.quantile(height[lower], 1 - share))] = Lobe.RIGHT_MIDDLE
