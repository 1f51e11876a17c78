"""Voxels and geometry from NIfTI, NRRD and MetaImage files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from nnunet_lobe.errors import LobeError
from nnunet_lobe.scans.geometry import affine_of, place


@dataclass
class Volume:
    voxels: np.ndarray
    affine: np.ndarray

    def to_image(self, *, fill: int) -> sitk.Image:
        return place(sitk.GetImageFromArray(self.voxels), self.affine)


def read_volume(path: Path) -> Volume:
    try:
        if path.is_dir():
            image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))
        else:
            image = sitk.ReadImage(str(path))
    except RuntimeError as error:
        raise LobeError(f"{path} cannot be read. Copy or export it again.") from error
    return Volume(sitk.GetArrayFromImage(image), affine_of(image))
