import csv
import pickle
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from nnunetv2.run.run_training import maybe_load_checkpoint
from nnunetv2.training.logging import nnunet_logger
from scipy import ndimage

from nnunet_lobe import LobeError
from nnunet_lobe.analysis.metrics import ASSD, score_case
from nnunet_lobe.datasets.phantoms import make_phantom
from nnunet_lobe.files import read_json, write_json
from nnunet_lobe.method import RegistrationLoss, fissure_truth, generate_fissures
from nnunet_lobe.method.tensors import one_hot
from nnunet_lobe.scans.geometry import canonical
from nnunet_lobe.training import registration_trainer
from nnunet_lobe.training.activations import largest_activation
from nnunet_lobe.training.label_patches import LabelPatches
from nnunet_lobe.training.muon import Muon
from nnunet_lobe.training.run import make_trainer, train
from nnunet_lobe.training.settings import Settings


def progress(trainer):
    with Path(trainer.output_folder, "progress.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("name", "alpha", "lambda3"), [("Baseline", 0, 0), ("ACE", 1, 0), ("FissureDice", 1, 1), ("FGM", 1, 1)]
)
def test_each_arm_trains_and_logs_its_terms(plan, trainer, name, alpha, lambda3):
    run = trainer(f"Lobe{name}", plan())
    run.run_training()
    first, last = progress(run)
    assert [float(row[key]) for row in (first, last) for key in ("alpha", "lambda3")] == [0, 0, alpha, lambda3]
    assert bool(last["train_fissure"]) == bool(first["val_fissure"]) == bool(lambda3)
    terms = sum(float(last[f"train_{term}"] or 0) for term in ("ace", "dice", "fissure"))
    assert float(last["train_losses"]) == pytest.approx(terms, rel=1e-4)
    assert float(last["fissure_mass_ratio"]) > 0 and float(last["largest_activation"]) > 0
    assert Path(run.output_folder, "progress.png").exists()
    checkpoint = torch.load(Path(run.output_folder, "checkpoint_final.pth"), weights_only=False)
    assert checkpoint["inference_allowed_mirroring_axes"] is None


def test_the_largest_activation_is_seen_behind_a_norm():
    network = torch.nn.Sequential(torch.nn.Conv3d(1, 1, 1, bias=False), torch.nn.InstanceNorm3d(1))
    torch.nn.init.constant_(network[0].weight, -1000)
    assert largest_activation(network, torch.arange(8.0).view(1, 1, 2, 2, 2)) == 7000


@pytest.mark.parametrize("augmentation", ["nnunet", "light", "noise"])
def test_left_stays_left(plan, trainer, augmentation):
    run = trainer("LobeBaseline", plan(f"augmentation={augmentation}", "patch_size=32,32,48", "whole_lung_share=0"))
    run.on_train_start()
    for _ in range(20):
        labels = next(run.dataloader_train)["target"][0][0, 0].numpy()
        left, right = (np.argwhere(np.isin(labels, lobes))[:, 2] for lobes in [(1, 2), (3, 4, 5)])
        assert left.mean() < right.mean()


@pytest.mark.parametrize(
    ("preset", "optimizer"), [("default", Muon), ("cpu", Muon), ("paper", torch.optim.Adam), (None, torch.optim.SGD)]
)
def test_the_optimizer_of_each_preset_and_of_stock_plans(plan, trainer, preset, optimizer):
    plans = plan(preset=preset or "default")
    if preset is None:
        del plans["configurations"]["3d_fullres"]["nnunet_lobe"]
    run = trainer("LobeACE", plans)
    run.initialize()
    assert type(run.optimizer) is optimizer


def test_workers_do_not_repeat_each_other(plan, trainer, monkeypatch):
    monkeypatch.setenv("nnUNet_n_proc_DA", "2")
    run = trainer("LobeBaseline", plan("augmentation=noise"))
    run.on_train_start()
    assert len({next(run.dataloader_train)["data"].sum().item() for _ in range(4)}) == 4


