import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_lobe.scans.geometry import image_like
from nnunet_lobe.scans.read import read_scan


def test_thick_slices(ct, dicom, tmp_path):
    assert "Thick slices: 6 mm" in read_scan(ct[:, :, ::3]).warnings[0]
    assert "Thick slices: 5 mm" in read_scan(dicom.save(dicom.slices(ct, SliceThickness=5), tmp_path)).warnings[0]


@pytest.mark.parametrize(
    ("kept", "edge"),
    [(np.s_[:, :, 16:], "bottom"), (np.s_[:, :, :46], "top"), (np.s_[:54], "left"), (np.s_[:, 22:], "front")],
)
def test_cut_lungs_name_the_edge_in_any_orientation(ct, kept, edge):
    (warning,) = read_scan(sitk.DICOMOrient(ct[kept], "IRA")).warnings
    assert f"cut by the edge of the scan ({edge})" in warning


def test_a_round_field_of_view_that_cuts_the_lungs(ct):
    hu = sitk.GetArrayFromImage(ct)
    y, x = np.ogrid[-30:30, -36:36]
    hu[:, np.hypot(y * 2.75, x * 3) > 55] = -3024
    assert "(field of view)" in read_scan(image_like(hu, ct)).warnings[0]


@pytest.fixture(scope="module")
def phantom():
    from nnunet_lobe.datasets.phantoms import make_phantom

    return sitk.DICOMOrient(make_phantom(0, spacing_mm=5.0)[0], "LPS")


@pytest.mark.parametrize(
    ("direction", "doubt"),
    [
        ((1, 0, 0, 0, 1, 0, 0, 0, 1), None),
        ((1, 0, 0, 0, 1, 0, 0, 0, -1), "looks upside down."),
        ((1, 0, 0, 0, -1, 0, 0, 0, 1), "looks flipped front to back."),
        ((-1, 0, 0, 0, 1, 0, 0, 0, 1), "looks mirrored"),
        ((0, 0, 1, 0, 1, 0, 1, 0, 0), "axes were swapped"),
        ((1, 0, 0, 0, 0, 1, 0, 1, 0), "axes were swapped"),
        ((0, 1, 0, 1, 0, 0, 0, 0, 1), "axes were swapped"),
    ],
)
def test_a_header_that_contradicts_the_anatomy(phantom, direction, doubt):
    phantom = sitk.Image(phantom)
    phantom.SetDirection(direction)
    found = [warning for warning in read_scan(phantom).warnings if "contradicts" in warning]
    assert [doubt in warning for warning in found] == ([True] if doubt else [])
