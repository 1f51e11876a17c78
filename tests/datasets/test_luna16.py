import csv
import shutil
import tarfile

import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_lobe.datasets.tang import labelled_series

UIDS = {series.patient[-4:]: uid for uid, series in labelled_series().items()}


@pytest.fixture
def convert(cli, workspace):
    folders = "--images", workspace / "LUNA16", "--annotations", workspace / "tang"
    return lambda: cli("convert", "luna16", *folders, "--dataset-id", 501)


def test_cases_present_are_converted_and_the_rest_listed(convert, workspace, chest, relabel, save, stored):
    for number, patient in enumerate(["0009", "0027", "0043", "0036"]):
        ct, lobes = chest(number)
        packed = relabel(lobes, {1: 7, 2: 8, 3: 4, 4: 517, 5: 6})
        packed[0, 0, 0], packed[1, 0, 0], packed[2, 0, 0] = 1, 512, 513
        save(packed, workspace / f"tang/annotations/{UIDS[patient]}_LobeSegmentation.nrrd")
        save(ct, workspace / f"LUNA16/subset{number}/{UIDS[patient]}.mhd")
        save(lobes, workspace / f"LUNA16/seg-lungs-LUNA16/{UIDS[patient]}.mhd")
        save(lobes, workspace / f"LUNA16/masks/{UIDS[patient]}.mhd")
    (workspace / f"LUNA16/subset3/{UIDS['0036']}.raw").unlink()
    (workspace / f"LUNA16/masks/{UIDS['0036']}.raw").unlink()

    outcome = convert()
    assert outcome.status == 0
    record = stored("conversion")
    assert {name[-4:]: (case["split"], case["problems"]) for name, case in record["cases"].items()} == {
        "0009": ("train", []),
        "0027": ("train", []),
        "0043": ("test", []),
    }
    assert len(record["missing"]) == 48
    assert all(patient in outcome.out for patient in record["missing"])
    folder = workspace / "nnUNet_raw/Dataset501_LUNA16"
    assert np.array_equal(
        *map(sitk.GetArrayFromImage, (sitk.ReadImage(folder / "labelsTs/LIDC-IDRI-0043.nii.gz"), lobes))
    )
    assert sitk.GetArrayFromImage(sitk.ReadImage(folder / "imagesTs/LIDC-IDRI-0043_0000.nii.gz")).min() < -900


def test_empty_folders_say_what_belongs_there(convert, workspace, chest, save):
    (workspace / "tang").mkdir()
    (workspace / "LUNA16").mkdir()
    assert "_LobeSegmentation.nrrd" in convert().err
    save(chest()[1], workspace / f"tang/{UIDS['0009']}_LobeSegmentation.nrrd")
    assert "holds none of the 1 annotated series" in convert().err


def test_the_table_is_the_published_one(real_data):
    with (real_data / "tang_lobes/cases.tsv").open() as file:
        published = list(csv.reader(file, delimiter="\t"))[1:]
    assert [[series.patient, series.uid, series.split] for series in labelled_series().values()] == published


def test_real_dicom(convert, workspace, real_data):
    with tarfile.open(real_data / "dicom/LIDC-IDRI-0009.tar.xz") as archive:
        archive.extractall(workspace / "LUNA16/any/depth", filter="data")
    shutil.copytree(real_data / "tang_lobes/annotations", workspace / "tang")
    assert convert().status == 0
    folder = workspace / "nnUNet_raw/Dataset501_LUNA16"
    lobes = sitk.GetArrayFromImage(sitk.ReadImage(folder / "labelsTr/LIDC-IDRI-0009.nii.gz"))
    ct = sitk.GetArrayFromImage(sitk.ReadImage(folder / "imagesTr/LIDC-IDRI-0009_0000.nii.gz"))
    assert np.bincount(lobes[lobes > 0])[1:].tolist() == [1281567, 1249872, 882438, 575111, 1251866]
    assert ct[lobes == 4].mean() == pytest.approx(-840.7, abs=0.05)
