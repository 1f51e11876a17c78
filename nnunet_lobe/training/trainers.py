"""The trainers that `nnUNetv2_train -tr` takes. Their names are stored in checkpoints and must not change."""

from nnunet_lobe.method import RegistrationLoss, fissure_dice_loss
from nnunet_lobe.method.objective import FissureLoss
from nnunet_lobe.training.lobe_trainer import LobeTrainer
from nnunet_lobe.training.pretrained import registration_network
from nnunet_lobe.training.registration_trainer import nnUNetTrainerFissureRegistration

__all__ = [
    "nnUNetTrainerFissureRegistration",
    "nnUNetTrainerLobeACE",
    "nnUNetTrainerLobeBaseline",
    "nnUNetTrainerLobeFGM",
    "nnUNetTrainerLobeFissureDice",
]


class nnUNetTrainerLobeBaseline(LobeTrainer):
    """Cross entropy + Dice: "Baseline" in the paper's Table 2."""

    attentive = False


class nnUNetTrainerLobeACE(LobeTrainer):
    """Attentive cross entropy + Dice: "w/ACE"."""


class nnUNetTrainerLobeFissureDice(LobeTrainer):
    """Attentive cross entropy + Dice + Dice of the generated fissures: "w/ACE&Dice"."""

    def fissure_loss(self) -> FissureLoss:
        return fissure_dice_loss


class nnUNetTrainerLobeFGM(LobeTrainer):
    """Attentive cross entropy + Dice + registration loss: "w/ACE&Reg", the paper's whole method."""

    def fissure_loss(self) -> FissureLoss:
        return RegistrationLoss(registration_network(self))
