import numpy as np
import pytest

from nnunet_lobe.datasets.phantoms.grid import Grid
from nnunet_lobe.datasets.phantoms.tubes import Tubes

GRID = Grid((30, 30, 40), np.array([2.0, 1.8, 1.5]))


def tube(start, end, radius_mm):
    start, end = np.array([start], float), np.array([end], float)
    return Tubes(start, (start + end) / 2, end, np.array([radius_mm]), np.array([1]))


@pytest.mark.parametrize("radius_mm", [0.2, 1.0, 5.0])
def test_a_tube_fills_its_own_volume_however_thin(radius_mm):
    share = tube((15, 15, 15), (35, 35, 25), radius_mm).fill(GRID)
    assert share.sum() * GRID.voxel_mm3 == pytest.approx(np.pi * radius_mm**2 * 30, rel=0.06)


def test_a_tube_does_not_enter_another_lobe():
    labels = np.ones(GRID.shape, np.uint8)
    labels[10:] = 2
    share = tube((5, 30, 30), (55, 30, 30), 3).fill(GRID, labels)
    assert share[9].any()
    assert not share[10:].any()


def test_a_tube_that_leaves_the_grid_does_not_come_back_on_the_other_side():
    assert not tube((30, 30, 10), (30, 30, -30), 2).fill(GRID)[:, :, 9:].any()
