import pytest
import torch

from nnunet_lobe.files import read_json
from nnunet_lobe.training import registration_trainer
from nnunet_lobe.training.plan import plan_dataset
from nnunet_lobe.training.run import make_trainer
from nnunet_lobe.training.settings import preset_settings


@pytest.fixture
def plan(phantom_dataset, tiny):
    """Plan dataset 1 with tiny settings and any others, and return the plans."""
    return lambda *more, preset="cpu": read_json(plan_dataset(1, preset_settings(preset, [*tiny, *more])).path)


@pytest.fixture
def trainer(monkeypatch):
    monkeypatch.setattr(registration_trainer, "STEPS_PER_EPOCH", 2)
    monkeypatch.setattr(registration_trainer, "CHECK_BATCHES", 2)
    return lambda name, plans, fold=0: make_trainer(f"nnUNetTrainer{name}", plans, fold, torch.device("cpu"))
