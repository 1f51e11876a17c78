"""A distance-map rival of the registration loss."""

import torch
from torch import Tensor

from nnunet_lobe.method.dice import SMOOTHING
from nnunet_lobe.method.dilation import dilate

RANGE_VOXELS = 4


def fissure_distance_loss(fissures: Tensor, truth: Tensor) -> Tensor:
    """The mean distance from each generated fissure to the true one and back, in units of the range."""
    z, g = fissures[:, 1:], truth[:, 1:]
    space = (0, 2, 3, 4)
    costs = []
    for source, target in ((z, g), (g, z)):
        distance = 1 - target
        for _ in range(RANGE_VOXELS - 1):
            target = dilate(target, 3)
            distance = distance + 1 - target
        costs.append((source * distance).sum(space) / RANGE_VOXELS)
    return torch.mean((costs[0] + costs[1]) / ((z + g).sum(space) + SMOOTHING))
