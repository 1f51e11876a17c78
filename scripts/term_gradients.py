"""How hard each loss term pulls on a trained network, and in which direction.

python scripts/term_gradients.py EXPERIMENT     (a folder in which the arms ace and fgm have finished seed 0, fold 0)
"""

import contextlib
import io
import sys
from pathlib import Path

import numpy as np
import torch
from timing import header, row

from nnunet_lobe.files import read_json
from nnunet_lobe.method import fissure_dice_loss
from nnunet_lobe.networks.checkpoint import read_checkpoint
from nnunet_lobe.training.run import make_trainer
from nnunet_lobe.workspace import using_folders

PATCHES = 24


def main(experiment: Path) -> None:
    results = experiment / "results" / "seed_0"
    with using_folders(nnUNet_results=results), contextlib.redirect_stdout(io.StringIO()):
        plans = read_json(experiment / "experiment.json")["plans"]
        trainer = make_trainer("nnUNetTrainerLobeFGM", plans, 0, torch.device("cpu"))
        trainer.initialize()
        trainer.loss.fissure_loss = trainer.fissure_loss()
        patches = trainer.get_dataloaders()[0]
    [path] = results.glob("*/nnUNetTrainerLobeACE__*/fold_0/checkpoint_final.pth")
    trainer.network.load_state_dict(read_checkpoint(path)["network_weights"])
    trainer.loss.schedule(1, 3)
    weights = list(trainer.network.parameters())

    def gradient(loss: torch.Tensor) -> torch.Tensor:
        parts = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    found: dict[str, list[tuple[float, float]]] = {}
    for _ in range(PATCHES):
        logits, target, terms = trainer._forward(next(patches))
        fissure_dice = fissure_dice_loss(*trainer.loss.fissures(logits.softmax(1), target))
        losses = {"ACE": terms.ace, "Dice": terms.dice, "fissure Dice": fissure_dice, "registration": terms.fissure}
        gradients = {name: gradient(loss) for name, loss in losses.items()}
        lobes = gradients["ACE"] + gradients["Dice"]
        for name, one in gradients.items():
            size, cosine = one.norm() / lobes.norm(), torch.cosine_similarity(one, lobes, dim=0)
            found.setdefault(name, []).append((size.item(), cosine.item()))
    header("term", "size of its gradient, over that of ACE + Dice", "cosine with it")
    for name, values in found.items():
        row(name, *(f"{median:.2f}" for median in np.median(values, axis=0)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
