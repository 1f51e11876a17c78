"""The output folder of `segment`, which several runs and shards may share, and any of them be killed.

All state is in <case>/result.json: whose folder it is, what made it, and the digest of each file. There are no locks,
which cluster file systems often lack; a name is claimed by renaming a finished folder to it.
"""

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from nnunet_lobe.errors import LobeError
from nnunet_lobe.files import PARTIAL_PREFIX, read_json, write_json
from nnunet_lobe.reports.quality import COHORT_INDEX, COHORT_TABLE, write_cohort
from nnunet_lobe.scans.sources import ScanSource

Result = dict[str, Any]
Identity = tuple[str, str | None]  # path and series UID

RESULT = "result.json"
FORMAT = {"format": "nnunet-lobe segmentation", "format_version": 1}
SUMMARY = (COHORT_INDEX, COHORT_TABLE)
UNFINISHED = "unfinished"
ABANDONED_AFTER_S = 60


def read_result(folder: Path) -> Result | None:
    """The folder's result.json, if `segment` wrote it."""
    try:
        result = read_json(folder / RESULT)
    except (OSError, LobeError):
        return None
    if not isinstance(result, dict) or result.get("format") != FORMAT["format"]:
        return None
    if result["format_version"] != FORMAT["format_version"]:
        raise LobeError(f"{folder} was written by a newer nnunet-lobe. Upgrade, or choose another output folder.")
    return result | {"case": folder.name}


def is_output(file: Path) -> bool:
    """Whether `segment` wrote this file, so that an output folder may lie inside an input folder."""
    return file.name in (read_result(file.parent) or {}).get("files", ())


