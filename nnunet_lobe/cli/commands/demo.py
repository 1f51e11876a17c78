"""nnunet-lobe demo"""

from pathlib import Path
from typing import Annotated

import typer

from nnunet_lobe.cli.options import DeviceOption


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(out: Annotated[Path, typer.Argument(help="A new or empty folder.")], device: DeviceOption = "auto") -> None:
    """Train and test on phantoms in a few minutes. Needs no data."""
    from nnunet_lobe.reports.accuracy_tables import overview_table
    from nnunet_lobe.workflows.demo import NOTICE, run_demo

    result = run_demo(out, device=device)
    overview_table(result.comparison).print()
    print(f"Report: {result.page}\nModel: {out / 'model'}\n{NOTICE}")
