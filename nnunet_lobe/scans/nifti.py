"""Read NIfTI without ITK, which rejects skewed axes and fills a truncated file up with zeros."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from isal import igzip, isal_zlib

from nnunet_lobe.errors import Code, LobeError, Remark
from nnunet_lobe.scans.limits import check_size
from nnunet_lobe.scans.volumes import Volume

if TYPE_CHECKING:
    from nibabel import Nifti1Header

_UnpackError: Any = isal_zlib.error  # Its stubs call it an instance.
_RAS_TO_LPS = np.array([[-1.0], [-1.0], [1.0]])
_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
# The two transforms count as one orientation while no axis differs by more than about six degrees.
_SAME_AXIS_COSINE = 0.995
_SAME_SPACING_SHARE = 0.01


def read_nifti(path: Path, *, first_slice_only: bool = False) -> Volume:
    from nibabel import Nifti1Header, Nifti2Header
    from nibabel.spatialimages import HeaderDataError

    with path.open("rb") as file:
        opener = igzip.open if file.read(2) == b"\x1f\x8b" else open
    try:
        with opener(path, "rb") as stream:
            start = stream.read(Nifti2Header.sizeof_hdr)
            kind = Nifti2Header if start[4:7] == b"n+2" else Nifti1Header
            if kind is Nifti1Header and start[344:347] != b"n+1":
                raise LobeError(
                    f"{path} is not a NIfTI file, or is truncated. Copy or export it again.", Code.UNREADABLE
                )
            header = kind(start[: kind.sizeof_hdr].ljust(kind.sizeof_hdr, b"\0"), check=False)
            size, stored = header.get_data_shape(), header.get_data_dtype()
            check_size(path, size)
            if stored.kind not in "iuf":
                raise LobeError(f"{path} holds colours or complex numbers. Give a CT or a label map.", Code.NOT_CT)
            affine, warnings = _affine(path, header)

            slope, intercept = header.get_slope_inter()
            scaled = slope is not None and (slope, intercept) != (1, 0)
            shape = (1 if first_slice_only else size[2], size[1], size[0])
            voxels = np.empty(shape, np.float32 if scaled or stored.kind == "f" else stored.newbyteorder("="))
            stream.seek(max(header.get_data_offset(), kind.single_vox_offset))
            for out in voxels:
                plane = np.frombuffer(stream.read(out.size * stored.itemsize), stored).reshape(out.shape)
                out[...] = plane * np.float64(slope) + intercept if scaled else plane
            stream.read(1)  # gzip checks its checksum on reaching the end
    except (EOFError, ValueError, KeyError, OverflowError, _UnpackError, igzip.BadGzipFile, HeaderDataError) as error:
        raise LobeError(f"{path} is truncated or damaged. Copy or export it again.", Code.DAMAGED) from error

    lengths = np.linalg.norm(affine[:, :3], axis=0)
    # ITK reports the stored spacing, and lengths of 32-bit vectors differ from it in the last digit.
    stored_spacing = header["pixdim"][1:4].astype(float)
    spacing = stored_spacing if np.allclose(stored_spacing, lengths, rtol=1e-6, atol=0) else lengths
    return Volume(str(path), voxels, spacing, affine[:, :3] / lengths, affine[:, 3], warnings=warnings)


def _affine(path: Path, header: "Nifti1Header") -> tuple[np.ndarray, list[str]]:
    """The 3×4 matrix from indices to LPS mm: the sform, which alone can hold a tilt, or else the qform."""
    forms = [header.get_sform()] if header["sform_code"] > 0 else []
    if header["qform_code"] > 0:
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
        header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
        header.quaternion_threshold = np.float32(-1e-2)  # writers round the quaternion past unit length
        with suppress(ValueError):  # past repair, which matters only without an sform
            forms.append(header.get_qform())
    forms = [form[:3] for form in forms if np.isfinite(form).all() and np.linalg.det(form[:3, :3]) != 0]
    if not forms:
        raise LobeError(
            f"{path} has no orientation (neither a valid sform nor a qform), so left cannot be told from right. "
            "Convert it again from DICOM, or set its affine.",
            Code.BAD_GEOMETRY,
        )
    first, last = (form[:, :3] / np.linalg.norm(form[:, :3], axis=0) for form in (forms[0], forms[-1]))
    # A qform cannot follow a tilted sform, so there only a gross difference counts.
    tilted = not np.allclose(first.T @ first, np.eye(3), atol=1e-2)
    warnings: list[str] = []
    if (first * last).sum(axis=0).min() < (0.5 if tilted else _SAME_AXIS_COSINE):
        warnings.append(
            Remark(
                "The NIfTI header holds two orientations that disagree (sform and qform). The sform was used, and some "
                "viewers use the qform: check left and right, and repair the header.",
                Code.ORIENTATION_DOUBTED,
            )
        )
    if conflict := _spacing_conflict(forms[0][:, :3], np.abs(header["pixdim"][1:4])):
        if len(forms) > 1:
            raise LobeError(
                f"{path} has {conflict} and its qform, so its volumes are unknown. Convert it again from DICOM, or set "
                "both transforms to the right affine.",
                Code.BAD_GEOMETRY,
            )
        text = f"The NIfTI header has {conflict}. The sform was used, and ITK uses pixdim: repair the header."
        warnings.append(Remark(text, Code.BAD_GEOMETRY))
    return forms[0] * _RAS_TO_LPS * _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) & 7, 1.0), warnings


def _spacing_conflict(steps: np.ndarray, pixdim: np.ndarray) -> str:
    lengths = np.linalg.norm(steps, axis=0)
    # With a tilt, some writers state the distance between slices rather than the step from one to the next.
    distances = 1 / np.linalg.norm(np.linalg.inv(steps), axis=1)
    agree = np.isclose(pixdim, [lengths, distances], rtol=_SAME_SPACING_SHARE, atol=0).any(axis=0)
    if (agree | ~(pixdim > 0)).all():
        return ""
    sform, stated = ("×".join(f"{value:.4g}" for value in spacing) for spacing in (lengths, pixdim))
    return f"two voxel sizes, {sform} in its sform and {stated} in pixdim"
