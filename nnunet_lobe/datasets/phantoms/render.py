"""Turn a lobe map into a CT."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from nnunet_lobe.datasets.phantoms.grid import Grid, Spacing
from nnunet_lobe.datasets.phantoms.shapes import generate_lobes
from nnunet_lobe.scans.geometry import canonical, image_like, spacing_zyx


def render_ct(lobes: sitk.Image, seed: int) -> sitk.Image:
    """A CT in HU, on the grid of `lobes`."""
    upright = canonical(lobes)
    labels = sitk.GetArrayFromImage(upright)
    grid = Grid(labels.shape, np.array(spacing_zyx(upright)))
    rng = np.random.default_rng([seed, 1])
    lung = labels > 0
    extent = (np.array(grid.shape) - 1) * grid.spacing_mm
    _, y, x = grid.axes(extent / 2)
    body = (2 * y / (extent[1] - 10)) ** 4 + (2 * x / (extent[2] - 10)) ** 4 < 1
    hu = np.where(lung, -850 + 25 * grid.noise(rng, 8), np.where(body, 30 + 40 * grid.noise(rng, 25), -1000))
    hu += 120 * (lung & (ndimage.maximum_filter(labels, 2) > labels))
    hu = grid.blur(hu, 0.4 * grid.spacing_mm) + rng.normal(0, 12, grid.shape)
    ct = image_like(np.rint(np.maximum(hu, -1024)).astype(np.int16), upright)
    return sitk.Resample(ct, lobes, sitk.Transform(), sitk.sitkNearestNeighbor)


def make_phantom(seed: int, *, spacing_mm: Spacing = 3.0) -> tuple[sitk.Image, sitk.Image]:
    """A random chest: its CT and its lobes."""
    lobes = generate_lobes(seed, spacing_mm=spacing_mm)
    return render_ct(lobes, seed), lobes
