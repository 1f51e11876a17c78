import pytest
import SimpleITK as sitk

from nnunet_lobe.errors import LobeError
from nnunet_lobe.scans.labels import read_label_map
from nnunet_lobe.scans.write import WRITABLE_EXTENSIONS, write_image


@pytest.mark.parametrize("extension", WRITABLE_EXTENSIONS)
def test_round_trip_gives_the_same_bytes_each_time(lobes, tmp_path, extension, assert_same):
    lobes = sitk.DICOMOrient(lobes, "AIR")
    paths = [tmp_path / "ö 1" / f"a{extension}", tmp_path / "ö 1" / f"B{extension.upper()}"]
    for path in paths:
        write_image(lobes, path)
        assert_same(read_label_map(path), lobes)
    assert_same(sitk.ReadImage(str(paths[0])), lobes)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert set(paths[0].parent.iterdir()) == set(paths)


def test_formats_of_two_files_are_refused(lobes, tmp_path):
    with pytest.raises(LobeError, match=r"\.nii\.gz"):
        write_image(lobes, tmp_path / "a.mhd")


def test_a_path_that_would_crash_itk_is_refused(lobes, tmp_path):
    with pytest.raises(LobeError, match="UTF-8"):
        write_image(lobes, tmp_path / "M\udcfcller.nii.gz")
