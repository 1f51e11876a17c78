"""`nnunet-lobe convert`: make an nnU-Net dataset."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nnunet_lobe.cli.options import (
    NUMBERING_HELP,
    DatasetNumberingOption,
    IgnoreLabelOption,
    WorkersOption,
    stated_numbering,
)

if TYPE_CHECKING:
    from nnunet_lobe.datasets.raw import Conversion

DatasetId = Annotated[int, typer.Option(help="A free nnU-Net dataset id, such as 501.")]
Name = Annotated[str, typer.Option(help="The dataset's name: Dataset<id>_<name>.")]
SkipFlagged = Annotated[bool, typer.Option("--skip-flagged", help="Leave out cases in which the audit finds problems.")]
KeepMisfits = Annotated[
    bool, typer.Option("--keep-misfits", help="Keep maps that lie off their scan's lungs or have swapped sides.")
]
Seed = Annotated[int, typer.Option(help="Seed of every random choice.")]
Images = Annotated[Path, typer.Option(help="A folder of scans: NIfTI, NRRD, MHA, or one DICOM folder each.")]
Labels = Annotated[Path, typer.Option(help="A folder of masks named like the scans, or the output of `segment`.")]
OnlyEdited = Annotated[bool, typer.Option("--only-edited", help="Of `segment`'s output, only what you corrected.")]
SplitTable = Annotated[
    Path | None, typer.Option(help="A CSV with columns case and split (train, val, test), group, or both.")
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Make a dataset in nnUNet_raw.", no_args_is_help=True, rich_markup_mode=None)
    for command in (folder, luna16, stlb, totalsegmentator, phantoms):
        group.command()(command)
    app.add_typer(group, name="convert")


def luna16(
    images: Annotated[Path, typer.Option(help="Any folder tree with LUNA16 .mhd files or LIDC-IDRI DICOM.")],
    annotations: Annotated[Path, typer.Option(help="Tang's *_LobeSegmentation.nrrd files, or a folder above them.")],
    dataset_id: DatasetId,
    name: Name = "LUNA16",
    skip_flagged: SkipFlagged = False,
    keep_misfits: KeepMisfits = False,
    workers: WorkersOption = None,
) -> None:
    """The 51 LUNA16 scans with lobe labels by Tang et al., in their published split."""
    from nnunet_lobe.datasets.luna16 import convert_luna16

    _show(
        convert_luna16(
            images,
            annotations,
            dataset_id=dataset_id,
            name=name,
            skip_flagged=skip_flagged,
            keep_misfits=keep_misfits,
            workers=workers,
        )
    )


def folder(
    images: Images,
    labels: Labels,
    dataset_id: DatasetId,
    numbering: DatasetNumberingOption = None,
    ignore_label: IgnoreLabelOption = None,
    only_edited: OnlyEdited = False,
    split: SplitTable = None,
    name: Name = "Lobes",
    skip_flagged: SkipFlagged = False,
    keep_misfits: KeepMisfits = False,
    workers: WorkersOption = None,
) -> None:
    """Your own scans and masks, or your corrections of `segment`'s. All are for training, or as a CSV says."""
    from nnunet_lobe.workflows.convert import convert_folder

    _show(
        convert_folder(
            images,
            labels,
            dataset_id=dataset_id,
            numbering=stated_numbering(numbering),
            ignore_label=ignore_label,
            only_edited=only_edited,
            split=split,
            name=name,
            skip_flagged=skip_flagged,
            keep_misfits=keep_misfits,
            workers=workers,
        )
    )
    print("To fine-tune instead of training anew, add --from-model builtin, or a model of your own.")


