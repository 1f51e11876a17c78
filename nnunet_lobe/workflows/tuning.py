"""Plan the fine-tuning of a model: `nnunet-lobe plan --from-model`."""

from collections.abc import Sequence
from pathlib import Path

from nnunet_lobe.errors import Code, LobeError, Remark, code_of
from nnunet_lobe.inference.loading import load_model
from nnunet_lobe.inference.model import Model
from nnunet_lobe.inference.portable import shareable, shareable_dataset
from nnunet_lobe.networks import distinct_tensors
from nnunet_lobe.networks.lineage import Lineage
from nnunet_lobe.training.parent import Parent
from nnunet_lobe.training.plan import Planned, plan_dataset
from nnunet_lobe.training.raw_dataset import read_description, training_cases
from nnunet_lobe.workspace import dataset_folder


def as_parent(loaded: Model) -> Parent:
    """`loaded` has one fold."""
    [fold] = loaded.folds
    lineage = Lineage(
        name=loaded.name,
        fingerprint=loaded.fingerprint,
        fold=fold,
        licence=shareable(loaded.licence),
        warnings=[{"text": str(text), "code": code_of(text).value} for text in loaded.warnings],
        dataset=shareable_dataset(loaded),
        parent=loaded.parent,
    )
    configuration = loaded.plans["configurations"][loaded.configuration]
    return Parent(lineage, loaded.plans, configuration, distinct_tensors(loaded.networks[fold]))


def plan_tuning(
    dataset: int | str,
    model: str | Path,
    assignments: Sequence[str] = (),
    *,
    plans_name: str = "nnUNetPlans",
    workers: int | None = None,
    new_patients: bool = False,
) -> Planned:
    """As `plan_dataset`, for a training that starts from `model`. `assignments` are KEY=VALUE texts."""
    raw = dataset_folder("nnUNet_raw", dataset)
    loaded = load_model(model)
    if loaded.orientation != "RAS":
        raise LobeError(
            f"The model {model} knows scans in {loaded.orientation or 'an unrecorded'} orientation, and training "
            "turns them to RAS. Start from a model whose reader reorients, such as builtin; or, if its training files "
            "were RAS, say so with `nnunet-lobe export --orientation RAS`.",
            Code.UNSUPPORTED,
        )
    notes: list[str] = []
    fold, *others = loaded.folds
    if others:
        notes.append(Remark(f"Training starts from fold {fold} of {model}. For another, export it alone (--folds)."))
        loaded.networks = {fold: loaded.networks[fold]}
    if loaded.plans["dataset_name"] == raw.name:
        notes.append(
            Remark(f"{model} was trained on this dataset, so it may know the validation cases.", Code.PATIENT_LEAK)
        )
    parent = as_parent(loaded)
    settings = parent.settings(len(training_cases(raw, read_description(raw))), assignments)
    planned = plan_dataset(
        dataset, settings, parent=parent, plans_name=plans_name, workers=workers, new_patients=new_patients
    )
    planned.notes.extend([*notes, *loaded.warnings])
    return planned
