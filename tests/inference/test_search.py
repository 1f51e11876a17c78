"""The lung box never cuts a lung, and does not chase an untrained network."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

from nnunet_lobe.scans.geometry import image_like
from nnunet_lobe.scans.labels import read_lobes

OPAQUE = [(), (1,), (2,), (3,), (4,), (5,), (2, 5), (1, 3), (1, 2), (3, 4, 5), (1, 2, 5)]


def missed(result, lobes):
    return np.count_nonzero(sitk.GetArrayFromImage(result.lobes) != sitk.GetArrayFromImage(lobes))


@pytest.mark.parametrize("opaque", OPAQUE, ids=str)
def test_opaque_lobes_of_a_phantom_are_whole(oracle, with_answers, phantom, opaque):
    image = with_answers(*phantom, opaque=opaque)
    assert missed(oracle(image, clean_up=False).segment(image), phantom[1]) == 0


@pytest.fixture(scope="module")
def real_scan(real_data):
    ct = sitk.ReadImage(real_data / "nifti/LIDC-IDRI-0001.nii.gz")
    return ct[::4, ::4, :], read_lobes(real_data / "nifti/LIDC-IDRI-0001_lobes.nii.gz")[::4, ::4, :]


@pytest.mark.parametrize("opaque", OPAQUE, ids=str)
def test_opaque_lobes_of_a_real_scan_are_whole(oracle, with_answers, real_scan, opaque):
    image = with_answers(*real_scan, opaque=opaque)
    assert missed(oracle(image, patch=32, clean_up=False).segment(image), real_scan[1]) == 0


def test_a_collapsed_lobe_that_effusion_parts_from_the_lung_is_whole(oracle, with_answers, phantom):
    ct, labels = sitk.GetArrayFromImage(phantom[0]), sitk.GetArrayFromImage(phantom[1])
    fluid = np.isin(labels, (2, 5)) & ndimage.maximum_filter(np.isin(labels, (1, 3, 4)), 7)
    lobes = image_like(np.where(fluid, 0, labels), phantom[1])
    image = with_answers(image_like(np.where(fluid, 10, ct), phantom[0]), lobes, opaque=(2, 5))
    assert missed(oracle(image, clean_up=False).segment(image), lobes) == 0


def test_the_box_grows_without_running_a_tile_twice(oracle, with_answers, phantom):
    image = with_answers(*phantom, opaque=(2, 5))
    segmenter, seen = oracle(image), []
    segmenter.model.networks["0"].register_forward_pre_hook(lambda _, tiles: seen.append(tiles[0].numpy().tobytes()))
    prepared = segmenter.prepare(image)
    assert len(prepared.tiles) < segmenter.predict(prepared).tiles == len(seen) == len(set(seen))


def test_tiles_follow_the_lungs_and_not_the_scan(oracle, with_answers, phantom):
    image = with_answers(*phantom)
    roomy = sitk.ConstantPad(image, (20, 20, 60), (20, 20, 0), -1000)
    segmenter = oracle(image, patch=24)
    assert segmenter.segment(roomy).tiles <= segmenter.segment(image).tiles
    assert segmenter.segment(roomy).tiles < oracle(image, patch=24, lung_box=False).segment(roomy).tiles / 5


class Everywhere(torch.nn.Module):
    def __init__(self, logits):
        super().__init__()
        self.logits = logits

    def forward(self, tiles):
        return self.logits(torch.zeros(len(tiles), 6, *tiles.shape[2:]))


@pytest.mark.parametrize(
    "logits",
    [
        torch.randn_like,
        lambda zeros: 50 * torch.randn_like(zeros),
        lambda zeros: zeros.index_fill(1, torch.tensor(3), 0.1),
        lambda zeros: zeros.index_fill(1, torch.tensor(3), 20),
        lambda zeros: zeros.index_fill(1, torch.tensor(0), 20),
    ],
    ids=["noise", "confident noise", "unsure of one lobe", "sure of one lobe", "empty"],
)
def test_nonsense_does_not_grow_the_box_and_is_flagged(oracle, phantom, logits):
    torch.manual_seed(0)
    segmenter = oracle(phantom[0], patch=32, network=Everywhere(logits))
    prepared = segmenter.prepare(phantom[0])
    result = segmenter.restore(segmenter.predict(prepared))
    assert result.tiles == len(prepared.tiles)
    assert result.warnings
