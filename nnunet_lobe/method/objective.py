"""The learning objective (section 2.4)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nnunet_lobe.method.ace import attentive_cross_entropy
from nnunet_lobe.method.dice import dice_loss
from nnunet_lobe.method.dilation import dilate
from nnunet_lobe.method.fgm import LOBE_CHANNELS, fissure_truth, generate_fissures
from nnunet_lobe.method.tensors import full_precision, one_hot

FissureLoss = Callable[[Tensor, Tensor], Tensor]


def ramp(epoch: int, epochs: int) -> float:
    """0 in the first epoch and 1 in the last: the schedule of α and λ3."""
    return min(1.0, epoch / (epochs - 1)) if epochs > 1 else 1.0


def fissure_dice_loss(fissures: Tensor, truth: Tensor) -> Tensor:
    """The registration loss's rival in the paper's Table 2."""
    return dice_loss(fissures, truth, squared=True, pool_batch=lambda sums: sums.sum(0))


@dataclass
class Terms:
    """The loss, and its parts before weighting. The fissure parts are None when they were not computed."""

    total: Tensor
    ace: Tensor
    dice: Tensor
    fissure: Tensor | None = None
    generated_mass: Tensor | None = None  # ΣZ
    true_mass: Tensor | None = None  # ΣG


class LobeObjective(nn.Module):
    """L = L_ace + L_dc + λ3 · L_fissure (eq. 9). Call `schedule` at the start of each epoch.

    With deep supervision, pass lists, finest first, and give `scale_weights`: ACE and Dice apply at every scale,
    the fissure loss at the finest. After `.eval()` the fissure terms are reported even when their weight is 0.
    """

    def __init__(
        self,
        fissure_loss: FissureLoss | None = None,
        *,
        alpha_max: float = 1.0,
        fissure_weight_max: float = 1.0,
        kernel_size: int | Sequence[int] = 3,
        differentiate_weight: bool = False,
        ignore_label: int | None = None,
        lobe_channels: Sequence[int] = LOBE_CHANNELS,
        scale_weights: Sequence[float] = (1.0,),
        pool_batch: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.fissure_loss = fissure_loss
        self.alpha_max, self.fissure_weight_max = alpha_max, fissure_weight_max
        self.kernel_size, self.lobe_channels = kernel_size, lobe_channels
        self.differentiate_weight, self.ignore_label = differentiate_weight, ignore_label
        self.scale_weights, self.pool_batch = scale_weights, pool_batch
        self.alpha = self.fissure_weight = 0.0

    def schedule(self, epoch: int, epochs: int) -> None:
        self.alpha = self.alpha_max * ramp(epoch, epochs)
        self.fissure_weight = 0.0 if self.fissure_loss is None else self.fissure_weight_max * ramp(epoch, epochs)

    def forward(self, logits: Tensor | Sequence[Tensor], target: Tensor | Sequence[Tensor]) -> Terms:
        all_logits = [logits] if isinstance(logits, Tensor) else logits
        targets = [target] if isinstance(target, Tensor) else target
        scales = [
            (weight, *self._lobe_terms(full_precision(scale_logits), scale_target))
            for weight, scale_logits, scale_target in zip(self.scale_weights, all_logits, targets, strict=True)
            if weight > 0
        ]
        ace = torch.stack([weight * term for weight, term, _, _ in scales]).sum()
        dice = torch.stack([weight * term for weight, _, term, _ in scales]).sum()
        terms = Terms(ace + dice, ace, dice)
        if self.fissure_weight > 0 or not self.training:
            z, g = self.fissures(scales[0][3], targets[0])
            terms.generated_mass, terms.true_mass = z.detach()[:, 1:].sum(), g[:, 1:].sum()
            if self.fissure_loss is not None:
                terms.fissure = self.fissure_loss(z, g)
                terms.total = terms.total + self.fissure_weight * terms.fissure
        return terms

    def _lobe_terms(self, logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        ace = attentive_cross_entropy(
            logits, target, self.alpha, ignore_label=self.ignore_label, differentiate_weight=self.differentiate_weight
        )
        y = logits.softmax(dim=1)
        if self.ignore_label is not None:
            y = y * (target != self.ignore_label)
        return ace, dice_loss(y, one_hot(target, y.shape[1]), pool_batch=self.pool_batch), y

    def fissures(self, y: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Z from the probabilities, and G from the target."""
        z = generate_fissures(y, self.kernel_size, lobe_channels=self.lobe_channels)
        g = fissure_truth(target, self.kernel_size, lobe_channels=self.lobe_channels)
        if self.ignore_label is not None:
            # Within the pooling radius of an ignored voxel the truth is unknown, so the two maps are made to agree.
            z = torch.where(dilate((target == self.ignore_label).float(), self.kernel_size) > 0, g, z)
        return z, g
