"""Predict a set of scans into the flat folder of masks that `compare` reads."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnunet_lobe.inference import Segmenter
from nnunet_lobe.parallel import map_parallel
from nnunet_lobe.scans.write import write_image


def predict_missing(model: Path, scans: Mapping[str, Path], out: Path, **options: Any) -> None:
    """`options` are Segmenter's."""
    missing = [case for case in scans if not (out / f"{case}.nii.gz").exists()]
    if not missing:
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # The report says when the model knows only phantoms.
        segmenter = Segmenter(model, **options)

    def predict(case: str) -> None:
        write_image(segmenter.segment(scans[case]).lobes, out / f"{case}.nii.gz")

    map_parallel(predict, missing, "Predicting", workers=2)
