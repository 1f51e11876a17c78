"""Divide cases into training, validation and test, keeping each patient on one side."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Literal

Split = Literal["train", "val", "test"]
Fold = dict[str, list[str]]

FOLDS = 5
PAPER_RATIO: dict[Split, int] = {"train": 123, "val": 42, "test": 42}


def seeded_split(groups: Mapping[str, str], *, seed: int) -> dict[str, Split]:
    """The split of each case, given its group, as near to the paper's 123:42:42 as whole groups allow."""
    room = {split: round(len(groups) * PAPER_RATIO[split] / sum(PAPER_RATIO.values())) for split in PAPER_RATIO}
    splits: dict[str, Split] = {}
    for index, members in enumerate(_shuffled_groups(groups, groups, seed=seed)):
        # The first group trains, so that no dataset is left without training cases.
        fits = (split for split in reversed(PAPER_RATIO) if index and len(members) <= room[split])
        split: Split = next(fits, "train")
        room[split] -= len(members)
        splits |= dict.fromkeys(members, split)
    return splits


def make_folds(splits: Mapping[str, Split], groups: Mapping[str, str]) -> list[Fold]:
    """The content of splits_final.json. If any case is marked "val", fold 0 validates on exactly those.

    There are always five folds, because nnU-Net replaces an absent one by a random split. With fewer than five groups
    folds repeat, and with one group nothing is left to validate on.
    """
    training = [name for name, split in splits.items() if split == "train"]
    given = [name for name, split in splits.items() if split == "val"]
    parts: list[list[str]] = [[] for _ in range(FOLDS - bool(given))]
    for members in sorted(_shuffled_groups(training, groups, seed=0), key=len, reverse=True):
        min(parts, key=len).extend(members)
    parts = [part for part in [given, *parts] if part]
    if len(parts) == 1:
        parts = [[]]
    everything = {*training, *given}
    held_out = [parts[fold % len(parts)] for fold in range(FOLDS)]
    return [{"train": sorted(everything - set(part)), "val": sorted(part)} for part in held_out]


def _shuffled_groups(names: Iterable[str], groups: Mapping[str, str], *, seed: int) -> list[list[str]]:
    members: dict[str, list[str]] = {}
    for name in sorted(names):
        members.setdefault(groups[name], []).append(name)
    # A hash, unlike a random generator, gives the same order with every version of Python and NumPy.
    return sorted(members.values(), key=lambda group: hashlib.sha256(f"{seed} {group[0]}".encode()).digest())
