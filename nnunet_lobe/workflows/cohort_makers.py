"""Where a cohort's lobes come from: a model, or masks that are given."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Protocol

from nnunet_lobe.analysis.case_result import MaskRecord, ModelRecord
from nnunet_lobe.errors import Code, LobeError
from nnunet_lobe.scans.audit import Audit
from nnunet_lobe.scans.read import Scan
from nnunet_lobe.scans.sources import ScanSource
from nnunet_lobe.workflows.cohort_case import Lobes
from nnunet_lobe.workflows.cohort_masks import GivenMask
from nnunet_lobe.workflows.measure import Examiner, checked_lobes

if TYPE_CHECKING:
    from nnunet_lobe.inference import Segmenter

Progress = Callable[[int, int], object]


class Maker(Protocol):
    needs_lungs: bool

    def model(self) -> ModelRecord | None:
        """Waits for what is being loaded, and raises if that failed."""

    def mask(self, source: ScanSource) -> MaskRecord | None: ...

    def fingerprint(self, source: ScanSource) -> str:
        """Of all but the scan that decides what `make` gives."""

    def make(self, source: ScanSource, scan: Scan, progress: Progress) -> Lobes: ...


def fingerprinted(load: Callable[[], "Segmenter"]) -> "Segmenter":
    """Hashes the weights once, before a worker moves them to a GPU."""
    segmenter = load()
    _ = segmenter.fingerprint
    return segmenter


class Predictions:
    needs_lungs = True

    def __init__(self, segmenter: "Future[Segmenter]") -> None:
        self._segmenter = segmenter

    def model(self) -> ModelRecord:
        segmenter = self._segmenter.result()
        model = segmenter.model
        return ModelRecord(model.name, model.origin, list(model.warnings), segmenter.fingerprint)

    def mask(self, source: ScanSource) -> None:
        return None

    def fingerprint(self, source: ScanSource) -> str:
        return self._segmenter.result().fingerprint

    def make(self, source: ScanSource, scan: Scan, progress: Progress) -> Lobes:
        found = self._segmenter.result().segment(scan, progress=progress)
        return Lobes(scan, found.fissures, Audit(list(found.warnings), list(found.notes)))


class GivenMasks:
    needs_lungs = False

    def __init__(self, masks: Mapping[ScanSource, GivenMask | None], examiner: Examiner, loaded: Future) -> None:
        self._masks, self._examiner, self._loaded = masks, examiner, loaded

    def model(self) -> None:
        self._loaded.result()

    def mask(self, source: ScanSource) -> MaskRecord | None:
        return given.record if (given := self._masks[source]) else None

    def fingerprint(self, source: ScanSource) -> str:
        return f"{record.fingerprint} {self._examiner.fingerprint}" if (record := self.mask(source)) else ""

    def make(self, source: ScanSource, scan: Scan, progress: Progress) -> Lobes:
        if not (given := self._masks[source]):
            raise LobeError(f"{source.path} has no mask.", Code.NOT_FOUND)
        label_map, edited = given.read(scan)
        lobes, audit = checked_lobes(label_map, given.numbering, scan, what=given.path)
        progress(1, 1)
        return Lobes(scan, self._examiner(scan, lobes), audit + Audit(notes=list(given.notes)), edited)
