import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnunet_lobe.inference.cleanup import remove_islands


def lungs():
    labels = np.zeros((40, 24, 50), np.uint8)
    labels[20:36, 2:22, 2:22], labels[4:20, 2:22, 2:22] = 1, 2
    labels[24:36, 2:22, 26:46], labels[16:24, 2:22, 26:46], labels[4:16, 2:22, 26:46] = 3, 4, 5
    return labels


def cleaned(labels):
    labels = labels.copy()
    remove_islands(labels)
    return labels


def test_clean_and_empty_maps_stay():
    assert remove_islands(lungs()) == 0
    assert remove_islands(np.zeros((3, 3, 3), np.uint8)) == 0
    assert remove_islands(np.ones((3, 3, 3), np.uint8)) == 0


@pytest.mark.parametrize(
    ("where", "value"),
    [
        (np.s_[28:31, 5:8, 5:8], 2),
        (np.s_[28:31, 2:4, 2:4], 5),
        (np.s_[0:2, 0:2, 0:2], 1),
        (np.s_[6:18, 4:20, 4:20], 4),
    ],
    ids=["inside a lobe", "at the pleura", "outside the lungs", "large, in the wrong lung"],
)
def test_an_island_goes_to_its_surroundings(where, value):
    labels = lungs()
    labels[where] = value
    assert remove_islands(labels) == labels[where].size
    assert np.array_equal(labels, lungs())


def test_an_island_at_a_fissure_goes_to_the_lobe_that_it_touches_most():
    labels = lungs()
    labels[19:24, 5:8, 5:8] = 3
    assert (cleaned(labels)[19:24, 5:8, 5:8] == 1).all()


def test_an_island_inside_an_island():
    labels = lungs()
    labels[26:31, 5:10, 5:10], labels[28, 7, 7] = 2, 3
    assert np.array_equal(cleaned(labels), lungs())


@pytest.mark.parametrize("speck", [np.s_[20:22, 5:8, 30:33], np.s_[8:16, 6:14, 6:14]], ids=["right", "left"])
def test_a_resected_lobe_does_not_come_back(speck):
    resected = np.where(lungs() == 4, 3, lungs())
    labels = resected.copy()
    labels[speck] = 4
    assert np.array_equal(cleaned(labels), resected)


def test_a_small_lobe_and_a_lobe_parted_by_a_tumour_stay():
    labels = np.where(lungs() == 4, 3, lungs())
    labels[16:20, 2:8, 26:32] = 4
    labels[4:20, 12:15, 2:22] = 0
    assert np.array_equal(cleaned(labels), labels)


def test_noise_is_left_alone():
    noise = np.zeros((60, 60, 60), np.uint8)
    noise[::2, ::2, ::2] = 1
    assert remove_islands(noise) is None
    assert noise.sum() == 30**3


@given(st.integers(0, 10**6))
def test_nothing_is_invented_and_specks_vanish(seed):
    random = np.random.default_rng(seed)
    labels = lungs()
    labels[tuple(random.integers(0, size, 60) for size in labels.shape)] = random.integers(0, 6, 60)
    result = cleaned(labels)
    assert not result[labels == 0].any()
    assert np.count_nonzero(result != lungs()) < np.count_nonzero(labels != lungs())
    assert np.array_equal(cleaned(labels[::-1, :, ::-1])[::-1, :, ::-1], result)
