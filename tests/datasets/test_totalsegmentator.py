import nibabel
import numpy as np
import SimpleITK as sitk

from nnunet_lobe.scans.geometry import canonical

STRUCTURES = ["upper_lobe_left", "lower_lobe_left", "upper_lobe_right", "middle_lobe_right", "lower_lobe_right"]


def write_subject(folder, ct, lobes):
    affine = np.diag([*ct.GetSpacing(), 1.0])
    affine[0, 1] = 0.01  # enough for ITK to refuse the file
    (folder / "segmentations").mkdir(parents=True)
    masks = {f"segmentations/lung_{name}": lobes == value for value, name in enumerate(STRUCTURES, 1)}
    for name, image in ({"ct": ct} | masks).items():
        nibabel.save(nibabel.Nifti1Image(sitk.GetArrayFromImage(image).T, affine), folder / f"{name}.nii.gz")


def test_whole_lungs_are_kept_in_the_published_split(cli, workspace, chest, stored):
    root = workspace / "download/Totalsegmentator_dataset"
    for number in range(6):
        ct, lobes = map(canonical, chest(number))
        top = ct.GetDepth() * 2 // 3 if number == 3 else ct.GetDepth()
        write_subject(root / f"s000{number}", ct[:, :, :top], lobes[:, :, :top] * int(number != 4))
    (root / "s0005/ct.nii.gz").write_bytes((root / "s0005/ct.nii.gz").read_bytes()[:2000])
    splits = ["train", "val", "test", "train", "train", "train", "train"]
    rows = "".join(f"s000{number};50;f;{split}\n" for number, split in enumerate(splits))
    (root / "meta.csv").write_text(f"image_id;age;gender;split\n{rows}", encoding="utf-8-sig")

    assert cli("convert", "totalsegmentator", "--root", root.parent, "--dataset-id", 3).status == 0
    record = stored("conversion")
    assert [case["split"] for case in record["cases"].values()] == splits[:3]
    assert stored("splits_final")[0] == {"train": ["s0000"], "val": ["s0001"]}
    assert "cut by the edge" in record["left_out"]["s0003"]
    assert "not in the scan" in record["left_out"]["s0004"]
    assert "ct.nii.gz" in record["left_out"]["s0005"]
    assert list(record["missing"]) == ["s0006"]
    written = canonical(sitk.ReadImage(next(workspace.glob("nnUNet_raw/*/labelsTs/s0002.nii.gz"))))
    assert np.array_equal(sitk.GetArrayFromImage(written), sitk.GetArrayFromImage(lobes))
