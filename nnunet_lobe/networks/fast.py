"""Run a stock network in the fastest layout and precision that the CPU has. On a GPU it runs as it does in nnU-Net."""

from functools import cache
from types import MethodType
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Precision = Literal["auto", "fp32"]


@cache
def cpu_has_bf16() -> bool:
    """Whether bf16 runs in hardware. oneDNN also emulates it on plain AVX-512, which is slower than fp32."""
    return torch.backends.mkldnn.is_available() and (
        torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    )


class ChannelsLastInstanceNorm(nn.InstanceNorm3d):
    """Instance norm through the kernels that keep the channels-last layout; PyTorch's own copies it twice."""

    def forward(self, features: Tensor) -> Tensor:
        if features.device.type != "cpu":
            return super().forward(features)
        # Batch norm over one sample is instance norm.
        samples = [
            F.batch_norm(sample, None, None, self.weight, self.bias, training=True, eps=self.eps)
            for sample in (features.split(1) if len(features) > 1 else [features])
        ]
        return torch.cat(samples) if len(samples) > 1 else samples[0]


def _forward_in_bf16(network: nn.Module, image: Tensor) -> Tensor | list[Tensor]:
    if image.device.type != "cpu":
        return type(network).forward(network, image)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        logits = type(network).forward(network, image)
    return logits.float() if isinstance(logits, Tensor) else [scale.float() for scale in logits]


def accelerate(network: nn.Module, *, precision: Precision = "auto") -> nn.Module:
    """Change `network` in place. Its parameters keep their names, shapes and fp32 values."""
    for module in network.modules():
        if type(module) is nn.InstanceNorm3d and not module.track_running_stats:
            module.__class__ = ChannelsLastInstanceNorm
    if precision == "auto" and cpu_has_bf16():
        network.forward = MethodType(_forward_in_bf16, network)
    return network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
