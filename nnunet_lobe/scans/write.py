"""Write images."""

from pathlib import Path

import SimpleITK as sitk

from nnunet_lobe.errors import LobeError
from nnunet_lobe.files import atomic_file
from nnunet_lobe.scans.names import case_name, image_extension, itk_path

WRITABLE_EXTENSIONS = (".nii.gz", ".nii", ".nrrd", ".mha")


def write_image(image: sitk.Image, path: Path) -> None:
    """In the format that the name's ending gives. The file appears whole or not at all."""
    extension = image_extension(path)
    if extension not in WRITABLE_EXTENSIONS:
        raise LobeError(f"Cannot write {path}. End its name with one of {', '.join(WRITABLE_EXTENSIONS)}.")
    with atomic_file(path) as partial:
        lower_case = partial.with_name(case_name(partial) + extension)  # the only kind that ITK writes
        try:
            sitk.WriteImage(image, itk_path(lower_case), useCompression=extension != ".nii", compressionLevel=1)
        except RuntimeError as error:
            lower_case.unlink(missing_ok=True)
            raise LobeError(f"Cannot write {path}. Check the folder's permissions and free space.") from error
        lower_case.replace(partial)
