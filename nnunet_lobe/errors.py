"""What users are meant to read: refusals and remarks, each with a code for programs to branch on."""

from enum import StrEnum, auto
from typing import Self


class Code(StrEnum):
    """The values are stored in results and listed in docs/codes.md, so they must not change."""

    OTHER = auto()

    # Files and folders
    NOT_FOUND = auto()
    UNREADABLE = auto()
    DAMAGED = auto()
    UNSUPPORTED = auto()
    TOO_LARGE = auto()
    AMBIGUOUS = auto()
    WRITE_FAILED = auto()
    WOULD_OVERWRITE = auto()
    IN_USE = auto()
    STALE = auto()
    NEWER_FORMAT = auto()
    BAD_OPTION = auto()

    # Scans
    NOT_CT = auto()
    NOT_A_VOLUME = auto()
    NOT_HOUNSFIELD = auto()
    MISSING_SLICES = auto()
    BAD_GEOMETRY = auto()
    NO_LUNGS = auto()
    THICK_SLICES = auto()
    LUNGS_CUT = auto()
    ORIENTATION_DOUBTED = auto()
    DENSITIES_DOUBTED = auto()
    LOSSY_COMPRESSION = auto()

    # Lobes
    NOT_A_LABEL_MAP = auto()
    WRONG_NUMBERING = auto()
    GRID_MISMATCH = auto()
    MASK_OFF_LUNGS = auto()
    LUNG_LEFT_OUT = auto()
    LOBE_MISSING = auto()
    LOBE_IN_PIECES = auto()
    LOBE_OPAQUE = auto()
    LOBES_MISPLACED = auto()
    SIDES_SWAPPED = auto()
    RAGGED_BOUNDARY = auto()
    FISSURE_ERASED = auto()
    FISSURE_INSIDE_LOBE = auto()
    NOT_LIKE_LUNGS = auto()

    # Datasets, training and models
    BAD_DATASET = auto()
    PATIENT_LEAK = auto()
    DIVERGED = auto()
    REGISTRATION_UNFIT = auto()
    BAD_MODEL = auto()
    MODEL_DOUBTED = auto()
    NO_DEVICE = auto()
    OUT_OF_MEMORY = auto()


class LobeError(Exception):
    """Bad input or a bad state. The message names the file, the cause and the remedy."""

    def __init__(self, message: str, code: Code = Code.OTHER) -> None:
        super().__init__(message)
        self.code = code


class Remark(str):
    """A warning or a note. It is its own text, so it prints, joins and serialises as one."""

    code: Code

    def __new__(cls, text: str, code: Code = Code.OTHER) -> Self:
        remark = super().__new__(cls, text)
        remark.code = code
        return remark


def code_of(text: str) -> Code:
    return text.code if isinstance(text, Remark) else Code.OTHER
