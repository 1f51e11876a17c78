import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_lobe.analysis.evaluate import evaluate
from nnunet_lobe.analysis.metrics import ASSD, DICE, HD95, METRICS
from nnunet_lobe.anatomy import CIP, TOTALSEGMENTATOR, Lobe
from nnunet_lobe.errors import LobeError
from nnunet_lobe.scans.labels import from_lobes, read_lobes


def blocks(shift=0):
    lobes = np.zeros((20, 16, 18), np.uint8)
    cut = 10 + shift
    lobes[cut:18, 2:14, 10:16], lobes[2:cut, 2:14, 10:16] = 1, 2
    lobes[cut:18, 2:14, 2:8], lobes[2:cut, 2:8, 2:8], lobes[2:cut, 8:14, 2:8] = 3, 4, 5
    image = sitk.GetImageFromArray(lobes)
    image.SetSpacing((1.0, 1.5, 2.5))
    return image


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)
    return path


@pytest.fixture
def folders(tmp_path):
    for shift, name in enumerate("abc"):
        save(blocks(), tmp_path / "true" / f"{name}.nii.gz")
        save(blocks(shift), tmp_path / "predicted" / f"{name}.nii.gz")
    for clutter in ("dataset.json", "plans.json", "a.npz", "a.pkl", "._a.nii.gz"):
        (tmp_path / "predicted" / clutter).write_text("{}")
    return tmp_path / "predicted", tmp_path / "true"


def test_a_warning_names_few_missing_structures_and_counts_many(tmp_path):
    reference = save(blocks(), tmp_path / "r.nii")
    few = evaluate(save(sitk.ChangeLabel(blocks(), {2: 0}), tmp_path / "few.nii"), reference)
    many = evaluate(save(sitk.ChangeLabel(blocks(), {1: 0, 2: 0, 4: 0}), tmp_path / "many.nii"), reference)
    assert few.warnings[-1].endswith("(left lower lobe, left oblique fissure).")
    assert many.warnings[-1].endswith("(3 lobes, 3 fissures).")


def test_the_command_writes_a_table_json_and_csv(cli, folders, tmp_path):
    outcome = cli("evaluate", *folders, "--json", tmp_path / "s.json", "--csv", tmp_path / "s.csv")
    assert outcome.status == 0
    assert "Warning" not in outcome.err
    result = json.loads((tmp_path / "s.json").read_text())
    dice = [result["cases"][name]["lobes"]["left_lower"]["dice"] for name in "abc"]
    assert dice == pytest.approx([1, 16 / 17, 16 / 18])
    assert result["cases"]["c"]["lobes"]["left_lower"]["hd95_mm"] == 5
    assert result["cases"]["a"]["fissures"]["right_horizontal"]["assd_mm"] == 0
    summary = result["summary"]["lobes"]["left_lower"]["dice"]
    assert summary == pytest.approx({"mean": np.mean(dice), "sd": np.std(dice, ddof=1), "median": dice[1], "n": 3})
    assert result["summary"]["mean"]["dice"]["n"] == 15
    assert f"{100 * summary['mean']:.2f} ± {100 * summary['sd']:.2f}" in outcome.out
    rows = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    assert [float(row["dice"]) for row in rows if row["structure"] == "left_lower"] == dice


@pytest.mark.parametrize("orientation", ["RAS", "SPL", "AIR"])
def test_orientation_and_format_do_not_matter(folders, tmp_path, orientation):
    prediction, reference = (folder / "c.nii.gz" for folder in folders)
    expected = evaluate(prediction, reference)
    turned = [
        save(sitk.DICOMOrient(sitk.ReadImage(path), orientation), tmp_path / name)
        for path, name in ((prediction, "p.nrrd"), (reference, "r.mha"))
    ]
    for found in (evaluate(turned[0], reference), evaluate(prediction, turned[1])):
        for metric in METRICS:
            assert found.values(metric) == pytest.approx(expected.values(metric))


def test_each_side_has_its_numbering(cli, tmp_path):
    files = save(from_lobes(blocks(), TOTALSEGMENTATOR), tmp_path / "p.nii"), tmp_path / "r.nii"
    save(from_lobes(blocks(), CIP), files[1])
    refused = cli("evaluate", *files, "--numbering", "cip")
    assert refused.status == 1
    assert "p.nii" in refused.err
    assert "--prediction-numbering" in refused.err
    for options in (
        ("--numbering", "cip", "--prediction-numbering", "totalsegmentator"),
        ("--numbering", "10,11,12,13,14", "--reference-numbering", "cip"),
    ):
        assert "100.00 ± 0.00" in cli("evaluate", *files, *options).out


