"""Measure a lobe map on its scan, and say what speaks against the numbers."""

import hashlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import SimpleITK as sitk

from nnunet_lobe.analysis.findings import Findings
from nnunet_lobe.analysis.measure import measure_lobes
from nnunet_lobe.anatomy import LUNGMASK, Numbering
from nnunet_lobe.datasets.label_maps import decode_and_audit
from nnunet_lobe.errors import Code, LobeError, Remark
from nnunet_lobe.fissures.examine import Examination, examine
from nnunet_lobe.parallel import in_background
from nnunet_lobe.scans.audit import Audit
from nnunet_lobe.scans.fit import REMEDY, fit_to_lungs
from nnunet_lobe.scans.masks import read_mask, write_mask
from nnunet_lobe.scans.read import Scan, read_scan
from nnunet_lobe.scans.write import write_image

if TYPE_CHECKING:
    from nnunet_lobe.fissures.detector import Detector

FORMAT_VERSION = 1
# Even a collapsed or consolidated lobe leaves the lungs as a whole far below this.
MAX_LUNG_HU = -300


def measure(
    ct: Path,
    lobes: Path,
    *,
    numbering: Numbering = LUNGMASK,
    series: str | None = None,
    completeness: bool = True,
    refined: Path | None = None,
    detector_map: Path | None = None,
    detector: Path | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """The content of `measure --json`, for any tool's mask. `refined` and `detector_map` are files to write."""
    examiner = Examiner(completeness=bool(completeness or refined or detector_map), weights=detector, device=device)
    with in_background(examiner.load):
        scan = read_scan(ct, series=series, need_lungs=False)
        mask, audit = checked_lobes(read_mask(lobes, numbering, like=scan.image), numbering, scan, what=lobes)
    found = examiner(scan, mask, refine=bool(refined))
    if refined:
        write_mask(found.lobes, refined, numbering)
    if detector_map:
        write_image(found.detector_map(), detector_map)
    findings = describe(scan, found, audit)
    return {"format_version": FORMAT_VERSION, "case": scan.name} | findings.to_json()


def checked_lobes(
    label_map: sitk.Image, numbering: Numbering, scan: Scan, *, what: Path, keep_misfit: bool = False
) -> tuple[sitk.Image, Audit]:
    """The lobes of a map on the scan's grid, and what speaks against them. Refuses one that lies off the lungs."""
    lobes, audit = decode_and_audit(label_map, numbering, what="The map")
    fit = fit_to_lungs(lobes, scan.lungs)
    if fit.misfit and not keep_misfit:
        raise LobeError(f"{what} does not fit the scan {scan.name}. {fit.misfit} {REMEDY}", fit.misfit.code)
    return lobes, Audit([fit.misfit] if fit.misfit else []) + audit + fit.remarks


class Examiner:
    """Looks for the fissures of lobes that are given. Without `completeness` it imports no torch."""

    def __init__(self, *, completeness: bool = True, weights: Path | None = None, device: str = "auto") -> None:
        self._completeness, self._weights, self._device = completeness, weights, device
        self._detector: Detector | None = None
        self._lock = threading.Lock()

    @property
    def fingerprint(self) -> str:
        weights = self._weights.read_bytes() if self._weights and self._completeness else b""
        return hashlib.sha256(bytes([self._completeness]) + weights).hexdigest()

    def load(self) -> "Detector | None":
        with self._lock:
            if self._completeness and not self._detector:
                from nnunet_lobe.fissures.detector import Detector

                self._detector = Detector(self._weights, device=self._device)
            return self._detector

    def __call__(self, scan: Scan, lobes: sitk.Image, *, refine: bool = False) -> Examination:
        detector = self.load()
        return examine(scan, lobes, detector, refine=refine) if detector else Examination.skipped(lobes)


def describe(scan: Scan, found: Examination, audit: Audit) -> Findings:
    measurements = measure_lobes(scan.image, found.lobes)
    warnings = [*scan.warnings, *audit.problems, *found.warnings]
    if (mean_hu := measurements.total.mean_hu) is not None and mean_hu > MAX_LUNG_HU:
        warnings.append(
            Remark(f"The lobes do not lie on aerated lung: their mean is {mean_hu:.0f} HU.", Code.MASK_OFF_LUNGS)
        )
    return Findings(
        warnings=list(dict.fromkeys(warnings)),
        notes=list(dict.fromkeys([*scan.notes, *audit.notes, *found.notes])),
        slice_thickness_mm=scan.slice_thickness_mm,
        kernel=scan.kernel,
        measurements=measurements,
        fissures={key: reading.completeness for key, reading in found.readings.items()},
    )
