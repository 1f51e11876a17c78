import json

import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_lobe.anatomy import CIP
from nnunet_lobe.datasets.phantoms import convert_phantoms, frame_lobes, generate_lobes
from nnunet_lobe.datasets.tang import labelled_series
from nnunet_lobe.errors import LobeError
from nnunet_lobe.scans.labels import from_lobes

pytestmark = pytest.mark.usefixtures("workspace")


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def origin(report):
    return json.loads((report.folder / "dataset.json").read_text())["nnunet_lobe"]["origin"]


@pytest.fixture
def maps(tmp_path):
    folder = tmp_path / "my maps"
    folder.mkdir()
    for seed, name in enumerate("abcde"):
        sitk.WriteImage(generate_lobes(seed, spacing_mm=8), folder / f"{name}_lobes.nii.gz")
    return folder


def test_generated_phantoms_differ_and_do_not_depend_on_their_number():
    small = convert_phantoms(1, cases=1, test_cases=0, spacing_mm=8)
    large = convert_phantoms(2, cases=3, test_cases=2, spacing_mm=8)
    assert origin(large) == "phantom"
    assert list(large.splits.values()) == ["train"] * 3 + ["test"] * 2
    assert len({voxels(path).tobytes() for path in large.folder.glob("labels*/*")}) == 5
    [first] = small.folder.glob("imagesTr/*")
    assert np.array_equal(voxels(first), voxels(large.folder / "imagesTr" / first.name))


def test_variants_share_a_fold_and_held_out_maps_keep_their_shape(maps):
    report = convert_phantoms(1, labels=maps, variants=2, spacing_mm=8)
    assert origin(report) == "rendered"
    assert sorted(report.splits.values()) == ["test"] + ["train"] * 6 + ["val"]
    for fold in json.loads((report.folder / "splits_final.json").read_text()):
        assert not {name[0] for name in fold["train"]} & {name[0] for name in fold["val"]}
    for name, split in report.splits.items():
        given = sitk.GetArrayFromImage(frame_lobes(sitk.ReadImage(maps / f"{name[0]}_lobes.nii.gz"), spacing_mm=8))
        [written] = report.folder.glob(f"labels*/{name}.nii.gz")
        assert np.array_equal(voxels(written), given) == (split != "train" or name.endswith("v00"))


def test_a_wide_view_adds_the_room_and_changes_no_lobe(maps):
    wide, narrow = (
        convert_phantoms(number, labels=maps, cases=1, test_cases=0, variants=2, spacing_mm=8, wide_view=number == 1)
        for number in (1, 2)
    )
    labels = [voxels(next(report.folder.glob("labelsTr/*_v01.*"))) for report in (wide, narrow)]
    assert np.array_equal(*(np.bincount(one.ravel())[1:] for one in labels))
    assert (labels[0] > 0).mean() < (labels[1] > 0).mean() / 2
    ct = voxels(next(wide.folder.glob("imagesTr/*_v01_*")))
    assert np.median(ct[:, 0, 0]) == -1024
    assert -1015 < np.median(ct[:, -12:-6, ct.shape[2] // 2]) < -900
    assert np.median(ct[labels[0] > 0]) > -990


def test_implausible_and_excluded_maps_are_left_out_and_reported(maps):
    swapped = sitk.ChangeLabel(generate_lobes(9, spacing_mm=8), {1: 2, 2: 1})
    sitk.WriteImage(swapped, maps / "swapped.nii.gz")
    report = convert_phantoms(1, labels=maps, variants=1, exclude=["A", "b_lobes.nii.gz"], spacing_mm=8)
    assert {name[0] for name in report.splits} == set("cde")
    assert set(report.left_out) == {"a", "b", "swapped"}
    assert "arrangement" in report.left_out["swapped"]


def test_tangs_maps_go_by_patient_and_keep_their_published_split(tmp_path):
    series = list(labelled_series().values())
    train, test = ([one for one in series if one.split == split] for split in ("train", "test"))
    for seed, one in enumerate([*train[:3], test[0]]):
        packed = from_lobes(generate_lobes(seed, spacing_mm=8), CIP)
        sitk.WriteImage(packed, tmp_path / f"{one.uid}_LobeSegmentation.nrrd")
    report = convert_phantoms(1, labels=tmp_path, variants=1, exclude=[train[0].patient, train[1].uid], spacing_mm=8)
    assert report.splits == {f"{train[2].patient}_v00": "train", f"{test[0].patient}_v00": "test"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": ["z"]}, "Cannot exclude z"),
        ({"exclude": list("abcde")}, "no usable"),
        ({"cases": 5, "test_cases": 1}, "from 5 usable"),
        ({"cases": 0}, "0 cases"),
        ({"variants": -1}, "-1 variants"),
        ({"spacing_mm": 0}, "spacing"),
        ({"labels": None, "variants": 2}, "--labels"),
    ],
)
def test_a_bad_request_writes_nothing(maps, workspace, options, message):
    with pytest.raises(LobeError, match=message):
        convert_phantoms(1, **{"labels": maps, "spacing_mm": 8} | options)
    assert not list(workspace.glob("nnUNet_raw/*"))
