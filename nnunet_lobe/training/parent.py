"""The model that a fine-tuning starts from: what the plans take of it, and its weights beside the plans."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from nnunet_lobe.anatomy import lobe_ids
from nnunet_lobe.errors import Code, LobeError
from nnunet_lobe.files import write_bytes
from nnunet_lobe.networks import distinct_tensors
from nnunet_lobe.networks.lineage import PARENT_KEY, Lineage
from nnunet_lobe.preprocessing.recipe import Json
from nnunet_lobe.training.settings import BLOCK, FOR_PREDICTION, Settings, tuning_settings
from nnunet_lobe.training.stamps import digest

OUTPUT_LAYERS = ".seg_layers."
INTENSITIES = "foreground_intensity_properties_per_channel"
# With the spacing and the intensities, these decide what the network is shown.
PREPARATION = ("normalization_schemes", "resampling_fn_data", "resampling_fn_data_kwargs")
_NETWORK = ("patch_size", "architecture", "resampling_fn_probabilities", "resampling_fn_probabilities_kwargs")


@dataclass(frozen=True)
class Parent:
    lineage: Lineage
    plans: Json
    configuration: Json
    weights: Mapping[str, Tensor]  # each tensor once

    def settings(self, cases: int, assignments: Sequence[str]) -> Settings:
        backward = np.argsort(self.plans["transpose_forward"])
        own = self.configuration.get(BLOCK, {})
        kept = "base_features", "max_features", "hu_window", *FOR_PREDICTION
        inherited = {key: own[key] for key in kept if key in own}
        residual = self.configuration["architecture"]["network_class_name"].endswith(".ResidualEncoderUNet")
        inherited["network"] = "resenc" if residual else "plain"
        for setting, key in (("spacing_mm", "spacing"), ("patch_size", "patch_size")):
            inherited[setting] = np.array(self.configuration[key])[backward].tolist()
        return tuning_settings(inherited, cases, assignments)

    def bequeath(self, plans: Json, configuration: Json) -> None:
        plans[INTENSITIES] = deepcopy(self.plans[INTENSITIES])
        configuration.update({key: deepcopy(self.configuration[key]) for key in (*PREPARATION, *_NETWORK)})
        configuration[PARENT_KEY] = self.lineage

    def weights_for(self, labels: Mapping[str, Any]) -> dict[str, Tensor]:
        """With the output layers in the order of another dataset's labels."""
        own = self.lineage["dataset"]["labels"]
        channels = {value: own.get(name) for name, value in labels.items() if name != "ignore"}
        channels |= {0: 0, **dict(zip(lobe_ids(dict(labels)), lobe_ids(own), strict=True))}
        if unknown := [name for name, value in labels.items() if channels.get(value, 0) is None]:
            raise LobeError(
                f"The dataset has the label {', '.join(unknown)}, which the model {self.lineage['name']} lacks. "
                "Convert it with `nnunet-lobe convert`, which keeps only the lobes.",
                Code.BAD_DATASET,
            )
        order = [channels[value] for value in sorted(channels)]
        return {name: value[order] if OUTPUT_LAYERS in name else value for name, value in self.weights.items()}


def weights_path(prepared: Path, lineage: Lineage, labels: Mapping[str, Any]) -> Path:
    """Named after its content, so that planning again cannot change it under a training."""
    return prepared / f"parent_{digest([lineage['fingerprint'], labels])[:8]}.safetensors"


def save_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    write_bytes(path, save({name: tensor.contiguous() for name, tensor in weights.items()}))


def start_from_parent(network: nn.Module, prepared: Path, lineage: Lineage, labels: Mapping[str, Any]) -> None:
    """`network` is out of the wrappers of DDP and torch.compile."""
    path, remedy = weights_path(prepared, lineage, labels), "Run `nnunet-lobe plan --from-model` again."
    try:
        weights = load_file(path)
    except (OSError, SafetensorError) as error:
        raise LobeError(
            f"{path}, the copy of the model {lineage['name']}, is missing or damaged. {remedy}", Code.STALE
        ) from error
    needed = distinct_tensors(network)
    if {name: value.shape for name, value in weights.items()} != {name: value.shape for name, value in needed.items()}:
        raise LobeError(f"The network in the plans is no longer that of {lineage['name']}. {remedy}", Code.STALE)
    network.load_state_dict(weights, strict=False)  # The others are second names of these.
