"""Does a lobe map lie on its scan's lungs?

Disease puts tissue inside a right map, and an unlabelled lobe leaves aerated lung outside it. A map in the wrong
place does both at once, or leaves out more than a lobe.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from nnunet_lobe.anatomy import IGNORE, LUNG_LOBES, Lobe
from nnunet_lobe.errors import Code, Remark
from nnunet_lobe.scans.audit import MIN_LOBE_SHARE, Audit
from nnunet_lobe.scans.geometry import spacing_zyx
from nnunet_lobe.scans.left_out import lung_left_out
from nnunet_lobe.scans.lungs import DENSE_LUNG_HU, PARENCHYMA_HU, SPACE, Lungs, shrink

# Shares of the aerated lung. One lobe holds up to a third of it, and the smaller lung rarely less than two fifths.
NOTABLE_LEFT_OUT, MAX_LEFT_OUT, MAX_LEFT_OUT_WITH_MISSING_LOBE = 0.08, 0.2, 0.4
MAX_MIDDLE_LOBE_SHARE = 0.12
MAX_MISPLACED = 0.04  # of the lungs left out, while as much of the map lies on something else
NOTABLE_AIRLESS = 0.2  # of the map
MAX_SHIFT_MM = 4.5
MIN_SHIFT_GAIN = 0.02  # of the map
MIN_EXPLAINED = 0.5  # of what any shift could gain
REMEDY = "Check that the map was made on this very scan, and lay one over the other in a viewer."
_SHIFT_SAMPLES = 10_000
_STEPS = np.array(sorted(product((-1, 0, 1), repeat=3), key=np.count_nonzero))


@dataclass(frozen=True)
class Fit:
    """`misfit` says why the map cannot belong to the scan. `overlap` (Dice) ranks the scans that it may belong to."""

    overlap: float
    misfit: Remark | None
    remarks: Audit


def fit_to_lungs(lobes: sitk.Image, lungs: Lungs) -> Fit:
    """`lobes` (0..5, or IGNORE) lies in the physical space of the scan in which `lungs` were found."""
    labels = lungs.sample(lobes)
    hu, found = sitk.GetArrayViewFromImage(lungs.ct), sitk.GetArrayViewFromImage(lungs.mask) > 0
    ignored = labels == IGNORE
    mask = (labels > 0) & ~ignored
    if not found.any():
        unchecked = "No aerated lung was found in the scan, so whether the lobes lie on it could not be checked."
        return Fit(0.0, None, Audit([Remark(unchecked, Code.NO_LUNGS)]))

    # Tools differ about the rim of a lung, and about plain gas: airways, bullae, a pneumothorax.
    aerated = shrink(found) & (ndimage.uniform_filter(hu, (1, 3, 3)) > PARENCHYMA_HU) & ~ignored
    core = shrink(labels > 0, SPACE) & mask
    left_out, elsewhere = _share(~mask, aerated), _share(~found, core)
    counts = np.bincount(labels[mask], minlength=len(Lobe) + 1)
    missing = {lobe for lobe in Lobe if counts[lobe] <= MIN_LOBE_SHARE * counts.sum()}
    shift_mm = float(np.linalg.norm(_better_place(mask, found) * spacing_zyx(lungs.mask)))

    shifted = Remark(f"The lobes lie about {shift_mm:.0f} mm off the scan's lungs.", Code.MASK_OFF_LUNGS)
    partial = Remark(f"The lobes cover only {1 - left_out:.0%} of the aerated lung.", Code.LUNG_LEFT_OUT)
    misfit, remarks = None, Audit()
    if shift_mm > MAX_SHIFT_MM:
        misfit = shifted
    elif not missing and not shift_mm and min(left_out, elsewhere) > MAX_MISPLACED:
        misfit = Remark(
            f"The lobes do not lie on the scan's lungs: {elsewhere:.0%} of them lie elsewhere, and {left_out:.0%} of "
            "the aerated lung is left out.",
            Code.MASK_OFF_LUNGS,
        )
    elif left_out > _max_left_out(missing):
        misfit = partial
    elif shift_mm:
        remarks.problems.append(shifted)
    elif left_out > NOTABLE_LEFT_OUT:
        remarks.problems.append(partial)
    elif not ignored.any():  # Holes are told by their shape, which the ignore label cuts up.
        remarks.problems += lung_left_out(labels, lungs)
    if not misfit and (airless := _share(hu > DENSE_LUNG_HU, core)) > NOTABLE_AIRLESS:
        remarks.notes.append(
            Remark(
                f"{airless:.0%} of the lobes hold no air: disease, or a map drawn on a deeper breath.",
                Code.MASK_OFF_LUNGS,
            )
        )
    return Fit(float(2 * (mask & found).sum() / (mask.sum() + (found & ~ignored).sum()).clip(min=1)), misfit, remarks)


def _share(part: np.ndarray, whole: np.ndarray) -> float:
    return int(np.count_nonzero(part & whole)) / max(1, int(np.count_nonzero(whole)))


def _max_left_out(missing: set[Lobe]) -> float:
    # A lung without any lobe was removed or is opaque, and so holds no air to leave out.
    if not missing or any(missing.issuperset(lobes) for lobes in LUNG_LOBES.values()):
        return MAX_LEFT_OUT
    return MAX_LEFT_OUT + MAX_MIDDLE_LOBE_SHARE if missing == {Lobe.RIGHT_MIDDLE} else MAX_LEFT_OUT_WITH_MISSING_LOBE


def _better_place(mask: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The shift in voxels that puts the mask onto the found lungs, or zeros if none explains how they differ."""
    shift = np.zeros(3, int)
    inside = np.flatnonzero(mask)
    if not inside.size:
        return shift
    sample = np.random.default_rng(0).choice(inside, _SHIFT_SAMPLES)
    points, padded = np.array(np.unravel_index(sample, mask.shape)) + 1, np.pad(found, 1)

    def on_lung(by: np.ndarray) -> float:
        return float(padded.take(np.ravel_multi_index(tuple(points + by[:, None]), padded.shape, mode="clip")).mean())

    while best := int(np.argmax([on_lung(shift + step) for step in _STEPS])):
        shift += _STEPS[best]
    start, ceiling = on_lung(0 * shift), min(1.0, np.count_nonzero(found) / inside.size)
    return shift * (on_lung(shift) - start > max(MIN_SHIFT_GAIN, MIN_EXPLAINED * (ceiling - start)))
