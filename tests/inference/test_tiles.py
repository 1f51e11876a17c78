import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window

from nnunet_lobe.inference.tiles import Lattice


@settings(max_examples=200)
@given(st.integers(0, 500), st.integers(4, 160), st.sampled_from([0.5, 0.75, 1.0]))
def test_the_stock_lattice_is_nnunets(extra, length, step):
    shape, patch = (length + extra,) * 3, (length,) * 3
    assert list(Lattice.stock(shape, patch, step).starts[0]) == compute_steps_for_sliding_window(shape, patch, step)[0]


@settings(max_examples=60)
@given(st.integers(0, 200), st.integers(1, 400), st.integers(0, 200), st.integers(8, 160), st.integers(0, 12))
def test_the_fewest_tiles_cover_the_box_inside_the_scan(before, extent, after, length, margin):
    size, side = before + extent + after, slice(before, before + extent)
    core = Lattice.around([side] * 3, [size] * 3, (length,) * 3, 0.75, margins=[margin] * 3)
    starts, low, high = core.starts[0], max(before - margin, 0), min(side.stop + margin, size)
    assert starts[0] <= low and starts[-1] + length >= high
    assert np.diff(starts).max(initial=0) <= np.ceil(0.75 * length)
    assert len(starts) == 1 or length + (len(starts) - 2) * 0.75 * length < high - low
    # Padding is not what the network saw in training, so it is used only when the scan is too small.
    assert size < length or (starts[0] >= 0 and starts[-1] + length <= size)

    whole = core.extended([size] * 3, 0.75)
    assert set(starts) <= set(whole.starts[0])
    for voxel in (0, size // 3, size - 1):
        (tile,) = whole.nearest(np.full((3, 1), voxel))
        assert tile[0] <= voxel < tile[0] + length
