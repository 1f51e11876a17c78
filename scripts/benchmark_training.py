"""The figures of docs/results.md: stock nnU-Net against our trainer at a plateau, and the paper's ablation.

python scripts/benchmark_training.py OUT --scans SCANS --maps FOLDER NUMBERING [--pair CT LOBES NUMBERING]...
    [--only plateau ablation time] [--curves curves.png]

It trains on the built-in model's data, for which SCANS is as in `nnunet-lobe recipe`, for two hours of one core. Run it
again to resume. `time` needs an idle machine. The first 20 plausible --maps are rendered for testing.
"""

import argparse
import itertools
import os
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from benchmark_builtin import plausible_maps, scores
from matplotlib.figure import Figure
from timing import header, row

from nnunet_lobe import Segmenter
from nnunet_lobe.analysis.statistics import bootstrap_interval
from nnunet_lobe.anatomy import parse_numbering
from nnunet_lobe.datasets.builtin import convert_builtin
from nnunet_lobe.datasets.phantoms import frame_lobes, render_ct
from nnunet_lobe.files import read_json, write_json
from nnunet_lobe.networks.checkpoint import read_checkpoint
from nnunet_lobe.networks.devices import choose_device
from nnunet_lobe.scans.labels import read_lobes
from nnunet_lobe.scans.names import case_name
from nnunet_lobe.scans.read import Scan, read_scan
from nnunet_lobe.training.arms import ARMS, find_arm
from nnunet_lobe.training.plan import plan_dataset
from nnunet_lobe.training.planner import CONFIGURATION
from nnunet_lobe.training.run import train, with_seed
from nnunet_lobe.training.settings import BLOCK, preset_settings
from nnunet_lobe.workflows.experiment import AS_NNUNET_PREDICTS
from nnunet_lobe.workspace import using_folders

SIZE = "spacing_mm=6 patch_size=40,32,24 batch_size=2 base_features=8 max_features=64 registration_epochs=10"
DATASET = "Dataset001_Builtin"
TEST_MAPS, RENDERED_MM = 20, 3.0
RENDERED, HELD_OUT = "rendered", "real, model-labelled"
Tests = dict[str, list[tuple[Scan, sitk.Image]]]


@dataclass(frozen=True)
class Run:
    title: str
    arm: str
    epochs: int = 48
    steps_per_epoch: int = 250
    seed: int = 0
    changes: dict[str, Any] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def trained(self, plans: dict[str, Any], out: Path) -> Path:
        plans = with_seed(plans, self.seed)
        length = {"epochs": self.epochs, "iterations_per_epoch": self.steps_per_epoch}
        plans["configurations"][CONFIGURATION][BLOCK] |= length | self.changes
        name = "_".join(map(str, [self.arm, self.steps, self.seed, *self.changes.values()]))
        with using_folders(nnUNet_results=out / name):
            return train(find_arm(self.arm).trainer, plans, 0, choose_device("auto"))


PLATEAU = [
    Run("nnU-Net, no mirroring", "stock-no-mirroring"),
    Run("ours, SGD", "fgm", changes={"optimizer": "sgd"}),
    Run("ours, Muon", "fgm"),
]
SHORT = Run("ours, Muon, 2,000 steps", "fgm", 8)
ABLATION = [[Run(arm.title, arm.name, 10, 100, seed) for seed in range(3)] for arm in ARMS if not arm.is_stock]


def test_cases(raw: Path, options: argparse.Namespace) -> Tests:
    maps = itertools.islice(plausible_maps(*options.maps), TEST_MAPS)
    framed = [(seed, frame_lobes(lobes, spacing_mm=RENDERED_MM)) for seed, lobes in maps]
    held_out = [case for case in read_json(raw / "splits_final.json")[0]["val"] if case.endswith("_v00")]
    return {
        RENDERED: [(read_scan(render_ct(lobes, seed)), lobes) for seed, lobes in framed],
        HELD_OUT: [
            (read_scan(raw / "imagesTr" / f"{case}_0000.nii.gz"), read_lobes(raw / "labelsTr" / f"{case}.nii.gz"))
            for case in held_out
        ],
    } | {
        case_name(Path(scan)): [(read_scan(scan), read_lobes(Path(mask), parse_numbering(numbering)))]
        for scan, mask, numbering in options.pair
    }


