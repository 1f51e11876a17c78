"""Time each command on small and large versions of one labelled scan, to see that cost follows the job.

python scripts/benchmark_sizes.py CT.nii.gz LOBES.nii.gz MODEL
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from timing import header, row, run

API = "import sys, nnunet_lobe; nnunet_lobe.Segmenter(sys.argv[1]).segment(sys.argv[2])"


def spacings_mm(ct: sitk.Image) -> dict[str, tuple[float, ...]]:
    x, y, z = ct.GetSpacing()
    return {
        "2 mm": (2, 2, 2),
        "5 mm slices": (x, y, 5),
        "as given": (x, y, z),
        "0.6 mm": (0.6, 0.6, 0.6),
        "ten times the voxels": (x / 2, y / 2, z / 2.5),
    }


def write_resampled(image: sitk.Image, spacing: tuple[float, ...], interpolator: int, path: Path) -> list[int]:
    size = np.round(np.multiply(image.GetSize(), image.GetSpacing()) / spacing).astype(int).tolist()
    origin = image.TransformContinuousIndexToPhysicalPoint((np.divide(spacing, image.GetSpacing()) - 1) / 2)
    path.parent.mkdir()
    resampled = sitk.Resample(image, size, sitk.Transform(), interpolator, origin, spacing, image.GetDirection())
    sitk.WriteImage(resampled, path, compressionLevel=1)
    return size


def main(ct_path: str, lobes_path: str, model: str) -> None:
    ct, lobes = sitk.ReadImage(ct_path), sitk.ReadImage(lobes_path)
    header("scan", "million voxels", "segment", "Segmenter", "measure", "evaluate", "audit", "convert", "plan")
    for name, spacing in spacings_mm(ct).items():
        with tempfile.TemporaryDirectory() as scratch:
            work = Path(scratch)
            os.environ.update({root: str(work / root) for root in ("nnUNet_raw", "nnUNet_preprocessed")})
            os.environ["nnUNet_results"] = str(work / "results")
            scan, truth = work / "images" / "scan.nii.gz", work / "labels" / "scan.nii.gz"
            size = write_resampled(ct, spacing, sitk.sitkLinear, scan)
            write_resampled(lobes, spacing, sitk.sitkNearestNeighbor, truth)
            folders = ["--images", scan.parent, "--labels", truth.parent]
            costs = [
                run("nnunet-lobe", "segment", scan, "-o", work / "out", "--model", model),
                run("python", "-c", API, model, scan),
                run("nnunet-lobe", "measure", scan, truth),
                run("nnunet-lobe", "evaluate", work / "out" / "scan" / "lobes.nii.gz", truth),
                run("nnunet-lobe", "audit", truth),
                run("nnunet-lobe", "convert", "stlb", *folders, "--dataset-id", 1),
                run("nnunet-lobe", "plan", 1, "--preset", "cpu"),
            ]
            row(name, f"{np.prod(size) / 1e6:.0f}", *costs)


if __name__ == "__main__":
    main(*sys.argv[1:])
