"""The report on one scan, and the table and index page of a cohort. All are made from result.json."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnunet_lobe.anatomy import Lobe
from nnunet_lobe.reports.csv_file import write_csv
from nnunet_lobe.reports.html import render_page

Result = Mapping[str, Any]

REPORT = "report.html"
COHORT_TABLE = "cohort.csv"
COHORT_INDEX = "index.html"
# Key, heading, decimals.
COLUMNS = (
    ("volume_ml", "Volume mL", 1),
    ("share_percent", "Share %", 1),
    ("mass_g", "Mass g", 0),
    ("mean_hu", "Mean HU", 1),
    ("laa950_percent", "LAA-950 %", 2),
    ("laa910_percent", "LAA-910 %", 2),
    ("laa856_percent", "LAA-856 %", 2),
    ("perc15_hu", "Perc15 HU", 0),
    ("haa_percent", "HAA %", 2),
)
REGIONS = (*(lobe.key for lobe in Lobe), "left_lung", "right_lung", "total")


def regions(result: Result) -> dict[str, Mapping[str, float | None]]:
    """The measurements under the names in REGIONS; none for a failed case."""
    if "lobes" not in result:
        return {}
    return (
        result["lobes"] | {f"{side}_lung": lung for side, lung in result["lungs"].items()} | {"total": result["total"]}
    )


def own_warnings(result: Result) -> list[str]:
    """The warnings about this scan, without those that the model brings to every scan."""
    return [text for text in result["warnings"] if text not in result["model"]["warnings"]]


def measurement_rows(result: Result) -> list[list[str]]:
    """The table for people, with its headings first."""
    return [["Region", *(heading for _, heading, _ in COLUMNS)]] + [
        [name.replace("_", " ").capitalize()]
        + ["-" if values[key] is None else f"{values[key]:.{decimals}f}" for key, _, decimals in COLUMNS]
        for name, values in regions(result).items()
    ]


def measurement_text(result: Result) -> str:
    """The table for a terminal. Plain, so that a narrow one never cuts a number short."""
    rows = measurement_rows(result)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    lines.append(f"Slices {result['slice_thickness_mm']:.3g} mm thick, kernel {result['kernel'] or 'not recorded'}.")
    return "\n".join(lines)


def write_report(path: Path, result: Result, picture: str) -> None:
    from nnunet_lobe.reports.slices import LOBE_COLOURS  # imports matplotlib, which `measure` does not need

    colours = list(LOBE_COLOURS.values())
    render_page("quality.html", path, result=result, picture=picture, rows=measurement_rows(result), colours=colours)


def write_cohort(out: Path, results: Sequence[Result], *, unfinished: int = 0) -> None:
    """The table in the order of the names, and the index with the cases that most need a look first."""
    fixed = ["case", "status", "warnings", "model_warnings", "error", "input", "series_uid", "model"]
    columns = [*fixed, "slice_thickness_mm", "kernel", *(f"{name}_{key}" for name in REGIONS for key, _, _ in COLUMNS)]
    write_csv(out / COHORT_TABLE, map(_cohort_row, sorted(results, key=lambda result: result["case"])), columns=columns)
    render_page(
        "quality_index.html",
        out / COHORT_INDEX,
        results=sorted(results, key=lambda r: (r["status"] != "failed", -len(own_warnings(r)), r["status"], r["case"])),
        own_warnings=own_warnings,
        counts=Counter(result["status"] for result in results),
        model_warnings=sorted({text for result in results for text in result["model"]["warnings"]}),
        several_models=len({result["model"]["fingerprint"] for result in results if "lobes" in result}) > 1,
        unfinished=unfinished,
        lobes=list(Lobe),
    )


def _cohort_row(result: Result) -> dict[str, object]:
    numbers = {
        f"{name}_{key}": None if value is None else round(value, 3)
        for name, values in regions(result).items()
        for key, value in values.items()
    }
    return {
        **result,
        "warnings": " ".join(own_warnings(result)),
        "model_warnings": " ".join(result["model"]["warnings"]),
        "input": result["input"]["path"],
        "series_uid": result["input"]["series_uid"],
        "model": result["model"]["name"],
        **numbers,
    }
