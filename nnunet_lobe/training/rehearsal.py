"""Keep a fine-tuning from spreading one patient's correction to all others.

On patches that augmentation has made into other chests, the network should still answer as its parent does.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_lobe.networks import build_network
from nnunet_lobe.networks.lineage import Lineage
from nnunet_lobe.preprocessing.recipe import Recipe
from nnunet_lobe.training.parent import start_from_parent


def parent_network(recipe: Recipe, prepared: Path, lineage: Lineage, labels: Mapping[str, Any]) -> nn.Module | None:
    """None if its normalisation hides the HU, which the augmentation needs."""
    if recipe.normalization != "CTNormalization":
        return None
    parent = build_network(
        recipe.architecture, input_channels=1, output_channels=recipe.channels, deep_supervision=False
    )
    start_from_parent(parent, prepared, lineage, labels)
    return parent.eval()


def rehearsal_loss(network: nn.Module, parent: nn.Module, others: Tensor) -> Tensor:
    """The Kullback-Leibler divergence from the parent, per voxel."""
    with torch.no_grad():
        expected = parent(others).float().log_softmax(dim=1)
    logits = network(others)
    found = (logits if isinstance(logits, Tensor) else logits[0]).float().log_softmax(dim=1)
    return F.kl_div(found, expected, reduction="none", log_target=True).sum(dim=1).mean()
