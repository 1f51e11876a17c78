"""Reasons to distrust the lobes that a model found."""

import numpy as np
import SimpleITK as sitk

from nnunet_lobe.anatomy import Lobe
from nnunet_lobe.errors import Code, LobeError, Remark, code_of
from nnunet_lobe.scans.audit import audit_lobes, cut_faces
from nnunet_lobe.scans.left_out import lung_left_out
from nnunet_lobe.scans.lungs import DENSE_LUNG_HU, SPACE, Lungs, grow, shrink
from nnunet_lobe.scans.read import Scan
from nnunet_lobe.scans.shape import MAX_LOWER_FRONT_SHARE, Shape, lower_front_share
from nnunet_lobe.scans.upright import Upright

MIN_LABELLED_SHARE = 0.8  # of the aerated lungs, which include the large airways
MIN_PREDICTED_LOBE_SHARE = 0.015  # of the lungs: a network that loses a middle lobe often leaves a sliver of it
MAX_OPAQUE_ML = 150.0  # in one lobe: a mass of 6.6 cm


def check_lobes(lobes: sitk.Image, scan: Scan) -> list[str]:
    """Warnings about lobes on the scan's grid. Raises a LobeError if they bear out a doubt about its orientation."""
    doubts = audit_lobes(lobes, min_lobe_share=MIN_PREDICTED_LOBE_SHARE).problems
    known = {code_of(warning): warning for warning in scan.warnings}
    # The reader judges this from the air, and so cannot see it in an opaque lobe.
    if (faces := cut_faces(lobes)) and Code.LUNGS_CUT not in known:
        doubts.append(Remark(f"The lobes are cut by the edge of the scan ({', '.join(faces)}).", Code.LUNGS_CUT))
    labels = scan.lungs.sample(lobes)
    aerated = labels[sitk.GetArrayViewFromImage(scan.lungs.mask) > 0]
    uncovered: list[str] = []
    if np.count_nonzero(aerated) < MIN_LABELLED_SHARE * aerated.size:
        share = np.count_nonzero(aerated) / aerated.size
        uncovered.append(Remark(f"The lobes cover only {share:.0%} of the aerated lung.", Code.LUNG_LEFT_OUT))
    upright = Upright.of(lobes)
    sample = upright.sample(upright.steps)
    if Code.ORIENTATION_DOUBTED in known:
        cut = bool(faces) or Code.LUNGS_CUT in known
        if proof := _impossible(upright, sample, doubts, cut=cut) + ([] if cut else uncovered):
            raise LobeError(
                f"{scan.name} gets no mask, because its orientation is in doubt and its lobes came out implausible. "
                f"{proof[0]} {known[Code.ORIENTATION_DOUBTED]}",
                Code.ORIENTATION_DOUBTED,
            )
    if (share := lower_front_share(sample)) > MAX_LOWER_FRONT_SHARE:
        doubts.append(
            Remark(
                f"The right lower lobe fills {share:.0%} of the front of its lung. It may hold the middle lobe.",
                Code.LOBES_MISPLACED,
            )
        )
    if sample.any() and Code.RAGGED_BOUNDARY not in map(code_of, doubts):
        doubts += Shape.of(upright, sample).folded()
    return doubts + (uncovered or lung_left_out(labels, scan.lungs)) + _opaque(labels, scan.lungs)


def _opaque(labels: np.ndarray, lungs: Lungs) -> list[str]:
    """`labels` is on the grid of `lungs`."""
    solid = (labels > 0) & (sitk.GetArrayViewFromImage(lungs.ct) > DENSE_LUNG_HU)
    without_vessels = grow(shrink(solid, SPACE), SPACE)
    volumes_ml = np.bincount(labels[without_vessels], minlength=len(Lobe) + 1) * np.prod(lungs.ct.GetSpacing()) / 1000
    return [
        Remark(
            f"{volumes_ml[lobe]:.0f} mL of the {lobe.title} lobe are as dense as the chest wall, so its outline and "
            "boundaries there are a guess.",
            Code.LOBE_OPAQUE,
        )
        for lobe in Lobe
        if volumes_ml[lobe] > MAX_OPAQUE_ML
    ]


def _impossible(upright: Upright, sample: np.ndarray, doubts: list[str], *, cut: bool) -> list[str]:
    """The doubts that neither disease, surgery nor the edge of the scan explains."""
    codes = {Code.SIDES_SWAPPED, Code.RAGGED_BOUNDARY} | (set() if cut else {Code.LOBE_IN_PIECES})
    if not cut and Code.LOBE_MISSING not in map(code_of, doubts):
        codes |= {Code.LOBES_MISPLACED, Code.FISSURE_ERASED}
    proof = [doubt for doubt in doubts if code_of(doubt) in codes]
    if not proof and Code.LOBES_MISPLACED in map(code_of, doubts):
        # What is left of the lobes may have its centres anywhere, but keeps its order.
        return Shape.of(upright, sample).out_of_order()
    return proof
