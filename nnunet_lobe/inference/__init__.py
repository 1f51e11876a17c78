"""Load a model, choose tiles, predict, clean up. Imports nothing from nnU-Net, which would take seconds."""

from nnunet_lobe.inference.export import export_model
from nnunet_lobe.inference.loading import load_model
from nnunet_lobe.inference.model import Model
from nnunet_lobe.inference.segmenter import Predicted, Prepared, Segmentation, Segmenter

__all__ = ["Model", "Predicted", "Prepared", "Segmentation", "Segmenter", "export_model", "load_model"]
