"""The registration loss (section 2.3)."""

import torch
from torch import Tensor, nn

from nnunet_lobe.method.tensors import full_precision
from nnunet_lobe.method.voxelmorph import RANGE_CELLS, FissureRegistration


class RegistrationLoss(nn.Module):
    """The mean absolute value of φ(Z, G) − φ(G, G) (eq. 7 and 8). It freezes the network φ.

    Its unit is the range that φ is trained for. That makes its gradient of the order of the Dice term's at any
    spacing; in voxels it would be many times larger than both other terms.
    """

    def __init__(self, network: FissureRegistration) -> None:
        super().__init__()
        self.network = network.requires_grad_(False)

    def forward(self, fissures: Tensor, truth: Tensor) -> Tensor:
        z, g = (self.network.to_cells(full_precision(side)) for side in (fissures, truth.detach()))
        return self.of_cells(z, g)

    def of_cells(self, z: Tensor, g: Tensor) -> Tensor:
        # The loss is a small difference of two fields, which half precision would round away.
        with torch.autocast(z.device.type, enabled=False):
            error = self.network.register_cells(g, g)  # eq. 8
            return (self.network.register_cells(z, g) - error).abs().mean() / RANGE_CELLS  # eq. 7
