"""Which scans a cohort consists of."""

from collections.abc import Sequence
from pathlib import Path

from nnunet_lobe.errors import LobeError
from nnunet_lobe.scans.sources import ScanSource, find_scans
from nnunet_lobe.workflows.cohort_folder import identity, read_result


def gather_scans(inputs: Sequence[Path], *, series: str | None) -> tuple[list[ScanSource], dict[Path, LobeError]]:
    sources = {identity(source): source for source in find_scans(inputs, series=series)}
    return [source for source in sources.values() if not read_result(source.path.parent)], {}
