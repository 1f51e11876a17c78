import itertools

import numpy as np
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from nnunetv2.preprocessing.resampling.default_resampling import resample_data_or_seg_to_shape
from nnunetv2.preprocessing.resampling.resample_torch import resample_torch_fornnunet

from nnunet_lobe.preprocessing.grid import Grid, argmax
from nnunet_lobe.preprocessing.recipe import Interpolation, Recipe

CPU = torch.device("cpu")
spacings = st.tuples(*[st.sampled_from([0.6, 0.77, 1.0, 1.25, 2.5, 5.0])] * 3)
resamplers = st.sampled_from(
    [
        (resample_data_or_seg_to_shape, {"order": 3, "order_z": 0, "force_separate_z": None}),
        (resample_data_or_seg_to_shape, {"order": 1, "order_z": 1, "force_separate_z": True}),
        (resample_torch_fornnunet, {"force_separate_z": None, "num_threads": 1}),
        (resample_torch_fornnunet, {"force_separate_z": False, "num_threads": 1}),
    ]
)


def make_grid(from_mm, to_mm, function, arguments):
    # Odd sizes keep nearest neighbours off exact ties, which rounding errors decide.
    voxels = np.random.default_rng(0).uniform(-1, 1, (9, 41, 13)).astype(np.float32)
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(from_mm[::-1])
    interpolation = Interpolation.from_plans(function.__name__, arguments)
    window = {"percentile_00_5": -9, "percentile_99_5": 9, "mean": 0, "std": 1}
    recipe = Recipe({}, (0, 1, 2), to_mm, (8, 8, 8), "CTNormalization", window, interpolation, interpolation, 6, ())
    return voxels, Grid.of(image, recipe, "LPS")


@given(spacings, spacings, resamplers)
def test_the_input_is_stocks_and_a_part_is_part_of_the_whole(from_mm, to_mm, resampler):
    voxels, grid = make_grid(from_mm, to_mm, *resampler)
    voxels_in_range = np.clip(grid.network_input(tuple(slice(0, n) for n in grid.shape), CPU).numpy(), -0.9, 0.9)
    theirs = resampler[0](voxels[None], grid.shape, from_mm, to_mm, **resampler[1])[0].clip(-0.9, 0.9)
    np.testing.assert_allclose(voxels_in_range, theirs, atol=1e-4)
    part = tuple(slice(n // 2, n) for n in grid.shape)
    np.testing.assert_allclose(grid.network_input(part, CPU).clamp(-0.9, 0.9), theirs[part], atol=1e-4)


@given(spacings, spacings, resamplers)
def test_restored_labels_are_stocks(from_mm, to_mm, resampler):
    voxels, grid = make_grid(from_mm, to_mm, *resampler)
    logits = torch.randn(6, *grid.shape, generator=torch.Generator().manual_seed(0))
    theirs = resampler[0](logits.numpy(), voxels.shape, to_mm, from_mm, **resampler[1]).argmax(0)
    assert np.mean(grid.restore(logits, tuple(slice(0, n) for n in grid.shape), CPU) != theirs) < 0.001


@given(spacings, spacings, st.integers(0, 99))
def test_a_lobe_in_a_corner_is_restored_whole(from_mm, to_mm, seed):
    arguments = {"force_separate_z": False, "num_threads": 1}
    voxels, grid = make_grid(from_mm, to_mm, resample_torch_fornnunet, arguments)
    logits, rng = torch.zeros(2, *grid.shape), np.random.default_rng(seed)
    logits[0] = 1
    logits[1][tuple(slice(start, start + 2) for start in rng.integers(grid.shape))] = 97
    theirs = resample_torch_fornnunet(logits.numpy(), voxels.shape, to_mm, from_mm, **arguments).argmax(0)
    assert np.array_equal(grid.restore(logits, tuple(slice(0, n) for n in grid.shape), CPU), theirs)


def test_sharpening_moves_an_outline_towards_an_edge_and_needs_one():
    voxels, grid = make_grid((1, 1, 1), (4, 4, 4), resample_torch_fornnunet, {"force_separate_z": False})
    box, errors = tuple(slice(0, n) for n in grid.shape), {True: 0, False: 0}
    for edge, off_mm in itertools.product(range(16, 24), (-1, 1)):
        lung, logits = np.arange(41)[:, None] < edge, torch.zeros(2, *grid.shape)
        logits[1] = ((edge + off_mm - (torch.arange(10) + 0.5) * 4.1) / 2)[:, None]
        aerated, dense = (
            Grid.of(sitk.GetImageFromArray(np.broadcast_to(hu, voxels.shape).astype(np.int16)), grid.recipe, "LPS")
            for hu in (np.where(lung, -850, 40), 40)
        )
        for sharpen in errors:
            errors[sharpen] += np.count_nonzero(aerated.restore(logits, box, CPU, sharpen=sharpen) != lung)
        assert np.array_equal(dense.restore(logits, box, CPU, sharpen=True), dense.restore(logits, box, CPU))
    assert errors[True] < errors[False] / 2


def test_argmax_breaks_ties_as_torch_does():
    logits = torch.randint(3, (6, 500), generator=torch.Generator().manual_seed(0)).float()
    assert torch.equal(argmax(logits).long(), logits.argmax(0))
