import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from nnunet_lobe import LobeError, Segmenter
from nnunet_lobe.scans.geometry import canonical, image_like
from nnunet_lobe.scans.read import read_scan

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def array(image):
    return sitk.GetArrayFromImage(image)


@pytest.fixture
def segmenter(results, trained_weights):
    return Segmenter(results(trained_weights), device="cpu")


@pytest.mark.parametrize("orientation", ["RAS", "LPI", "ASL", "IRP", "SAL"])
def test_the_result_is_on_the_inputs_grid_however_that_is_stored(segmenter, phantom, orientation):
    image = sitk.DICOMOrient(phantom[0], orientation)
    lobes = segmenter.segment(image).lobes
    assert lobes.GetPixelID() == sitk.sitkUInt8
    assert lobes.IsSameImageGeometryAs(image)
    assert np.array_equal(array(lobes), array(sitk.DICOMOrient(segmenter.segment(phantom[0]).lobes, orientation)))


def test_paths_images_and_scans_in_several_threads_give_one_result(segmenter, phantom, tmp_path):
    path = tmp_path / "scan one.nrrd"
    sitk.WriteImage(phantom[0], path)
    with ThreadPoolExecutor(3) as pool:
        prepared = list(pool.map(segmenter.prepare, [path, str(path), read_scan(path)]))
        predicted = list(pool.map(segmenter.predict, prepared))
        found = list(pool.map(segmenter.restore, predicted))
    progress = []
    expected = segmenter.segment(phantom[0], progress=lambda *counts: progress.append(counts))
    assert all(np.array_equal(array(result.lobes), array(expected.lobes)) for result in found)
    assert progress[-1] == (expected.tiles, expected.tiles)


