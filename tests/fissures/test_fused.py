from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_lobe.errors import Code, Remark
from nnunet_lobe.fissures.fused import GUESSED

array = sitk.GetArrayFromImage


def swallowed(block, false_middle_mm=20):
    """The lower lobe holds the middle one, and the front of the upper lobe has its name."""
    truth = array(block.lobes())
    return block.image(np.select([truth == 4, (truth == 3) & (block.y > false_middle_mm)], np.uint8([5, 4]), truth))


@pytest.mark.parametrize(("false_middle_mm", "visible"), [(20, True), (99, True), (20, False)])
def test_a_swallowed_middle_lobe_is_guessed_anew_and_flagged(block, look, false_middle_mm, visible):
    found = look(block.scan(False, visible), swallowed(block, false_middle_mm), refine=True, coarse=True)
    lobes, truth = array(found.lobes), array(block.lobes())
    dice = [2 * np.sum((lobes == n) & (truth == n)) / (np.sum(lobes == n) + np.sum(truth == n)) for n in (3, 4, 5)]
    assert dice[0] > 0.95 and min(dice) > 0.6
    assert GUESSED in found.warnings


def test_a_middle_lobe_that_is_tangled_with_the_lower_one_gets_a_plane(block, look):
    truth = array(block.lobes())
    tangled = np.where(truth < 4, truth, np.where(np.sin(block.y / 6) > 0, 4, 5)).astype(np.uint8)
    found = look(block.scan(oblique=False), block.image(tangled), refine=True, coarse=True)
    assert np.mean(array(found.lobes) != truth) < np.mean(tangled != truth) / 2
    assert GUESSED in found.warnings


def test_an_upper_lobe_that_folds_under_the_only_fissure_is_cut_back_to_it(block, look):
    truth = array(block.lobes())
    tangled = np.where(truth < 4, truth, np.where(np.sin(block.y / 6) > 0, 4, 5)).astype(np.uint8)
    rim = np.flatnonzero((truth == 4).any(axis=(0, 2)))[-4]
    tangled[:, rim:][truth[:, rim:] == 4] = 3
    found = look(block.scan(oblique=False), block.image(tangled), refine=True, coarse=True)
    assert np.mean(array(found.lobes)[:, rim:][truth[:, rim:] == 4] == 3) < 0.1
    assert GUESSED in found.warnings


@pytest.mark.parametrize("fused", [True, False])
def test_upper_lobe_deep_in_the_lower_one_discredits_only_a_middle_lobe_on_no_fissure(block, look, fused):
    truth = array(block.lobes())
    deep = (truth == 5) & (block.y < -4) & (abs(block.z + 30) < 10)
    stalk = (truth == 5) & (block.y < -30) & (block.x > 22) & (block.z > -30)
    tangled = np.select([deep | stalk, (truth == 4) & (block.horizontal > -5) & fused], np.uint8([3, 5]), truth)
    scan = block.scan(oblique=(block.horizontal < 0) & (not fused), horizontal=fused)
    found = look(scan, block.image(tangled), refine=True, coarse=True)
    assert (GUESSED in found.warnings) == fused == (np.mean(array(found.lobes)[deep] == 5) > 0.9)


@pytest.mark.parametrize("doubted", [False, True])
def test_a_user_s_lobes_and_those_under_a_doubted_header_keep_their_names(block, look, doubted):
    scan = replace(block.scan(oblique=False), warnings=[Remark("Upside down?", Code.ORIENTATION_DOUBTED)] * doubted)
    found = look(scan, swallowed(block, 99), refine=True, coarse=doubted)
    assert not (array(found.lobes) == 4).any() and GUESSED not in found.warnings


def test_a_small_middle_lobe_under_a_visible_fissure_stays(make_block, look):
    block = make_block()
    block.oblique, block.horizontal = block.oblique - 40, block.horizontal - 20
    found = look(block.scan(), block.lobes(), refine=True, coarse=True)
    assert np.mean(array(found.lobes) != array(block.lobes())) < 0.01 and GUESSED not in found.warnings


def test_a_resected_upper_lobe_is_not_put_back(block, look):
    lobes = block.image(np.uint8([0, 1, 2, 4, 5, 5])[array(block.lobes())])
    assert not (array(look(block.scan(oblique=False), lobes, refine=True, coarse=True).lobes) == 3).any()
