from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnunet_lobe.errors import LobeError
from nnunet_lobe.scans.names import case_name, files_by_case, unique_names


def keys(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return {key: path.relative_to(folder).as_posix() for key, path in files_by_case(folder).items()}


def test_case_name_keeps_other_dots():
    assert [case_name(Path(name)) for name in ("1.2.3.mhd", "A b.NII.GZ", "1.2.3")] == ["1.2.3", "A b", "1.2.3"]


def test_pairing_keys(tmp_path):
    expected = {
        "a": "a_0000.nii.gz",
        "b": "b_0000_seg.mha",
        "1.2": "1.2_LobeSegmentation.nrrd",
        "c": "c_0000/lobes.nii.gz",
        "mask": "mask.nii",
    }
    assert keys(tmp_path, *expected.values(), "c_0000/fissures.nii.gz", "._a.nii.gz", "plans.json") == expected


def test_case_number_zero_is_no_channel(tmp_path):
    assert set(keys(tmp_path, "case_0000.nii", "case_0001.nii")) == {"case_0000", "case_0001"}


def test_ambiguity_is_an_error(tmp_path):
    with pytest.raises(LobeError, match=r"a_lobes\.nii and .*a_seg\.nii"):
        keys(tmp_path, "a_lobes.nii", "a_seg.nii")


@given(st.lists(st.tuples(st.text("aA_1./ \n", max_size=3), st.lists(st.sampled_from("xyX"), max_size=2)), max_size=9))
def test_names_are_safe_and_differ(wishes):
    names = unique_names([(name, Path("/", *folders, "file")) for name, folders in wishes])
    assert len({name.lower() for name in names}) == len(wishes)
    assert all(name.isprintable() and Path(name).name == name and not name.startswith(".") for name in names)
