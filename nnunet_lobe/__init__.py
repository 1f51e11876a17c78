"""Lung lobe segmentation in chest CT: a fissure-aware extension of nnU-Net v2."""

from typing import TYPE_CHECKING, Any

from nnunet_lobe.errors import LobeError

if TYPE_CHECKING:
    from nnunet_lobe.inference import Segmenter

__all__ = ["LobeError", "Segmenter"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, and most commands never need it.
    if name == "Segmenter":
        from nnunet_lobe.inference import Segmenter

        return Segmenter
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
