"""Users keep exported models for years. Add a test for each new format version, and never edit an old one."""

import hashlib

import numpy as np
import SimpleITK as sitk
from safetensors.numpy import save

from nnunet_lobe import Segmenter

FORMAT_1 = """{
  "format": "nnunet-lobe model", "format_version": 1,
  "trainer": "nnUNetTrainerLobeFGM", "configuration": "3d_fullres", "orientation": "RAS", "mirror_axes": [],
  "folds": {"0": {"sha256": "SHA256", "training": {"checkpoint": "checkpoint_final.pth", "epochs": 1}}},
  "provenance": {"exported_at": "2027-01-02T00:00:00+00:00", "exported_with": {"nnunet-lobe": "0.1.0"}},
  "dataset": {
    "channel_names": {"0": "CT"},
    "labels": {
      "background": 0, "left_lower": 1, "left_upper": 2, "right_upper": 3, "right_middle": 4, "right_lower": 5
    },
    "nnunet_lobe": {"format_version": 1, "source": "luna16", "origin": "real"}
  },
  "plans": {
    "dataset_name": "Dataset501_LUNA16", "plans_name": "nnUNetPlans",
    "image_reader_writer": "SimpleITKIOWithReorient", "transpose_forward": [1, 0, 2],
    "foreground_intensity_properties_per_channel": {
      "0": {"percentile_00_5": -1000, "percentile_99_5": 400, "mean": -1000, "std": 1400}
    },
    "configurations": {"3d_fullres": {
      "preprocessor_name": "DefaultPreprocessor", "patch_size": [32, 32, 32], "spacing": [5.0, 6.0, 5.0],
      "normalization_schemes": ["CTNormalization"], "use_mask_for_norm": [false],
      "resampling_fn_data": "resample_torch_fornnunet",
      "resampling_fn_data_kwargs": {"is_seg": false, "force_separate_z": false},
      "resampling_fn_probabilities": "resample_torch_fornnunet",
      "resampling_fn_probabilities_kwargs": {"is_seg": false, "force_separate_z": false},
      "architecture": {
        "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
        "arch_kwargs": {
          "n_stages": 2, "features_per_stage": [1, 1], "conv_op": "torch.nn.modules.conv.Conv3d",
          "kernel_sizes": [[1, 1, 1], [1, 1, 1]], "strides": [[1, 1, 1], [2, 2, 2]],
          "n_conv_per_stage": [1, 1], "n_conv_per_stage_decoder": [1], "conv_bias": false
        },
        "_kw_requires_import": ["conv_op"]
      }
    }}
  }
}"""
# The image passes through unchanged, and the head calls everything below -510 HU (0.35) left lower.
WEIGHTS = {
    "encoder.stages.0.0.convs.0.conv.weight": np.ones((1, 1, 1, 1, 1)),
    "encoder.stages.1.0.convs.0.conv.weight": np.zeros((1, 1, 1, 1, 1)),
    "decoder.transpconvs.0.weight": np.zeros((1, 1, 2, 2, 2)),
    "decoder.stages.0.convs.0.conv.weight": np.ones((1, 2, 1, 1, 1)),
    "decoder.seg_layers.0.weight": np.reshape([0, -100, 0, 0, 0, 0], (6, 1, 1, 1, 1)),
    "decoder.seg_layers.0.bias": np.array([0, 35.03, -9, -9, -9, -9]),
}


def test_format_1_opens_and_means_the_same(tmp_path, phantom):
    weights = save({name: values.astype(np.float32) for name, values in WEIGHTS.items()})
    (tmp_path / "fold_0.safetensors").write_bytes(weights)
    (tmp_path / "model.json").write_text(FORMAT_1.replace("SHA256", hashlib.sha256(weights).hexdigest()))
    segmenter = Segmenter(tmp_path, precision="fp32", lung_box=False, clean_up=False)
    assert segmenter.model.origin == "real"
    lobes = sitk.GetArrayFromImage(segmenter.segment(phantom[0]).lobes)
    assert np.array_equal(lobes, 2 * (sitk.GetArrayFromImage(phantom[0]) <= -510))
