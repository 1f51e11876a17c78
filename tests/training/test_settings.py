import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnunet_lobe import LobeError
from nnunet_lobe.training.settings import PRESETS, Settings, preset_settings, stored_settings


@given(preset=st.sampled_from(list(PRESETS)), epochs=st.integers(1, 10**6), spacing=st.floats(0.3, 10))
def test_settings_survive_the_plans(preset, epochs, spacing):
    settings = preset_settings(preset, [f"epochs={epochs}", f" spacing_mm = {spacing}"])
    assert (settings.epochs, settings.spacing_mm) == (epochs, (spacing,) * 3)
    assert stored_settings({"nnunet_lobe": settings.model_dump(mode="json")}) == settings


@pytest.mark.parametrize("text", ["96,80,64", "96x80x64", "[96, 80, 64]", "96 80 64"])
def test_ways_to_write_a_triple(text):
    assert preset_settings("default", [f"patch_size={text}"]).patch_size == (96, 80, 64)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("epoch=2", "Did you mean epochs"),
        ("epochs", "KEY=VALUE"),
        ("epochs=0", "epochs=0 is not valid"),
        ("alpha_max=1.5", "alpha_max=1.5"),
        ("learning_rate=nan", "learning_rate=nan"),
        ("spacing_mm=1,5", "spacing_mm=1,5"),
        ("hu_window=400,-1000", "lower limit"),
    ],
)
def test_mistakes_are_named(assignment, message):
    with pytest.raises(LobeError, match=message):
        preset_settings("cpu", [assignment])


def test_stock_plans_get_the_defaults_and_newer_ones_are_refused():
    assert stored_settings({}) == Settings()
    with pytest.raises(LobeError, match="newer"):
        stored_settings({"nnunet_lobe": {"format_version": 2}})


def test_a_stored_block_of_format_1_opens():
    block = {
        "format_version": 1,
        "spacing_mm": [2.5, 2.5, 2.5],
        "patch_size": "lung",
        "batch_size": 1,
        "base_features": 16,
        "max_features": 128,
        "gpu_memory_gb": 8.0,
        "hu_window": [-1000.0, 400.0],
        "epochs": 30,
        "iterations_per_epoch": "cases",
        "optimizer": "adam",
        "learning_rate": 0.003,
        "learning_rate_schedule": "poly",
        "weight_decay": 0.0,
        "deep_supervision": True,
        "augmentation": "light",
        "whole_lung_share": 0.5,
        "precision": "auto",
        "seed": 0,
        "checkpoint_minutes": 5.0,
        "alpha_max": 1.0,
        "differentiate_weight": False,
        "fissure_weight_max": 1.0,
        "pooling_radius_mm": 1.0,
        "registration_epochs": 10,
    }
    assert stored_settings({"nnunet_lobe": block}).model_dump(mode="json").items() >= block.items()
