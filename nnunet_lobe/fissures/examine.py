"""From a scan and its lobes to refined lobes, completeness and doubts. Importing it does not import torch."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from nnunet_lobe.anatomy import LUNG_LOBES, WHOLE_FISSURES
from nnunet_lobe.errors import Code, Remark, code_of
from nnunet_lobe.fissures.readings import NO_BOUNDARY, Reading, unread
from nnunet_lobe.scans.geometry import Turn, image_like
from nnunet_lobe.scans.read import Scan
from nnunet_lobe.scans.upright import Upright

if TYPE_CHECKING:
    from nnunet_lobe.fissures.detector import Block, Detector
    from nnunet_lobe.fissures.lung import Lung

# Beyond these, the detector loses fissures that thin slices of the same scan show. docs/fissures.md has the figures.
MAX_COMPLETENESS_MM = 1.5
MAX_DETECTOR_MM = 5.0
_ROUNDING_MM = 0.02
_BLURRED = (
    "The scan is as blurred from head to foot as thick slices are, so a missing fissure cannot be told from a faint "
    f"one. Was it resampled or smoothed? It takes slices reconstructed at {MAX_COMPLETENESS_MM:g} mm or less."
)


@dataclass(frozen=True)
class Examination:
    lobes: sitk.Image
    readings: dict[str, Reading]  # by `WholeFissure.key`
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ridges: "list[Block]" = field(default_factory=list, repr=False)

    @classmethod
    def skipped(cls, lobes: sitk.Image) -> "Examination":
        return cls(lobes, unread("It was not asked for."))

    def detector_map(self) -> sitk.Image:
        """The probability of a visible fissure in percent, inside the lobes and on their grid."""
        upright = Upright.of(self.lobes)
        percent = np.zeros(self.lobes.GetSize()[::-1], np.uint8)
        view = Turn.of(self.lobes, "SAR").view(percent)
        for block in self.ridges:
            box, values = block.on_grid(view.shape, upright.spacing_mm)
            view[box] = np.maximum(view[box], values.mul_(100).round_().byte().numpy() * (upright.array[box] > 0))
        return image_like(percent, self.lobes)


def examine(
    scan: Scan, lobes: sitk.Image, detector: "Detector", *, refine: bool = False, coarse: bool = False
) -> Examination:
    """`lobes` is 0..5 on the scan's grid, and is not changed.

    `coarse` lobes were made on voxels too large to follow a fissure, so even a boundary that lies near it is fitted,
    and a middle lobe that they have lost to the lower one is guessed anew.
    """
    slice_mm = max(scan.slice_thickness_mm, *scan.image.GetSpacing())
    too_thick = (
        f"Slices or pixels of {slice_mm:.3g} mm are too thick to tell a missing fissure from a blurred one. "
        f"It takes {MAX_COMPLETENESS_MM:g} mm or less."
    )
    if slice_mm > MAX_DETECTOR_MM + _ROUNDING_MM:
        note = Remark(f"No fissure shows in slices of {slice_mm:.3g} mm, so none was fitted.", Code.THICK_SLICES)
        return Examination(lobes, unread(too_thick), notes=[note] if refine else [])
    from nnunet_lobe.fissures.fused import GUESSED, with_middle_lobe_guessed
    from nnunet_lobe.fissures.lung import Lung
    from nnunet_lobe.fissures.missed import missed_fissures
    from nnunet_lobe.fissures.thickness import MAX_CORRELATION, slice_correlation

    # A guess must not hide the implausible lobes that bear out a doubt about the header.
    may_guess = coarse and Code.ORIENTATION_DOUBTED not in map(code_of, scan.warnings)

    def study(lung: Lung) -> tuple[Lung, dict[str, Reading], list[Remark]]:
        doubt = too_thick if slice_mm > MAX_COMPLETENESS_MM + _ROUNDING_MM else None
        if not doubt and slice_correlation(lung.hu, lung.labels) > MAX_CORRELATION:
            doubt = _BLURRED
        remarks = []
        if refine:
            fit = partial(Lung.refined, thick_slices=bool(doubt), coarse=coarse)
            lung = fit(lung)
            if may_guess and (guessed := with_middle_lobe_guessed(lung, fit)):
                lung, remarks = fit(guessed), [GUESSED]
        own = {fissure.key: lung.read(fissure) for fissure in lung.fissures}
        remarks += missed_fissures(lung.ridges, lung.labels, own.values())
        return lung, {key: reading.doubted(doubt) for key, reading in own.items()}, remarks

    ct, given = Upright.of(scan.image), Upright.of(lobes)
    readings = {fissure.key: Reading(NO_BOUNDARY) for fissure in WHOLE_FISSURES}
    warnings: list[str] = []
    # The detector keeps all cores busy, and the rest only one for each lung.
    with ThreadPoolExecutor(len(LUNG_LOBES)) as pool:
        studies = pool.map(study, [lung for side in LUNG_LOBES if (lung := Lung.of(side, ct, given, detector))])
    lungs = []
    for lung, own, remarks in studies:
        lungs.append(lung)
        readings |= own
        warnings += remarks
    ridges = [lung.ridges for lung in lungs]
    return Examination(_pasted(lobes, lungs) if refine else lobes, readings, warnings, ridges=ridges)


def _pasted(lobes: sitk.Image, lungs: "list[Lung]") -> sitk.Image:
    array = sitk.GetArrayFromImage(lobes)
    for lung in lungs:
        np.copyto(Turn.of(lobes, "SAR").view(array)[lung.box], lung.labels.array, where=lung.labels.array > 0)
    return image_like(array, lobes)
