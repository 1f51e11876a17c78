"""How near a network's activations come to the end of fp16's range."""

import torch
from torch import Tensor, nn


@torch.no_grad()
def largest_activation(network: nn.Module, patches: Tensor) -> float:
    """Of any convolution. The norms after them hide from the loss that these grow, until they overflow."""
    peaks: list[Tensor] = []
    hooks = [
        module.register_forward_hook(lambda _module, _inputs, output: peaks.append(output.abs().amax().float()))
        for module in network.modules()
        if isinstance(module, nn.Conv3d | nn.ConvTranspose3d)
    ]
    try:
        network(patches)
    finally:
        for hook in hooks:
            hook.remove()
    return float(torch.stack(peaks).max())
