"""Write images."""

from pathlib import Path

import SimpleITK as sitk

from nnunet_lobe.errors import LobeError
from nnunet_lobe.files import atomic_file
from nnunet_lobe.scans.names import image_extension

WRITABLE_EXTENSIONS = (".nii.gz", ".nii", ".nrrd", ".mha")


def write_image(image: sitk.Image, path: Path) -> None:
    if image_extension(path) not in WRITABLE_EXTENSIONS:
        raise LobeError(f"Cannot write {path}. End its name with one of {', '.join(WRITABLE_EXTENSIONS)}.")
    with atomic_file(path) as partial:
        sitk.WriteImage(image, str(partial), useCompression=image_extension(path) != ".nii", compressionLevel=1)
