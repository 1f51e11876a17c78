"""The 51 LUNA16 series whose lobes Tang, Zhang and Xie labelled (ISBI 2019), and their published 41:10 split."""

import csv
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from nnunet_lobe.datasets.splits import Split


@dataclass(frozen=True)
class Series:
    patient: str
    uid: str
    split: Split


@cache
def labelled_series() -> dict[str, Series]:
    """By series UID, in the order of the patients' LIDC-IDRI ids."""
    table = files("nnunet_lobe.datasets").joinpath("luna16_series.csv").read_text(encoding="utf-8")
    return {
        row["series_uid"]: Series(row["patient"], row["series_uid"], "test" if row["split"] == "test" else "train")
        for row in csv.DictReader(table.splitlines())
    }


def series_in(name: str) -> Series | None:
    """The labelled series whose UID is part of this file name."""
    uid = re.search(r"1\.3\.6\.1\.4\.1\.14519\.5\.2\.1\.6279\.6001\.\d+", name)
    return labelled_series().get(uid[0]) if uid else None
