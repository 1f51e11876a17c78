"""Tells nnU-Net where the lobe trainers are. Runs at every start of Python, so it imports nothing but `os`."""

import os

_folder = os.path.dirname(__file__)  # noqa: PTH120
_folders = [path for path in os.environ.get("nnUNet_extTrainer", "").split(os.pathsep) if path]
if _folder not in _folders:
    os.environ["nnUNet_extTrainer"] = os.pathsep.join([*_folders, _folder])
