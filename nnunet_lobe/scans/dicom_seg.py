"""Write lobes as a DICOM Segmentation that refers to the source series."""

from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from nnunet_lobe.anatomy import Lobe
from nnunet_lobe.errors import LobeError
from nnunet_lobe.files import atomic_file
from nnunet_lobe.scans.dicom_files import opening, read_dataset
from nnunet_lobe.scans.geometry import match_grid
from nnunet_lobe.scans.read import Scan

if TYPE_CHECKING:
    from highdicom.seg import SegmentDescription
    from pydicom import DataElement, Dataset

SOFTWARE = "nnunet-lobe"
# SNOMED CT
LOBE_CODES = {
    "upper": ("45653009", "Upper lobe of lung"),
    "middle": ("72481006", "Middle lobe of right lung"),
    "lower": ("90572001", "Lower lobe of lung"),
}
SIDE_CODES = {"left": ("7771000", "Left"), "right": ("24028007", "Right")}
ANATOMY_CODE = ("123037004", "Anatomical Structure")
_PATIENT_GROUP = 0x0010
_IDENTITY = ("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex")
# The standard lets these be empty but not absent; anonymisers delete them all the same.
_MAY_BE_EMPTY = ("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName")
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID", "FrameOfReferenceUID")


def write_dicom_seg(lobes: sitk.Image, scan: Scan, path: Path) -> None:
    """Binary segments 1 to 5, numbered as `Lobe`, on the source's own frames, tilted ones too."""
    import highdicom

    if scan.stack is None:
        raise LobeError(f"{scan.name} is not DICOM, and a DICOM SEG must refer to a DICOM series. Give that instead.")
    with opening() as open_file:
        sources = [read_dataset(file, open_file, pixels=False) for file in scan.stack.files]
    if missing := [keyword for keyword in _NEEDED if not all(source.get(keyword) for source in sources)]:
        raise LobeError(f"{scan.name} lacks {missing[0]}, which a DICOM SEG must refer to. Export the series again.")

    labels = sitk.GetArrayFromImage(match_grid(lobes, scan.image, what=f"The lobes and the scan {scan.name}"))
    if scan.shear:
        labels = scan.shear.undo(labels)
    if "PerFrameFunctionalGroupsSequence" in sources[0]:
        if len(sources) > 1:
            raise LobeError(
                f"{scan.name} is spread over several multi-frame files, for which no DICOM SEG can be written. "
                "Export it as one file, or as one file a slice."
            )
        in_file_order = np.zeros((len(sources[0].PerFrameFunctionalGroupsSequence), *labels.shape[1:]), np.uint8)
        in_file_order[[frame.index for frame in scan.stack.frames]] = labels
        labels = in_file_order

    identity = _identity(sources[0])
    for source in sources:
        _prepare(source, scan.slice_thickness_mm)
    try:
        segmentation = highdicom.seg.Segmentation(
            source_images=sources,
            pixel_array=labels.astype(np.uint8, copy=False),
            segmentation_type=highdicom.seg.SegmentationTypeValues.BINARY,
            segment_descriptions=[_describe(lobe) for lobe in Lobe],
            series_instance_uid=highdicom.UID(),
            series_number=9001,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer=SOFTWARE,
            manufacturer_model_name=SOFTWARE,
            software_versions=version(SOFTWARE),
            device_serial_number="0",
            series_description="Lung lobes (research use only)",
            content_label="LUNG_LOBES",
            omit_empty_frames=bool(labels.any()),
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise LobeError(
            f"No DICOM SEG can be written for {scan.name}, as its headers break the DICOM standard. "
            "Export the series again, or do without the SEG."
        ) from error
    segmentation.SpecificCharacterSet = "ISO_IR 192"
    for element in identity:
        segmentation.add(element)
    with atomic_file(path) as partial:
        segmentation.save_as(partial)


def _identity(source: "Dataset") -> list["DataElement"]:
    """The patient's identity, copied past pydicom's and highdicom's checks, whose warnings would print it."""
    from pydicom import DataElement, config
    from pydicom.charset import convert_encodings, decode_bytes
    from pydicom.datadict import dictionary_VR
    from pydicom.valuerep import TEXT_VR_DELIMS

    encodings = convert_encodings(source.get("SpecificCharacterSet"))
    elements = []
    for keyword in _IDENTITY:
        if (raw := source.get_item(keyword)) is not None and raw.value:
            text = decode_bytes(raw.value, encodings, TEXT_VR_DELIMS).rstrip("\0 ")
            elements.append(DataElement(raw.tag, dictionary_VR(raw.tag), text, validation_mode=config.IGNORE))
    return elements


def _prepare(source: "Dataset", thickness_mm: float) -> None:
    del source[_PATIENT_GROUP << 16 : (_PATIENT_GROUP + 1) << 16]
    for keyword in (*_IDENTITY, *_MAY_BE_EMPTY):
        source.setdefault(keyword, "")
    if not source.get("SliceThickness"):
        source.SliceThickness = f"{thickness_mm:.6g}"


def _describe(lobe: Lobe) -> "SegmentDescription":
    import highdicom
    from pydicom.sr.coding import Code

    def snomed(code: tuple[str, str]) -> highdicom.sr.CodedConcept:
        return highdicom.sr.CodedConcept(code[0], "SCT", code[1])

    side, level = lobe.key.split("_")
    description = highdicom.seg.SegmentDescription(
        segment_number=int(lobe),
        segment_label=f"{lobe.title.capitalize()} lobe",
        segmented_property_category=snomed(ANATOMY_CODE),
        segmented_property_type=snomed(LOBE_CODES[level]),
        algorithm_type=highdicom.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            name=SOFTWARE, family=Code("123110", "DCM", "Artificial Intelligence"), version=version(SOFTWARE)
        ),
    )
    description.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [
        snomed(SIDE_CODES[side])
    ]
    return description