def test_swapped_labels_are_pointed_out(tmp_path):
    swapped = save(sitk.ChangeLabel(blocks(), {1: 2, 2: 1}), tmp_path / "p.nii")
    assert "numbering" in evaluate(swapped, save(blocks(), tmp_path / "r.nii")).warnings[0]


def test_dropping_the_worst_case_makes_every_mean_worse(folders):
    before = evaluate(*folders)
    (folders[0] / "c.nii.gz").rename(folders[0] / "other.nii.gz")
    after = evaluate(*folders)
    assert after.mean(DICE) < before.mean(DICE)
    assert after.mean(HD95) > before.mean(HD95)
    assert after.mean(ASSD) > before.mean(ASSD)
    assert (after.missing_predictions, after.missing_references, len(after.warnings)) == (["c"], ["other"], 2)

    skipped = evaluate(*folders, skip_missing=True)
    assert (list(skipped.cases), skipped.skipped_cases) == (["a", "b"], ["c"])
    assert "flatter" in skipped.warnings[0]


def test_missing_lobes_are_stated_in_strict_json(cli, tmp_path):
    prediction = save(sitk.ChangeLabel(blocks(), {1: 0, 4: 0}), tmp_path / "p.nii")
    reference = save(sitk.ChangeLabel(blocks(), {4: 0}), tmp_path / "r.nii")
    outcome = cli("evaluate", prediction, reference, "--json", tmp_path / "s.json")
    assert "left upper lobe" in outcome.err
    assert "right middle lobe" in outcome.err
    lobes = json.loads((tmp_path / "s.json").read_text(), parse_constant=pytest.fail)["cases"]["r"]["lobes"]
    assert (lobes["left_upper"]["status"], lobes["left_upper"]["dice"]) == ("missed", 0)
    assert (lobes["right_middle"]["status"], lobes["right_middle"]["dice"]) == ("absent", None)


def test_bad_input_is_refused_by_name(folders, tmp_path):
    predicted, true = folders
    moved = blocks()
    moved.SetOrigin((0, 0, 30))
    (tmp_path / "empty").mkdir()
    for prediction, reference, message in [
        (tmp_path / "nowhere", true, "nowhere does not exist"),
        (tmp_path / "nowhere.nii", true / "a.nii.gz", "nowhere.nii does not exist"),
        (tmp_path / "empty", true, "empty holds no label maps"),
        (predicted, true / "a.nii.gz", "two files or two folders"),
        (save(blocks(), tmp_path / "others" / "x.nii").parent, true, "share no case name"),
        (save(moved, tmp_path / "moved.nii"), true / "a.nii.gz", "moved.nii.*do not match"),
    ]:
        with pytest.raises(LobeError, match=message):
            evaluate(prediction, reference)
    with pytest.raises(LobeError, match="tolerance"):
        evaluate(predicted, true, tolerance_mm=float("nan"))
    (predicted / "b.nii.gz").write_bytes((predicted / "b.nii.gz").read_bytes()[:100])
    with pytest.raises(LobeError, match=r"b\.nii\.gz"):
        evaluate(predicted, true, workers=1)


def test_the_command_imports_neither_torch_nor_matplotlib(folders):
    command = [sys.executable, "-X", "importtime", "-m", "nnunet_lobe", "evaluate", *folders]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " numpy" in imports
    assert " torch" not in imports
    assert " matplotlib" not in imports


def test_a_real_map_has_its_known_volumes(real_data, tmp_path):
    path = next((real_data / "tang_lobes/annotations").glob("*.286061375572911414226912429210_*"))
    copy = save(sitk.DICOMOrient(read_lobes(path, CIP), "RAS"), tmp_path / "copy.nii")
    (case,) = evaluate(copy, path, reference_numbering=CIP).cases.values()
    volumes = [case.lobes[lobe].reference_volume_ml for lobe in Lobe]
    assert volumes == pytest.approx([977.8, 953.6, 673.2, 438.8, 955.1], abs=0.05)
    assert (DICE.of(case), ASSD.of(case)) == ([1] * 5, [0] * 4)
