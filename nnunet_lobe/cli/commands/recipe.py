"""`nnunet-lobe recipe`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from nnunet_lobe.anatomy import parse_numbering
from nnunet_lobe.cli.options import NUMBERING_HELP, DeviceOption, SettingsOption, WorkersOption


def register(app: typer.Typer) -> None:
    app.command()(recipe)


def recipe(
    out: Annotated[Path, typer.Option("-o", "--out", help="For the data, the training, and OUT/model.")],
    scans: Annotated[
        Path | None, typer.Option(help="Rebuild the built-in model from the public scans in here.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="Or train on scans rendered from these lobe maps.")] = None,
    assignments: SettingsOption = None,
    exclude: Annotated[list[str] | None, typer.Option(help="A scan or map to leave out. Repeat for more.")] = None,
    variants: Annotated[int | None, typer.Option(min=1, help="Of each scan or map.")] = None,
    cases: Annotated[
        int | None, typer.Option(min=1, help="Generated chests to add; with --labels, maps to use.")
    ] = None,
    spacing_mm: Annotated[float | None, typer.Option("--spacing-mm", "--spacing", help="Voxel size.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of the data. The training's is --set seed=N.")] = None,
    rounds: Annotated[int | None, typer.Option(min=1, help="Of --scans: trainings in a row, on new data.")] = None,
    test_cases: Annotated[int | None, typer.Option(help="Of --labels: maps to hold out.")] = None,
    numbering: Annotated[str | None, typer.Option(help=f"Of --labels: {NUMBERING_HELP}")] = None,
    wide_view: Annotated[bool | None, typer.Option(help="Of --labels: show the room and the table.")] = None,
    varied: Annotated[bool | None, typer.Option(help="Of --labels: render severe disease too.")] = None,
    device: DeviceOption = "auto",
    workers: WorkersOption = None,
) -> None:
    """Convert, plan, train and export in one go. Run it again to resume."""
    from nnunet_lobe.workflows.recipe import run_recipe

    given = {
        "exclude": sorted(exclude) if exclude else None,
        "variants": variants,
        "cases": cases,
        "spacing_mm": spacing_mm,
        "seed": seed,
        "rounds": rounds,
        "test_cases": test_cases,
        "numbering": numbering and parse_numbering(numbering),
        "wide_view": wide_view,
        "varied": varied,
    }
    options = {key: value for key, value in given.items() if value is not None}
    model = run_recipe(
        out, scans=scans, labels=labels, assignments=assignments or (), options=options, device=device, workers=workers
    )
    print(f"Next: nnunet-lobe segment SCANS -o RESULTS --model {shlex.quote(str(model))}")
