"""Turn a training run into a model that can be shared."""

import io
import re
from pathlib import Path
from typing import Literal, get_args

import torch

from nnunet_lobe.errors import Code, LobeError
from nnunet_lobe.files import atomic_folder, write_bytes, write_json
from nnunet_lobe.inference.loading import BUILTIN, Folds, load_model
from nnunet_lobe.inference.model import Model
from nnunet_lobe.inference.nnunet_folders import ORIENTATION_KEY, find_runs
from nnunet_lobe.inference.portable import shareable, shareable_dataset, write_portable
from nnunet_lobe.scans.folders import is_litter
from nnunet_lobe.workspace import dataset_folder

DEFAULT_TRAINER = "nnUNetTrainerLobeFGM"
STOCK_TRAINER = "nnUNetTrainerNoMirroring"
Format = Literal["safetensors", "nnunet"]


def export_model(
    results_folder: str | Path,
    out: str | Path,
    *,
    folds: Folds = None,
    checkpoint: str = "final",
    orientation: str | None = None,
    format: Format = "safetensors",
    half: bool = False,
) -> Model:
    """Write the model to the new folder `out`, and return it. The format "nnunet" is for plain nnU-Net.

    `half` stores 16 bits a weight.
    """
    if format not in (formats := get_args(Format)):
        raise LobeError(f"{format!r} is not a model format. Use {' or '.join(formats)}.", Code.BAD_OPTION)
    with atomic_folder(Path(out).expanduser(), ignore=is_litter) as folder:
        model = load_model(results_folder, folds=folds, checkpoint=checkpoint, orientation=orientation)
        write_model(model, folder, format=format, half=half)
    return model


def write_model(model: Model, folder: Path, *, format: Format = "safetensors", half: bool = False) -> None:
    if half:
        for network in model.networks.values():
            network.half()
    (write_portable if format == "safetensors" else _write_results)(model, folder)


def find_model(
    dataset: int | str, *, trainer: str | None = None, plans: str | None = None, configuration: str | None = None
) -> str | Path:
    """The one run of a dataset (an id, a name or a folder) that matches; among several trainers, the paper's."""
    if dataset == BUILTIN:
        return BUILTIN
    is_path = not re.fullmatch(r"\d+|Dataset\d+_[^/\\]*", str(dataset))
    folder = Path(str(dataset)) if is_path else dataset_folder("nnUNet_results", dataset)
    every_run = find_runs(folder)
    if is_path and not every_run:
        return folder
    runs = find_runs(folder, trainer=trainer, plans=plans, configuration=configuration)
    runs = [run for run in runs if run.name.startswith(f"{DEFAULT_TRAINER}__")] or runs
    if len(runs) != 1:
        names = ", ".join(run.name for run in runs or every_run)
        if not names:
            raise LobeError(f"{folder} holds no trained lobe model. Run nnUNetv2_train first.", Code.NOT_FOUND)
        raise LobeError(
            f"{folder} holds {'several models' if runs else 'no such model'}. "
            f"Choose with --trainer, --plans and --configuration from: {names}.",
            Code.AMBIGUOUS if runs else Code.NOT_FOUND,
        )
    return runs[0]


def _write_results(model: Model, folder: Path) -> None:
    plans, dataset = shareable(model.plans), shareable_dataset(model)
    write_json(folder / "plans.json", plans | ({ORIENTATION_KEY: model.orientation} if model.orientation else {}))
    write_json(folder / "dataset.json", dataset)
    for fold, network in model.networks.items():
        checkpoint = {
            "network_weights": network.state_dict(),
            "trainer_name": STOCK_TRAINER,
            "init_args": {"plans": plans, "configuration": model.configuration},
            "inference_allowed_mirroring_axes": None,
            "nnunet_lobe": {"trained_with": model.trainer, **shareable(model.training[fold])},
        }
        torch.save(checkpoint, content := io.BytesIO())
        write_bytes(folder / f"fold_{fold}" / "checkpoint_final.pth", content.getvalue())
