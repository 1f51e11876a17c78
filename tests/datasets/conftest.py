import json
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_lobe.datasets.phantoms import make_phantom


@cache
def _phantom():
    return make_phantom(0, spacing_mm=6.0)


@pytest.fixture(scope="session")
def chest():
    """(ct, lobes). Scans of different numbers differ, so that they are not taken for copies."""

    def make(number=0):
        ct, lobes = _phantom()
        return ct + number, sitk.Image(lobes)

    return make


@pytest.fixture(scope="session")
def relabel():
    def change(lobes, mapping):
        table = np.arange(6, dtype=np.uint16)
        table[list(mapping)] = list(mapping.values())
        changed = sitk.GetImageFromArray(table[sitk.GetArrayFromImage(lobes)].astype(np.min_scalar_type(table.max())))
        changed.CopyInformation(lobes)
        return changed

    return change


@pytest.fixture(scope="session")
def save():
    def write(image, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(image, str(path))
        return path

    return write


@pytest.fixture
def stored(workspace):
    """A JSON file of the only raw dataset."""
    return lambda name: json.loads(next(workspace.glob(f"nnUNet_raw/*/{name}.json")).read_text())
