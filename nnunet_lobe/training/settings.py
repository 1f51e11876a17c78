"""What `nnunet-lobe plan --set` can change, and the presets. The settings are stored in the plans."""

import difflib
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from nnunet_lobe.errors import Code, LobeError

BLOCK = "nnunet_lobe"
FOR_PREDICTION = ("refine", "sharpen")  # the settings that leave the training as it is


def _numbers(value: Any) -> Any:
    return value.strip("[]()").replace(",", " ").replace("x", " ").split() if isinstance(value, str) else value


def _per_axis(value: Any) -> Any:
    values = _numbers(value) if isinstance(value, str | list | tuple) else [value]
    return list(values) * 3 if len(values) == 1 else values


Share = Annotated[float, Field(ge=0, le=1)]
Spacing = Annotated[float, Field(ge=0.3, le=10)]
Edge = Annotated[int, Field(ge=8, le=1024)]


class Settings(BaseModel):
    """The defaults are nnU-Net's recipe, which the trainers use with stock plans. docs/training.md explains."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    format_version: Literal[1] = 1

    # Planning. None leaves the choice to nnU-Net. Triples are in the order head-foot, front-back, left-right.
    spacing_mm: Annotated[tuple[Spacing, Spacing, Spacing], BeforeValidator(_per_axis)] | None = None
    patch_size: Annotated[tuple[Edge, Edge, Edge], BeforeValidator(_per_axis)] | Literal["lung"] | None = None
    batch_size: PositiveInt | None = None
    network: Literal["plain", "resenc"] = "plain"
    base_features: PositiveInt = 32
    max_features: PositiveInt = 320
    gpu_memory_gb: Annotated[float, Field(ge=1)] = 8
    hu_window: Annotated[tuple[float, float], BeforeValidator(_numbers)] | None = None

    # Optimisation
    epochs: PositiveInt = 1000
    iterations_per_epoch: PositiveInt | Literal["cases"] = 250
    optimizer: Literal["sgd", "adam", "muon"] = "sgd"
    learning_rate: PositiveFloat = 1e-2
    learning_rate_schedule: Literal["poly", "constant"] = "poly"
    weight_decay: Annotated[float, Field(ge=0)] = 3e-5
    deep_supervision: bool = True
    augmentation: Literal["nnunet", "strong", "light", "noise"] = "nnunet"
    whole_lung_share: Share = 0
    rehearsal_weight: Annotated[float, Field(ge=0)] = 0
    precision: Literal["auto", "fp32"] = "auto"
    seed: Annotated[int, Field(ge=0)] = 0
    checkpoint_minutes: Annotated[float, Field(ge=0)] = 5

    # The method
    alpha_max: Share = 1
    differentiate_weight: bool = False
    fissure_weight_max: Annotated[float, Field(ge=0)] = 1
    pooling_radius_mm: Annotated[float, Field(gt=0, le=10)] = 1
    registration_epochs: PositiveInt = 20

    # Prediction with `segment`
    refine: bool = False
    sharpen: bool = False

    @model_validator(mode="after")
    def _window_is_ordered(self) -> Self:
        if self.hu_window and self.hu_window[0] >= self.hu_window[1]:
            raise ValueError("hu_window must be the lower limit, then the upper, such as -1000,400")
        return self

    def epoch_length(self, training_cases: int, batch_size: int, fold: int | str) -> tuple[int, int]:
        """Training and validation steps per epoch; 250 and 50 by default, as in nnU-Net."""
        steps = self.iterations_per_epoch
        steps = math.ceil(training_cases / batch_size) if steps == "cases" else steps
        # Fold `all` validates on its training cases, which is worth little time.
        return steps, math.ceil(steps / (25 if fold == "all" else 5))


PRESETS: dict[str, dict[str, Any]] = {
    "default": {"optimizer": "muon"},
    "paper": {
        "spacing_mm": 1,
        "patch_size": "lung",
        "batch_size": 1,
        "base_features": 16,
        "hu_window": (-1000, 400),
        "epochs": 10_000,
        "iterations_per_epoch": "cases",
        "optimizer": "adam",
        "learning_rate": 1e-3,
        "learning_rate_schedule": "constant",
        "weight_decay": 1e-4,
        "deep_supervision": False,
        "augmentation": "noise",
        # Prediction slides the patch over the whole scan, so a network that saw only centred lungs fails there.
        "whole_lung_share": 0.67,
    },
    "cpu": {
        "spacing_mm": 2.5,
        "patch_size": (96, 80, 64),
        "batch_size": 1,
        "base_features": 16,
        "max_features": 128,
        "hu_window": (-1000, 400),
        "epochs": 30,
        "iterations_per_epoch": 70,
        "optimizer": "muon",
        "augmentation": "light",
        "whole_lung_share": 0.5,
    },
    "builtin": {
        "spacing_mm": 3.5,
        "patch_size": (104, 72, 56),  # one lung, however tall
        "batch_size": 1,
        "base_features": 16,
        "max_features": 112,
        "hu_window": (-1024, 300),
        "epochs": 40,
        "iterations_per_epoch": 150,
        "optimizer": "muon",
        "augmentation": "strong",
        "whole_lung_share": 0.8,
        "seed": 1,
        "registration_epochs": 5,
        "refine": True,
        "sharpen": True,
    },
}

# For `plan --from-model`. docs/training.md gives the reasons.
TUNING: dict[str, Any] = {
    "batch_size": 1,
    "epochs": 8,
    "optimizer": "muon",
    "learning_rate": 3e-3,
    "weight_decay": 0,
    "deep_supervision": False,
    "augmentation": "noise",
    "whole_lung_share": 1,
    "rehearsal_weight": 3,
    "fissure_weight_max": 0,
}
TUNING_STEPS_PER_CASE, MIN_TUNING_STEPS = 5, 15  # in an epoch
_FIXED_BY_PARENT = (
    "spacing_mm",
    "patch_size",
    "network",
    "base_features",
    "max_features",
    "gpu_memory_gb",
    "hu_window",
)


def _validated(values: Mapping[str, Any], where: str) -> Settings:
    for key in values.keys() - Settings.model_fields.keys():
        known = [name for name in Settings.model_fields if name != "format_version"]
        hint = "".join(f"Did you mean {close}? " for close in difflib.get_close_matches(key, known, n=1))
        raise LobeError(
            f"{where}: there is no setting {key!r}. {hint}The settings are {', '.join(known)}.", Code.BAD_OPTION
        )
    try:
        return Settings(**values)
    except ValidationError as error:
        first = error.errors()[0]
        subject = "".join(f"{key}={values[str(key)]} is not valid. " for key in first["loc"][:1])
        raise LobeError(f"{where}: {subject}{first['msg']}.", Code.BAD_OPTION) from error


def preset_settings(preset: str, assignments: Sequence[str] = ()) -> Settings:
    """A preset, changed by KEY=VALUE texts. The value "auto" or "none" hands a planning choice back to nnU-Net."""
    if preset not in PRESETS:
        raise LobeError(f"There is no preset {preset!r}. Choose {', '.join(PRESETS)}.", Code.BAD_OPTION)
    return _validated(PRESETS[preset] | _assigned(assignments), "--set")


def tuning_settings(inherited: Mapping[str, Any], cases: int, assignments: Sequence[str] = ()) -> Settings:
    """For training on from a model, of which `inherited` are the settings to keep."""
    changes = _assigned(assignments)
    if fixed := [key for key in _FIXED_BY_PARENT if key in changes]:
        raise LobeError(
            f"--set {fixed[0]}: a fine-tuned model keeps the spacing, window, patch and network of its parent. "
            "Leave it out, or plan without --from-model.",
            Code.BAD_OPTION,
        )
    steps = max(MIN_TUNING_STEPS, TUNING_STEPS_PER_CASE * cases)
    return _validated({**TUNING, "iterations_per_epoch": steps, **inherited, **changes}, "--set")


def _assigned(assignments: Sequence[str]) -> dict[str, str | None]:
    values = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise LobeError(f"--set {assignment}: write KEY=VALUE, such as epochs=100.", Code.BAD_OPTION)
        optional = key in Settings.model_fields and Settings.model_fields[key].default is None
        values[key] = None if optional and value.lower() in ("auto", "none") else value
    return values


def stored_settings(configuration: Mapping[str, Any]) -> Settings:
    """The settings in a configuration of the plans; stock plans have none."""
    block = configuration.get(BLOCK, {})
    if block.get("format_version", 1) != 1:
        raise LobeError("These plans were made by a newer nnunet-lobe. Upgrade it, or plan again.", Code.NEWER_FORMAT)
    return _validated(block, f'The "{BLOCK}" block of the plans')
