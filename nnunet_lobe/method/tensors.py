"""Conversions and checks that the losses share."""

import torch
from torch import Tensor


def full_precision(tensor: Tensor) -> Tensor:
    """At least fp32, since a half-precision sum of 70,000 ones is infinite; contiguous, so that channels are slabs."""
    dtype = torch.promote_types(tensor.dtype, torch.float32)
    return tensor.to(dtype, memory_format=torch.contiguous_format).contiguous()


def one_hot(target: Tensor, classes: int) -> Tensor:
    """(B, 1, Z, Y, X) -> (B, classes, Z, Y, X) in fp32. Any other value, such as the ignore label, has no channel."""
    values = torch.arange(classes, device=target.device, dtype=target.dtype).view(1, -1, 1, 1, 1)
    return torch.eq(target, values, out=target.new_empty((len(target), classes, *target.shape[2:]), dtype=torch.float))


def check_shapes(logits: Tensor, target: Tensor) -> None:
    if logits.ndim != 5 or target.shape != (len(logits), 1, *logits.shape[2:]):
        raise ValueError(
            f"Expected logits (B, C, Z, Y, X) and target (B, 1, Z, Y, X), not {tuple(logits.shape)} "
            f"and {tuple(target.shape)}."
        )
