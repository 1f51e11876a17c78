import cc3d
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from nnunet_lobe.fissures.fit import mend_pieces
from nnunet_lobe.scans.read import read_scan

array = sitk.GetArrayFromImage


def error_mm(block, lobes, truth):
    """The volume in the wrong lobe, over the fissures' area."""
    return np.sum(array(lobes) != array(truth)) * np.prod(block.spacing_mm) / (64 * (100 + 68))


@settings(max_examples=5)
@given(st.sampled_from([-12, -4, 2, 9]), st.sampled_from([-7, 3, 12]), st.sampled_from([(1, 1, 1), (1.25, 0.8, 0.8)]))
def test_boundaries_land_within_a_fraction_of_a_voxel(make_block, look, oblique_mm, horizontal_mm, spacing_mm):
    block = make_block(spacing_mm)
    lobes = block.lobes(oblique_mm + np.sin(block.x / 12), horizontal_mm)
    before = array(lobes)
    refined = look(block.scan(), lobes, refine=True).lobes
    assert error_mm(block, refined, block.lobes()) < 0.25
    assert np.array_equal(array(refined) > 0, block.lung)
    assert cc3d.connected_components(array(refined)).max() == 3
    assert np.array_equal(array(lobes), before)


def test_the_order_of_the_axes_does_not_matter(block, look):
    scan, lobes = block.scan(), block.lobes(5, -4)
    turned = look(
        read_scan(sitk.DICOMOrient(scan.image, "IPL"), need_lungs=False), sitk.DICOMOrient(lobes, "IPL"), refine=True
    )
    found = look(scan, lobes, refine=True)
    assert np.array_equal(array(sitk.DICOMOrient(turned.lobes, "RAS")), array(found.lobes))
    assert np.array_equal(array(sitk.DICOMOrient(turned.detector_map(), "RAS")), array(found.detector_map()))


def test_a_boundary_stays_far_from_what_is_visible(block, look):
    lobes = block.lobes(4, 0)
    refined = array(look(block.scan(block.x < -5, False), lobes, refine=True).lobes)
    assert np.mean((refined != array(block.lobes()))[block.x < -8]) < 0.003
    assert np.array_equal(refined[block.x > 24], array(lobes)[block.x > 24])


@pytest.mark.parametrize(("bias_mm", "wave_mm", "kept"), [(0, 1.5, True), (1, 0, False), (0, 3, False)])
def test_only_a_boundary_that_follows_its_fissure_is_kept(block, look, bias_mm, wave_mm, kept):
    lobes = block.lobes(bias_mm + wave_mm * np.sin(block.x / 10))
    refined = look(block.scan(), lobes, refine=True).lobes
    assert error_mm(block, refined, lobes if kept else block.lobes()) <= (0 if kept else 0.25)


def test_a_coarse_network_s_boundary_is_fitted_however_near_it_lies(block, look):
    refined = look(block.scan(), block.lobes(1.5 * np.sin(block.x / 10)), refine=True, coarse=True).lobes
    assert error_mm(block, refined, block.lobes()) <= 0.25


@pytest.mark.parametrize(("slice_mm", "edge_mm", "moves"), [(1.0, -6, True), (2.5, -6, False), (2.5, 32, True)])
def test_in_thick_slices_a_small_level_sheet_moves_nothing(make_block, look, slice_mm, edge_mm, moves):
    block = make_block((slice_mm, 1.0, 1.0))
    lobes = block.lobes(0, 5)
    assert (error_mm(block, look(block.scan(True, block.x < edge_mm), lobes, refine=True).lobes, lobes) > 0) == moves


@pytest.mark.parametrize(("slope", "parted", "moves"), [(0.28, False, True), (0.28, True, False), (0.03, False, False)])
def test_in_thick_slices_half_a_sheet_counts_if_it_is_one_piece_and_slopes(make_block, look, slope, parted, moves):
    block = make_block((2.5, 1.0, 1.0))
    block.horizontal = block.z + slope * block.y - 22
    lobes, drawn = block.lobes(0, 5), abs(block.x) > 19 if parted else block.x < -3
    assert (error_mm(block, look(block.scan(False, drawn), lobes, refine=True, coarse=True).lobes, lobes) > 0) == moves
    assert error_mm(block, look(block.scan(True, drawn), lobes, refine=True).lobes, lobes) == 0


def test_a_piece_that_a_move_cut_off_joins_its_neighbour_and_an_old_one_stays():
    before = np.ones((12, 6, 6), np.uint8)
    before[6:], before[3:6, 2, 2], before[0, 5, 5] = 2, 2, 2
    labels = before.copy()
    labels[5, 2, 2] = 1
    mend_pieces(labels, before)
    assert np.argwhere(labels[:6] == 2).tolist() == [[0, 5, 5]]


def test_the_oblique_boundary_does_not_run_on_along_the_horizontal_fissure(make_block, look):
    block = make_block()
    straight = block.horizontal = 0.9 * block.z + 0.44 * block.y
    block.oblique = np.maximum(straight, 0.55 * block.z + 0.83 * block.y)
    scan = block.scan(False, False, added_hu=70 * np.exp(-0.5 * straight**2))
    lobes = block.lobes()
    before, after = (np.sum(array(image) == 4) for image in (lobes, look(scan, lobes, refine=True).lobes))
    assert after > 0.9 * before
