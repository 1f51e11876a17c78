import os
import subprocess
import sys
from pathlib import Path

from nnunet_lobe.inference.loading import load_model

SCRIPT = Path(__file__).parents[2] / "scripts" / "train_from_label_maps.sh"


def test_label_maps_become_an_exported_model(phantom_dataset, tiny, tmp_path):
    out = tmp_path / "my model"
    options = ["--variants", "2", "--spacing-mm", "8", *(word for setting in tiny for word in ("--set", setting))]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(*more):
        command = [SCRIPT, phantom_dataset / "labelsTr", out, *options, *more]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    first = run()
    assert first.returncode == 0, first.stderr
    model = load_model(out / "model")
    assert (model.origin, model.recipe.patch) == ("rendered", (32, 32, 24))
    assert (out / "experiment" / "report.html").exists()

    refused = run("--exclude", "phantom_train_000")
    assert refused.returncode == 1
    assert "other options" in refused.stderr
