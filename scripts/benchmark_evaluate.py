"""Time `nnunet-lobe evaluate` against MONAI on one pair of lobe maps, and check that both give the same scores.

    python scripts/benchmark_evaluate.py REFERENCE [PREDICTION] [--numbering cip] [--repeats 3]

Without a prediction, three are made from the reference: a close one, a distant one and a speckled one.
MONAI is timed on its three metric calls alone (Dice, HD95, surface Dice), with the one-hot tensors ready in memory.
Ours is timed on arrays in memory and as a whole command; both also score the fissures, which MONAI does not.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch
from monai.metrics import compute_dice, compute_hausdorff_distance, compute_surface_dice

from nnunet_lobe.analysis.metrics import DEFAULT_TOLERANCE_MM, DICE, HD95, ROUNDING_MM, SURFACE_DICE, score_case
from nnunet_lobe.anatomy import Lobe, parse_numbering
from nnunet_lobe.parallel import usable_cores
from nnunet_lobe.scans.geometry import image_like, match_grid, spacing_zyx
from nnunet_lobe.scans.labels import read_lobes


def made_predictions(reference: sitk.Image) -> Iterator[tuple[str, np.ndarray]]:
    rng = np.random.default_rng(0)
    true = sitk.GetArrayFromImage(reference)
    field = sitk.GetImageFromArray(rng.normal(0, 5, (7, 7, 7, 3)), isVector=True)
    field.SetOrigin(reference.GetOrigin())
    field.SetDirection(reference.GetDirection())
    field.SetSpacing((np.multiply(reference.GetSize(), reference.GetSpacing()) / 6).tolist())
    warp = sitk.DisplacementFieldTransform(field)
    warped = sitk.GetArrayFromImage(sitk.Resample(reference, warp, sitk.sitkNearestNeighbor))
    close = np.roll(np.where((warped > 0) & (true > 0), warped, true), 1, axis=2)
    yield "close: outline 1 voxel off, fissures warped", close
    yield (
        "distant: 25 mm off along each axis",
        np.roll(true, [round(25 / mm) for mm in spacing_zyx(reference)], (0, 1, 2)),
    )
    speckled = close.copy()
    noisy = (rng.random(true.shape, dtype=np.float32) < 0.03) & (true > 0)
    speckled[noisy] = rng.integers(0, len(Lobe) + 1, noisy.sum())
    yield "speckled: 3% of the lung at random", speckled


def monai_scores(predicted: torch.Tensor, true: torch.Tensor, spacing_mm: tuple[float, ...]) -> np.ndarray:
    tolerances = [DEFAULT_TOLERANCE_MM + ROUNDING_MM] * len(Lobe)
    scores = (
        compute_dice(predicted, true, include_background=True),
        compute_hausdorff_distance(predicted, true, include_background=True, percentile=95, spacing=spacing_mm),
        compute_surface_dice(predicted, true, tolerances, include_background=True, spacing=spacing_mm),
    )
    return torch.cat(scores).numpy()


def fastest(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def measure(name: str, prediction: np.ndarray, reference: sitk.Image, repeats: int) -> None:
    maps, spacing_mm = (prediction, sitk.GetArrayFromImage(reference)), spacing_zyx(reference)
    one_hot = [torch.from_numpy(np.stack([lobes == lobe.value for lobe in Lobe])[None]) for lobes in maps]
    monai_s, expected = fastest(partial(monai_scores, *one_hot, spacing_mm), repeats)
    with ThreadPoolExecutor(usable_cores()) as pool:
        ours_s, scores = fastest(partial(score_case, *maps, spacing_mm=spacing_mm, mapper=pool.map), repeats)
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, f"{side}.nii.gz")) for side in ("prediction", "reference")]
        for lobes, file in zip(maps, files, strict=True):
            sitk.WriteImage(image_like(lobes, reference), file)
        command = [sys.executable, "-m", "nnunet_lobe", "evaluate", *files]
        command_s, _ = fastest(partial(subprocess.run, command, check=True, capture_output=True), repeats)
    found = np.array([metric.of(scores) for metric in (DICE, HD95, SURFACE_DICE)], float)
    # MONAI has no finite score for a missing lobe.
    comparable = np.isfinite(expected).all(axis=0)
    gap = np.abs(found - expected)[:, comparable].max(initial=0)
    print(
        f"| {name} | {np.nanmean(found[0]):.3f} | {monai_s:.2f} | {ours_s:.2f} ({monai_s / ours_s:.1f}x) "
        f"| {command_s:.2f} ({monai_s / command_s:.1f}x) | {gap:.0e} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path)
    parser.add_argument("prediction", type=Path, nargs="?")
    parser.add_argument("--numbering", type=parse_numbering, default="lungmask", help="of the reference")
    parser.add_argument("--prediction-numbering", type=parse_numbering, default="lungmask")
    parser.add_argument("--repeats", type=int, default=1, help="the fastest one counts")
    options = parser.parse_args()

    reference = read_lobes(options.reference, options.numbering)
    predictions = made_predictions(reference)
    if options.prediction:
        given = read_lobes(options.prediction, options.prediction_numbering)
        given = match_grid(given, reference, what=str(options.prediction))
        predictions = iter([(options.prediction.name, sitk.GetArrayFromImage(given))])
    print(f"{'×'.join(map(str, reference.GetSize()))} voxels, {usable_cores()} cores; wall time in seconds\n")
    print("| prediction | mean Dice | MONAI, in memory | ours, in memory | ours, whole command | largest difference |")
    print("|---|---|---|---|---|---|")
    for name, prediction in predictions:
        measure(name, prediction, reference, options.repeats)


if __name__ == "__main__":
    main()
