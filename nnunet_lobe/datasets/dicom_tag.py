"""Ask a file for one DICOM attribute."""

from pathlib import Path


def dicom_tag(path: Path, keyword: str) -> str:
    """Empty if the attribute is absent or the file is not DICOM."""
    import pydicom  # slow to import, and most datasets do not need it

    try:
        return str(pydicom.dcmread(path, stop_before_pixels=True, specific_tags=[keyword]).get(keyword) or "")
    except Exception:  # pydicom fails on other files in many ways
        return ""
