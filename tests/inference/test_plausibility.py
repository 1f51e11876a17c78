import importlib.util
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from nnunet_lobe.datasets.phantoms import generate_lobes, make_phantom, render_ct
from nnunet_lobe.datasets.phantoms.grid import upright
from nnunet_lobe.datasets.phantoms.pleura import effusion
from nnunet_lobe.errors import Code, LobeError, Remark
from nnunet_lobe.inference.plausibility import check_lobes
from nnunet_lobe.scans.fit import fit_to_lungs
from nnunet_lobe.scans.geometry import canonical, image_like, match_grid
from nnunet_lobe.scans.labels import read_lobes
from nnunet_lobe.scans.read import read_scan

spec = importlib.util.spec_from_file_location("spoiled", Path(__file__).parents[2] / "scripts" / "spoiled_masks.py")
spoiled = importlib.util.module_from_spec(spec)
spec.loader.exec_module(spoiled)

FAULTS = [
    ("middle lobe shrunk to this share of the lungs", 1, Code.LOBE_MISSING, "nearly missing"),
    ("upper lobe under the middle one", 20, Code.LOBES_MISPLACED, "under the middle one"),
    ("lower lobe at the apex", 20, Code.LOBES_MISPLACED, "left upper lobe lies under"),
    ("middle lobe split, with a piece at the back", 15, Code.LOBES_MISPLACED, "behind the lower one"),
    ("left lobe in the right lung", 40, Code.LOBES_MISPLACED, "in the other lung"),
    ("ragged fissures", 3, Code.RAGGED_BOUNDARY, "oblique fissure"),
    ("ragged outline", 4, Code.RAGGED_BOUNDARY, "outline"),
    ("bulla left out, at the apex", 20, Code.LUNG_LEFT_OUT, "aerated lung at the right upper"),
    ("pinholes in emphysema", 60, Code.LUNG_LEFT_OUT, "aerated lung at the right upper"),
    ("ground glass left out, at the wall", 20, Code.LUNG_LEFT_OUT, "aerated lung"),
    ("mass left out, inside", 20, Code.LUNG_LEFT_OUT, "dense tissue"),
    ("mass left out, at the wall", 60, Code.LUNG_LEFT_OUT, "dense tissue"),
]


@cache
def sound():
    lobes = canonical(generate_lobes(0, spacing_mm=3.0))
    return render_ct(lobes, 0, disease=False), lobes


def changed(change):
    ct, lobes = sound()
    case = spoiled.Case(*map(sitk.GetArrayFromImage, sound()), np.full(3, 3.0), np.random.default_rng(0))
    change(case)
    return image_like(case.hu, ct), image_like(case.labels, lobes)


def spoil(name, grade):
    return changed(lambda case: spoiled.SPOILERS[name][0](case, grade))


def check(ct, lobes, *, doubted=False):
    scan = read_scan(ct)
    warnings = [warning for warning in scan.warnings if warning.code != Code.ORIENTATION_DOUBTED]
    warnings += [Remark("The scan looks upside down.", Code.ORIENTATION_DOUBTED)] * doubted
    return check_lobes(lobes, replace(scan, warnings=warnings))


def codes(remarks):
    return {remark.code for remark in remarks}


def resliced(image, slice_mm):
    size = (*image.GetSize()[:2], int(image.GetDepth() * 3 / slice_mm))
    grid = image.GetOrigin(), (3, 3, slice_mm), image.GetDirection()
    return sitk.Resample(
        image, size, sitk.Transform(), sitk.sitkNearestNeighbor, *grid, useNearestNeighborExtrapolator=True
    )


@pytest.mark.parametrize(("name", "grade", "code", "words"), FAULTS)
def test_a_fault_is_named_in_any_axis_order_and_slice_thickness(name, grade, code, words):
    pair = spoil(name, grade)
    found = check(*pair)
    assert any(remark.code == code and words in remark for remark in found), found
    assert check(*(sitk.DICOMOrient(image, "IRP") for image in pair)) == found
    for slice_mm in (0.6, 5.0):
        assert code in codes(check(*(resliced(image, slice_mm) for image in pair)))


@pytest.mark.parametrize("slice_mm", [0.6, 2.0, 3.0, 5.0])
def test_a_right_mask_passes_even_under_a_doubted_header(slice_mm):
    assert check(*(resliced(image, slice_mm) for image in sound()), doubted=True) == []


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_right_masks_of_diseased_chests_pass(seed):
    found = check(*make_phantom(seed, spacing_mm=4.0, varied=True), doubted=True)
    assert codes(found) <= {Code.LOBE_MISSING, Code.LOBE_OPAQUE}


@pytest.mark.parametrize(("ml", "flagged"), [(100, False), (250, True)])
def test_much_of_a_lobe_without_air_is_called_a_guess(ml, flagged):
    def consolidate(case):
        lobe = case.labels == 5
        case.hu[case.nearest(lobe, case.points_mm(lobe).mean(axis=0), ml)] = 40

    found = check(*changed(consolidate), doubted=True)
    assert [(remark.code, "right lower" in remark) for remark in found] == [(Code.LOBE_OPAQUE, True)] * flagged


