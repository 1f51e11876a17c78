import csv

import pytest

from nnunet_lobe.reports.csv_file import write_csv


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-A1", "@SUM(A1)", " =1", "\t1"])
def test_text_never_becomes_a_formula(tmp_path, text):
    write_csv(tmp_path / "t.csv", [{"name": text}])
    assert read(tmp_path / "t.csv")[1] == [f"'{text}"]


def test_numbers_gaps_and_awkward_text_survive(tmp_path):
    write_csv(tmp_path / "t.csv", [{"a": -833.3, "b": None}, {"c": 'é,"x"\ny'}])
    assert read(tmp_path / "t.csv") == [["a", "b", "c"], ["-833.3", "", ""], ["", "", 'é,"x"\ny']]
