"""The figures of docs/model-card.md, through `Segmenter` with its defaults.

python scripts/benchmark_builtin.py [--model MODEL] [--pair CT LOBES NUMBERING]... [--twins CT CT] [--thin CT]...
    [--maps FOLDER NUMBERING] [--time CT]...

--twins are two reconstructions of one acquisition. Each of --maps that passes the audit gets a rendered CT. --time
needs an idle machine, and `pip install lungmask` for the network that it is compared with.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from timing import header, row, run

from nnunet_lobe import Segmenter
from nnunet_lobe.analysis.metrics import ASSD, DICE, score_case
from nnunet_lobe.anatomy import Lobe, parse_numbering
from nnunet_lobe.datasets.phantoms import frame_lobes, render_ct
from nnunet_lobe.inference.export import export_model
from nnunet_lobe.scans.audit import audit_lobes
from nnunet_lobe.scans.geometry import canonical, image_like, spacing_zyx
from nnunet_lobe.scans.labels import read_lobes
from nnunet_lobe.scans.names import case_name, files_by_case
from nnunet_lobe.scans.read import read_scan
from nnunet_lobe.scans.write import write_image

THICK_MM, NOISE_HU, RENDERED_MM = 5.0, 60.0, 1.5


def scores(lobes: sitk.Image, truth: sitk.Image) -> np.ndarray:
    """Mean Dice, the middle lobe's Dice and mean fissure ASSD, on the grid of `truth`."""
    lobes = sitk.Resample(lobes, truth, interpolator=sitk.sitkLabelLinear)
    found = score_case(*map(sitk.GetArrayViewFromImage, (lobes, truth)), spacing_mm=spacing_zyx(truth))
    dice, assd = (np.array(metric.of(found), float) for metric in (DICE, ASSD))
    return np.array([np.nanmean(dice), dice[Lobe.RIGHT_MIDDLE - 1], np.nanmean(assd)])


def report(test: str, values: np.ndarray) -> None:
    row(test, f"{values[0]:.3f}", f"{values[1]:.3f}", f"{values[2]:.2f}")


def thickened(ct: sitk.Image) -> sitk.Image:
    return sitk.BinShrink(canonical(ct), [1, 1, round(THICK_MM / canonical(ct).GetSpacing()[2])])


def noisy(ct: sitk.Image) -> sitk.Image:
    hu = sitk.GetArrayViewFromImage(ct)
    noise = np.random.default_rng(0).standard_normal(hu.shape, np.float32) * NOISE_HU
    return image_like(np.rint(hu + noise).astype(np.int16), ct)


def plausible_maps(folder: str, numbering: str) -> Iterator[tuple[int, sitk.Image]]:
    """Each with its place in the folder, which seeds its rendering."""
    for place, path in enumerate(files_by_case(Path(folder)).values()):
        lobes = read_lobes(path, parse_numbering(numbering))
        if not audit_lobes(lobes).problems:
            yield place, lobes


def renderings(segmenter: Segmenter, folder: str, numbering: str) -> None:
    results, flagged = [], 0
    for seed, whole in plausible_maps(folder, numbering):
        lobes = frame_lobes(whole, spacing_mm=RENDERED_MM)
        result = segmenter.segment(render_ct(lobes, seed))
        results.append(scores(result.lobes, lobes))
        flagged += bool(result.warnings)
    report(f"renderings of {len(results)} maps, {flagged} of them flagged: mean", np.mean(results, axis=0))
    report("the worst of each", np.append(np.min(results, axis=0)[:2], np.max(results, axis=0)[2]))


def lungmask_seconds(slices: int) -> float:
    """Its lobe network alone, as it runs it on a CPU. The time does not depend on the weights, which are random."""
    from lungmask.resunet import UNet

    network = UNet(n_classes=6, padding=True, depth=5, up_mode="upsample", batch_norm=True, residual=False).eval()
    start = time.perf_counter()
    with torch.inference_mode():
        for batch in torch.rand(slices, 1, 256, 256).split(20):
            network(batch)
    return time.perf_counter() - start


def time_commands(scan: str, model: str, work: Path) -> float:
    """Returns the median of three runs of `segment`. nnU-Net runs the same weights, once."""
    costs = [run("nnunet-lobe", "segment", scan, "-o", work / str(n), "--model", model) for n in range(3)]
    seconds = statistics.median(cost.seconds for cost in costs)
    folds = export_model(model, work / "model", format="nnunet").folds
    write_image((ct := read_scan(scan).image), work / "in" / "scan_0000.nii.gz")
    folders = "-i", work / "in", "-o", work / "out", "-m", work / "model"
    stock = run("nnUNetv2_predict_from_modelfolder", *folders, "-f", *folds, "-device", "cpu")
    ours = f"{seconds:.1f} s ({', '.join(f'{cost.seconds:.1f}' for cost in costs)})"
    memory = f"{max(cost.gigabytes for cost in costs):.1f} GB"
    row(case_name(Path(scan)), ct.GetSize(), f"{ours}, {memory}", stock, f"{stock.seconds / seconds:.1f}x")
    return seconds


def speed(scans: list[str], model: str) -> None:
    header("scan", "voxels", "`segment`", "nnU-Net's prediction", "ratio")
    with tempfile.TemporaryDirectory() as work:
        seconds = [time_commands(scan, model, Path(work, str(number))) for number, scan in enumerate(scans)]
    theirs = lungmask_seconds(read_scan(scans[0]).image.GetDepth())
    print(f"\nlungmask's network alone, on the first: {theirs:.1f} s, {theirs / seconds[0]:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="builtin")
    parser.add_argument("--refine", action=argparse.BooleanOptionalAction)
    parser.add_argument("--pair", nargs=3, action="append", default=[])
    parser.add_argument("--twins", nargs=2)
    parser.add_argument("--thin", action="append", default=[])
    parser.add_argument("--maps", nargs=2)
    parser.add_argument("--time", action="append")
    options = parser.parse_args()
    segmenter = Segmenter(options.model, refine=options.refine)
    header("test", "Dice", "middle lobe's Dice", "fissure ASSD, mm")
    for scan, mask, numbering in options.pair:
        truth = read_lobes(Path(mask), parse_numbering(numbering))
        report(case_name(Path(scan)), scores(segmenter.segment(scan).lobes, truth))
    if options.twins:
        report("two reconstructions", scores(*(segmenter.segment(scan).lobes for scan in options.twins)))
    for scan in options.thin:
        whole = segmenter.segment(scan)
        for change, ct in {f"at {THICK_MM:g} mm": thickened, f"with {NOISE_HU:g} HU more noise": noisy}.items():
            lobes = segmenter.segment(ct(whole.scan.image)).lobes
            report(f"{case_name(Path(scan))} {change}", scores(lobes, whole.lobes))
    if options.maps:
        renderings(segmenter, *options.maps)
    if options.time:
        speed(options.time, options.model)


if __name__ == "__main__":
    main()
