import os

import pytest

from nnunet_lobe import Segmenter
from nnunet_lobe.training.settings import preset_settings
from nnunet_lobe.workflows.demo import run_demo


def test_a_short_demo(tmp_path, tiny, monkeypatch):
    monkeypatch.delenv("nnUNet_raw", raising=False)
    options = {"settings": preset_settings("cpu", tiny), "cases": 2, "test_cases": 1}
    assert "not for real scans" in run_demo(tmp_path, **options).page.read_text()
    assert "nnUNet_raw" not in os.environ
    with pytest.warns(UserWarning, match="real scans"):
        Segmenter(tmp_path / "model")

    (checkpoint,) = tmp_path.rglob("*FGM*/*/checkpoint_final.pth")
    written = checkpoint.stat().st_mtime_ns
    run_demo(tmp_path, **options)
    assert checkpoint.stat().st_mtime_ns == written


def test_a_folder_with_other_files_is_left_alone(cli, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "not empty" in cli("demo", tmp_path).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
