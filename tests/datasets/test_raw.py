import re

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from nnunet_lobe.datasets.raw import Case, safe_names, write_dataset
from nnunet_lobe.errors import LobeError


def write(cases, **options):
    return write_dataset(cases, **{"dataset_id": 7, "name": "Test"} | options)


def test_stock_nnunet_accepts_the_dataset_and_reads_flipped_scans_alike(workspace, chest):
    from nnunetv2.experiment_planning.verify_dataset_integrity import check_cases, verify_labels
    from nnunetv2.imageio.reader_writer_registry import determine_reader_writer_from_dataset_json
    from nnunetv2.utilities.utils import get_filenames_of_train_images_and_targets

    from nnunet_lobe.files import read_json

    ct, lobes = chest()
    flipped = sitk.DICOMOrient(ct, "IRA"), sitk.DICOMOrient(lobes, "PSL")
    folder = write([Case("a", chest), Case("b", lambda: flipped), Case("c", lambda: chest(1), "test")]).folder
    description = read_json(folder / "dataset.json")
    files = get_filenames_of_train_images_and_targets(str(folder), description)
    assert list(files) == ["a", "b"]
    assert description["numTraining"] == 2
    reader = determine_reader_writer_from_dataset_json(description, files["a"]["label"])
    assert check_cases(files["b"]["images"], files["b"]["label"], 1, reader)
    assert verify_labels(files["b"]["label"], reader, list(range(6)))
    assert np.array_equal(*(reader().read_seg(case["label"])[0] for case in files.values()))
    assert (folder / "labelsTs/c.nii.gz").is_file()


@pytest.mark.parametrize("root", ["nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"])
def test_an_id_in_use_is_refused(workspace, chest, root):
    (workspace / root / "Dataset007_Other").mkdir(parents=True)
    with pytest.raises(LobeError, match="Dataset007_Other"):
        write([Case("a", chest)])


@pytest.mark.parametrize("options", [{"dataset_id": 1000}, {"dataset_id": -1}, {"name": "../x"}, {"name": "a__b"}])
def test_ids_and_names_that_nnunet_cannot_use(workspace, chest, options):
    with pytest.raises(LobeError):
        write([Case("a", chest)], **options)


def test_every_mismatch_is_named_and_nothing_is_written(workspace, chest):
    ct, lobes = chest()
    lobes.SetOrigin(np.add(lobes.GetOrigin(), 20).tolist())
    with pytest.raises(LobeError, match=r"(?s)\nb: .*do not match.*\nc: "):
        write([Case("a", chest), Case("b", lambda: (ct, lobes)), Case("c", lambda: (ct[1:, :, :], lobes))])
    assert list((workspace / "nnUNet_raw").iterdir()) == []


def test_a_patient_on_both_sides_is_refused(workspace, chest):
    with pytest.raises(LobeError, match="one patient"):
        write([Case("a", chest, "train", group="p"), Case("b", chest, "test", group="p")])


def test_test_cases_alone_are_no_dataset(workspace, chest):
    with pytest.raises(LobeError, match="needs a training case"):
        write([Case("a", chest, "test")])


def test_copies_of_a_scan_are_reported(workspace, chest):
    report = write([Case("a", chest), Case("b", lambda: chest(1)), Case("c", chest, "test")])
    assert any(notice.startswith("a, c hold the same scan") for notice in report.notices)


@given(st.lists(st.text(max_size=6) | st.sampled_from(["a b", "a_b", "A_B", "x_seg", "肺"]), unique=True))
def test_names_are_safe_and_stay_apart(names):
    safe = safe_names(names)
    assert len({name.lower() for name in safe}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII) and not name.endswith("_seg") for name in safe)
