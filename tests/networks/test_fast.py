import copy

import pytest
import torch

from nnunet_lobe import LobeError
from nnunet_lobe.networks import accelerate, build_network

ARCHITECTURE = {
    "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
    "arch_kwargs": {
        "n_stages": 3,
        "features_per_stage": [8, 16, 32],
        "conv_op": "torch.nn.modules.conv.Conv3d",
        "kernel_sizes": 3,
        "strides": [[1, 1, 1], [2, 2, 2], [1, 2, 2]],
        "n_conv_per_stage": 2,
        "n_conv_per_stage_decoder": 2,
        "conv_bias": True,
        "norm_op": "torch.nn.modules.instancenorm.InstanceNorm3d",
        "norm_op_kwargs": {"affine": True},
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    },
    "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
}


def build(architecture=ARCHITECTURE):
    torch.manual_seed(0)
    return build_network(architecture, input_channels=1, output_channels=6, deep_supervision=False)


def outputs_and_gradients(network, image):
    logits = network(image)
    logits.log_softmax(1)[:, 1].mul(image[:, 0] > 0).mean().backward()
    gradients = [p.grad.flatten() for p in network.parameters() if p.grad is not None and p.ndim > 1]
    return logits.detach(), torch.cat(gradients)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("auto", 0.05)])
@pytest.mark.parametrize("batch", [1, 2])
def test_the_fast_network_is_the_stock_network(precision, tolerance, batch):
    stock = build()
    fast = accelerate(copy.deepcopy(stock), precision=precision)
    image = torch.randn(batch, 1, 16, 24, 32) * torch.arange(1, batch + 1).view(-1, 1, 1, 1, 1)
    for ours, theirs in zip(outputs_and_gradients(fast, image), outputs_and_gradients(stock, image), strict=True):
        assert ours.dtype == torch.float32
        assert (ours - theirs).norm() < tolerance * theirs.norm()
    expected = fast(image)
    with torch.inference_mode():
        torch.testing.assert_close(fast(image), expected)
    torch.testing.assert_close(fast.state_dict(), stock.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("device", "precision"), [("cpu", "auto"), ("cpu", "fp32"), ("cuda", "auto")])
def test_every_norm_keeps_the_channels_last(device, precision):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    network, layouts = accelerate(build(), precision=precision).to(device), []
    for module in network.modules():
        if isinstance(module, torch.nn.InstanceNorm3d):
            module.register_forward_hook(lambda _, __, output: layouts.append(output.stride(1)))
    # In fp32, PyTorch convolves a sample of under 20,480 rows without oneDNN, in the plain layout.
    network(torch.randn(2, 1, 160, 144, 8, device=device))
    assert set(layouts) == {1}


@pytest.mark.parametrize("name", ["os.system", "torch.nn.functional.relu", "torch.nn.Missing"])
def test_plans_cannot_name_other_code(name):
    with pytest.raises(LobeError, match=name):
        build({**ARCHITECTURE, "network_class_name": name})
