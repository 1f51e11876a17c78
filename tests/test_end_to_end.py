"""The README's commands as processes, away from the checkout, on phantoms laid out like LUNA16."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import SimpleITK as sitk

from nnunet_lobe.anatomy import CIP
from nnunet_lobe.datasets.phantoms import make_phantom
from nnunet_lobe.datasets.tang import labelled_series
from nnunet_lobe.files import read_json, write_json
from nnunet_lobe.scans.labels import from_lobes


@pytest.fixture
def run(workspace):
    environment = {key: value for key, value in os.environ.items() if key not in ("nnUNet_extTrainer", "PYTHONPATH")}

    def run(line):
        command, *arguments = line.split()
        program = Path(sys.executable).with_name(command)
        done = subprocess.run([program, *arguments], cwd=workspace, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_convert_plan_train_predict(run, workspace):
    for folder in ("LUNA16/subset0", "annotations", "IN"):
        (workspace / folder).mkdir(parents=True)
    uids = [uid for uid, series in labelled_series().items() if series.split == "train"][:5]
    for seed, uid in enumerate(uids):
        ct, lobes = make_phantom(seed, spacing_mm=5.0)
        sitk.WriteImage(ct, workspace / f"LUNA16/subset0/{uid}.mhd")
        sitk.WriteImage(from_lobes(lobes, CIP), workspace / f"annotations/{uid}_LobeSegmentation.nrrd")
    ct, lobes = make_phantom(9, spacing_mm=5.0)
    sitk.WriteImage(sitk.DICOMOrient(ct, "RPI"), workspace / "IN/new_0000.nii.gz")
    sitk.WriteImage(lobes, workspace / "new.nii.gz")

    run("nnunet-lobe convert luna16 --images LUNA16 --annotations annotations --dataset-id 501")
    settings = "spacing_mm=8 patch_size=40,32,40 max_features=32 epochs=3 iterations_per_epoch=60 registration_epochs=3"
    run("nnunet-lobe plan 501 --preset cpu " + " ".join(f"--set {setting}" for setting in settings.split()))
    run("nnUNetv2_train 501 3d_fullres 0 -tr nnUNetTrainerLobeFGM -device cpu")
    run("nnUNetv2_predict -i IN -o OUT -d 501 -c 3d_fullres -f 0 -tr nnUNetTrainerLobeFGM -device cpu -npp 1 -nps 1")
    run("nnunet-lobe evaluate OUT/new.nii.gz new.nii.gz --json scores.json")
    (case,) = read_json(workspace / "scores.json")["cases"].values()
    # The scan was stored flipped: had the sides been swapped on the way, these would be 0.
    assert case["lobes"]["left_upper"]["dice"] > 0.5
    assert case["lobes"]["right_lower"]["dice"] > 0.5

    run("nnunet-lobe export 501 -o MODEL")
    run("nnunet-lobe segment IN/new_0000.nii.gz -o SEGMENTED --model MODEL")
    (mask,) = workspace.glob("SEGMENTED/*/lobes.nii.gz")
    run(f"nnunet-lobe evaluate {mask.relative_to(workspace)} OUT/new.nii.gz --json scores.json")
    (case,) = read_json(workspace / "scores.json")["cases"].values()
    assert case["lobes"]["left_upper"]["dice"] > 0.8


def test_stock_plans_work_too(run, phantom_dataset, workspace):
    run("nnUNetv2_plan_and_preprocess -d 1 -c 3d_fullres -npfp 1 -np 1 --verify_dataset_integrity")
    path = workspace / "nnUNet_preprocessed" / phantom_dataset.name / "nnUNetPlans.json"
    plans = read_json(path)
    plans["configurations"]["3d_fullres"]["nnunet_lobe"] = {"epochs": 1, "iterations_per_epoch": 1}
    write_json(path, plans)
    printed = run("nnUNetv2_train 1 3d_fullres 0 -tr nnUNetTrainerLobeFissureDice -device cpu")
    assert "Mean Validation Dice" in printed
    assert "not for real scans" in printed
