"""From public scans, or from lobe maps alone, to an exported model: `nnunet-lobe recipe`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from nnunet_lobe.datasets.builtin import convert_builtin
from nnunet_lobe.datasets.phantoms import convert_phantoms
from nnunet_lobe.errors import Code, LobeError
from nnunet_lobe.files import atomic_folder, read_json, write_json
from nnunet_lobe.inference.export import write_model
from nnunet_lobe.inference.loading import load_model
from nnunet_lobe.networks.devices import choose_device
from nnunet_lobe.networks.lineage import PARENT_KEY
from nnunet_lobe.scans.folders import list_folder
from nnunet_lobe.training.arms import find_arm
from nnunet_lobe.training.plan import plan_dataset
from nnunet_lobe.training.planner import CONFIGURATION
from nnunet_lobe.training.run import train
from nnunet_lobe.training.settings import Settings, preset_settings, stored_settings
from nnunet_lobe.workflows.experiment import run_experiment
from nnunet_lobe.workflows.tuning import as_parent
from nnunet_lobe.workspace import using_folders

DATASET_ID, ARM = 1, find_arm("fgm")
RECORD, MODEL = "recipe.json", "model"
ROUNDS = 2
LATER_EPOCHS, LATER_RATE = 0.3, 0.4  # of the first round's
SCAN_OPTIONS = {"cases", "variants", "spacing_mm", "seed", "exclude", "rounds"}
MAP_OPTIONS = {"variants": 10, "spacing_mm": 2.5, "varied": True}
# In a lung window, a drawn chest wall looks like a real one.
MAP_SETTINGS = ["hu_window=-1000,-200", "iterations_per_epoch=100"]


def run_recipe(
    out: Path,
    *,
    scans: Path | None = None,
    labels: Path | None = None,
    assignments: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> Path:
    """Returns the model's folder. `options` go to the conversion. Run again, it continues where it stopped."""
    if (scans is None) == (labels is None):
        raise LobeError("Give either --scans, for the built-in model, or --labels, for your maps.", Code.BAD_OPTION)
    options = dict(options or {}) if scans else MAP_OPTIONS | dict(options or {})
    unused = options.keys() - SCAN_OPTIONS if scans else options.keys() & {"rounds"}
    if unused:
        raise LobeError(
            f"--{min(unused).replace('_', '-')} applies only to {'--labels' if scans else '--scans'}. Leave it out.",
            Code.BAD_OPTION,
        )
    settings = (
        preset_settings("builtin", assignments) if scans else preset_settings("cpu", [*MAP_SETTINGS, *assignments])
    )
    where = choose_device(device)
    _claim(out, {"source": str(Path(scans or labels or "").resolve()), "options": repr(sorted(options.items()))})
    results = out / "experiment" / "results" / "seed_0" if labels else out / "results"
    with using_folders(nnUNet_raw=out / "raw", nnUNet_preprocessed=out / "preprocessed", nnUNet_results=results):
        if scans:
            trained = _train_in_rounds(out, scans, settings, where, workers, **options)
        else:
            trained = results / f"Dataset{DATASET_ID:03d}_Rendered"
            if not (out / "raw" / trained.name).exists():
                convert_phantoms(DATASET_ID, labels=labels, name="Rendered", workers=workers, **options)
            plan_dataset(DATASET_ID, settings, workers=workers)
            run_experiment(DATASET_ID, out / "experiment", arms=[ARM], device=device)
    if not (out / MODEL).exists():
        model = load_model(trained)
        # An earlier round is part of its training, and must not make it count as fine-tuned.
        model.plans["configurations"][model.configuration].pop(PARENT_KEY, None)
        with atomic_folder(out / MODEL) as folder:
            write_model(model, folder, half=bool(scans))
    return out / MODEL


def round_settings(first: Settings, rounds_done: int) -> Settings:
    if not rounds_done:
        return first
    epochs, rate = max(round(LATER_EPOCHS * first.epochs), 1), LATER_RATE * first.learning_rate
    return first.model_copy(update={"seed": first.seed + rounds_done, "epochs": epochs, "learning_rate": rate})


def _train_in_rounds(
    out: Path,
    scans: Path,
    settings: Settings,
    device: torch.device,
    workers: int | None,
    *,
    rounds: int = ROUNDS,
    seed: int = 1,
    **options: Any,
) -> Path:
    """Each round draws new chests and variants, and trains on from the round before. Returns the last one's run."""
    runs: list[Path] = []
    for done in range(rounds):
        dataset = DATASET_ID + done
        if not (out / "raw" / f"Dataset{dataset:03d}_Builtin").exists():
            if runs and (out / MODEL).exists():
                break
            convert_builtin(dataset, scans, name="Builtin", seed=seed + done, workers=workers, **options)
        parent = as_parent(load_model(runs[-1])) if runs else None
        own = round_settings(settings, done)
        plans = read_json(plan_dataset(dataset, own, parent=parent, workers=workers).path)
        runs.append(train(ARM.trainer, plans, "all", device))
        if stored_settings(read_json(runs[-1] / "plans.json")["configurations"][CONFIGURATION]) != own:
            raise LobeError(
                f"{runs[-1]} was trained with other settings. Give the same --set, or choose another folder.",
                Code.STALE,
            )
    return runs[-1]


def _claim(out: Path, record: dict[str, str]) -> None:
    """Otherwise a map that is excluded now would still be trained on."""
    if (out / "rendering.txt").exists():
        raise LobeError(
            f"{out} holds scans that release 0.2.0 rendered, in another way. Its model and experiment still open; "
            "to train again, choose another folder.",
            Code.STALE,
        )
    if not (out / RECORD).exists() and out.exists() and list_folder(out):
        raise LobeError(f"{out} is not empty and holds no recipe. Choose another folder.", Code.WOULD_OVERWRITE)
    if not any(out.glob("raw/Dataset*")):
        write_json(out / RECORD, record)
    elif read_json(out / RECORD) != record:
        raise LobeError(f"{out} holds scans made with other options (see {RECORD}). Choose another folder.", Code.STALE)
