"""Is a pretrained registration network fit to serve as a loss?"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_lobe.method.pretraining import PairMaker, register
from nnunet_lobe.method.registration_loss import RegistrationLoss
from nnunet_lobe.method.voxelmorph import RANGE_CELLS

DISPLACEMENTS_CELLS = tuple(RANGE_CELLS * share for share in (0, 0.25, 0.5, 0.75, 1))
MIN_MISMATCH_REMOVED = 0.5


@dataclass(frozen=True)
class RegistrationCheck:
    """The mean loss when one fissure is displaced by each of DISPLACEMENTS_CELLS or erased, the others being right."""

    displaced_losses: tuple[float, ...]
    erased_loss: float
    mismatch_removed: float  # the share of the squared difference between displaced and true that the field removes

    @property
    def failures(self) -> list[str]:
        tests = {
            "the loss does not rise with displacement": all(a < b for a, b in pairwise(self.displaced_losses)),
            "erasing a fissure is cheaper than misplacing it": self.erased_loss >= max(self.displaced_losses),
            # Even random weights respond more to a larger difference, so the field must also be shown to register.
            "the field does not align the fissures": self.mismatch_removed >= MIN_MISMATCH_REMOVED,
        }
        return [failure for failure, passed in tests.items() if not passed]


@torch.no_grad()
def check_registration(maker: PairMaker, label_batches: Iterable[Tensor]) -> RegistrationCheck:
    """Displace the largest fissure of each patch in a seeded random direction. Freezes the network."""
    loss = RegistrationLoss(maker.network)
    generator = torch.Generator().manual_seed(0)
    rows = []
    for labels in label_batches:
        direction = F.normalize(torch.randn(len(labels), 3, 1, 1, 1, generator=generator)).to(labels.device)
        truth = maker.displaced(labels, 0 * direction)
        mass = truth.sum((2, 3, 4), keepdim=True)
        chosen = mass == mass.amax(dim=1, keepdim=True)
        cases = [torch.where(chosen, maker.displaced(labels, d * direction), truth) for d in DISPLACEMENTS_CELLS]
        losses = [loss.of_cells(case, truth) for case in [*cases, truth * ~chosen]]
        moving, fixed = torch.cat(cases[1:]), torch.cat([truth] * len(cases[1:]))
        aligned = register(moving, maker.network.register_cells(moving, fixed))
        rows.append(torch.stack([*losses, (moving - fixed).square().sum(), (aligned - fixed).square().sum()]))
    *displaced, erased, before, after = torch.stack(rows).mean(dim=0).tolist()
    return RegistrationCheck(tuple(displaced), erased, 1 - after / before if before else 0.0)
