import pytest

from nnunet_lobe.datasets.tables import read_case_table
from nnunet_lobe.errors import LobeError


@pytest.mark.parametrize(
    "text",
    [
        "case,split\na,train\nb,val\n",
        "\ufeffimage_id;age;split\r\na;51,5;train\r\nb;;val\r\n",
        'Our split\n\n Split \t"Case ID"\nTraining\ta\n\t\n# a remark\nValidation\t b ',
        "sep=;\npatient;split;;\na;TRAIN;;\nb;val\n;;;\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert [(row.case, row.split) for row in read_case_table(tmp_path / "t.csv")] == [("a", "train"), ("b", "val")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,train\n", "no header"),
        (b"case,split\n", "no cases"),
        (b"case,split\na,train\nb,tset\n", "line 3.*'tset'"),
        (b"case,split\n,train\n", "line 2, names no case"),
        (b"case,split,split\na,train,test\n", "two columns"),
        ("case,split\nMüller,train\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(LobeError, match=message):
        read_case_table(tmp_path / "t.csv")
