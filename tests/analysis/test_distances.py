import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from nnunet_lobe.analysis import distances
from nnunet_lobe.analysis.distances import Distances, percentile_mm, surface


def blob(rng, shape):
    mask = np.zeros(shape, bool)
    low = rng.integers(shape)
    mask[tuple(map(slice, low, low + rng.integers(1, 15, 3)))] = True
    return mask | (rng.random(shape) < rng.choice([0, 0, 0.001, 0.05]))


@pytest.mark.parametrize("voxels_per_query", [0, 100, 10**9], ids=["tree", "mixed", "map"])
@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(1, 20), st.integers(1, 70), st.integers(1, 70)),
    spacing=st.tuples(*[st.sampled_from([0.3, 0.78125, 1.0, 1.25, 5.0])] * 3),
    percent=st.sampled_from([0, 50, 95, 100]),
    limit=st.sampled_from([0.0, 2.01, 17.123]),
)
def test_every_route_gives_the_distance_transforms_answer(voxels_per_query, seed, shape, spacing, percent, limit):
    rng = np.random.default_rng(seed)
    first, second = blob(rng, shape), blob(rng, shape)
    pairs = [(first, second), (second, first)]
    exact = [ndimage.distance_transform_edt(~target, spacing)[source] for source, target in pairs]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distances, "MAP_VOXELS_PER_TREE_QUERY", voxels_per_query)
        both = [Distances(source, target, spacing) for source, target in pairs]
        assert Distances(first, second, spacing).count_within(limit) == (exact[0] <= limit).sum()
        assert percentile_mm(percent, both[0]) == pytest.approx(np.percentile(exact[0], percent), abs=1e-4)
        assert percentile_mm(percent, *both) == pytest.approx(np.percentile(np.concatenate(exact), percent), abs=1e-4)
        assert both[1].count_within(limit) == (exact[1] <= limit).sum()
        assert both[0].total_mm() == pytest.approx(exact[0].sum(), rel=1e-6)


def test_columns_longer_than_the_step_counter():
    source, target = np.zeros((2, 700, 1, 1), bool)
    source[0] = target[-1] = True
    assert Distances(source, target, (0.01, 1, 1)).total_mm() == pytest.approx(6.99)


@given(seed=st.integers(0, 2**32), shape=st.tuples(*[st.integers(1, 9)] * 3))
def test_surface_is_the_mask_minus_its_erosion(seed, shape):
    mask = np.random.default_rng(seed).random(shape) < 0.9
    assert np.array_equal(surface(mask), mask & ~ndimage.binary_erosion(mask))
