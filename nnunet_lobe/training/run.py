"""Train from Python, to the end from wherever an earlier attempt stopped, with a progress bar for output."""

import contextlib
import io
from copy import deepcopy
from pathlib import Path
from typing import Any

import matplotlib
import torch
from nnunetv2.run.run_training import maybe_load_checkpoint
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name
from rich.console import Console
from rich.progress import Progress, TaskID

from nnunet_lobe.files import read_json
from nnunet_lobe.training import trainers
from nnunet_lobe.training.planner import CONFIGURATION
from nnunet_lobe.training.resumable import ResumableTrainer
from nnunet_lobe.training.settings import BLOCK, stored_settings
from nnunet_lobe.workspace import root_folder


def make_trainer(name: str, plans: dict[str, Any], fold: int | str, device: torch.device) -> Any:
    """One of our trainers, or one of nnU-Net's with its length and seed from the settings and safe checkpoints."""
    dataset_json = read_json(root_folder("nnUNet_preprocessed") / plans["dataset_name"] / "dataset.json")
    arguments = {**deepcopy(plans), "continue_training": True}, CONFIGURATION, fold, dataset_json, device
    if name in trainers.__all__:
        return getattr(trainers, name)(*arguments)
    trainer = type(name, (ResumableTrainer, recursive_find_trainer_class_by_name(name)), {})(*arguments)
    settings = stored_settings(trainer.configuration_manager.configuration)
    trainer.seed, trainer.num_epochs = settings.seed, settings.epochs
    trainer.num_iterations_per_epoch, trainer.num_val_iterations_per_epoch = settings.epoch_length(
        len(trainer.do_split()[0]), trainer.configuration_manager.batch_size, fold
    )
    return trainer


def with_seed(plans: dict[str, Any], seed: int) -> dict[str, Any]:
    plans = deepcopy(plans)
    plans["configurations"][CONFIGURATION].setdefault(BLOCK, {})["seed"] = seed
    return plans


class _Watcher:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.tasks: dict[str, TaskID] = {}

    def __call__(self, trainer: ResumableTrainer) -> None:
        name, steps = type(trainer).__name__, trainer.record["steps_of_epoch"]
        if name not in self.tasks:
            self.tasks[name] = self.progress.add_task(name, total=trainer.num_epochs * trainer.num_iterations_per_epoch)
        done = trainer.current_epoch * trainer.num_iterations_per_epoch + len(steps)
        self.progress.update(self.tasks[name], completed=done)
        if len(steps) == trainer.num_iterations_per_epoch and not self.progress.console.is_terminal:
            loss = sum(step["loss"] for step in steps) / len(steps)
            self.progress.console.out(
                f"{name}: epoch {trainer.current_epoch + 1}/{trainer.num_epochs}, loss {loss:.3f}"
            )


def train(name: str, plans: dict[str, Any], fold: int | str, device: torch.device) -> Path:
    """Returns the model's folder. A finished run is left alone; validation cases are not predicted."""
    model = root_folder("nnUNet_results") / plans["dataset_name"] / f"{name}__{plans['plans_name']}__{CONFIGURATION}"
    if (model / f"fold_{fold}" / "checkpoint_final.pth").exists():
        return model
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True  # as in nnUNetv2_train
    # What nnU-Net prints is also in the run's training log, and our warnings go to stderr.
    with Progress(console=Console(stderr=True)) as progress, contextlib.redirect_stdout(io.StringIO()):
        trainer = make_trainer(name, plans, fold, device)
        try:
            trainer.watcher = _Watcher(progress)
            maybe_load_checkpoint(trainer, continue_training=True, validation_only=False)
            with matplotlib.rc_context():  # nnU-Net's progress plot restyles every later figure.
                trainer.run_training()
        finally:
            for logger in trainer.logger.loggers:
                logger.run.finish()  # or the next trainer would join this W&B run
    return model
