"""Results folders as stock nnU-Net writes them, with a tiny trained network or with an oracle."""

import copy
import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from torch.nn import functional as F

from nnunet_lobe.anatomy import Lobe
from nnunet_lobe.datasets.phantoms import make_phantom
from nnunet_lobe.inference import Segmenter
from nnunet_lobe.networks import accelerate, build_network
from nnunet_lobe.scans.geometry import canonical, image_like

SPACING_MM = 8.0
PATCH = 32
ARCHITECTURE = {
    "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
    "arch_kwargs": {
        "n_stages": 4,
        "features_per_stage": [8, 16, 16, 16],
        "conv_op": "torch.nn.modules.conv.Conv3d",
        "kernel_sizes": [[3, 3, 3]] * 4,
        "strides": [[1, 1, 1]] + [[2, 2, 2]] * 3,
        "n_conv_per_stage": [1, 1, 1, 2],
        "n_conv_per_stage_decoder": [1, 1, 1],
        "conv_bias": True,
        "norm_op": "torch.nn.modules.instancenorm.InstanceNorm3d",
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "dropout_op": None,
        "dropout_op_kwargs": None,
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    },
    "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
}
CONFIGURATION = {
    "data_identifier": "nnUNetPlans_3d_fullres",
    "preprocessor_name": "DefaultPreprocessor",
    "patch_size": [PATCH] * 3,
    "spacing": [SPACING_MM] * 3,
    "normalization_schemes": ["CTNormalization"],
    "use_mask_for_norm": [False],
    "resampling_fn_data": "resample_data_or_seg_to_shape",
    "resampling_fn_data_kwargs": {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": None},
    "resampling_fn_seg": "resample_data_or_seg_to_shape",
    "resampling_fn_seg_kwargs": {"is_seg": True, "order": 0, "order_z": 0, "force_separate_z": None},
    "resampling_fn_probabilities": "resample_data_or_seg_to_shape",
    "resampling_fn_probabilities_kwargs": {"is_seg": False, "order": 1, "order_z": 0, "force_separate_z": None},
    "architecture": ARCHITECTURE,
}
PLANS = {
    "dataset_name": "Dataset007_Tiny",
    "plans_name": "nnUNetPlans",
    "image_reader_writer": "SimpleITKIOWithReorient",
    "transpose_forward": [0, 1, 2],
    "transpose_backward": [0, 1, 2],
    "label_manager": "LabelManager",
    "foreground_intensity_properties_per_channel": {
        "0": {"percentile_00_5": -1000.0, "percentile_99_5": 400.0, "mean": -500.0, "std": 500.0}
    },
}
DATASET = {
    "channel_names": {"0": "CT"},
    "labels": {"background": 0} | {lobe.key: int(lobe) for lobe in Lobe},
    "file_ending": ".nii.gz",
}


@pytest.fixture
def architecture():
    return copy.deepcopy(ARCHITECTURE)


@pytest.fixture(scope="session")
def phantom():
    """A scan and its lobes that the trained network has not seen."""
    return make_phantom(100, spacing_mm=(5.0, 5.0, 6.0))


@pytest.fixture(scope="session")
def trained_weights():
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    cases = [
        [torch.tensor(sitk.GetArrayFromImage(canonical(image))) for image in make_phantom(seed, spacing_mm=SPACING_MM)]
        for seed in range(3)
    ]
    network = build_network(ARCHITECTURE, input_channels=1, output_channels=6, deep_supervision=False)
    accelerate(network)
    steps = 200
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        ct, lobes = cases[step % len(cases)]
        starts = [random.integers(max(size - PATCH, 0) + 1) for size in ct.shape]
        box = tuple(slice(start, start + PATCH) for start in starts)
        padding = [side for size in ct[box].shape[::-1] for side in (0, PATCH - size)]
        image = F.pad((ct[box].float().clamp(-1000, 400) + 500) / 500, padding)
        logits = network(image[None, None])
        loss = F.cross_entropy(logits, F.pad(lobes[box].long(), padding)[None], torch.tensor([0.3, 1, 1, 1, 1.5, 1]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network.to(memory_format=torch.contiguous_format).state_dict()


@pytest.fixture
def results(tmp_path):
    """Writes a run's folder. The keywords override keys of the stock files; `weights` is random unless given."""

    def write(weights=None, *, folds=(0,), trainer="nnUNetTrainer", plans=None, dataset=None, saved=None, **settings):
        configuration, dataset = CONFIGURATION | settings, DATASET | (dataset or {})
        plans = PLANS | {"configurations": {"3d_fullres": configuration}} | (plans or {})
        run = tmp_path / "nnUNet_results" / "Dataset007_Tiny" / f"{trainer}__nnUNetPlans__3d_fullres"
        run.mkdir(parents=True, exist_ok=True)
        (run / "plans.json").write_text(json.dumps(plans))
        (run / "dataset.json").write_text(json.dumps(dataset))
        for fold in folds:
            torch.manual_seed(len(list(run.glob("fold_*"))))
            channels = len(dataset["labels"].keys() - {"ignore"})
            network = build_network(
                configuration["architecture"], input_channels=1, output_channels=channels, deep_supervision=True
            )
            checkpoint = {
                "network_weights": weights or network.state_dict(),
                "optimizer_state": {"state": {0: {"momentum_buffer": torch.ones(3)}}},
                "logging": {"train_losses": [np.float32(0.5)], "dice": [np.array([0.5, np.nan])], "n": [np.int64(1)]},
                "_best_ema": np.float64(0.5),
                "current_epoch": 3,
                "init_args": {"configuration": "3d_fullres", "fold": fold, "device": torch.device("cuda")},
                "trainer_name": trainer,
                "inference_allowed_mirroring_axes": (0, 1, 2),
            }
            (run / f"fold_{fold}").mkdir(exist_ok=True)
            torch.save(checkpoint | (saved or {}), run / f"fold_{fold}" / "checkpoint_final.pth")
        return run

    return write


class Oracle(torch.nn.Module):
    """Knows the truth wherever it is asked: `with_answers` hides each voxel's lobe in the fraction of its HU."""

    def forward(self, tiles):
        lobes = (tiles[:, 0].remainder(1) * 8).round().long()
        return F.one_hot(lobes, 6).movedim(-1, 1) * 10.0


@pytest.fixture(scope="session")
def with_answers():
    def hide(ct, lobes, *, opaque=()):
        labels = sitk.GetArrayFromImage(lobes)
        hu = np.where(np.isin(labels, opaque), 30, sitk.GetArrayFromImage(ct).clip(-1023, 2000).round())
        return image_like((hu + labels / 8).astype(np.float32), ct)

    return hide


@pytest.fixture
def oracle(results):
    """A Segmenter around `network` that works on the grid of `image`, so that resampling changes nothing."""

    def build(image, *, patch=16, network=None, **options):
        run = results(
            spacing=list(canonical(image).GetSpacing()[::-1]),
            patch_size=[patch] * 3,
            normalization_schemes=["NoNormalization"],
        )
        segmenter = Segmenter(run, **{"device": "cpu"} | options)
        segmenter.model.networks["0"] = network or Oracle()
        return segmenter

    return build


@pytest.fixture(scope="session")
def dice():
    def mean_dice(first, second):
        a, b = (sitk.GetArrayFromImage(x) if isinstance(x, sitk.Image) else x for x in (first, second))
        return np.mean([2 * np.sum((a == n) & (b == n)) / (np.sum(a == n) + np.sum(b == n)) for n in Lobe])

    return mean_dice


@pytest.fixture
def stock(tmp_path):
    """Real nnU-Net's prediction, with its own reader, preprocessor, tiles and writer."""

    def predict(run, image, *, folds=(0,), mirror=False):
        from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

        predictor = nnUNetPredictor(use_mirroring=mirror, device=torch.device("cpu"), allow_tqdm=False)
        predictor.initialize_from_trained_model_folder(str(run), folds)
        sitk.WriteImage(image, tmp_path / "stock_0000.nii.gz")
        reader = predictor.plans_manager.image_reader_writer_class()
        voxels, properties = reader.read_images([str(tmp_path / "stock_0000.nii.gz")])
        predictor.predict_single_npy_array(voxels, properties, output_file_truncated=str(tmp_path / "stock"))
        return sitk.ReadImage(tmp_path / "stock.nii.gz")

    return predict
