"""mp(·) of eq. 4: max pooling with stride 1, which is grey-scale dilation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def _shifted(tensor: Tensor, axis: int, side: int) -> Tensor:
    """A view without the first slice (side 1) or the last (side 0) along `axis`."""
    return tensor.narrow(axis, side, tensor.shape[axis] - 1)


class _MaximumOfThree(torch.autograd.Function):
    """The maximum of each voxel and its two neighbours along one axis. One of them gets the gradient."""

    @staticmethod
    def forward(context: Any, values: Tensor, axis: int) -> Tensor:
        maxima = values.clone()
        for side in (0, 1):
            here = _shifted(maxima, axis, side)
            torch.maximum(here, _shifted(values, axis, 1 - side), out=here)
        context.axis = axis
        context.save_for_backward(values, maxima)
        return maxima

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (values, maxima), axis = context.saved_tensors, context.axis
        result = torch.eq(values, maxima, out=torch.empty_like(values)).mul_(gradient)
        unclaimed = gradient - result
        # The previous neighbour claims where it is the maximum, and the next one gets what is left.
        claimed = torch.empty_like(_shifted(values, axis, 0))
        torch.eq(_shifted(values, axis, 0), _shifted(maxima, axis, 1), out=claimed).mul_(_shifted(unclaimed, axis, 1))
        _shifted(result, axis, 0).add_(claimed)
        _shifted(unclaimed, axis, 1).sub_(claimed)
        _shifted(result, axis, 1).add_(_shifted(unclaimed, axis, 0))
        return result, None


def dilate(values: Tensor, kernel_size: int | Sequence[int]) -> Tensor:
    """The maximum over a box of odd size around each voxel of (B, C, Z, Y, X)."""
    sizes = [kernel_size] * 3 if isinstance(kernel_size, int) else list(kernel_size)
    if len(sizes) != 3 or any(size < 1 or size % 2 == 0 for size in sizes):
        raise ValueError(f"kernel_size must be one or three odd positive integers, not {kernel_size}.")
    if values.device.type != "cpu":
        return F.max_pool3d(values, sizes, stride=1, padding=[size // 2 for size in sizes])
    # PyTorch's CPU kernel visits the box voxel by voxel; whole-array steps along each axis are several times faster.
    for axis, size in enumerate(sizes, start=2):
        for _ in range(size // 2):
            values = _MaximumOfThree.apply(values, axis)
    return values
