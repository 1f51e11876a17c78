"""With the same tiles, Segmenter gives real nnU-Net's masks."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from nnunet_lobe.inference import Segmenter

SAME_TILES = {"device": "cpu", "lung_box": False, "step": 0.5, "clean_up": False}
TORCH_RESAMPLING = {
    "resampling_fn_data": "resample_torch_fornnunet",
    "resampling_fn_data_kwargs": {"is_seg": False, "force_separate_z": False},
    "resampling_fn_probabilities": "resample_torch_fornnunet",
    "resampling_fn_probabilities_kwargs": {"is_seg": False, "force_separate_z": False},
}


@pytest.fixture(scope="module")
def scan(phantom):
    return sitk.Clamp(phantom[0], lowerBound=-1024)


def test_a_trained_network_agrees_with_stock_in_the_default_precision(results, trained_weights, phantom, stock, dice):
    ct, truth = phantom
    run = results(trained_weights)
    theirs = stock(run, ct)
    assert dice(theirs, truth) > 0.6
    assert dice(Segmenter(run, **SAME_TILES).segment(ct).lobes, theirs) >= 0.998
    assert dice(Segmenter(run, device="cpu").segment(ct).lobes, truth) >= dice(theirs, truth) - 0.001


@pytest.mark.parametrize(
    "changes",
    [
        TORCH_RESAMPLING,
        {"plans": {"transpose_forward": [1, 2, 0], "transpose_backward": [2, 0, 1]}, "spacing": [8, 10, 12]},
        {"plans": {"image_reader_writer": "NibabelIOWithReorient"}, "spacing": [13, 13, 13]},
        {"normalization_schemes": ["ZScoreNormalization"], "spacing": [31, 9, 9]},
        {"normalization_schemes": ["RescaleTo01Normalization"], "patch_size": [32, 16, 48], "spacing": [12, 12, 12]},
    ],
    ids=["torch resampling", "transposed", "nibabel and padding", "z-score and separate z", "rescaled"],
)
def test_plans_are_honoured(results, trained_weights, scan, stock, changes):
    run, image = results(trained_weights, **changes), sitk.DICOMOrient(scan, "PIL")
    assert_same(Segmenter(run, precision="fp32", **SAME_TILES).segment(image).lobes, stock(run, image))


def test_folds_and_mirroring_are_averaged_as_in_stock(results, trained_weights, scan, stock):
    generator = torch.Generator().manual_seed(0)
    other = dict(trained_weights)
    head = "decoder.seg_layers.2.weight"
    other[head] = other[head] + torch.randn(other[head].shape, generator=generator)
    settings = {"saved": {"inference_allowed_mirroring_axes": (1,)}, "spacing": [12, 12, 12]}
    results(trained_weights, **settings)
    run = results(other, folds=[1], **settings)
    ours = Segmenter(run, precision="fp32", mirror=True, **SAME_TILES).segment(scan).lobes
    assert_same(ours, stock(run, scan, folds=(0, 1), mirror=True))


def test_a_residual_encoder_with_other_labels_in_another_order(results, architecture, scan, stock):
    architecture["network_class_name"] = "dynamic_network_architectures.architectures.unet.ResidualEncoderUNet"
    architecture["arch_kwargs"]["n_blocks_per_stage"] = architecture["arch_kwargs"].pop("n_conv_per_stage")
    labels = {"background": 0, "RLL": 1, "trachea": 2, "RML": 3, "RUL": 4, "LLL": 5, "LUL": 6, "ignore": 7}
    run = results(architecture=architecture, dataset={"labels": labels}, spacing=[16, 16, 16])
    image = sitk.Resample(
        scan,
        [size // 3 for size in scan.GetSize()],
        outputOrigin=scan.GetOrigin(),
        outputSpacing=[16.0] * 3,
        outputDirection=scan.GetDirection(),
        defaultPixelValue=-1000,
    )
    theirs = sitk.ChangeLabel(stock(run, image), {1: 5, 2: 0, 3: 4, 4: 3, 5: 2, 6: 1})
    assert_same(Segmenter(run, precision="fp32", **SAME_TILES).segment(image).lobes, theirs)


def assert_same(ours, theirs):
    ours, theirs = sitk.GetArrayFromImage(ours), sitk.GetArrayFromImage(theirs)
    assert len(np.unique(theirs)) > 2
    assert np.count_nonzero(ours != theirs) <= 0.002 * np.count_nonzero(theirs)
