"""Soft Dice loss."""

from collections.abc import Callable

import torch
from torch import Tensor

SMOOTHING = 1e-5


def dice_loss(
    prediction: Tensor,
    truth: Tensor,
    *,
    squared: bool = False,
    pool_batch: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """One minus the mean soft Dice of the foreground channels of two fp32 probability maps.

    `squared` gives V-Net's denominator, with which a soft truth can still be matched exactly.
    `pool_batch` adds the (B, ...) sums over the batch before dividing, which is nnU-Net's batch Dice.
    """
    space = (2, 3, 4)
    overlap = (prediction * truth).sum(space)
    size = sum((side.square() if squared else side).sum(space) for side in (prediction, truth))
    sums = torch.stack([overlap, torch.as_tensor(size)], dim=-1)[:, 1:]
    if pool_batch is not None:
        sums = pool_batch(sums)
    return 1 - ((2 * sums[..., 0] + SMOOTHING) / (sums[..., 1] + SMOOTHING)).mean()
