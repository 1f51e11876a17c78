"""Read a table of cases, as people type it or spreadsheets save it."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from nnunet_lobe.datasets.splits import Split
from nnunet_lobe.errors import LobeError

DELIMITERS = ",;\t|"
MAX_BYTES = 10_000_000
COLUMNS = {
    "case": ("case", "caseid", "casename", "imageid", "name", "filename", "file", "image", "scan", "id"),
    "split": ("split", "set", "subset", "partition"),
    "group": ("patient", "patientid", "subject", "subjectid", "group"),
}
SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Row:
    """`split` is None if the table has no such column, and `group` if it has none or the cell is empty."""

    line: int
    case: str
    split: Split | None
    group: str | None


def read_case_table(path: Path) -> list[Row]:
    """The rows below a header that names a case column and a split or group column. Other columns are ignored."""
    if path.stat().st_size > MAX_BYTES:
        raise LobeError(f"{path} is larger than {MAX_BYTES // 10**6} MB, so it is no table of cases. Check the path.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for header in reader:
                if columns := _columns(header, path):
                    lines = [(reader.line_num, cells) for cells in reader]
                    return _rows(lines, header, columns, path)
    except (UnicodeDecodeError, csv.Error) as error:
        raise LobeError(f"{path} is not a CSV file in UTF-8 ({error}). Save it as 'CSV UTF-8'.") from error
    raise LobeError(
        f"{path} has no header that names its columns. Save it as 'CSV UTF-8' with the first line case,split "
        "and then one line per case, such as scan_01,train."
    )


def _columns(header: list[str], path: Path) -> dict[str, int] | None:
    titles = [re.sub(r"[\s_-]", "", cell.lower()) for cell in header]
    found = {key: next((name for name in names if name in titles), None) for key, names in COLUMNS.items()}
    if not found["case"] and found["split"]:
        found["case"] = found["group"]  # one scan per patient, named after the patient
    if not found["case"] or not (found["split"] or found["group"]):
        return None
    if twice := [title for title in found.values() if title and titles.count(title) > 1]:
        raise LobeError(f"{path} has two columns named {twice[0]}. Keep one.")
    return {key: titles.index(title) for key, title in found.items() if title}


def _rows(lines: list[tuple[int, list[str]]], header: list[str], columns: dict[str, int], path: Path) -> list[Row]:
    rows = []
    for line, cells in lines:
        values = {key: cells[index].strip() if index < len(cells) else "" for key, index in columns.items()}
        split = SPLITS.get(values.get("split", "").lower())
        comment = not split and cells and cells[0].lstrip().startswith("#")
        if not any(values.values()) or comment or cells == header:
            continue
        if not values["case"]:
            raise LobeError(f"{path}, line {line}, names no case. Fill it in, or remove the line.")
        if "split" in columns and not split:
            raise LobeError(
                f"{path}, line {line}: the split of {values['case']} is {values['split']!r}. Write train, val or test."
            )
        rows.append(Row(line, values["case"], split, values.get("group") or None))
    if not rows:
        raise LobeError(f"{path} lists no cases. Add one line per case below the header.")
    return rows
