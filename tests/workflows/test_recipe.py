import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import SimpleITK as sitk
from safetensors.torch import load_file

from nnunet_lobe.datasets import builtin
from nnunet_lobe.inference.loading import load_model

SCRIPT = Path(__file__).parents[2] / "scripts" / "train_from_label_maps.sh"


def test_label_maps_become_an_exported_model(phantom_dataset, tiny, tmp_path):
    out = tmp_path / "my model"
    options = ["--variants", "2", "--spacing-mm", "8", *(word for setting in tiny for word in ("--set", setting))]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(*more):
        command = [SCRIPT, phantom_dataset / "labelsTr", out, *options, *more]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    first = run()
    assert first.returncode == 0, first.stderr
    model = load_model(out / "model")
    assert (model.origin, model.recipe.patch) == ("rendered", (32, 32, 24))
    assert (out / "experiment" / "report.html").exists()

    refused = run("--exclude", "phantom_train_000")
    assert refused.returncode == 1
    assert "other options" in refused.stderr


@pytest.fixture
def public_scans(phantom_dataset, tmp_path, monkeypatch):
    """Two phantoms in place of the public scans and their labels."""
    scans, labels = tmp_path / "scans", tmp_path / "labels"
    for folder in (scans, labels):
        folder.mkdir()
    for index, name in enumerate("ab"):
        shutil.copy(phantom_dataset / f"imagesTr/phantom_train_00{index}_0000.nii.gz", scans / f"{name}.nii.gz")
        shutil.copy(phantom_dataset / f"labelsTr/phantom_train_00{index}.nii.gz", labels / f"{name}.nii.gz")
    (labels / "scans.tsv").write_text("name\tseries_uid\na\t\nb\t1.2.3\n")
    monkeypatch.setattr(builtin, "LABELS", labels)
    return scans


def test_public_scans_become_a_model_like_the_built_in_one(public_scans, tiny, tmp_path, cli):
    options = ["--variants", 4, "--cases", 1, "--spacing-mm", 8, "--workers", 1, "--exclude", "b"]
    options += [word for setting in [*tiny, "fissure_weight_max=0"] for word in ("--set", setting)]
    command = "recipe", "--scans", public_scans, "-o", tmp_path / "out", *options
    assert cli(*command).status == 0
    model = load_model(tmp_path / "out" / "model")
    assert (model.origin, model.refines, model.dataset["numTraining"]) == ("mixed", True, 5)
    assert model.licence.startswith("CC BY 4.0")
    weights = tmp_path / "out" / "model" / "fold_all.safetensors"
    assert {tensor.element_size() for tensor in load_file(weights).values()} == {2}

    first, second = (load_model(run) for run in sorted((tmp_path / "out" / "results").iterdir()))
    assert second.parent["fingerprint"] == first.fingerprint and model.parent is None
    assert second.training["all"]["learning_rate"] < first.training["all"]["learning_rate"]
    assert len({path.read_bytes() for path in tmp_path.glob("out/raw/*/labelsTr/phantom_000.*")}) == 2
    for exported, trained in zip(*(one.networks["all"].parameters() for one in (model, second)), strict=True):
        assert exported.half().equal(trained.half())

    written = weights.stat().st_mtime_ns
    assert "other settings" in cli(*command, "--set", "weight_decay=0").err
    # As a recipe of one round left it.
    shutil.rmtree(second_data := tmp_path / "out" / "raw" / "Dataset002_Builtin")
    assert cli(*command).status == 0
    assert weights.stat().st_mtime_ns == written and not second_data.exists()


def test_a_missing_or_different_scan_is_refused(public_scans, tmp_path, cli):
    command = "recipe", "--scans", public_scans, "-o", tmp_path / "out"
    moved = sitk.ReadImage(public_scans / "b.nii.gz")
    (public_scans / "b.nii.gz").unlink()
    assert "lacks b" in cli(*command).err

    moved.SetOrigin([mm + 40 for mm in moved.GetOrigin()])
    sitk.WriteImage(moved, public_scans / "b.nii.gz")
    assert "is not the scan b" in cli(*command).err