def test_the_ignore_label_and_other_numberings(plan, trainer, phantom_dataset):
    description = read_json(phantom_dataset / "dataset.json")
    description["labels"] = {"background": 0, "RLL": 1, "RML": 2, "RUL": 3, "LLL": 4, "LUL": 5, "ignore": 6}
    write_json(phantom_dataset / "dataset.json", description)
    for path in phantom_dataset.glob("labelsTr/*"):
        labels = sitk.ChangeLabel(sitk.ReadImage(path), {1: 5, 2: 4, 4: 2, 5: 1})
        labels[:, :, 20:24] = 6
        sitk.WriteImage(labels, path)
    run = trainer("LobeFGM", plan())
    run.run_training()
    assert (run.loss.lobe_channels, run.loss.ignore_label) == ((5, 4, 3, 2, 1), 6)
    assert 0 < float(progress(run)[-1]["train_fissure"]) < np.inf


def test_starting_again_keeps_the_earlier_run(plan, trainer):
    plans = plan()
    run = trainer("LobeACE", plans)
    run.run_training()
    final = Path(run.output_folder, "checkpoint_final.pth")
    saved = final.read_bytes()
    with pytest.raises(LobeError, match="Add --c"):
        trainer("LobeACE", plans).run_training()
    changed = trainer("LobeACE", plan("epochs=5"))
    maybe_load_checkpoint(changed, True, False)
    with pytest.raises(LobeError, match=r"epochs \(was 2, is 5\)"):
        changed.run_training()
    with pytest.raises(LobeError, match="another spacing"):
        trainer("LobeACE", plan("spacing_mm=9"), fold=1).run_training()
    assert final.read_bytes() == saved


def test_a_fold_that_does_not_exist(plan, trainer):
    with pytest.raises(LobeError, match="no fold 7"):
        trainer("LobeACE", plan(), fold=7).run_training()


def test_2d_and_regions_are_refused(plan, trainer, workspace):
    plans = plan()
    description = next(workspace.glob("nnUNet_preprocessed/*/dataset.json"))
    write_json(description, read_json(description) | {"labels": {"background": 0, "lung": [1, 2]}})
    with pytest.raises(LobeError, match="regions"):
        trainer("LobeACE", plans)
    plans["configurations"]["3d_fullres"]["patch_size"] = [32, 32]
    with pytest.raises(LobeError, match="only 3d_fullres"):
        trainer("LobeACE", plans)


def test_registration_learns_from_training_labels_only(plan, trainer, monkeypatch):
    run = trainer("FissureRegistration", plan())
    run.on_train_start()
    read, original = set(), LabelPatches._labels
    monkeypatch.setattr(LabelPatches, "_labels", lambda self, case: read.add(case) or original(self, case))
    for _ in range(20):
        next(run.dataloader_train)
    assert read == set(run.do_split()[0])


def test_a_pretraining_cut_short_says_so(plan, trainer, capsys):
    trainer("LobeFGM", plan()).on_train_start()
    printed = capsys.readouterr()
    assert "is missing. Pretraining it now" in printed.out
    assert "FAILED its check" in printed.err


def descend(loss, *, start, rigid):
    """The ASSD in voxels of a phantom's left fissure, `start` voxels off, after 40 steps down `loss` alone.

    Either one offset of the whole boundary is free, or every voxel's logit.
    """
    lobes = sitk.GetArrayFromImage(canonical(make_phantom(50, spacing_mm=8.0)[1]))
    target = torch.tensor(lobes)[None, None].long()
    right, truth = one_hot(target, 6), fissure_truth(target)
    height = torch.tensor(ndimage.distance_transform_edt(lobes != 2) - ndimage.distance_transform_edt(lobes != 1))
    offset = torch.full(() if rigid else lobes.shape, float(start), requires_grad=True)
    optimizer = torch.optim.Adam([offset], 0.5 if rigid else 0.3, eps=1e-12)
    for _ in range(41):
        upper, left = (height.float() + offset).sigmoid(), right[:, 1:2] + right[:, 2:3]
        shares = torch.cat([right[:, :1], left * upper, left * (1 - upper), right[:, 3:]], dim=1)
        optimizer.zero_grad()
        loss(generate_fissures(shares), truth).backward()
        optimizer.step()
    return ASSD.of(score_case(shares.argmax(1)[0].byte().numpy(), lobes, spacing_mm=(1, 1, 1)))[0]