class CohortFolder:
    def __init__(self, path: Path, sources: Sequence[ScanSource]) -> None:
        """`sources` are those of all shards, with names that differ."""
        if path.exists() and not path.is_dir():
            raise LobeError(f"{path} is a file. Give a folder for the results; each scan gets a folder inside it.")
        self.path = path
        self._identities = {source: (_absolute(source.path), source.series_uid) for source in sources}
        results = self.results()
        self._earlier = {_owner(result): result for result in results}
        elsewhere = [
            self._earlier[owner] for owner in sorted(self._earlier.keys() - self._identities.values(), key=repr)
        ]
        self._moved = [result for result in elsewhere if result["files"] and not Path(result["input"]["path"]).exists()]
        if not results and (foreign := [name for name in SUMMARY if (path / name).exists()]):
            index = path / COHORT_INDEX
            if not index.is_file() or b"<b>nnunet-lobe</b>" not in index.read_bytes():
                raise LobeError(f"{path} has its own {foreign[0]}, which would be overwritten. Choose another folder.")

    def results(self) -> list[Result]:
        folders = sorted(self.path.iterdir()) if self.path.is_dir() else []
        return [result for folder in folders if not folder.name.startswith(".") and (result := read_result(folder))]

    def describe(self, source: ScanSource) -> dict[str, object]:
        """Where the scan is, for the result's "input"."""
        return {"name": source.name, "path": self._identities[source][0], "series_uid": source.series_uid}

    def earlier(self, source: ScanSource, fingerprint: str | None) -> Result | None:
        """The result that an earlier run left for this scan, even if the scan has since been moved."""
        if result := self._earlier.get(self._identities[source]):
            return result
        for result in list(self._moved):
            if fingerprint and result["input"]["fingerprint"] == fingerprint and result["input"]["name"] == source.name:
                with suppress(ValueError):  # another thread has taken it, for a copy of this scan
                    self._moved.remove(result)
                    self._earlier[self._identities[source]] = result
                    return result
        return None

    def changed_files(self, result: Result) -> list[str]:
        folder = self.path / result["case"]
        return [name for name, digest in result["files"].items() if _digest(folder / name) != digest]

    def update(self, result: Result) -> Result:
        write_json(self.path / result["case"] / RESULT, result)
        return result

    def store(self, source: ScanSource, fill: Callable[[Path, str], Result]) -> Result:
        """Call `fill(empty folder, case name)`, and make its files and its result those of this scan."""
        earlier = self._earlier.get(self._identities[source])
        for name in [earlier["case"]] if earlier else self._free_names(source):
            staging = self.path / f"{PARTIAL_PREFIX}{_tag(self._identities[source])}-{uuid.uuid4().hex[:8]}"
            # If another run on this scan takes the folder for a leftover, writers would quietly make it anew.
            (intact := staging / ".intact").mkdir(parents=True)
            try:
                result = FORMAT | fill(staging, name)
                result["files"] = {file.name: _digest(file) for file in sorted(staging.iterdir()) if file != intact}
                write_json(staging / RESULT, result)
                intact.rmdir()
                try:
                    staging.rename(self.path / name)
                except OSError:
                    taken = read_result(self.path / name)
                    if taken and (earlier or _owner(taken) == self._identities[source]):
                        self._replace(taken, result, staging)
                    elif earlier or not (self.path / name).exists():
                        raise
                    else:
                        continue  # another run has just taken the name
                return result
            finally:
                shutil.rmtree(staging, ignore_errors=True)
        raise AssertionError("There is no end to the free names.")

    def _free_names(self, source: ScanSource) -> Iterator[str]:
        if source.name.casefold() not in SUMMARY and self._is_free(source.name, source):
            yield source.name
        tagged = f"{source.name}-{_tag(self._identities[source])[:8]}"
        for attempt in count():
            if self._is_free(name := f"{tagged}-{attempt}" if attempt else tagged, source):
                yield name

    def _is_free(self, name: str, source: ScanSource) -> bool:
        result = read_result(self.path / name)
        return _owner(result) == self._identities[source] if result else not os.path.lexists(self.path / name)

    def _replace(self, old: Result, new: Result, staging: Path) -> None:
        """File by file, because the folder may also hold the user's own work."""
        folder = self.path / old["case"]
        for name in {*old["files"], *new["files"]}:
            digest = _digest(folder / name)
            if digest and digest not in (old["files"].get(name), new["files"].get(name), *old.get("replaced", ())):
                (folder / name).replace(folder / f"edited-{digest[:8]}-{name}")
        marker = new | {"status": UNFINISHED, "files": old["files"] | new["files"]}
        write_json(staging / UNFINISHED, marker | {"replaced": [*old["files"].values(), *old.get("replaced", ())]})
        (staging / UNFINISHED).replace(folder / RESULT)
        for name in old["files"]:
            (folder / Path(name).name).unlink(missing_ok=True)
        for name in [*new["files"], RESULT]:
            (staging / name).replace(folder / name)

    def remove_leftovers(self, sources: Sequence[ScanSource]) -> None:
        """What a killed run left of these scans. Other partial folders may be those of a running shard."""
        tags = {_tag(self._identities[source]) for source in sources}
        for path in self.path.glob(f"{PARTIAL_PREFIX}*"):
            with suppress(FileNotFoundError):
                if path.name.removeprefix(PARTIAL_PREFIX).split("-")[0] in tags:
                    shutil.rmtree(path.rename(path.with_name(f"{path.name}-removed")))
                elif path.name.endswith(SUMMARY) and time.time() - path.stat().st_mtime > ABANDONED_AFTER_S:
                    path.unlink()

    def forget_failures(self, searched: Sequence[Path]) -> None:
        """Drop the records of bad inputs that are gone, which would otherwise stay in the table for ever."""
        roots = [root for path in searched for root in (_absolute(path), path.resolve())]
        for owner in self._earlier.keys() - self._identities.values():
            result, path = self._earlier[owner], Path(owner[0])
            if result["status"] == "failed" and any(map(path.is_relative_to, roots)):
                with suppress(OSError):  # another shard was first, or the folder holds the user's files too
                    (self.path / result["case"] / RESULT).unlink()
                    (self.path / result["case"]).rmdir()

    def write_summary(self) -> None:
        """The table and index of every case in the folder, whichever run made it."""
        written = None
        # A shard that ends meanwhile may write first and be overwritten; the one that writes last then sees its cases.
        while (results := [r for r in self.results() if r["status"] != UNFINISHED]) != written:
            unfinished = set(self._identities.values()) - {_owner(result) for result in results}
            write_cohort(self.path, results, unfinished=len(unfinished))
            written = results


def _owner(result: Result) -> Identity:
    return result["input"]["path"], result["input"]["series_uid"]


def _absolute(path: Path) -> str:
    """The same from every working directory. A link keeps its own name: two links to one file are two inputs."""
    path = Path(os.path.abspath(path))  # noqa: PTH100
    return os.fsencode(path.parent.resolve() / path.name).decode(errors="backslashreplace")


def _tag(owner: Identity) -> str:
    return hashlib.sha256(repr(owner).encode()).hexdigest()[:16]


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
