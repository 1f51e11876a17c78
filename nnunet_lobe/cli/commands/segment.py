"""`nnunet-lobe segment`: lobes, measurements and a report for each scan."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nnunet_lobe.anatomy import parse_numbering
from nnunet_lobe.cli.options import (
    CompletenessOption,
    DetectorOption,
    DeviceOption,
    DicomSegOption,
    FormatOption,
    NumberingOption,
    ReplaceEditsOption,
    ScansInMemoryOption,
    ShardOption,
    words,
)
from nnunet_lobe.cli.process import loading_for_good, prepare_for_threads

if TYPE_CHECKING:
    from nnunet_lobe.inference import Segmenter


def register(app: typer.Typer) -> None:
    app.command()(segment)


def segment(
    inputs: Annotated[list[Path], typer.Argument(help="Scans (NIfTI, NRRD, MHA, DICOM, zip), or folders of them.")],
    out: Annotated[Path, typer.Option("-o", "--out", help="The folder for the results: OUT/<case>/lobes.nii.gz, ...")],
    model: Annotated[
        str, typer.Option("--model", "-m", help="builtin, an exported model, or nnU-Net's results folder or zip.")
    ] = "builtin",
    refine: Annotated[
        bool | None,
        typer.Option(help="Fit boundaries to visible fissures. Default: for the built-in model and its offspring."),
    ] = None,
    completeness: CompletenessOption = True,
    series: Annotated[
        str | None, typer.Option(help="A DICOM series' number, UID or description. Default: all.")
    ] = None,
    mask_format: FormatOption = "nii.gz",
    numbering: NumberingOption = "lungmask",
    fissures: Annotated[bool, typer.Option("--fissures", help="Also write the lobes' boundaries.")] = False,
    detector_map: Annotated[bool, typer.Option("--detector-map", help="Also write where fissures show.")] = False,
    detector: DetectorOption = None,
    dicom_seg: DicomSegOption = False,
    replace_edits: ReplaceEditsOption = False,
    shard: ShardOption = "1/1",
    workers: ScansInMemoryOption = None,
    device: DeviceOption = "auto",
    folds: Annotated[
        list[str] | None, typer.Option("--folds", "-f", help="Folds to average, such as 0,1. Default: all there are.")
    ] = None,
    checkpoint: Annotated[str, typer.Option(help="Of a results folder: final, best or latest.")] = "final",
    orientation: Annotated[
        str | None, typer.Option(help="Of the training files, such as LPS, for a model that does not record it.")
    ] = None,
    precision: Annotated[str, typer.Option(help="auto (the fastest that the device supports) or fp32.")] = "auto",
    step: Annotated[float | None, typer.Option(help="Between tiles, as a share of the patch. nnU-Net: 0.5.")] = None,
    lung_box: Annotated[bool, typer.Option(help="Run the network only around the lungs.")] = True,
    clean_up: Annotated[bool, typer.Option(help="Give stray islands to their neighbours.")] = True,
    mirror: Annotated[bool, typer.Option("--mirror", help="Average over the flips that the model learnt.")] = False,
    batch_size: Annotated[int | None, typer.Option(min=1, help="Tiles at a time. Default: by patch size.")] = None,
) -> None:
    """Segment the lobes of one scan or a cohort. Run it again to resume, or to measure masks that you corrected."""
    from nnunet_lobe.cli.progress import Terminal
    from nnunet_lobe.workflows.cohort import segment_cohort
    from nnunet_lobe.workflows.cohort_case import Outputs
    from nnunet_lobe.workflows.measure import Examiner

    @loading_for_good()
    def load() -> "Segmenter":
        from nnunet_lobe.inference import Segmenter

        settings: dict = {"precision": precision} | ({} if step is None else {"step": step})
        return Segmenter(
            model,
            device=device,
            folds=words(folds) or None,
            checkpoint=checkpoint,
            orientation=orientation,
            lung_box=lung_box,
            clean_up=clean_up,
            mirror=mirror,
            batch_size=batch_size,
            refine=refine,
            completeness=completeness or detector_map,
            detector=detector,
            **settings,
        )

    warnings.filterwarnings("ignore", module=__name__)  # the model's warnings, which Terminal prints more plainly
    outputs = Outputs(mask_format.lower().lstrip("."), parse_numbering(numbering), fissures, dicom_seg, detector_map)
    prepare_for_threads()
    with Terminal(out) as terminal:
        outcomes = segment_cohort(
            inputs,
            out,
            load,
            outputs=outputs,
            examiner=Examiner(completeness=completeness or detector_map, weights=detector, device=device),
            replace_edits=replace_edits,
            series=series,
            shard=shard,
            workers=workers,
            listener=terminal,
        )
    terminal.summarise(outcomes)
    if any(outcome.result.error for outcome in outcomes):
        raise typer.Exit(1)
