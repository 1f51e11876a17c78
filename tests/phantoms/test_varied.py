import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from nnunet_lobe.anatomy import Fissure
from nnunet_lobe.datasets.phantoms import (
    convert_phantoms,
    fissures,
    generate_lobes,
    make_phantom,
    render,
    render_ct,
    render_patient,
    sheets,
)
from nnunet_lobe.scans.audit import audit_lobes
from nnunet_lobe.scans.boundaries import fissure_mask
from nnunet_lobe.scans.geometry import bounding_box

array = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def lobes():
    return generate_lobes(0, spacing_mm=6)


def test_shapes_run_from_very_small_to_very_tall_and_most_are_usual():
    maps = [generate_lobes(seed, spacing_mm=7, varied=True) for seed in range(80)]
    assert [audit_lobes(lobes).problems for lobes in maps] == [[]] * len(maps)
    counts = np.array([np.bincount(array(lobes).ravel()) for lobes in maps])
    litres = counts[:, 1:].sum(axis=1) * 7**3 / 1e6
    assert litres.min() < 2.5
    assert 4.3 < np.median(litres) < 5.7
    assert litres.max() > 8
    assert max(7 * array(lobes).any(axis=(1, 2)).sum() for lobes in maps) > 320
    middle = counts[:, 4] / counts[:, 3:5].sum(axis=1)
    assert middle.min() < 0.1
    assert 0.27 < np.median(middle) < 0.34
    assert middle.max() > 0.43


@settings(max_examples=12)
@given(st.integers(-(2**70), 2**70), st.tuples(*[st.floats(5, 9)] * 3))
def test_a_varied_chest_has_air_in_its_lobes_and_a_wall_around_them(seed, spacing_mm):
    ct, lobes = make_phantom(seed, spacing_mm=spacing_mm, varied=True)
    assert (ct.GetSize(), lobes.GetPixelID()) == (lobes.GetSize(), sitk.sitkUInt8)
    lung = array(lobes) > 0
    assert lung[1:-1, 2:-2, 2:-2].sum() == lung.sum()
    assert np.percentile(array(ct)[lung], 15) < -500
    assert np.median(array(ct)[ndimage.binary_dilation(lung) & ~lung]) > -350


def test_varied_scans_include_black_lung_white_lung_noise_and_gas_under_the_diaphragm(lobes):
    lung = array(lobes) > 0
    inner = ndimage.binary_erosion(lung)
    under = np.roll(lung, -3, axis=0) & ~ndimage.binary_dilation(lung) & ~np.maximum.accumulate(lung)
    scans = np.array([array(render_ct(lobes, seed, varied=True)) for seed in range(40)])
    black, white = (scans[:, inner] < -950).mean(axis=1), (scans[:, inner] > -200).mean(axis=1)
    assert np.median(black) < 0.1 < 0.4 < black.max()
    assert np.median(white) < 0.03 < 0.08 < white.max()
    gas_ml = (scans[:, under] < -800).sum(axis=1) * 6**3 / 1000
    assert gas_ml.min() < 1 < 10 < gas_ml.max()
    noise = np.median(np.abs(np.diff(scans, axis=3))[:, inner[..., 1:]], axis=1)
    assert noise.max() > 2 * np.median(noise)


def test_the_horizontal_fissure_may_run_straight_on_from_the_upper_oblique(monkeypatch):
    def bend_degrees(seed):
        labels = array(generate_lobes(seed, spacing_mm=6, varied=True))
        upper, level = (
            np.linalg.eigh(np.cov(np.nonzero(fissure_mask(labels, fissure))))[1][:, 0]
            for fissure in (Fissure.RIGHT_OBLIQUE_UPPER, Fissure.RIGHT_HORIZONTAL)
        )
        return np.degrees(np.arccos(abs(upper @ level)))

    bends = []
    for chance in (0, 1):
        monkeypatch.setattr(fissures, "ONE_SHEET_CHANCE", chance)
        bends.append(np.median([bend_degrees(seed) for seed in range(5)]))
    assert bends[1] < 0.75 * bends[0]


def test_a_fused_middle_lobe_loses_only_its_lower_oblique_fissure(lobes, monkeypatch):
    monkeypatch.setattr(render, "draw_peak_hu", lambda _: 400)
    monkeypatch.setattr(render, "draw_completeness", lambda _: np.ones(3))
    scans = []
    for chance in (0, 1):
        monkeypatch.setattr(sheets, "FUSED_CHANCE", chance)
        scans.append(array(render_ct(lobes, 0, disease=False, varied=True)))
    lost = {fissure: np.median((scans[0] - scans[1])[fissure_mask(array(lobes), fissure)]) for fissure in Fissure}
    assert lost.pop(Fissure.RIGHT_OBLIQUE_LOWER) > 20 > 5 > max(lost.values())


def test_an_effusion_lies_behind_the_lung_and_outside_its_label(lobes, monkeypatch):
    monkeypatch.setattr(render, "EFFUSION_CHANCE", 1)
    ct, left = map(array, render_patient(lobes, 0))
    fluid = left != array(lobes)
    assert not left[fluid].any()
    assert -40 < np.median(ct[fluid]) < 50
    assert ndimage.center_of_mass(fluid)[1] < ndimage.center_of_mass(left > 0)[1] - 5


def test_a_resection_leaves_four_lobes_and_a_shorter_lung(lobes, monkeypatch):
    monkeypatch.setattr(render, "EFFUSION_CHANCE", 0)
    monkeypatch.setattr(render, "RESECTION_CHANCE", 1)
    left = array(render_patient(lobes, 0)[1])
    assert len(np.unique(left[left > 0])) == 4
    assert 0.7 < (left > 0).sum() / (array(lobes) > 0).sum() < 0.95


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 9), (3, 3, 3)])
def test_a_speck_of_lung_still_renders(shape):
    speck = sitk.GetImageFromArray(np.arange(np.prod(shape), dtype=np.uint8).reshape(shape) % 5 + 1)
    assert {render_patient(speck, seed)[0].GetSize() for seed in range(25)} == {shape[::-1]}


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize(("wide_view", "expected"), [(True, [False, True, False]), (False, [False] * 3)])
def test_every_third_varied_phantom_shows_the_room(wide_view, expected):
    report = convert_phantoms(1, cases=3, test_cases=0, spacing_mm=8, varied=True, wide_view=wide_view)
    maps = [array(sitk.ReadImage(path)) for path in sorted(report.folder.glob("labelsTr/*"))]
    assert [8 * bounding_box(labels)[2].start > 90 for labels in maps] == expected