def test_a_smooth_boundary_in_the_right_order_is_flagged_if_it_is_folded():
    def stair(case):
        z, y, _ = np.indices(case.labels.shape)
        left = np.isin(case.labels, (1, 2))
        low, high = np.quantile(z[left], (0.15, 0.75))
        case.labels[left] = np.where((z < low) | ((z < high) & (y < np.median(y[left]))), 2, 1)[left]

    pair = changed(stair)
    [found] = check(*pair)
    assert found.code == Code.RAGGED_BOUNDARY and "left oblique fissure is folded" in found
    assert check(*(sitk.DICOMOrient(image, "IRP") for image in pair)) == [found]


@pytest.mark.parametrize("seed", range(3))
def test_an_effusion_is_not_lung(seed):
    def flood(case):
        fluid = effusion(case.labels, upright(sound()[1])[2], np.random.default_rng(seed))
        assert fluid.sum() > 1000
        case.hu[fluid], case.labels[fluid] = 10, 0

    assert check(*changed(flood)) == []


def test_fat_in_a_dent_is_not_lung():
    assert check(*changed(lambda case: spoiled.skip("wall", -100)(case, 60))) == []


def test_a_mass_that_runs_into_the_mediastinum():
    def band(case):
        z, y, _ = np.argwhere(case.labels > 2).mean(axis=0).astype(int)
        part = np.s_[z + 8 : z + 20, y - 6 :]
        skipped = np.zeros(case.hu.shape, bool)
        skipped[part] = case.labels[part] > 2
        skipped &= np.cumsum(case.labels > 2, axis=2) > 5 * (np.arange(case.hu.shape[1]) < y + 6)[:, None]
        case.hu[skipped], case.labels[skipped] = 40, 0

    assert any("dense tissue" in remark for remark in check(*changed(band)))


def test_a_lower_lobe_that_holds_the_middle_one_is_flagged():
    def swallow(case):
        z, y, _ = np.indices(case.labels.shape)
        false_middle = (case.labels == 3) & (y - z > np.median((y - z)[case.labels == 3]))
        case.labels[case.labels == 4], case.labels[false_middle] = 5, 4

    assert any("of the front of its lung" in remark for remark in check(*changed(swallow)))


def test_other_tools_masks_get_a_warning_and_no_refusal():
    ct, lobes = spoil("mass left out, at the wall", 60)
    fit = fit_to_lungs(lobes, read_scan(ct).lungs)
    assert (fit.misfit, codes(fit.remarks.problems)) == (None, {Code.LUNG_LEFT_OUT})


@pytest.mark.parametrize("table", [(0, 2, 1, 3, 4, 5), (0, 3, 5, 1, 1, 2), (0, 1, 2, 5, 3, 3), (0, 1, 2, 0, 0, 0)])
def test_implausible_lobes_fail_only_under_a_doubted_header(table):
    ct, lobes = changed(lambda case: np.copyto(case.labels, np.uint8(table)[case.labels]))
    assert check(ct, lobes)
    with pytest.raises(LobeError, match=r"image gets no mask.*upside down") as failure:
        check(ct, lobes, doubted=True)
    assert failure.value.code == Code.ORIENTATION_DOUBTED


@pytest.mark.parametrize(("lobe", "heir"), [(1, 2), (2, 1), (3, 4), (4, 3), (5, 4)])
def test_a_resected_lobe_does_not_fail(lobe, heir):
    pair = changed(lambda case: np.putmask(case.labels, case.labels == lobe, heir))
    assert Code.LOBE_MISSING in codes(check(*pair, doubted=True))


@pytest.mark.parametrize(("start", "stop"), [(0, 0.4), (0, 0.55), (0.4, 0.6), (0.5, 1), (0.7, 1)])
def test_a_cut_scan_does_not_fail(start, stop):
    ct, lobes = (image[:, :, int(start * image.GetDepth()) : int(stop * image.GetDepth())] for image in sound())
    assert not codes(check(ct, lobes, doubted=True)) & {Code.RAGGED_BOUNDARY, Code.LUNG_LEFT_OUT}


@pytest.mark.parametrize("kept", [np.s_[:0], np.s_[50:51], np.s_[:, 40:41], np.s_[50:51, 40:41], np.s_[::7, ::7, ::7]])
def test_scraps_of_a_mask_are_flagged(kept):
    ct, lobes = sound()
    labels = np.zeros(lobes.GetSize()[::-1], np.uint8)
    labels[kept] = sitk.GetArrayViewFromImage(lobes)[kept]
    assert Code.LUNG_LEFT_OUT in codes(check(ct, image_like(labels, lobes)))


def test_a_real_mask_passes_with_its_airways_unlabelled(real_data):
    scan = read_scan(real_data / "nifti" / "LIDC-IDRI-0001.nii.gz")
    (path,) = (real_data / "nifti").glob("LIDC-IDRI-0001_*.nii.gz")
    assert check_lobes(match_grid(read_lobes(path), scan.image, what="0001"), scan) == []