def test_a_missing_lobe_is_flagged_and_a_normal_result_is_not(oracle, with_answers, phantom):
    ct, lobes = phantom
    segmenter = oracle(ct)
    assert segmenter.segment(with_answers(ct, lobes)).warnings == read_scan(ct).warnings
    resected = segmenter.segment(with_answers(ct, sitk.ChangeLabel(lobes, {4: 3})))
    assert any("right middle lobe is missing" in warning for warning in resected.warnings)

    labels = sitk.GetArrayFromImage(lobes)
    labels.flat[np.flatnonzero(labels == 4)[np.count_nonzero(labels) // 100 :]] = 3
    sliver = segmenter.segment(with_answers(ct, image_like(labels, lobes)))
    assert any("right middle lobe is nearly missing" in warning for warning in sliver.warnings)


@pytest.mark.parametrize("orientation", ["RAS", "PIL"])
def test_room_air_is_no_lobe_however_much_of_it_is_labelled(oracle, with_answers, phantom, orientation):
    ct = sitk.DICOMOrient(sitk.ConstantPad(phantom[0], (0, 12, 0), (0, 12, 0), -1000), orientation)
    lobes = sitk.ConstantPad(phantom[1], (0, 12, 0), (0, 12, 0), 0)
    wrong = sitk.Image(lobes)
    wrong[:, :10, :] = 4
    image = with_answers(ct, sitk.DICOMOrient(wrong, orientation))
    segmenter = oracle(image, lung_box=False)
    result, expected = (
        segmenter.segment(image),
        segmenter.segment(with_answers(ct, sitk.DICOMOrient(lobes, orientation))),
    )
    assert np.array_equal(array(result.lobes), array(expected.lobes))
    assert (array(result.lobes) == 4).any()
    assert any("stray islands" in warning for warning in result.warnings)


def test_lung_left_unlabelled_is_flagged(oracle, with_answers, phantom):
    ct, lobes = phantom
    shrunk = sitk.Mask(lobes, sitk.BinaryErode(lobes > 0, [2] * 3))
    assert any("of the aerated lung" in warning for warning in oracle(ct).segment(with_answers(ct, shrunk)).warnings)


def test_an_opaque_lobe_at_the_scans_edge_is_flagged(oracle, with_answers, phantom):
    ct, lobes = map(canonical, phantom)
    labels = array(lobes)
    lowest = np.flatnonzero((labels == 2).any(axis=(1, 2)))[0]
    labels[: lowest + 4] = np.where(labels[lowest + 3] == 2, 2, 0)
    image = with_answers(ct, image_like(labels, lobes), opaque=[2])
    assert not any("cut by the edge" in warning for warning in read_scan(image).warnings)
    assert any("cut by the edge of the scan (bottom)" in warning for warning in oracle(image).segment(image).warnings)


def test_a_header_that_makes_the_lungs_enormous_is_refused(segmenter, phantom):
    image = sitk.Image(phantom[0])
    image.SetSpacing([5 * mm for mm in image.GetSpacing()])
    with pytest.raises(LobeError, match="spacing"):
        segmenter.segment(image)


def test_phantom_models_warn_and_rendered_ones_say_so(results, phantom):
    with pytest.warns(UserWarning, match="not for real scans"):
        segmenter = Segmenter(results(dataset={"nnunet_lobe": {"origin": "phantom"}}))
    assert "not for real scans" in segmenter.segment(phantom[0]).warnings[0]
    segmenter = Segmenter(results(dataset={"nnunet_lobe": {"origin": "rendered"}}))
    assert "rendered" in segmenter.segment(phantom[0]).notes[0]
    assert not segmenter.model.warnings


def test_the_fingerprint_follows_weights_and_settings(results):
    run = results(folds=[0, 1])
    options = [{}, {"folds": 0}, {"folds": 1}, {"step": 0.5}, {"clean_up": False}, {"orientation": "LPS"}]
    assert len({Segmenter(run, **chosen).fingerprint for chosen in options}) == len(options)
    assert Segmenter(run).fingerprint == Segmenter(run.parent, folds="1, 0").fingerprint


@pytest.mark.parametrize(
    "options",
    [
        {"step": 0},
        {"device": "gpu"},
        {"device": "cuda:99"},
        {"batch_size": 0},
        {"precision": "int8"},
        {"orientation": "LRS"},
    ],
    ids=str,
)
def test_bad_options_are_refused_with_their_value(results, options):
    with pytest.raises(LobeError, match=str(*options.values())):
        Segmenter(results(), **options)


def test_diverged_weights_give_no_mask(results, trained_weights, phantom):
    run = results({name: tensor * torch.nan for name, tensor in trained_weights.items()})
    with pytest.raises(LobeError, match="not finite"):
        Segmenter(run).segment(phantom[0])


def limit_memory(segmenter, fits, error=torch.OutOfMemoryError):
    batches = []

    def check(_, inputs):
        batches.append(len(inputs[0]))
        if not fits(inputs[0]):
            raise error("Tried to allocate 2 GiB")

    segmenter.model.networks["0"].register_forward_pre_hook(check)
    return batches


def test_batches_shrink_until_they_fit(oracle, with_answers, phantom):
    segmenter = oracle(phantom[0], batch_size=8, clean_up=False)
    batches = limit_memory(segmenter, lambda tiles: len(tiles) <= 2)
    assert np.array_equal(array(segmenter.segment(with_answers(*phantom)).lobes), array(phantom[1]))
    assert batches[:4] == [8, 4, 2, 2]


@pytest.mark.parametrize(
    ("raised", "seen", "words"),
    [(torch.OutOfMemoryError, LobeError, "not enough memory"), (RuntimeError, RuntimeError, "2 GiB")],
)
def test_only_lack_of_memory_is_reported_as_such(segmenter, phantom, raised, seen, words):
    limit_memory(segmenter, lambda tiles: False, raised)
    with pytest.raises(seen, match=words):
        segmenter.segment(phantom[0])


@needs_cuda
def test_the_gpu_agrees_with_the_cpu_and_keeps_its_volumes(results, trained_weights, segmenter, phantom, dice):
    on_gpu = Segmenter(results(trained_weights), device="cuda")
    prepared = on_gpu.prepare(phantom[0])
    predicted = on_gpu.predict(prepared)
    assert prepared.voxels.is_cuda and predicted.logits.is_cuda
    assert dice(on_gpu.restore(predicted).lobes, segmenter.segment(phantom[0]).lobes) >= 0.995


@needs_cuda
def test_a_full_gpu_hands_over_to_the_cpu(results, trained_weights, segmenter, phantom, dice):
    on_gpu = Segmenter(results(trained_weights), device="cuda")
    limit_memory(on_gpu, lambda tiles: not tiles.is_cuda)
    result = on_gpu.segment(phantom[0])
    assert any("ran on the CPU" in note for note in result.notes)
    assert dice(result.lobes, segmenter.segment(phantom[0]).lobes) >= 0.995


def test_loading_a_model_imports_nothing_slow(results):
    code = (
        "import sys; from nnunet_lobe import Segmenter; Segmenter(sys.argv[1]); "
        "print({'nnunetv2', 'timm', 'torchvision', 'torch._dynamo', 'pandas', 'matplotlib'} & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", code, results()], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "set()"
