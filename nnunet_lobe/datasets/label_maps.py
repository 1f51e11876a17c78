"""Audit label maps as they come from files: in any numbering, perhaps the wrong one."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import SimpleITK as sitk

from nnunet_lobe.anatomy import LUNGMASK, Numbering
from nnunet_lobe.datasets.audit import Audit, audit_lobes
from nnunet_lobe.datasets.tang import series_in
from nnunet_lobe.errors import LobeError
from nnunet_lobe.parallel import map_parallel
from nnunet_lobe.scans.labels import read_label_map, to_lobes, unknown_values
from nnunet_lobe.scans.names import case_name, files_by_case


@dataclass(frozen=True)
class FileAudit:
    """`patient` is the LIDC-IDRI id of a file that is named after one of Tang's series."""

    path: Path
    audit: Audit
    patient: str | None


def decode_and_audit(label_map: sitk.Image, numbering: Numbering, *, what: str) -> tuple[sitk.Image, Audit]:
    """The lobes in our numbering, and their audit. A numbering that evidently does not fit is an error."""
    lobes = to_lobes(label_map, numbering)
    audit = audit_lobes(lobes)
    if unknown := unknown_values(label_map, numbering):
        audit.problems.insert(0, f"Unknown values, taken for background: {unknown}.")
    return lobes, audit


def audit_files(labels: Path, *, numbering: Numbering = LUNGMASK, workers: int | None = None) -> dict[str, FileAudit]:
    """Audit one label map or a folder of them. A file that cannot be read has that as its problem."""
    if not labels.exists():
        raise LobeError(f"{labels} does not exist. Give a label map or a folder of them.")
    files = files_by_case(labels) if labels.is_dir() else {case_name(labels): labels}
    if not files:
        raise LobeError(f"{labels} holds no label maps (NIfTI, NRRD or MHA). Give the folder that holds them.")
    audits = map_parallel(partial(_audit_file, numbering=numbering), list(files.values()), "Auditing", workers=workers)
    return dict(zip(files, audits, strict=True))


def _audit_file(path: Path, *, numbering: Numbering) -> FileAudit:
    try:
        audit = decode_and_audit(read_label_map(path), numbering, what=path.name)[1]
    except LobeError as error:
        audit = Audit([str(error)])
    series = series_in(path.name)
    return FileAudit(path, audit, series.patient if series else None)
