import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from nnunet_lobe.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("NNUNET_LOBE_TEST_DATA")
    if not folder:
        pytest.skip("NNUNET_LOBE_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """Empty nnU-Net folders, named by the environment."""
    for name in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
        monkeypatch.setenv(name, str(tmp_path / name))
    return tmp_path


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run `nnunet-lobe` in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
