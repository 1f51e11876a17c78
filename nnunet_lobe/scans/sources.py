"""Find the scans in files and folders."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunet_lobe.scans.names import case_name, image_extension


@dataclass(frozen=True)
class ScanSource:
    name: str
    path: Path
    series_uid: str | None = None
    notes: tuple[str, ...] = ()

    def fingerprint(self) -> str:
        files = sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def find_scans(inputs: Sequence[Path], *, series: str | None = None) -> list[ScanSource]:
    paths: list[Path] = []
    for path in inputs:
        paths += [file for file in sorted(path.rglob("*")) if image_extension(file)] or [path]
    return [ScanSource(case_name(path), path) for path in paths]