def stlb(
    images: Images,
    labels: Labels,
    dataset_id: DatasetId,
    numbering: DatasetNumberingOption = None,
    ignore_label: IgnoreLabelOption = None,
    only_edited: OnlyEdited = False,
    split: SplitTable = None,
    seed: Seed = 0,
    name: Name = "STLB",
    skip_flagged: SkipFlagged = False,
    keep_misfits: KeepMisfits = False,
    workers: WorkersOption = None,
) -> None:
    """As `convert folder`, but named and split as the paper's STLB: 123:42:42."""
    from nnunet_lobe.workflows.convert import convert_folder

    _show(
        convert_folder(
            images,
            labels,
            dataset_id=dataset_id,
            numbering=stated_numbering(numbering),
            ignore_label=ignore_label,
            only_edited=only_edited,
            split=split,
            seed=seed,
            name=name,
            skip_flagged=skip_flagged,
            keep_misfits=keep_misfits,
            workers=workers,
        )
    )


def totalsegmentator(
    root: Annotated[Path, typer.Option(help="The unpacked dataset: meta.csv, s0000, s0001, ...")],
    dataset_id: DatasetId,
    name: Name = "TotalSegmentatorLobes",
    skip_flagged: SkipFlagged = False,
    workers: WorkersOption = None,
) -> None:
    """The scans of the TotalSegmentator dataset that hold both lungs whole."""
    from nnunet_lobe.datasets.totalsegmentator import convert_totalsegmentator

    _show(convert_totalsegmentator(root, dataset_id=dataset_id, name=name, skip_flagged=skip_flagged, workers=workers))


def phantoms(
    dataset_id: DatasetId,
    labels: Annotated[Path | None, typer.Option(help="Render these lobe maps instead of generated ones.")] = None,
    numbering: Annotated[
        str | None, typer.Option(help=f"Of --labels: {NUMBERING_HELP} Default: cip for Tang's files, else lungmask.")
    ] = None,
    cases: Annotated[int | None, typer.Option(help="Maps for training and validation. Default: 20, or all.")] = None,
    test_cases: Annotated[int | None, typer.Option(help="Further maps, for testing.")] = None,
    variants: Annotated[int | None, typer.Option(help="Scans per training map of --labels.")] = None,
    wide_view: Annotated[bool, typer.Option(help="Show the room and the table in every other variant.")] = True,
    varied: Annotated[bool, typer.Option(help="Any chest that a clinic may see, not only ordinary ones.")] = False,
    exclude: Annotated[list[str] | None, typer.Option(help="A map of --labels to leave out. Repeat for more.")] = None,
    spacing_mm: Annotated[float, typer.Option("--spacing-mm", "--spacing", help="Voxel size.")] = 3.0,
    seed: Seed = 0,
    name: Annotated[str | None, typer.Option(help="The dataset's name: Dataset<id>_<name>.")] = None,
    workers: WorkersOption = None,
) -> None:
    """CT scans rendered from lobe maps, generated or real."""
    from nnunet_lobe.datasets.phantoms import convert_phantoms

    _show(
        convert_phantoms(
            dataset_id,
            cases=cases,
            test_cases=test_cases,
            spacing_mm=spacing_mm,
            seed=seed,
            labels=labels,
            numbering=stated_numbering(numbering),
            variants=variants,
            wide_view=wide_view,
            varied=varied,
            exclude=exclude or (),
            name=name,
            workers=workers,
        )
    )


def _show(report: "Conversion") -> None:
    for title, reasons in (("Missing", report.missing), ("Left out", report.left_out)):
        for reason, count in Counter(reasons.values()).items():
            names = ", ".join(name for name in reasons if reasons[name] == reason)
            print(f"{title} ({count}): {reason}\n  {names}")
    flagged = [name for name in report.splits if report.audits[name].problems]
    for name in report.splits:
        for kind, remarks in (("PROBLEM", report.audits[name].problems), ("note", report.audits[name].notes)):
            for remark in remarks:
                print(f"{name}: {kind}: {remark}")
    if flagged:
        print(f"Kept despite problems: {', '.join(flagged)}. The option --skip-flagged leaves such cases out.")
    for notice in report.notices:
        print(notice)
    counts = Counter(report.splits.values())
    print(
        f"Wrote {report.folder}: {counts['train']} training, {counts['val']} validation, {counts['test']} test cases."
    )
    print(f"Next: nnunet-lobe plan {int(report.folder.name.removeprefix('Dataset')[:3])}")
