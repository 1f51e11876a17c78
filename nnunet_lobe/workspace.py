"""nnU-Net's three folders, and the datasets in them, found without importing nnU-Net."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from nnunet_lobe.errors import LobeError

Root = Literal["nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"]


def root_folder(root: Root) -> Path:
    if not os.environ.get(root):
        raise LobeError(f"The environment variable {root} is not set. Point it at a folder: export {root}=~/{root}")
    return Path(os.environ[root])


@contextmanager
def using_folders(**folders: Path) -> Iterator[None]:
    """Point some of nnU-Net's variables elsewhere for a while; nnU-Net reads them at each use."""
    earlier = {root: os.environ.get(root) for root in folders}
    os.environ.update({root: str(folder.absolute()) for root, folder in folders.items()})
    try:
        yield
    finally:
        for root, value in earlier.items():
            if value is None:
                del os.environ[root]
            else:
                os.environ[root] = value


def dataset_folder(root: Root, dataset: int | str) -> Path:
    """The existing folder of a dataset, given as an id (501) or a name (Dataset501_LUNA16)."""
    parent = root_folder(root)
    prefix = f"Dataset{int(dataset):03d}_" if str(dataset).isdecimal() else None
    matches = [
        folder
        for folder in sorted(parent.glob("Dataset*"))
        if folder.is_dir() and (folder.name.startswith(prefix) if prefix else folder.name == dataset)
    ]
    if len(matches) > 1:
        raise LobeError(f"{parent} holds several datasets {dataset}: {', '.join(m.name for m in matches)}. Keep one.")
    if not matches:
        step = {
            "nnUNet_raw": "nnunet-lobe convert",
            "nnUNet_preprocessed": "nnunet-lobe plan",
            "nnUNet_results": "nnUNetv2_train",
        }[root]
        raise LobeError(f"{parent} ({root}) holds no dataset {dataset}. Check the id, or run `{step}` first.")
    return matches[0]
