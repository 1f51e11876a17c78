"""CSV files that a spreadsheet opens without running anything."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from nnunet_lobe.files import write_text

FORMULA_STARTS = ("=", "+", "-", "@")


def _inert(value: object) -> object:
    """A leading apostrophe makes spreadsheets treat a cell as text. Numbers, negative ones too, stay numbers."""
    if isinstance(value, str) and (value.startswith(("\t", "\r", "\n")) or value.lstrip().startswith(FORMULA_STARTS)):
        return f"'{value}"
    return value


def write_csv(path: Path, rows: Iterable[Mapping[str, object]], *, columns: Sequence[str] | None = None) -> None:
    """One line per row, written atomically. None and absent keys give empty cells.

    The columns default to every key of the rows, in the order in which they first appear.
    """
    rows = list(rows)
    if columns is None:
        columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    # Quoting all text keeps "a;=1+1" in one cell where the spreadsheet also splits at semicolons or tabs.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    csv.writer(text).writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    write_text(path, text.getvalue())
