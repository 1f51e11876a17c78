import os
import shutil

import pytest
import SimpleITK as sitk

from nnunet_lobe.errors import LobeError
from nnunet_lobe.scans.read import read_scan
from nnunet_lobe.scans.sources import find_scans
from nnunet_lobe.scans.write import write_image


def fails(source):
    try:
        read_scan(source)
    except LobeError:
        return True
    return False


def test_scans_beside_their_masks(ct, lobes, tmp_path):
    for name in ("a.nii.gz", "b.mha", "lobes_study/c.nii"):
        write_image(ct, tmp_path / name)
    for name in ("a_lobes.nii.gz", "b.seg.nrrd", "labelsTr/a.nii.gz", "out/a/lobes.nii.gz", "._a.nii.gz"):
        write_image(lobes, tmp_path / name)
    sources = find_scans([tmp_path])
    assert [source.name for source in sources] == ["a", "b", "c"]
    assert sources[0].notes == ("Skipped beside this scan: label map (×4).",)
    with pytest.raises(LobeError, match="holds 3 scans"):
        read_scan(tmp_path)
    with pytest.raises(LobeError, match=r"no CT scan.*label map"):
        read_scan(tmp_path / "out")


def test_same_names_are_told_apart_in_any_order(ct, tmp_path):
    paths = [tmp_path / name for name in ("x/ct.nii", "y/CT.nii", "y/b.nii", "y/b.mha")]
    for path in paths:
        write_image(ct, path)
    expected = dict(zip(paths, ["x_ct", "y_CT", "b_2", "b_1"], strict=True))
    for inputs in (paths, paths[::-1], [tmp_path], [tmp_path, *paths]):
        sources = find_scans(inputs)
        assert len(sources) == 4
        assert {source.path: source.name for source in sources} == expected


def test_bad_ones_fail_alone(ct, dicom, tmp_path):
    write_image(ct, tmp_path / "good.nii")
    dicom.save(dicom.slices(ct), tmp_path / "p1" / "study" / "series")
    dicom.save(dicom.slices(ct[:, :, :9], Modality="MR", PatientID="2"), tmp_path / "p2" / "study")
    dicom.save([d for index, d in enumerate(dicom.slices(ct)) if index != 9], tmp_path / "p3")
    for name in ("empty.nii.gz", "broken.zip", "stray.dcm"):
        (tmp_path / name).touch()
    (tmp_path / "gone.nii").symlink_to("nowhere")
    sources = find_scans([tmp_path, tmp_path / "absent.nii"])
    assert [source.name for source in sources if not fails(source)] == ["good", "p1"]
    assert {source.name for source in sources if fails(source)} == {
        *("empty", "broken", "stray", "gone", "p2", "p3", "absent")
    }
    assert all(len(source.fingerprint()) == 64 for source in sources)


def test_fingerprints_follow_the_content(ct, tmp_path):
    def fingerprint(folder):
        (source,) = find_scans([folder])
        return source.fingerprint()

    (tmp_path / "a").mkdir()
    sitk.WriteImage(ct, str(tmp_path / "a" / "scan.mhd"))
    first = fingerprint(tmp_path / "a")
    raw = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy) / "scan.raw"
    assert fingerprint(tmp_path / "b") == first
    before = raw.stat()
    raw.write_bytes(raw.read_bytes()[::-1])
    os.utime(raw, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fingerprint(tmp_path / "b") != first
