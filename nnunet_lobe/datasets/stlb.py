"""STLB, the paper's private dataset: a folder of scans and one of masks, with the paper's name and split."""

from pathlib import Path

from nnunet_lobe.anatomy import LUNGMASK, Numbering
from nnunet_lobe.datasets.folder import convert_pairs, named_pairs
from nnunet_lobe.datasets.raw import Conversion, new_dataset_folder


def convert_stlb(
    images: Path,
    labels: Path,
    *,
    dataset_id: int,
    numbering: Numbering = LUNGMASK,
    split: Path | None = None,
    seed: int = 0,
    name: str = "STLB",
    skip_flagged: bool = False,
    keep_misfits: bool = False,
    workers: int | None = None,
) -> Conversion:
    """Convert the cases that have a scan and a label map. `split` is a CSV of case and split, group or both."""
    new_dataset_folder(dataset_id, name)
    return convert_pairs(
        *named_pairs(images, labels, numbering, workers=workers),
        split=split,
        seed=seed,
        dataset_id=dataset_id,
        name=name,
        source="stlb",
        skip_flagged=skip_flagged,
        keep_misfits=keep_misfits,
        workers=workers,
    )
