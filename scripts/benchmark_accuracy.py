"""Check that `Segmenter` gives the mask that nnU-Net's predictor gives with the same weights.

python scripts/benchmark_accuracy.py MODEL CT.nii.gz LOBES.nii.gz
"""

import sys
import tempfile
from pathlib import Path

from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from timing import header, row

from nnunet_lobe import Segmenter
from nnunet_lobe.analysis.evaluate import evaluate
from nnunet_lobe.analysis.metrics import DICE
from nnunet_lobe.inference.export import export_model
from nnunet_lobe.networks.devices import choose_device
from nnunet_lobe.scans.write import write_image
from nnunet_lobe.workflows.experiment import AS_NNUNET_PREDICTS


def masks(work: Path, model: str, scan: str, truth: str) -> None:
    """The exported results folder names a stock trainer, so nnU-Net runs it in fp32 with its own network."""
    folds = export_model(model, work / "plain", format="nnunet").folds
    predictor = nnUNetPredictor(device=choose_device("auto"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(work / "plain"), folds)
    predictor.predict_from_files_sequential([[scan]], [str(work / "stock")])
    stock = work / "stock.nii.gz"
    header("mask", "mean Dice against stock's mask", "mean Dice against the reference")
    row("stock nnU-Net", "", f"{evaluate(stock, truth).mean(DICE):.4f}")
    for name, options in {"same tiles": AS_NNUNET_PREDICTS | {"refine": False}, "defaults": {}}.items():
        write_image(Segmenter(model, **options).segment(scan).lobes, work / "ours.nii.gz")
        row(f"Segmenter, {name}", *(f"{evaluate(work / 'ours.nii.gz', to).mean(DICE):.4f}" for to in (stock, truth)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        masks(Path(scratch), *sys.argv[1:])
