import json
import os
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from nnunet_lobe import LobeError, Segmenter
from nnunet_lobe.inference import export_model, load_model


@pytest.mark.parametrize("format", ["safetensors", "nnunet"])
def test_an_export_is_the_same_model(results, tmp_path, format):
    run = results(
        folds=[0, 1], plans={"image_reader_writer": "NibabelIO"}, dataset={"nnunet_lobe": {"origin": "phantom"}}
    )
    export_model(run, tmp_path / "model", orientation="LAS", format=format)
    model = load_model(tmp_path / "model")
    assert model.fingerprint == load_model(run, orientation="LAS").fingerprint
    assert (model.folds, model.origin, model.orientation) == (["0", "1"], "phantom", "LAS")
    assert load_model(tmp_path / "model", folds=[1]).folds == ["1"]


def test_an_export_holds_no_pickle_path_or_case_name(results, tmp_path):
    run = results(
        dataset={
            "dataset": {"Jane_Doe": {}},
            "description": f"made from {tmp_path}/scans",
            "licence": "https://x.org/a",
        },
        saved={
            "init_args": {"configuration": "3d_fullres", "nnunet_lobe": {"recipe": {"training_cases": ["Jane_Doe"]}}},
            "nnunet_lobe": {"registration": str(tmp_path / "r.pth"), "loss": np.float32("nan"), "alpha": 1.0},
        },
        nnunet_lobe={"checkpoint": r"C:\Users\jane\r.pth"},
    )
    export_model(run, tmp_path / "model")
    assert sorted(file.name for file in (tmp_path / "model").iterdir()) == ["fold_0.safetensors", "model.json"]
    text = (tmp_path / "model/model.json").read_text()
    assert not any(word in text for word in (str(tmp_path), "Jane", "jane", "NaN"))
    manifest = json.loads(text)
    assert manifest["folds"]["0"]["training"].items() >= {"epochs": 3, "alpha": 1.0}.items()
    assert manifest["dataset"]["licence"] == "https://x.org/a"


def test_nothing_is_overwritten_or_half_written(results, tmp_path):
    run, out = results(), tmp_path / "models/model"
    with pytest.raises(LobeError, match="no fold 3"):
        export_model(run, out, folds=[3])
    assert not any(out.parent.iterdir())
    export_model(run, out)
    with pytest.raises(LobeError, match="already exists"):
        export_model(run, out)


def test_damage_and_newer_formats_are_refused(results, tmp_path):
    export_model(results(), out := tmp_path / "model")
    weights, manifest = out / "fold_0.safetensors", out / "model.json"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(LobeError, match=r"fold_0\.safetensors does not match its checksum"):
        load_model(out)
    manifest.write_text(json.dumps({"format": "nnunet-lobe model", "format_version": 2}))
    with pytest.raises(LobeError, match=r"format version 2.*Upgrade"):
        load_model(out)


def test_plain_nnunet_runs_the_nnunet_format(results, trained_weights, phantom, dice, tmp_path):
    run, out = results(trained_weights, trainer="nnUNetTrainerLobeFGM"), tmp_path / "model"
    export_model(run, out, format="nnunet")
    sitk.WriteImage(phantom[0], tmp_path / "scan.nii.gz")
    code = """if True:
        import os, sys, torch
        os.environ.pop("nnUNet_extTrainer", None)
        sys.modules["nnunet_lobe"] = None
        from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
        predictor = nnUNetPredictor(device=torch.device("cpu"))
        predictor.initialize_from_trained_model_folder("model", None)
        assert predictor.allowed_mirroring_axes is None
        predictor.predict_from_files_sequential([["scan.nii.gz"]], ["lobes"])
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ, check=True)
    ours = Segmenter(run, device="cpu", precision="fp32", lung_box=False, step=0.5, clean_up=False).segment(phantom[0])
    assert dice(ours.lobes, sitk.ReadImage(tmp_path / "lobes.nii.gz")) >= 0.998
    assert (
        torch.load(out / "fold_0/checkpoint_final.pth", weights_only=True)["trainer_name"] == "nnUNetTrainerNoMirroring"
    )


@pytest.mark.parametrize(
    ("arguments", "trainer", "folds"),
    [
        ([], "nnUNetTrainerLobeFGM", ["0", "1", "2"]),
        (["--folds", 0, 2], "nnUNetTrainerLobeFGM", ["0", "2"]),
        (["--folds", 1, "--folds", 2, "--plans", "nnUNetPlans"], "nnUNetTrainerLobeFGM", ["1", "2"]),
        (["--folds", "all", "--configuration", "3d_fullres"], "nnUNetTrainerLobeFGM", ["all"]),
        (["--trainer", "nnUNetTrainer"], "nnUNetTrainer", ["all"]),
    ],
)
def test_the_command_finds_the_model(cli, workspace, results, arguments, trainer, folds):
    results(folds=["all"])
    results(folds=[0, 1, 2, "all"], trainer="nnUNetTrainerLobeFGM")
    outcome = cli("export", 7, "-o", workspace / "model", *arguments)
    assert outcome.status == 0 and f"{trainer}__" in outcome.out
    model = load_model(workspace / "model")
    assert (model.trainer, model.folds) == (trainer, folds)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([7], "several models"), ([7, "--trainer", "Other"], "no such model"), ([8], "no dataset 8"), ([7, 0], "--folds")],
)
def test_the_command_says_what_to_choose(cli, workspace, results, arguments, words):
    results()
    results(trainer="nnUNetTrainerLobeACE")
    outcome = cli("export", *arguments, "-o", workspace / "model")
    assert outcome.status != 0 and words in outcome.err
    assert not (workspace / "model").exists()
