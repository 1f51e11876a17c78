"""Plan and preprocess a dataset: `nnunet-lobe plan`."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from nnunetv2.utilities.utils import get_filenames_of_train_images_and_targets

from nnunet_lobe.anatomy import lobe_ids
from nnunet_lobe.errors import LobeError
from nnunet_lobe.files import PARTIAL_PREFIX, atomic_file, read_json, write_json
from nnunet_lobe.parallel import map_parallel
from nnunet_lobe.training.fingerprint import fingerprint_dataset
from nnunet_lobe.training.planner import CONFIGURATION, LobePlanner
from nnunet_lobe.training.preprocess import LeanPreprocessor
from nnunet_lobe.training.settings import BLOCK, Settings
from nnunet_lobe.workspace import dataset_folder, root_folder

Cases = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Planned:
    path: Path
    configuration: dict[str, Any]
    notes: list[str]


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _raw_cases(raw: Path, dataset_json: dict[str, Any]) -> Cases:
    lobe_ids(dataset_json["labels"])
    if len(dataset_json.get("channel_names") or dataset_json["modality"]) != 1:
        raise LobeError(f"{raw / 'dataset.json'} lists several channels. Lobe models take one, the CT.")
    cases = get_filenames_of_train_images_and_targets(str(raw), dataset_json)
    if not cases:
        raise LobeError(f"{raw / 'imagesTr'} holds no training case. Convert some first.")
    return cases


def _check_splits(raw: Path, folder: Path) -> None:
    ours, theirs = raw / "splits_final.json", folder / "splits_final.json"
    if ours.exists() and theirs.exists():
        wanted, used = (
            [(sorted(fold["train"]), sorted(fold["val"])) for fold in read_json(path)] for path in (ours, theirs)
        )
        if used[: len(wanted)] != wanted:
            raise LobeError(f"{theirs}, which training reads, differs from {ours}. Remove the one that is wrong.")


def _preprocess(
    cases: Cases, plans: dict[str, Any], dataset_json: Any, out: Path, references: Path, workers: int | None
) -> None:
    manager = PlansManager(plans)
    configuration = manager.get_configuration(CONFIGURATION)
    preprocessor = LeanPreprocessor(verbose=False)
    out.mkdir()

    def preprocess(name: str) -> None:
        images, label = cases[name]["images"], cases[name]["label"]
        preprocessor.run_case_save(str(out / name), images, label, manager, configuration, dataset_json)
        with atomic_file(references / (name + dataset_json["file_ending"])) as reference:
            shutil.copyfile(label, reference)

    map_parallel(preprocess, list(cases), "Preprocessing", workers=workers)


def plan_dataset(
    dataset: int | str, settings: Settings, *, plans_name: str = "nnUNetPlans", workers: int | None = None
) -> Planned:
    """Write the plans and the preprocessed 3d_fullres data. Data that is still right for the plans is kept."""
    if not re.fullmatch(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*", plans_name) or plans_name in ("dataset", "splits_final"):
        raise LobeError(f"{plans_name!r} cannot name plans. Use letters, digits and hyphens, such as paperPlans.")
    raw = dataset_folder("nnUNet_raw", dataset)
    folder = root_folder("nnUNet_preprocessed") / raw.name
    dataset_json = read_json(raw / "dataset.json")
    cases = _raw_cases(raw, dataset_json)
    _check_splits(raw, folder)

    files = sorted(Path(path) for case in cases.values() for path in [*case["images"], case["label"]])
    raw_digest = _digest([dataset_json, [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]])
    fingerprint_path = folder / "dataset_fingerprint.json"
    fingerprint = read_json(fingerprint_path) if fingerprint_path.exists() else {}
    if fingerprint.get("raw_digest") != raw_digest:
        fingerprint = fingerprint_dataset(list(cases.values()), dataset_json["labels"], workers=workers)
        write_json(fingerprint_path, {**fingerprint, "raw_digest": raw_digest})

    plans = LobePlanner(raw.name, settings, plans_name).plan()
    configuration = plans["configurations"][CONFIGURATION]
    inputs = [plans["transpose_forward"], plans["foreground_intensity_properties_per_channel"], raw_digest]
    plans[BLOCK] = {"data_digest": _digest([*inputs, configuration["spacing"]])}
    path, data = folder / f"{plans_name}.json", folder / configuration["data_identifier"]
    earlier = read_json(path) if path.exists() else None
    notes = []
    if earlier and (BLOCK not in earlier or set(earlier["configurations"]) != {CONFIGURATION}):
        # They were made by another planner or added to by hand.
        kept = path.with_name(f"{plans_name}-earlier-{_digest(earlier)[:8]}.json")
        write_json(kept, earlier)
        notes.append(f"The earlier plans, with {', '.join(earlier['configurations'])}, are kept as {kept}.")
    if earlier and earlier.get(BLOCK) == plans[BLOCK] and data.exists():
        notes.append("The preprocessed data already fits these plans and was kept.")
    else:
        for leftover in folder.glob(f"{PARTIAL_PREFIX}*-{data.name}"):
            shutil.rmtree(leftover)
        with tempfile.TemporaryDirectory(f"-{data.name}", PARTIAL_PREFIX, folder) as staging:
            _preprocess(cases, plans, dataset_json, Path(staging, "new"), folder / "gt_segmentations", workers)
            path.unlink(missing_ok=True)  # At no moment may plans stand beside data that they do not describe.
            if data.exists():
                data.rename(Path(staging, "old"))
            Path(staging, "new").rename(data)
    write_json(path, plans)
    return Planned(path, configuration, notes)
