"""Output that several commands share."""

from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from nnunet_lobe.workflows.compare import CompareResult


def print_comparison(result: "CompareResult") -> None:
    from nnunet_lobe.reports.accuracy_tables import overview_table

    overview_table(result.comparison).print()
    for warning in result.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    typer.echo(f"Report: {result.page}")
