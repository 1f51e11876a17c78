"""STLB, the paper's private dataset: a folder of scans and one of masks, with the paper's name and split."""

from pathlib import Path
from typing import Any

from nnunet_lobe.datasets.raw import Conversion
from nnunet_lobe.workflows.convert import convert_folder


def convert_stlb(images: Path, labels: Path, *, seed: int = 0, name: str = "STLB", **options: Any) -> Conversion:
    """`convert_folder` with the paper's split, which `seed` draws unless the CSV `split` gives one."""
    return convert_folder(images, labels, seed=seed, name=name, **options)
