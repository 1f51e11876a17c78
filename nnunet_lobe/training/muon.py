"""Muon (Jordan et al. 2024): momentum, made orthogonal, so that faint features are learnt as fast as strong ones."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from nnunet_lobe.networks.fast import cpu_has_bf16

MOMENTUM = 0.9
# Five rounds of this odd polynomial take every singular value between 0.003 and 1 to about 1.
POLYNOMIAL, ROUNDS = (3.4445, -4.7750, 2.0315), 5
# The root mean square of a step over the learning rate. It is about Adam's, so that one rate serves both.
STEP_SIZE = 0.2
# Steps of a fixed size make kernels grow without end. The norms after them hide that, until fp16 overflows.
MAX_KERNEL_RMS = 0.3


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = POLYNOMIAL
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    if torch.cuda.is_bf16_supported(including_emulation=False) if matrix.is_cuda else cpu_has_bf16():
        matrix = matrix.bfloat16()
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def _is_kernel(parameter: Tensor) -> bool:
    return math.prod(parameter.shape[2:]) > 1


class Muon(torch.optim.AdamW):
    """Muon for convolution kernels, which PyTorch's does not take, and AdamW for biases, norms and output layers."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float) -> None:
        """`weight_decay` is the share of a weight lost per step at the first learning rate, as in nnU-Net's SGD."""
        super().__init__(parameters, learning_rate, betas=(MOMENTUM, 0.99), weight_decay=weight_decay / learning_rate)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        for kernel in filter(_is_kernel, group["params"]):
            if kernel.grad is None:
                continue
            state = self.state[kernel]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))  # AdamW loads no state without it
            state["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
            direction = orthogonalised(kernel.grad.lerp(state["momentum"], MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(direction.reshape(kernel.shape), alpha=group["lr"] * STEP_SIZE * max(direction.shape) ** 0.5)
            kernel.mul_((MAX_KERNEL_RMS * kernel.numel() ** 0.5 / kernel.norm()).clamp(max=1))
            kernel.grad = None  # which hides it from AdamW
        return super().step(closure)
