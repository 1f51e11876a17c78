"""CT scans rendered from lobe maps, generated or real."""

from nnunet_lobe.datasets.phantoms.render import make_phantom, render_ct
from nnunet_lobe.datasets.phantoms.shapes import generate_lobes

__all__ = ["generate_lobes", "make_phantom", "render_ct"]
