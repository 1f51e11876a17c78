"""`nnunet-lobe measure`: volume and density per lobe."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from nnunet_lobe.anatomy import parse_numbering
from nnunet_lobe.cli.options import (
    CompletenessOption,
    DetectorOption,
    DeviceOption,
    DicomSegOption,
    FormatOption,
    JsonOption,
    NumberingOption,
    ReplaceEditsOption,
    ScansInMemoryOption,
    ShardOption,
)
from nnunet_lobe.cli.process import prepare_for_threads
from nnunet_lobe.errors import Code, LobeError
from nnunet_lobe.files import write_json


def register(app: typer.Typer) -> None:
    app.command()(measure)


def measure(
    ct: Annotated[
        Path,
        typer.Argument(metavar="SCANS", help="A scan (NIfTI, NRRD, MHA, DICOM, zip), or with -o a folder of them."),
    ],
    lobes: Annotated[
        Path, typer.Argument(metavar="MASKS", help="Its mask from any tool, or with -o a folder of them.")
    ],
    out: Annotated[
        Path | None, typer.Option("-o", "--out", help="A folder for what `segment` writes: table, reports, index.")
    ] = None,
    numbering: NumberingOption = "lungmask",
    series: Annotated[str | None, typer.Option(help="A DICOM series' number, UID or description.")] = None,
    json: JsonOption = None,
    completeness: CompletenessOption = True,
    refined: Annotated[
        Path | None, typer.Option(help="Fit the boundaries to the visible fissures; write and measure that mask.")
    ] = None,
    detector_map: Annotated[Path | None, typer.Option(help="Write the fissure detector's map to this file.")] = None,
    detector: DetectorOption = None,
    device: DeviceOption = "auto",
    mask_format: FormatOption = "nii.gz",
    dicom_seg: DicomSegOption = False,
    replace_edits: ReplaceEditsOption = False,
    shard: ShardOption = "1/1",
    workers: ScansInMemoryOption = None,
) -> None:
    """Measure volume, mass and density per lobe and lung, and the completeness of the fissures."""
    if out:
        if json or refined or detector_map:
            raise LobeError(
                "--json, --refined and --detector-map each name one file, so they do not go with -o. Leave out either.",
                Code.BAD_OPTION,
            )
        from nnunet_lobe.cli.progress import Terminal
        from nnunet_lobe.workflows.cohort import measure_cohort
        from nnunet_lobe.workflows.cohort_case import Outputs
        from nnunet_lobe.workflows.measure import Examiner

        prepare_for_threads()
        with Terminal(out) as terminal:
            outcomes = measure_cohort(
                ct,
                lobes,
                out,
                numbering=parse_numbering(numbering),
                outputs=Outputs(mask_format.lower().lstrip("."), dicom_seg=dicom_seg),
                examiner=Examiner(completeness=completeness, weights=detector, device=device),
                replace_edits=replace_edits,
                series=series,
                shard=shard,
                workers=workers,
                listener=terminal,
            )
        terminal.summarise(outcomes)
        raise typer.Exit(1 if any(outcome.result.error for outcome in outcomes) else 0)

    from nnunet_lobe.analysis.findings import Findings
    from nnunet_lobe.reports.quality import measurement_text
    from nnunet_lobe.scans.names import is_one_mask
    from nnunet_lobe.scans.overwriting import check_outputs
    from nnunet_lobe.workflows.measure import measure

    if (mask_format, dicom_seg, replace_edits, shard) != ("nii.gz", False, False, "1/1"):
        raise LobeError("--format, --dicom-seg, --replace-edits and --shard need -o OUT. Add it.", Code.BAD_OPTION)
    if lobes.is_dir() and not is_one_mask(lobes):
        raise LobeError(f"{lobes} is not one mask. To measure a folder of them, add -o OUT.", Code.BAD_OPTION)
    check_outputs([json, refined, detector_map], inputs=[ct, lobes, *filter(None, [detector])])
    result = measure(
        ct,
        lobes,
        numbering=parse_numbering(numbering),
        series=series,
        completeness=completeness,
        refined=refined,
        detector_map=detector_map,
        detector=detector,
        device=device,
    )
    findings = Findings.from_json(result)
    if json:
        write_json(json, result)
    print(measurement_text(findings))
    for kind, texts in (("Warning", findings.warnings), ("Note", findings.notes)):
        for text in texts:
            print(f"{kind}: {text}", file=sys.stderr)
