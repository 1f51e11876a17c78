"""Attentive cross entropy (section 2.1)."""

from torch import Tensor

from nnunet_lobe.method.tensors import check_shapes, full_precision


def attentive_cross_entropy(
    logits: Tensor, target: Tensor, alpha: float, *, ignore_label: int | None = None, differentiate_weight: bool = False
) -> Tensor:
    """Cross entropy that discounts voxels the network already gets right (eq. 1 and 3), as a mean over voxels.

    With `differentiate_weight` and α = 1 this is focal loss with γ = 1.
    """
    check_shapes(logits, target)
    if not 0 <= alpha <= 1:
        raise ValueError(f"alpha must be between 0 and 1, not {alpha}.")
    counted = None if ignore_label is None else target != ignore_label
    classes = target.long() if counted is None else target.long() * counted
    log_y = full_precision(logits).log_softmax(dim=1).gather(1, classes)
    weight = 1 - alpha * (log_y if differentiate_weight else log_y.detach()).exp()
    loss = -weight * log_y
    return loss.mean() if counted is None else (loss * counted).sum() / counted.sum().clamp(min=1)
