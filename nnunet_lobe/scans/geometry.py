"""Orientation and grids. Arrays are (z, y, x); SimpleITK sizes and spacings are (x, y, z)."""

import numpy as np
import SimpleITK as sitk


def canonical(image: sitk.Image) -> sitk.Image:
    """The image in nnU-Net's orientation, RAS: array axes run towards the head, the front, the patient's right."""
    return sitk.DICOMOrient(image, "RAS")


def spacing_zyx(image: sitk.Image) -> tuple[float, ...]:
    return tuple(image.GetSpacing()[::-1])


def image_like(array: np.ndarray, reference: sitk.Image) -> sitk.Image:
    image = sitk.GetImageFromArray(array)
    image.CopyInformation(reference)
    return image
