import tarfile

import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_lobe import Segmenter
from nnunet_lobe.analysis.metrics import DICE, score_case
from nnunet_lobe.anatomy import CIP
from nnunet_lobe.datasets.builtin import LABELS
from nnunet_lobe.datasets.phantoms import make_phantom
from nnunet_lobe.inference.loading import BUILTIN_FOLDER, load_model
from nnunet_lobe.scans.geometry import match_grid, spacing_zyx
from nnunet_lobe.scans.labels import read_lobes
from nnunet_lobe.scans.sources import find_scans
from nnunet_lobe.training.settings import preset_settings, stored_settings
from nnunet_lobe.workflows.recipe import ROUNDS, round_settings


def dice(lobes, truth):
    arrays = (sitk.GetArrayFromImage(image) for image in (lobes, match_grid(truth, lobes, what="the truth")))
    return np.array(DICE.of(score_case(*arrays, spacing_mm=spacing_zyx(lobes))))


def test_the_recipe_ends_with_the_settings_of_the_shipped_model():
    model, last = load_model("builtin"), round_settings(preset_settings("builtin"), ROUNDS - 1)
    assert stored_settings(model.plans["configurations"][model.configuration]) == last
    assert model.trainer == "nnUNetTrainerLobeFGM" and not model.warnings and not model.parent


@pytest.mark.parametrize(("folder", "megabytes"), [(BUILTIN_FOLDER, 12), (LABELS, 3)])
def test_the_package_stays_small(folder, megabytes):
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) < megabytes * 1e6


def test_an_unseen_phantom_needs_no_model():
    ct, lobes = make_phantom(12345, spacing_mm=3)
    assert dice(Segmenter().segment(ct).lobes, lobes).min() > 0.85


def test_a_real_scan_keeps_all_five_lobes(real_data, tmp_path):
    with tarfile.open(real_data / "dicom" / "LIDC-IDRI-0009.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    [source] = find_scans([tmp_path])
    result = Segmenter().segment(source)
    truth = read_lobes(real_data / f"tang_lobes/annotations/{source.series_uid}_LobeSegmentation.nrrd", CIP)
    scores = dice(result.lobes, truth)
    assert scores.mean() > 0.95 and scores.min() > 0.88 and not result.warnings


def test_a_lung_with_fused_lobes_is_divided_alike_in_another_kernel_and_thick_slices(real_data):
    bone, soft = (sitk.ReadImage(real_data / f"real/test/RICORD-1A-000082_{k}.nii.gz") for k in ("bone", "standard"))
    thin, thick = (Segmenter().segment(ct).lobes for ct in (bone, sitk.BinShrink(soft, [1, 1, 4])))
    assert dice(sitk.Resample(thick, thin, interpolator=sitk.sitkLabelLinear), thin).min() > 0.94