def test_the_default_pretraining_passes_its_check_and_leads_a_displaced_fissure_home(plan):
    run = make_trainer(
        "nnUNetTrainerFissureRegistration",
        plan(f"registration_epochs={Settings().registration_epochs}"),
        0,
        torch.device("cpu"),
    )
    run.run_training()
    run.perform_actual_validation()
    check = read_json(Path(run.output_folder, "registration_check.json"))
    assert (check["failures"], check["held_out"]) == ([], True)

    loss = RegistrationLoss(run.maker.network)
    for start in (-6, 6):  # an ASSD of about 5 voxels
        assert descend(loss, start=start, rigid=True) < 0.5
        # The field is coarser than the voxels, so it does not bring each of them home.
        assert descend(loss, start=start, rigid=False) < 2.5


def test_a_registration_network_of_another_fold_or_spacing_is_refused(plan, trainer):
    plans = plan()
    pretraining = trainer("FissureRegistration", plans)
    pretraining.run_training()
    shutil.copytree(pretraining.output_folder, Path(pretraining.output_folder_base, "fold_1"))
    with pytest.raises(LobeError, match="trained on validation cases of fold 1"):
        trainer("LobeFGM", plans, fold=1).run_training()
    with pytest.raises(LobeError, match="made for spacing"):
        trainer("LobeFGM", plan("spacing_mm=9")).run_training()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_with_autocast_compiles_once(plan, monkeypatch):
    monkeypatch.setenv("nnUNet_compile", "true")
    run = make_trainer("nnUNetTrainerLobeFGM", plan("epochs=4"), 0, torch.device("cuda"))
    graphs = []
    run.watcher = lambda _: graphs.append(torch._dynamo.utils.counters["stats"]["unique_graphs"])
    run.run_training()
    assert graphs[-1] == graphs[-5] > 0
    assert np.isfinite(float(progress(run)[-1]["train_losses"]))


def test_the_network_compiles_as_one_graph(plan, trainer):
    run = trainer("LobeACE", plan())
    run.initialize()
    image = torch.randn(1, 1, 32, 32, 24)
    compiled = torch.compile(run.network, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(image), run.network(image))


def test_a_full_pretraining_that_fails_its_check_is_refused(plan, trainer, monkeypatch):
    monkeypatch.setattr(registration_trainer, "Settings", lambda: Settings(registration_epochs=1))
    wandb = mock.MagicMock()
    monkeypatch.setattr(nnunet_logger, "wandb", wandb)
    monkeypatch.setenv("nnUNet_wandb_enabled", "1")
    with pytest.raises(LobeError, match="FAILED its check"):
        train("nnUNetTrainerLobeFGM", plan(), 0, torch.device("cpu"))
    # The pretraining stays out of the lobe trainer's W&B run, and so will the next trainer.
    assert (wandb.init.call_count, wandb.init.return_value.finish.call_count) == (1, 1)


def test_mixed_orientations_need_a_reader_that_knows_them(plan, trainer, capsys):
    run = trainer("LobeACE", plan() | {"image_reader_writer": "SimpleITKIO"})
    run.on_train_start()
    assert "ignores their orientation" in capsys.readouterr().err
    path = Path(run.preprocessed_dataset_folder, "phantom_train_002.pkl")
    properties = pickle.loads(path.read_bytes())
    properties["sitk_stuff"]["direction"] = (1, 0, 0, 0, -1, 0, 0, 0, 1)
    path.write_bytes(pickle.dumps(properties))
    with pytest.raises(LobeError, match="LAS: phantom_train_002"):
        run.on_train_start()
    with pytest.raises(LobeError, match="do not run on mps"):
        make_trainer("nnUNetTrainerLobeACE", run.plans_manager.plans, 0, torch.device("mps"))
