"""The one implementation behind the four lobe trainers."""

import math
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from nnunetv2.training.lr_scheduler.polylr import PolyLRScheduler
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.ddp_allgather import AllGatherGrad
from torch import Tensor, nn

from nnunet_lobe.memory import reuse_freed_memory
from nnunet_lobe.method import LobeObjective, Terms
from nnunet_lobe.method.objective import FissureLoss
from nnunet_lobe.method.tensors import one_hot
from nnunet_lobe.networks import accelerate
from nnunet_lobe.networks.lineage import inherited_warnings, lineage_of
from nnunet_lobe.preprocessing.grid import argmax
from nnunet_lobe.preprocessing.recipe import Recipe
from nnunet_lobe.training import sampling
from nnunet_lobe.training.activations import largest_activation
from nnunet_lobe.training.augmentation import CROP_FACTOR, StrongAugmentation
from nnunet_lobe.training.base import FissureAwareTrainer, as_numbers, overlap_counts
from nnunet_lobe.training.given_weights import check_given_weights, weights_being_given
from nnunet_lobe.training.muon import Muon
from nnunet_lobe.training.orientation import orientation_doubt
from nnunet_lobe.training.parent import start_from_parent
from nnunet_lobe.training.rehearsal import parent_network, rehearsal_loss
from nnunet_lobe.training.settings import BLOCK, FOR_PREDICTION, stored_settings
from nnunet_lobe.training.validation import validate

TERMS = ("ace", "dice", "fissure")


def _named(terms: Terms) -> dict[str, Tensor | None]:
    return {"loss" if key == "total" else key: value for key, value in vars(terms).items()}


