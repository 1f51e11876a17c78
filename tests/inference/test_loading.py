import json
import shutil

import pytest
import SimpleITK as sitk
import torch

from nnunet_lobe import LobeError, Segmenter
from nnunet_lobe.inference import load_model
from nnunet_lobe.networks import build_network


def test_every_level_of_a_results_folder_opens(results, monkeypatch):
    run = results(folds=[0, 1, "all"])
    results(trainer="nnUNetTrainerFissureRegistration")
    assert load_model(run).folds == load_model(run.parent).folds == ["0", "1"]
    assert load_model(run / "fold_1").folds == load_model(run / "fold_1/checkpoint_final.pth").folds == ["1"]
    assert load_model(run, folds="all").folds == ["all"]
    assert load_model(run).name == "Dataset007_Tiny/nnUNetTrainer__nnUNetPlans__3d_fullres"
    monkeypatch.chdir(run / "fold_0")
    assert load_model(".").folds == ["0"]


def test_a_dataset_with_two_models_is_ambiguous(results):
    results()
    with pytest.raises(LobeError, match=r"several models.*nnUNetTrainerLobeFGM__"):
        load_model(results(trainer="nnUNetTrainerLobeFGM").parent)


def test_unfinished_folds_are_never_used_or_dropped_silently(results):
    run = results(folds=[0, 1])
    (run / "fold_1/checkpoint_final.pth").rename(run / "fold_1/checkpoint_best.pth")
    assert load_model(run).folds == ["0"]
    assert "left out: 1" in load_model(run).notes[0]
    assert load_model(run, checkpoint="best").folds == ["1"]
    with pytest.raises(LobeError, match=r"fold_1/checkpoint_best\.pth"):
        load_model(run, folds=[0, 1])
    with pytest.raises(LobeError, match="no fold 4"):
        load_model(run, folds=[4])


def edit_configurations(run, change):
    plans = json.loads((run / "plans.json").read_text())
    plans["configurations"] = change(plans["configurations"]["3d_fullres"])
    (run / "plans.json").write_text(json.dumps(plans))


def test_configurations_inherit(results):
    run = results()
    edit_configurations(
        run,
        lambda base: {
            "base": base,
            "middle": {"inherits_from": "base", "spacing": [1, 2, 3], "patch_size": [8, 8, 8]},
            "3d_fullres": {"inherits_from": "middle", "patch_size": [16, 16, 16]},
        },
    )
    recipe = load_model(run).recipe
    assert (recipe.spacing_mm, recipe.patch) == ((1, 2, 3), (16, 16, 16))
    edit_configurations(run, lambda child: {"3d_fullres": child, "middle": {"inherits_from": "3d_fullres"}})
    with pytest.raises(LobeError, match="3d_fullres <- middle <- 3d_fullres"):
        load_model(run)


def test_plans_from_before_the_architecture_block_open(results, architecture):
    run = results()
    arguments = architecture["arch_kwargs"]
    old = {
        "UNet_class_name": "PlainConvUNet",
        "UNet_base_num_features": 8,
        "unet_max_num_features": 16,
        "n_conv_per_stage_encoder": arguments["n_conv_per_stage"],
        "n_conv_per_stage_decoder": arguments["n_conv_per_stage_decoder"],
        "num_pool_per_axis": [3, 3, 3],
        "pool_op_kernel_sizes": arguments["strides"],
        "conv_kernel_sizes": arguments["kernel_sizes"],
    }
    expected = load_model(run).fingerprint
    edit_configurations(run, lambda new: {"3d_fullres": {k: v for k, v in new.items() if k != "architecture"} | old})
    assert load_model(run).fingerprint == expected


def test_the_batch_norm_trainer_gets_its_own_network(results, architecture):
    architecture["arch_kwargs"]["norm_op"] = "torch.nn.BatchNorm3d"
    weights = build_network(architecture, input_channels=1, output_channels=6, deep_supervision=True).state_dict()
    network = load_model(results(weights, trainer="nnUNetTrainerBN")).networks["0"]
    assert any(isinstance(module, torch.nn.BatchNorm3d) and not module.training for module in network.modules())
    with pytest.raises(LobeError, match="do not fit"):
        load_model(results(weights, trainer="SomeOtherTrainer"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"patch_size": [32, 32]}, "2d model"),
        ({"previous_stage": "3d_lowres"}, "cascade"),
        ({"dataset": {"channel_names": {"0": "CT", "1": "PET"}}}, "2 input channels"),
        ({"dataset": {"labels": {"background": 0, "lung": [1, 2], "left_upper": 1}}}, "regions"),
        ({"dataset": {"labels": {"background": 0, "liver": 1}}}, "no label for the left upper"),
        ({"trainer": "nnUNetTrainerFissureRegistration"}, "registration network"),
        ({"normalization_schemes": ["RGBTo01Normalization"]}, "RGBTo01Normalization"),
        ({"resampling_fn_data": "no_resampling_hack"}, "no_resampling_hack"),
        ({"weights": {"other": torch.ones(1)}}, "do not fit"),
        ({"plans": {"transpose_forward": None}}, "damaged"),
    ],
)
def test_other_models_are_refused_by_name(results, changes, words):
    run = results(**changes)
    with pytest.raises(LobeError, match=words) as refusal:
        load_model(run)
    assert str(run) in str(refusal.value)


def test_missing_and_broken_files_are_named(results, tmp_path):
    with pytest.raises(LobeError, match="does not exist"):
        load_model(tmp_path / "nothing")
    with pytest.raises(LobeError, match="neither an exported model"):
        load_model(tmp_path)
    checkpoint = results() / "fold_0/checkpoint_final.pth"
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    with pytest.raises(LobeError, match=r"checkpoint_final\.pth is unreadable"):
        load_model(checkpoint)


def test_pickled_code_is_not_run(results, tmp_path):
    class Copier:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "ran"))

    with pytest.raises(LobeError, match="could run code"):
        load_model(results(saved={"logging": Copier()}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("witness", ["validation", "gt_segmentations"])
def test_a_direction_blind_model_gets_scans_as_it_was_trained(results, workspace, trained_weights, phantom, witness):
    ct, lobes = phantom
    expected = sitk.Hash(Segmenter(results(trained_weights)).segment(ct).lobes)
    run = results(trained_weights, plans={"image_reader_writer": "SimpleITKIO"})
    with pytest.warns(UserWarning, match="ignores orientation"):
        assert sitk.Hash(Segmenter(run).segment(ct).lobes) != expected
    assert sitk.Hash(Segmenter(run, orientation="ras").segment(ct).lobes) == expected

    folder = (
        run / "fold_0" if witness == "validation" else workspace / "nnUNet_preprocessed/Dataset007_Tiny"
    ) / witness
    folder.mkdir(parents=True)
    sitk.WriteImage(sitk.DICOMOrient(lobes, "RAS"), folder / "case.nii.gz")
    assert sitk.Hash(Segmenter(run).segment(ct).lobes) == expected
