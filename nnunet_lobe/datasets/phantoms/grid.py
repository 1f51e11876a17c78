"""The grid that phantoms are drawn on: RAS, so array axes run towards the head, the front and the patient's right."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import ndimage

from nnunet_lobe.errors import LobeError

Spacing = float | tuple[float, float, float]

RAS_DIRECTION = (-1.0, 0.0, 0.0, 0.0, -1.0, 0.0, 0.0, 0.0, 1.0)
# Finer than this, a chest no longer fits in memory; coarser, a lobe is a handful of voxels.
SPACING_RANGE_MM = (0.5, 10.0)


def spacing_array(spacing_mm: Spacing) -> np.ndarray:
    """(z, y, x) from one spacing or from SimpleITK's (x, y, z)."""
    spacing = np.asarray(spacing_mm, float)
    low, high = SPACING_RANGE_MM
    if spacing.shape not in ((), (3,)) or not np.all((low <= spacing) & (spacing <= high)):
        raise LobeError(
            f"Cannot render at a spacing of {spacing_mm} mm. Give one or three values from {low} to {high}."
        )
    return np.broadcast_to(spacing, 3)[::-1].copy()


@dataclass(frozen=True)
class Grid:
    """Positions are (z, y, x) in mm from the first voxel."""

    shape: tuple[int, ...]
    spacing_mm: np.ndarray

    @property
    def voxel_mm3(self) -> float:
        return float(self.spacing_mm.prod())

    def axes(self, centre_mm: ArrayLike = (0, 0, 0)) -> list[np.ndarray]:
        """z, y and x from `centre_mm`, shaped to broadcast against each other."""
        axes = zip(np.indices(self.shape, sparse=True), self.spacing_mm, np.asarray(centre_mm), strict=True)
        return [(index * step - centre).astype(np.float32) for index, step, centre in axes]

    def lookup(self, array: np.ndarray, points_mm: np.ndarray) -> np.ndarray:
        """The nearest voxel's value for each of (N, 3) points."""
        index = np.rint(points_mm / self.spacing_mm).astype(np.intp)
        return array.ravel()[np.ravel_multi_index(tuple(index.T), self.shape, mode="clip")]

    def blur(self, array: np.ndarray, sigma_mm: ArrayLike) -> np.ndarray:
        sigma = np.asarray(sigma_mm) / self.spacing_mm
        return ndimage.gaussian_filter(array, sigma, output=np.float32, mode="nearest", truncate=2.5)

    def noise(self, rng: np.random.Generator, scale_mm: ArrayLike) -> np.ndarray:
        """A smooth random field of unit variance, with hills about `scale_mm` wide."""
        scales = np.broadcast_to(scale_mm, 3)
        weights = []
        for axis, scale in zip(self.axes(), scales, strict=True):
            position = axis.reshape(-1, 1) / np.float32(scale)
            weight = np.exp(
                -np.minimum((position - np.arange(-1, position.max() + 2, dtype=np.float32)) ** 2, 15) * 1.4
            )
            weights.append(weight / np.linalg.norm(weight, axis=1, keepdims=True))
        return _expand(rng.standard_normal([w.shape[1] for w in weights], dtype=np.float32), weights)

    def image(self, array: np.ndarray) -> sitk.Image:
        image = sitk.GetImageFromArray(array)
        image.SetSpacing(self.spacing_mm[::-1].tolist())
        image.SetDirection(RAS_DIRECTION)
        return image


def _expand(knots: np.ndarray, weights: list[np.ndarray]) -> np.ndarray:
    """Separable interpolation as three matrix products, which is many times faster than `ndimage.zoom`."""
    plane = weights[1] @ (knots @ weights[2].T)
    return np.tensordot(weights[0], plane, 1)
