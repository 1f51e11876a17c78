"""Run work in threads: one function over many cases, or a slow start beside other work."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each worker holds a whole scan, so memory limits their number before the cores do.
MAX_DEFAULT_WORKERS = 8
MAX_WORKERS_BESIDE_NETWORK = 6


def usable_cores() -> int:
    """The cores that this process may use, which under Slurm is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_workers() -> int:
    return min(usable_cores(), MAX_DEFAULT_WORKERS)


def workers_beside_network() -> int:
    """For those that read and write scans while a network runs: it needs cores too, and two keep it busy."""
    return min(max(usable_cores() // 2, 2), MAX_WORKERS_BESIDE_NETWORK)


@contextmanager
def in_background(function: Callable[[], Result]) -> Iterator[Future[Result]]:
    """Runs it beside the block, whose end waits for it."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(function)
        pool.shutdown(wait=False)  # As long as its thread lives, OpenMP counts its team, and lets all teams sleep.
        yield future


def map_parallel(
    function: Callable[[Item], Result], items: Sequence[Item], description: str, *, workers: int | None = None
) -> list[Result]:
    """Results in the order of `items`; the first error cancels the work that has not started.

    Threads, because ITK, NumPy and torch release the GIL, and callers then need no `__main__` guard.
    """
    from rich.console import Console  # here, so that --help does not wait for it
    from rich.progress import track

    pool = ThreadPoolExecutor(workers or default_workers())
    try:
        results = pool.map(function, items)
        return list(track(results, description, total=len(items), console=Console(stderr=True)))
    finally:
        pool.shutdown(cancel_futures=True)
