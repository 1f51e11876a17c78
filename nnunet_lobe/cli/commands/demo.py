"""nnunet-lobe demo"""

from pathlib import Path
from typing import Annotated

import typer

from nnunet_lobe.cli.options import DeviceOption
from nnunet_lobe.cli.printing import print_comparison


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(out: Annotated[Path, typer.Argument(help="A new or empty folder.")], device: DeviceOption = "auto") -> None:
    """Train and test on phantoms in a few minutes. Needs no data."""
    from nnunet_lobe.workflows.demo import NOTICE, run_demo

    print_comparison(run_demo(out, device=device))
    print(f"Model: {out / 'model'}\n{NOTICE}")
