"""The `nnunet-lobe` command."""

import importlib
import pkgutil
import sys

import typer

from nnunet_lobe.cli import commands
from nnunet_lobe.errors import LobeError

app = typer.Typer(
    help="Segment the five lung lobes in chest CT with nnU-Net. For research use only.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def _options() -> None:
    pass


for module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{module.name}").register(app)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="nnunet-lobe")
    except (LobeError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
