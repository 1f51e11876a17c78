"""Settings for the whole process, which a command may change and a library may not."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nnunet_lobe.memory import share_one_heap


def prepare_for_threads() -> None:
    share_one_heap()
    # A thread that reads a scan waits this long for the GIL after each block, while another imports torch.
    sys.setswitchinterval(2e-4)


@contextmanager
def loading_for_good() -> Iterator[None]:
    """Spare the collector the objects of large imports. It would search them again and again, and once more at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
