from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from nnunet_lobe.datasets.splits import make_folds, seeded_split


def singles(count):
    return {f"case{index}": f"patient{index}" for index in range(count)}


def test_the_papers_207_cases_split_123_42_42():
    splits = seeded_split(singles(207), seed=0)
    assert Counter(splits.values()) == {"train": 123, "val": 42, "test": 42}
    assert splits == seeded_split(dict(reversed(singles(207).items())), seed=0)
    assert splits != seeded_split(singles(207), seed=1)


def test_one_or_two_cases_train():
    assert set(seeded_split(singles(2), seed=0).values()) == {"train"}
    assert make_folds({"case0": "train"}, singles(1)) == [{"train": ["case0"], "val": []}] * 5


@given(st.lists(st.integers(0, 25), min_size=1, max_size=60), st.integers(0, 9), st.booleans())
def test_no_fold_shares_a_patient_or_sees_a_test_case(patients, seed, keep_val):
    groups = {f"case{index}": str(patient) for index, patient in enumerate(patients)}
    splits = seeded_split(groups, seed=seed)
    assert len({(groups[case], split) for case, split in splits.items()}) == len(set(patients))
    splits = {case: "train" if split == "val" and not keep_val else split for case, split in splits.items()}
    pool = sorted(case for case, split in splits.items() if split != "test")
    folds = make_folds(splits, groups)
    assert len(folds) == 5
    for fold in folds:
        assert fold["train"]
        assert sorted(fold["train"] + fold["val"]) == pool
        assert not {groups[case] for case in fold["train"]} & {groups[case] for case in fold["val"]}
    if validation := sorted(case for case, split in splits.items() if split == "val"):
        assert folds[0]["val"] == validation
    if len({groups[case] for case in pool if splits[case] == "train"}) >= 5:
        assert sorted(case for fold in folds for case in fold["val"]) == pool
