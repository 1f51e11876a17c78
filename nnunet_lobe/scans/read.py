"""One reader for every kind of scan."""

from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk

from nnunet_lobe.scans.lungs import Lungs, find_lungs
from nnunet_lobe.scans.sources import ScanSource, find_scans
from nnunet_lobe.scans.volumes import read_volume


@dataclass(frozen=True)
class Scan:
    image: sitk.Image
    name: str
    slice_thickness_mm: float
    kernel: str | None
    warnings: list[str]
    notes: list[str]
    lungs: Lungs


def read_scan(source: str | Path | ScanSource | sitk.Image, *, series: str | None = None) -> Scan:
    if isinstance(source, str | Path):
        source = find_scans([Path(source)], series=series)[0]
    image, name = source, "image"
    if isinstance(source, ScanSource):
        image, name = read_volume(source.path).to_image(fill=-1024), source.name
    image = sitk.Clamp(image, lowerBound=-1024)
    return Scan(image, name, max(image.GetSpacing()), None, [], [], find_lungs(image))
