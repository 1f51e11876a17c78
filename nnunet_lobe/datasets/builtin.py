"""What the built-in model learns from: public scans with model-labelled lobes, and generated chests."""

import csv
import multiprocessing
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import SimpleITK as sitk

from nnunet_lobe.datasets.phantoms.convert import case_seed, render_generated
from nnunet_lobe.datasets.phantoms.real import refill_lungs, vary_scan
from nnunet_lobe.datasets.raw import Case, Conversion, write_dataset
from nnunet_lobe.errors import Code, LobeError
from nnunet_lobe.parallel import map_parallel, usable_cores
from nnunet_lobe.scans.fit import fit_to_lungs
from nnunet_lobe.scans.labels import read_lobes
from nnunet_lobe.scans.read import read_scan
from nnunet_lobe.scans.sources import ScanSource, find_scans
from nnunet_lobe.scans.write import write_image

LABELS = Path(__file__).with_name("builtin_labels")
LICENCE = "CC BY 4.0. Learned from scans of The Cancer Imaging Archive, which nnunet-lobe's model card credits"
GENERATED, VARIANTS = 260, 16
REFILL_EVERY = 4  # variants
Pair = tuple[sitk.Image, sitk.Image]


def find_public_scans(folder: Path, exclude: Sequence[str] = ()) -> dict[str, ScanSource]:
    """By the names in scans.tsv. A scan is known by its series UID, or by its file's name."""
    with (LABELS / "scans.tsv").open(encoding="utf-8", newline="") as file:
        wanted = {row["name"]: row["series_uid"] for row in csv.DictReader(file, delimiter="\t")}
    if unknown := set(exclude) - wanted.keys():
        raise LobeError(f"Cannot exclude {min(unknown)}. The scans are {', '.join(wanted)}.", Code.BAD_OPTION)
    known = {key: source for source in find_scans([folder]) for key in (source.series_uid, source.path.name) if key}
    found = {name: known.get(uid) or known.get(f"{name}.nii.gz") for name, uid in wanted.items() if name not in exclude}
    if missing := [name for name, source in found.items() if not source]:
        raise LobeError(
            f"{folder} lacks {', '.join(missing)}. {LABELS / 'scans.tsv'} says where to get them; "
            "--exclude does without one.",
            Code.NOT_FOUND,
        )
    return {name: source for name, source in found.items() if source}


def convert_builtin(
    dataset_id: int,
    scans: Path,
    *,
    name: str,
    cases: int = GENERATED,
    variants: int = VARIANTS,
    spacing_mm: float = 3.5,
    seed: int = 1,
    exclude: Sequence[str] = (),
    workers: int | None = None,
) -> Conversion:
    """`cases` generated chests, and `variants` of each real scan."""
    sources, workers = find_public_scans(scans, exclude), workers or usable_cores()
    # Processes, since rendering holds the GIL for too long to keep more than a few cores busy.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _use_one_thread)
    with pool, tempfile.TemporaryDirectory() as scratch:

        def case(key: str, group: str | None, make: Callable[[int], Pair]) -> Case:
            return Case(key, lambda: pool.submit(make, case_seed(seed, key)).result(), group=group)

        map_parallel(partial(_stage, Path(scratch)), list(sources.items()), "Reading scans")
        made = [
            case(f"{key}_v{variant:02d}", key, partial(_variant, Path(scratch, key), spacing_mm, variant))
            for key in sources
            for variant in range(variants)
        ]
        for index in range(cases):
            render = partial(render_generated, spacing_mm=spacing_mm, varied=True, wide=index % 3 == 1)
            made.append(case(f"phantom_{index:03d}", None, render))
        description = f"{len(sources)} public scans with model-labelled lobes, and {cases} generated chests."
        return write_dataset(
            made,
            dataset_id=dataset_id,
            name=name,
            origin="mixed",
            description=description,
            licence=LICENCE,
            workers=workers + 4,
        )


def _use_one_thread() -> None:
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)


def _stage(scratch: Path, item: tuple[str, ScanSource]) -> None:
    """The labels are placed in physical space, so they fit the scan as published, and a cropped or resampled copy."""
    name, source = item
    scan, lobes = read_scan(source), read_lobes(LABELS / f"{name}.nii.gz")
    if misfit := fit_to_lungs(lobes, scan.lungs).misfit:
        raise LobeError(f"{source.path} is not the scan {name} that the labels belong to. {misfit}", misfit.code)
    write_image(scan.image, scratch / name / "ct.nii")
    write_image(lobes, scratch / name / "lobes.nii")


def _variant(folder: Path, spacing_mm: float, variant: int, seed: int) -> Pair:
    pair = vary_scan(
        sitk.ReadImage(folder / "ct.nii"), sitk.ReadImage(folder / "lobes.nii"), seed, spacing_mm=spacing_mm
    )
    return refill_lungs(*pair, seed) if (variant + 1) % REFILL_EVERY == 0 else pair
