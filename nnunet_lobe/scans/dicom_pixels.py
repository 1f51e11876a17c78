"""Decode DICOM pixels."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from nnunet_lobe.errors import LobeError
from nnunet_lobe.scans.dicom_files import DicomFile, Frame, Opener, damaged, opening, read_dataset

if TYPE_CHECKING:
    from pydicom import Dataset

_PIXEL_KEYWORDS = (
    *("SamplesPerPixel", "PhotometricInterpretation", "NumberOfFrames", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
)


def rescaled_planes(frames: Sequence[Frame]) -> Iterator[tuple[int, np.ndarray]]:
    """Each frame's place in `frames`, and its pixels after its own rescaling. Every file is decoded once."""
    places: dict[DicomFile, list[int]] = {}
    for place, frame in enumerate(frames):
        places.setdefault(frame.file, []).append(place)
    with opening() as open_file:
        for file, file_places in places.items():
            stored = stored_pixels(file, open_file)
            for place in file_places:
                frame = frames[place]
                if frame.index >= len(stored) or stored.shape[1:] != frame.shape:
                    raise LobeError(damaged(file))
                yield place, stored[frame.index] * np.float32(frame.slope) + np.float32(frame.intercept)


def stored_pixels(file: DicomFile, open_file: Opener) -> np.ndarray:
    """(frames, rows, columns), before rescaling."""
    from pydicom import uid

    try:
        dataset = read_dataset(file, open_file, pixels=True)
        syntax = dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian).value
        if syntax == uid.RLELossless:  # on which GDCM ends the process if the data is damaged
            dataset.pixel_array_options(decoding_plugin="pydicom")
        pixels = _decompress(dataset) if syntax.is_compressed and syntax != uid.RLELossless else dataset.pixel_array
        return pixels.reshape(-1, dataset.Rows, dataset.Columns)
    except Exception as error:  # see read_frames
        raise LobeError(damaged(file)) from error


def _decompress(dataset: "Dataset") -> np.ndarray:
    """Through the GDCM inside SimpleITK: pydicom's own decoder for lossless JPEG, the commonest kind, is GPL.

    GDCM reads only files. It gets one with nothing but the pixels, so it rescales nothing and no name reaches the disk.
    """
    from pydicom import Dataset, FileMetaDataset, uid

    bare = Dataset({dataset[keyword].tag: dataset[keyword] for keyword in _PIXEL_KEYWORDS if keyword in dataset})
    bare.PhotometricInterpretation = "MONOCHROME2"  # ITK would invert MONOCHROME1, which only concerns display
    bare.SOPClassUID, bare.SOPInstanceUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "1.2"
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pixels.dcm")
        bare.save_as(path, enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
