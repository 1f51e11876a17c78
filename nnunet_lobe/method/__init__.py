"""The paper as plain PyTorch. Imports nothing from nnU-Net.

Logits and probabilities are (B, C, Z, Y, X) with channel 0 for background; targets are (B, 1, Z, Y, X) class indices.
"""

from nnunet_lobe.method.ace import attentive_cross_entropy
from nnunet_lobe.method.dice import dice_loss
from nnunet_lobe.method.fgm import fissure_truth, generate_fissures, pooling_size
from nnunet_lobe.method.objective import LobeObjective, Terms, fissure_dice_loss, ramp
from nnunet_lobe.method.registration_loss import RegistrationLoss
from nnunet_lobe.method.voxelmorph import FissureRegistration, cell_size, warp

__all__ = [
    "FissureRegistration",
    "LobeObjective",
    "RegistrationLoss",
    "Terms",
    "attentive_cross_entropy",
    "cell_size",
    "dice_loss",
    "fissure_dice_loss",
    "fissure_truth",
    "generate_fissures",
    "pooling_size",
    "ramp",
    "warp",
]
