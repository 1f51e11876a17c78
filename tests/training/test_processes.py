"""What needs real processes: discovery, a kill, DDP."""

import csv
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

TRAIN = [Path(sys.executable).with_name("nnUNetv2_train"), "1", "3d_fullres", "0", "-device", "cpu", "-tr"]
DDP_RANK = """
import sys, torch, torch.distributed as dist
from nnunetv2.run.run_training import get_trainer_from_args
from nnunet_lobe.training import registration_trainer

registration_trainer.STEPS_PER_EPOCH = registration_trainer.CHECK_BATCHES = 2
rank, folder = int(sys.argv[1]), sys.argv[2]
torch.set_num_threads(1)
dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
trainer = get_trainer_from_args("1", "3d_fullres", 0, "nnUNetTrainerLobeFGM", device=torch.device("cpu"))
trainer.run_training()
trainer.perform_actual_validation()
state = trainer.network.state_dict() | trainer.loss.state_dict()
torch.save((state, next(trainer.dataloader_train)["data"]), f"{folder}/rank{rank}.pt")
dist.destroy_process_group()
"""


def test_discovery_is_light_keeps_the_users_value_and_does_not_grow():
    show = "import os, sys; print(os.environ['nnUNet_extTrainer'], 'nnunet_lobe' in sys.modules, flush=True)"
    twice = f"{show}; import subprocess; subprocess.run([sys.executable, '-c', {show!r}])"
    environment = os.environ | {"nnUNet_extTrainer": "mine"}
    parent, child = subprocess.check_output([sys.executable, "-c", twice], env=environment, text=True).splitlines()
    assert parent == child
    assert parent.startswith(f"mine{os.pathsep}")
    assert parent.endswith("_nnunet_lobe_discovery False")


def test_a_killed_run_resumes_within_its_epoch(plan, workspace):
    plan("epochs=3", "iterations_per_epoch=20", "checkpoint_minutes=0")
    command = [*TRAIN, "nnUNetTrainerLobeFissureDice"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not list(workspace.glob("nnUNet_results/*/*/fold_0/progress.png")):
            assert process.poll() is None
            time.sleep(0.02)
        time.sleep(0.2)
        process.kill()
    fold = next(workspace.glob("nnUNet_results/*/*/fold_0"))
    stopped = torch.load(fold / "checkpoint_latest.pth", weights_only=False)

    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 1
    assert "--c" in refused.stderr
    assert "Traceback" not in refused.stderr

    subprocess.run([*command, "--c"], check=True, stdout=subprocess.DEVNULL)
    with (fold / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["lambda3"]) for row in rows] == [0, 0.5, 1]
    assert [float(row["lrs"]) for row in rows] == pytest.approx([1e-2 * (1 - e / 3) ** 0.9 for e in range(3)], rel=1e-4)
    assert float(rows[0]["train_losses"]) == pytest.approx(stopped["logging"]["train_losses"][0], rel=1e-4)
    final = torch.load(fold / "checkpoint_final.pth", weights_only=False)
    assert max(state["step"] for state in final["optimizer_state"]["state"].values()) == 60
    assert (fold / "validation" / "summary.json").exists()
    assert not list(fold.glob(".partial*"))


def test_two_gloo_processes_train_one_model(plan, workspace):
    assert plan("batch_size=2", "patch_size=16")["configurations"]["3d_fullres"]["batch_dice"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [subprocess.Popen([sys.executable, "-c", DDP_RANK, rank, workspace], env=environment) for rank in "01"]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    (weights, patch), (other_weights, other_patch) = (torch.load(workspace / f"rank{rank}.pt") for rank in "01")
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    assert any(name.startswith("fissure_loss") for name in weights)
    assert not torch.equal(patch, other_patch)
