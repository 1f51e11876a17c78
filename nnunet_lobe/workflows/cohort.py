"""Segment or measure one scan or many: masks, measurements and reports, resumable and in shards."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nnunet_lobe.anatomy import LUNGMASK, Numbering
from nnunet_lobe.errors import Code, LobeError
from nnunet_lobe.parallel import in_background, workers_beside_network
from nnunet_lobe.scans.masks import write_label_description
from nnunet_lobe.scans.sources import ScanSource
from nnunet_lobe.workflows.case_folder import read_results
from nnunet_lobe.workflows.cohort_case import Outputs
from nnunet_lobe.workflows.cohort_folder import LABEL_DESCRIPTION, CohortFolder
from nnunet_lobe.workflows.cohort_makers import GivenMasks, Predictions, fingerprinted
from nnunet_lobe.workflows.cohort_masks import choose_series, pair_masks
from nnunet_lobe.workflows.cohort_run import Listener, Outcome, Run
from nnunet_lobe.workflows.cohort_scans import ScanList
from nnunet_lobe.workflows.measure import Examiner

if TYPE_CHECKING:
    from nnunet_lobe.inference import Segmenter


def parse_shard(text: str) -> tuple[int, int]:
    """(index from 0, count). Shards 0/N and N/N are the same, so that arrays counting from 0 or 1 both work."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not int(match[2]) or int(match[1]) > int(match[2]):
        raise LobeError(f"{text!r} is not a shard. Write I/N with I from 1 to N, such as 2/8.", Code.BAD_OPTION)
    return (int(match[1]) - 1) % int(match[2]), int(match[2])


def segment_cohort(
    inputs: Sequence[Path],
    out: Path,
    load_segmenter: Callable[[], "Segmenter"],
    *,
    outputs: Outputs | None = None,
    examiner: Examiner | None = None,
    replace_edits: bool = False,
    series: str | None = None,
    shard: str = "1/1",
    workers: int | None = None,
    listener: Listener | None = None,
) -> list[Outcome]:
    """The outcomes of this shard's scans. A scan that fails is an outcome, not an error.

    `load_segmenter` runs while the first scans are found and read. `workers` scans are in memory at a time: one in
    the network, and the others being read or written. `examiner` looks for the fissures of masks that are stored.
    """
    index, count = parse_shard(shard)
    with in_background(partial(fingerprinted, load_segmenter)) as segmenter:
        maker = Predictions(segmenter)
        scans = ScanList(inputs, out, series=series)
        folder = CohortFolder(out, scans.sources)
        run = Run(folder, scans, maker, outputs or Outputs(), examiner or Examiner(), listener, replace_edits)
        return _work(run, scans.sources[index::count], inputs, workers)


def measure_cohort(
    scans: Path,
    masks: Path,
    out: Path,
    *,
    numbering: Numbering = LUNGMASK,
    outputs: Outputs | None = None,
    examiner: Examiner | None = None,
    replace_edits: bool = False,
    series: str | None = None,
    shard: str = "1/1",
    workers: int | None = None,
    listener: Listener | None = None,
) -> list[Outcome]:
    """As `segment_cohort`, with the masks of any tool. A scan or a mask that has no partner is a failed case."""
    index, count = parse_shard(shard)
    earlier, examiner = read_results(out), examiner or Examiner()
    if out.resolve() == masks.resolve() or any(result.provenance.model for result in earlier):
        raise LobeError(
            f"{out} holds the masks, or results of `segment`, which would be replaced. Choose another output folder. "
            "To measure your corrections of those results, run the same `segment` command again.",
            Code.WOULD_OVERWRITE,
        )
    with in_background(examiner.load) as loaded:
        listed = ScanList([scans], out, series=series, masks=masks)
        given = choose_series(pair_masks(listed.sources, scans, masks, numbering), listed, earlier, workers=workers)
        sources = list(given)
        maker = GivenMasks(given, examiner, loaded)
        run = Run(CohortFolder(out, sources), listed, maker, outputs or Outputs(), examiner, listener, replace_edits)
        return _work(run, sources[index::count], [scans, masks], workers)


def _work(run: Run, mine: Sequence[ScanSource], searched: Sequence[Path], workers: int | None) -> list[Outcome]:
    pool, ready = ThreadPoolExecutor(workers or workers_beside_network()), False
    try:
        run.folder.remove_leftovers(mine)
        run.folder.forget_failures(searched if run.scans.series is None else [])
        futures = [pool.submit(run.process, source) for source in mine]
        model, ready = run.maker.model(), True
        run.listener.started(len(mine), model.warnings if model else [])
        for future in as_completed(futures):
            run.listener.finished(future.result())
    finally:
        run.stopping.set()
        pool.shutdown(cancel_futures=True)
        if ready:
            run.folder.write_summary()
            write_label_description(run.folder.path / LABEL_DESCRIPTION, run.outputs.numbering)
            run.scans.remember()
    return [future.result() for future in futures]