class LobeTrainer(FissureAwareTrainer):
    attentive = True
    loss: LobeObjective
    panels = {  # noqa: RUF012 - read only
        "Cross entropy term": ("train_ace", "val_ace"),
        "Dice term": ("train_dice", "val_dice"),
        "Fissure term, before λ3": ("train_fissure", "val_fissure"),
        "Schedule": ("alpha", "lambda3"),
        "ΣZ/ΣG: generated over true fissure mass": ("fissure_mass_ratio",),
        "Largest activation; fp16 ends at 65,504": ("largest_activation",),
    }

    def fissure_loss(self) -> FissureLoss | None:
        """Called when training starts, so that validating a finished run needs no registration network."""
        return None

    def initialize(self) -> None:
        settings = self.settings
        self.num_epochs, self.enable_deep_supervision = settings.epochs, settings.deep_supervision
        self.initial_lr, self.weight_decay = settings.learning_rate, settings.weight_decay
        self.num_iterations_per_epoch, self.num_val_iterations_per_epoch = settings.epoch_length(
            len(self.do_split()[0]), self.configuration_manager.batch_size, self.fold
        )
        super().initialize()
        if given := weights_being_given():
            weights = self._bare_network().state_dict()
            self.warn(check_given_weights(given, self.plans_manager.plans, self.configuration_name, weights))

    def _bare_network(self) -> nn.Module:
        network = getattr(self.network, "module", self.network)
        return getattr(network, "_orig_mod", network)

    def recipe(self) -> dict[str, Any]:
        return self.settings.model_dump(
            mode="json", exclude={"checkpoint_minutes", "registration_epochs", *FOR_PREDICTION}
        ) | {"training_cases": sorted(map(str, self.do_split()[0]))}

    @staticmethod
    def build_network_architecture(
        plans_manager: Any,
        configuration_manager: Any,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> nn.Module:
        """Also all that nnUNetv2_predict calls of a trainer."""
        if plans_manager.plans.get(BLOCK, {}).get("origin") == "phantom":
            print("WARNING: this model is trained on phantoms. It is not for real scans.", file=sys.stderr)
        for warning in inherited_warnings(lineage_of(configuration_manager.configuration)):
            print(f"WARNING: {warning}", file=sys.stderr)
        if not torch.cuda.is_available():
            reuse_freed_memory()
        network = nnUNetTrainer.build_network_architecture(
            plans_manager, configuration_manager, num_input_channels, num_output_channels, enable_deep_supervision
        )
        return accelerate(network, precision=stored_settings(configuration_manager.configuration).precision)

    def configure_optimizers(self) -> tuple[Any, Any]:
        optimizer, _ = super().configure_optimizers()
        if self.settings.optimizer == "adam":
            optimizer = torch.optim.Adam(self.network.parameters(), self.initial_lr, weight_decay=self.weight_decay)
        elif self.settings.optimizer == "muon":
            optimizer = Muon(self.network.parameters(), self.initial_lr, self.weight_decay)
        exponent = 0.9 if self.settings.learning_rate_schedule == "poly" else 0
        return optimizer, PolyLRScheduler(optimizer, self.initial_lr, self.num_epochs, exponent)

    def _build_loss(self) -> LobeObjective:
        # nnU-Net's own loss knows the weight of each scale, with the tiny last one that DDP needs.
        weights = super()._build_loss().weight_factors if self.enable_deep_supervision else (1.0,)
        return LobeObjective(
            alpha_max=self.settings.alpha_max if self.attentive else 0,
            fissure_weight_max=self.settings.fissure_weight_max,
            kernel_size=self.kernel_size,
            differentiate_weight=self.settings.differentiate_weight,
            ignore_label=self.label_manager.ignore_label,
            lobe_channels=self.lobe_ids,
            scale_weights=[float(weight) for weight in weights],
            pool_batch=self._pool_batch if self.configuration_manager.batch_dice else None,
        )

    def _pool_batch(self, sums: Tensor) -> Tensor:
        return AllGatherGrad.apply(sums.sum(0)).sum(0) if self.is_ddp else sums.sum(0)

    def configure_rotation_dummyDA_mirroring_and_inital_patch_size(self) -> tuple[Any, ...]:
        """No mirroring: it keeps the labels, and so teaches that the left lung may be the right one."""
        rotation, flat, crop_size, _ = super().configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        self.inference_allowed_mirroring_axes = None
        # For thick slices nnU-Net turns patches by up to 180° in plane, which swaps the sides just as well.
        return tuple(np.clip(rotation, -np.pi / 6, np.pi / 6)), flat, crop_size, None

    def _augmentation(self) -> tuple[Any, Any]:
        """The training transform, and the size of the crop that it starts from."""
        patch_size, scales = self.configuration_manager.patch_size, self._get_deep_supervision_scales()
        if self.settings.augmentation == "nnunet":
            rotation, flat, crop_size, mirror_axes = self.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
            masked = self.configuration_manager.use_mask_for_norm
            return self.get_training_transforms(patch_size, rotation, scales, mirror_axes, flat, masked), crop_size
        if self.settings.augmentation == "strong":  # It runs in `train_step`.
            return self.get_validation_transforms(None), [2 * round(CROP_FACTOR * size / 2) for size in patch_size]
        hu_per_unit = self.plans_manager.foreground_intensity_properties_per_channel["0"]["std"]
        if self.settings.augmentation == "noise":
            steps, crop_size = sampling.noise_augmentation(hu_per_unit), patch_size
        else:
            steps = sampling.light_augmentation(patch_size, hu_per_unit)
            crop_size = [2 * round(sampling.LIGHT_CROP_FACTOR * size / 2) for size in patch_size]
        return ComposeTransforms([*steps, self.get_validation_transforms(scales)]), crop_size

    def get_dataloaders(self) -> tuple[Any, ...]:
        patch_size = self.configuration_manager.patch_size
        plain = self.get_validation_transforms(self._get_deep_supervision_scales())
        workers = sampling.worker_count(self.device)
        loaders = []
        for dataset, (transform, crop_size), share_of_workers in zip(
            self.get_tr_and_val_datasets(), [self._augmentation(), (plain, patch_size)], (1, 0.5), strict=True
        ):
            loader = sampling.LungPatchLoader(
                dataset,
                self.batch_size,
                crop_size,
                crop_size if self.settings.augmentation == "strong" else patch_size,
                self.label_manager,
                oversample_foreground_percent=self.oversample_foreground_percent,
                probabilistic_oversampling=self.probabilistic_oversampling,
                transforms=transform,
                lobe_ids=self.lobe_ids,
                whole_lung_share=self.settings.whole_lung_share,
            )
            count = math.ceil(share_of_workers * workers)
            loaders.append(sampling.batches(loader.generate_train_batch, workers=count, device=self.device))
        return tuple(loaders)

    def on_train_start(self) -> None:
        self.refuse_conflicts()  # before the minutes that pretraining may take
        if not self.was_initialized:
            self.initialize()
        reader, data = self.plans_manager.plans["image_reader_writer"], Path(self.preprocessed_dataset_folder)
        if doubt := orientation_doubt(reader, data, set().union(*self.do_split())):
            self.warn(doubt)
        if self.parent and not self._resumed:
            start_from_parent(self._bare_network(), data.parent, self.parent, self.dataset_json["labels"])
            self.print_to_log_file(f"Fine-tuning {self.parent['name']}")
        # A term without weight is not worth the minutes of pretraining.
        self.loss.fissure_loss = self.fissure_loss() if self.settings.fissure_weight_max else None
        super().on_train_start()

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.loss.train().schedule(self.current_epoch, self.num_epochs)
        self.logger.log("alpha", self.loss.alpha, self.current_epoch)
        self.logger.log("lambda3", self.loss.fissure_weight, self.current_epoch)

    def _autocast(self) -> torch.autocast:
        return torch.autocast("cuda", enabled=self.device.type == "cuda" and self.settings.precision == "auto")

    def _forward(self, batch: dict[str, Any]) -> tuple[Tensor, Tensor, Terms]:
        """The finest logits and target, and the loss."""
        targets = batch["target"] if isinstance(batch["target"], list) else [batch["target"]]
        targets = [target.to(self.device, non_blocking=True) for target in targets]
        with self._autocast():
            logits = self.network(batch["data"].to(self.device, non_blocking=True))
        logits = [logits] if isinstance(logits, Tensor) else logits
        return logits[0], targets[0], self.loss(logits, targets)

    def train_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        if self.settings.augmentation == "strong":
            crops = (batch[key].to(self.device, non_blocking=True) for key in ("data", "target"))
            batch = dict(zip(("data", "target"), self._strong_augmentation(*crops), strict=True))
        _, target, terms = self._forward(batch)
        if parent := self._rehearsed_parent:
            others, _ = self._strong_augmentation(batch["data"].to(self.device), target)
            with self._autocast():
                terms.total = terms.total + self.settings.rehearsal_weight * rehearsal_loss(
                    self.network, parent, others
                )
        return self.descend(_named(terms))

    @cached_property
    def _rehearsed_parent(self) -> nn.Module | None:
        if not (self.parent and self.settings.rehearsal_weight):
            return None
        prepared, labels = Path(self.preprocessed_dataset_folder).parent, self.dataset_json["labels"]
        parent = parent_network(self._strong_augmentation.recipe, prepared, self.parent, labels)
        return parent and accelerate(parent, precision=self.settings.precision).to(self.device)

    @cached_property
    def _strong_augmentation(self) -> StrongAugmentation:
        recipe = Recipe.from_plans(self.plans_manager.plans, self.configuration_name, self.dataset_json)
        scales = self._get_deep_supervision_scales() or [(1, 1, 1)]
        return StrongAugmentation(recipe, len(self.dataset_json["labels"]), scales)

    def on_train_epoch_end(self, train_outputs: list[dict[str, Any]]) -> None:
        super().on_train_epoch_end(train_outputs)
        for term in TERMS:
            self.logger.log(f"train_{term}", self.mean_over_ranks(train_outputs, term), self.current_epoch)

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        self.loss.eval()

    def validation_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        logits, target, terms = self._forward(batch)
        classes = logits.shape[1]  # The ignore label comes after the last class.
        predicted = one_hot(argmax(logits, 1)[:, None], classes) * (target < classes)
        return as_numbers(_named(terms)) | overlap_counts(predicted[:, 1:], one_hot(target, classes)[:, 1:])

    def on_validation_epoch_end(self, val_outputs: list[dict[str, Any]]) -> None:
        super().on_validation_epoch_end(val_outputs)
        for term in TERMS:
            self.logger.log(f"val_{term}", self.mean_over_ranks(val_outputs, term), self.current_epoch)
        generated, true = (self.mean_over_ranks(val_outputs, key) for key in ("generated_mass", "true_mass"))
        self.logger.log("fissure_mass_ratio", generated / true if true else math.nan, self.current_epoch)
        with self._autocast():
            peak = largest_activation(self._bare_network(), next(self.dataloader_val)["data"].to(self.device))
        self.logger.log("largest_activation", peak, self.current_epoch)
        latest = {key: self.logger.get_value(key, step=-1) for keys in self.panels.values() for key in keys}
        self.print_to_log_file(
            ", ".join(f"{key} {value:.4f}" for key, value in latest.items() if not math.isnan(value))
        )

    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        if self.parent and self.fold == "all" and self.dataloader_train is not None and not save_probabilities:
            self.print_to_log_file("Fold `all` has no unseen case to validate on. --val predicts its training cases.")
            return
        self.set_deep_supervision_enabled(False)
        with self.at_work():
            self.refuse_unfair_validation()
            dice = validate(self, save_probabilities=save_probabilities)
        if dice is not None:
            self.logger.log_summary("final_val/foreground_dice", dice)
            self.print_to_log_file("Mean Validation Dice: ", dice)
        self.set_deep_supervision_enabled(self.enable_deep_supervision)