def scored(model: Path, tests: Tests, *, clean_up: bool = False) -> dict[str, np.ndarray]:
    """Dice in percent and fissure ASSD, (cases, 2) for each kind of test."""
    path = model / ("cleaned_scores.json" if clean_up else "scores.json")
    known = read_json(path) if path.exists() else {}
    segmenter = Segmenter(model, refine=False, completeness=False, **AS_NNUNET_PREDICTS | {"clean_up": clean_up})
    for kind in tests.keys() - known.keys():
        known[kind] = [scores(segmenter.segment(scan).lobes, truth).tolist() for scan, truth in tests[kind]]
        write_json(path, known)
    return {kind: np.array(known[kind])[:, [0, 2]] * (100, 1) for kind in tests}


def table(runs: dict[str, list[dict[str, np.ndarray]]], pairs: list[tuple[str, str]]) -> None:
    """Means over cases and seeds, and the paired differences on the renderings."""
    first = next(iter(runs.values()))[0]
    header("Dice / ASSD", *(f"{kind} ({len(cases)})" for kind, cases in first.items()), "each seed, rendered")
    for title, seeds in runs.items():
        means = [np.mean([seed[kind] for seed in seeds], axis=(0, 1)) for kind in first]
        each = ", ".join("{:.1f} / {:.2f}".format(*seed[RENDERED].mean(axis=0)) for seed in seeds)
        row(title, *("{:.1f} / {:.2f}".format(*mean) for mean in means), each)
    for pair in pairs:
        new, old = (np.mean([seed[RENDERED] for seed in runs[title]], axis=0) for title in pair)
        cells = ["{:+.2f} ({:+.2f} to {:+.2f})".format(d.mean(), *bootstrap_interval(d, seed=0)) for d in (new - old).T]
        row(" − ".join(pair), " / ".join(cells))
    print()


def logged(model: Path) -> dict[str, list[float]]:
    return read_checkpoint(model / "fold_0" / "checkpoint_final.pth")["logging"]


def curves(models: list[tuple[Run, Path]], picture: Path | None) -> None:
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="training steps", ylabel="Dice of validation patches", ylim=(0.5, 1))
    header("run", "Dice of validation patches, by sixth of the run", "largest activation, likewise")
    for run, model in models:
        log = logged(model)
        axes.plot(run.steps_per_epoch * np.arange(1, run.epochs + 1), log["mean_fg_dice"], label=run.title)
        dice, peaks = (np.reshape(log.get(key, []), (6, -1)) for key in ("mean_fg_dice", "largest_activation"))
        row(run.title, np.round(100 * dice.mean(axis=1), 1), peaks.max(axis=1).round() if peaks.size else "")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    if picture:
        figure.savefig(picture, dpi=110)


def seconds(run: Run, plans: dict[str, Any]) -> float:
    """From a run of two epochs, with its pretraining. The second stands for all later ones."""
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        log = logged(replace(run, epochs=2).trained(plans, Path(scratch)))
        last = log["epoch_end_timestamps"][-1] - log["epoch_start_timestamps"][-1]
        return time.perf_counter() - start + last * (run.epochs - 2)


def main() -> None:
    parts = ["plateau", "ablation", "time"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--scans", type=Path, required=True)
    parser.add_argument("--maps", nargs=2, required=True)
    parser.add_argument("--pair", nargs=3, action="append", default=[])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--curves", type=Path)
    options = parser.parse_args()
    out = options.out.resolve()
    # Without workers, a seed repeats a run.
    os.environ.update(nnUNet_raw=str(out / "raw"), nnUNet_preprocessed=str(out / "preprocessed"), nnUNet_n_proc_DA="0")
    if not (raw := out / "raw" / DATASET).exists():
        convert_builtin(1, options.scans, name="Builtin")
    plans = read_json(plan_dataset(1, preset_settings("default", SIZE.split())).path)
    tests = test_cases(raw, options)
    if "plateau" in options.only:
        models = [(run, run.trained(plans, out)) for run in PLATEAU]
        stock, sgd, muon = (run.title for run in PLATEAU)
        curves(models, options.curves)
        models.append((SHORT, SHORT.trained(plans, out)))
        for clean_up in False, True:
            print(f"\nStray islands are {'removed' if clean_up else 'kept'}.")
            runs = {run.title: [scored(model, tests, clean_up=clean_up)] for run, model in models}
            table(runs, [(sgd, stock), (muon, stock), (muon, sgd)])
    if "ablation" in options.only:
        runs = {seeds[0].title: [scored(run.trained(plans, out), tests) for run in seeds] for seeds in ABLATION}
        baseline, ace, dice, reg = runs
        table(runs, [(ace, baseline), (dice, ace), (reg, ace), (reg, baseline)])
    if "time" in options.only:
        header("run", "seconds")
        for run in PLATEAU[0], SHORT:
            row(run.title, f"{seconds(run, plans):.0f}")


if __name__ == "__main__":
    main()
