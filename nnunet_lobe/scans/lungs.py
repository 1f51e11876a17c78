"""Find the aerated lungs on a coarse grid, by their density and by the body around them."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from nnunet_lobe.errors import Code, LobeError
from nnunet_lobe.scans.geometry import affine_of, canonical, image_like, place, spacing_zyx

COARSE_SPACING_MM = 3.0
AIR_HU = -1024
TISSUE_HU = -400
# Oedema, expiration or infancy can lift whole lungs above TISSUE_HU. Fat stays above this.
DENSE_LUNG_HU = -180
SMALL_LUNGS_ML = 2000.0
MIN_DENSE_GAIN = 1.5
# Vessels and septa keep even emphysematous lung above this on average; room air and most bowel gas are below.
PARENCHYMA_HU = -965
MIN_PARENCHYMA_ML = 25.0
# A lung's wall is nearly all thick tissue. A table's or mattress's is thin shell, or the patient on one side only.
MIN_WALL_SHARE = 0.65
# A lung has the trunk on four sides within a slice; a mattress or a blanket has it on one or two. So has a lung in a
# narrow field of view, but then nothing is better enclosed, and most of it is denser than foam.
MIN_SIDES, MAX_SIDES_BELOW_BEST = 1.75, 1.5
FOAM_HU = -900
MIN_GAS_ML = 2.0
GAS_RIM_VOXELS = 3
SHEET_HU = 100  # what a diaphragm thinner than a slice adds to it, at least
MIN_SHARE_OF_LARGEST = 0.02
OTHER_LUNG_SHARE = 0.3
MAX_AIRWAY_MM2 = 750.0  # a wide trachea and an open oesophagus together
APEX_TIP_MM = 12.0

SPACE = (0, 1, 2)  # for `grow` and `shrink`, which otherwise stay within a slice
_CROSS = ndimage.generate_binary_structure(3, 1)
IN_PLANE = _CROSS & np.array([False, True, False])[:, None, None]


@dataclass(frozen=True)
class Lungs:
    """`mask` (0 or 1, large airways included) and `ct` share a coarse RAS grid that spans the scan."""

    mask: sitk.Image
    ct: sitk.Image

    @property
    def volume_ml(self) -> float:
        return float(np.count_nonzero(sitk.GetArrayViewFromImage(self.mask)) * np.prod(self.mask.GetSpacing()) / 1000)

    def sample(self, labels: sitk.Image) -> np.ndarray:
        """A label map of the scan, on this grid."""
        return sitk.GetArrayFromImage(sitk.Resample(labels, self.mask, interpolator=sitk.sitkNearestNeighbor))


def find_lungs(image: sitk.Image, *, what: str = "The scan", required: bool = True) -> Lungs:
    """Finding none is an error if they are `required`, and otherwise gives an empty mask."""
    ct = _coarse(image)
    hu, spacing_mm = sitk.GetArrayViewFromImage(ct), spacing_zyx(ct)
    mask = _lungs_below(TISSUE_HU, hu, spacing_mm)
    if mask.sum() * np.prod(spacing_mm) / 1000 < SMALL_LUNGS_ML:
        dense = _lungs_below(DENSE_LUNG_HU, hu, spacing_mm)
        mask = dense if dense.sum() > MIN_DENSE_GAIN * mask.sum() else mask
    if required and not mask.any():
        raise LobeError(
            f"{what} shows no lungs: no region inside a body has the density of aerated lung. "
            "Give a CT that covers the chest, with the right voxel spacing in its header.",
            Code.NO_LUNGS,
        )
    return Lungs(image_like(mask.astype(np.uint8), ct), ct)


def _lungs_below(limit_hu: float, hu: np.ndarray, spacing_mm: tuple[float, ...]) -> np.ndarray:
    voxel_ml = float(np.prod(spacing_mm)) / 1000
    air = hu < limit_hu
    smooth = ndimage.uniform_filter(hu, (1, 3, 3))
    parenchyma = shrink(air) & (smooth > PARENCHYMA_HU)
    body = grow(shrink(~air))
    sides = _sides_with_trunk(body)
    inner = _inner_air(air, parenchyma)
    pieces, _ = ndimage.label(inner, IN_PLANE)
    inner &= ((_means(sides, pieces) > MIN_SIDES) | (_means(smooth > FOAM_HU, pieces, parenchyma) > 0.5))[pieces]
    inner &= ~_gut_gas(inner, hu, parenchyma, voxel_ml=voxel_ml)
    regions, _ = ndimage.label(inner)
    # Only the core counts, because the wall lends the rim of any bubble the density of lung.
    core = shrink(shrink(air, axes=(1,)), axes=(0, 2))
    enclosure = _means(sides, regions)
    amounts_ml = np.bincount(regions[core & parenchyma & inner], minlength=len(enclosure)) * voxel_ml
    best = enclosure[amounts_ml >= max(MIN_PARENCHYMA_ML, MIN_SHARE_OF_LARGEST * amounts_ml.max())].max(initial=0)
    amounts_ml[enclosure < best - MAX_SIDES_BELOW_BEST] = 0
    mask = np.isin(regions, _choose(regions, amounts_ml, body, padding=smooth < AIR_HU + 0.1))
    _drop_neck(mask, parenchyma, spacing_mm)
    return mask


def _coarse(image: sitk.Image) -> sitk.Image:
    """Samples from face to face of the scan, the same ones in whatever order its voxels are stored."""
    affine = affine_of(image)
    samples = []
    for axis, (size, spacing) in enumerate(zip(image.GetSize(), image.GetSpacing(), strict=True)):
        count = min(size, max(2, round((size - 1) * spacing / COARSE_SPACING_MM) + 1))
        indices = np.rint(np.linspace(0, size - 1, count)).astype(np.intp)
        forwards = affine[np.abs(affine[:3, axis]).argmax(), axis] > 0
        samples.append(indices if forwards else size - 1 - indices[::-1])
        affine[:3, axis] *= (size - 1) / (count - 1) if count > 1 else 1
    hu = sitk.GetArrayViewFromImage(image)[np.ix_(*samples[::-1])].astype(np.float32)
    return canonical(place(sitk.GetImageFromArray(np.fmax(hu, AIR_HU)), affine))


def _inner_air(air: np.ndarray, parenchyma: np.ndarray) -> np.ndarray:
    # Slice by slice, because the airways join the lungs to the room.
    pockets, count = ndimage.label(air, IN_PLANE)
    is_open = np.zeros(count + 1, dtype=bool)
    is_open[pockets[:, [0, -1]]] = is_open[pockets[:, :, [0, -1]]] = True
    reaches_edge = is_open[pockets] & air
    # A tight field of view opens a lung to the edge too, and then only its density tells it from the room.
    cut_lung = grow(shrink(reaches_edge & parenchyma))
    return air & (~reaches_edge | grow(grow(cut_lung)))


def _sides_with_trunk(body: np.ndarray) -> np.ndarray:
    """For each voxel, in how many of the four directions within its slice the largest mass of tissue lies."""
    masses, _ = ndimage.label(body)
    trunk = masses == np.bincount(masses[body], minlength=2)[1:].argmax() + 1
    sides = np.zeros(body.shape, np.uint8)
    for axis in (1, 2):
        sides += np.logical_or.accumulate(trunk, axis)
        sides += np.flip(np.logical_or.accumulate(np.flip(trunk, axis), axis), axis)
    return sides


def _gut_gas(inner: np.ndarray, hu: np.ndarray, parenchyma: np.ndarray, *, voxel_ml: float) -> np.ndarray:
    """Bubbles of plain gas below the middle of the lungs. A thin diaphragm may not part them from a lung."""
    sheets = np.zeros(hu.shape, bool)
    sheets[1:-1] = hu[1:-1] > np.maximum(hu[:-2], hu[2:]) + SHEET_HU
    cores, _ = ndimage.label(shrink(inner & ~sheets, SPACE))
    is_gas = (_means(hu < PARENCHYMA_HU, cores) > 0.5) & (np.bincount(cores.ravel()) * voxel_ml > MIN_GAS_ML)
    lung_per_slice = (parenchyma & (cores > 0)).sum(axis=(1, 2))
    middle = np.searchsorted(lung_per_slice.cumsum(), lung_per_slice.sum() / 2)
    is_gas[cores[middle:]] = False
    gas = is_gas[cores]
    others = (cores > 0) & ~gas
    for _ in range(GAS_RIM_VOXELS):
        gas = grow(gas, SPACE)
    return gas & ~grow(others, SPACE)


def _means(values: np.ndarray, parts: np.ndarray, where: np.ndarray | bool = True) -> np.ndarray:
    """The mean in each numbered part; 0 for the background."""
    inside = (parts > 0) & where
    numbers, count = parts[inside], parts.max() + 1
    return np.bincount(numbers, values[inside], count) / np.bincount(numbers, minlength=count).clip(1)


def grow(mask: np.ndarray, axes: tuple[int, ...] = (1, 2)) -> np.ndarray:
    """By one voxel across each face. Several times faster than SciPy's dilation."""
    grown = mask.copy()
    for axis in axes:
        old, new = mask.swapaxes(0, axis), grown.swapaxes(0, axis)
        new[1:] |= old[:-1]
        new[:-1] |= old[1:]
    return grown


def shrink(mask: np.ndarray, axes: tuple[int, ...] = (1, 2)) -> np.ndarray:
    shrunk = ~grow(~mask, axes)
    shrunk[:, [0, -1]] = shrunk[:, :, [0, -1]] = False
    return shrunk


def _choose(regions: np.ndarray, amounts: np.ndarray, body: np.ndarray, *, padding: np.ndarray) -> list[int]:
    boxes = ndimage.find_objects(regions)
    chosen: list[int] = []
    for region in np.argsort(-amounts, kind="stable").tolist():
        if amounts[region] < (MIN_SHARE_OF_LARGEST * amounts[chosen[0]] if chosen else MIN_PARENCHYMA_ML):
            break
        box = tuple(slice(max(side.start - 2, 0), side.stop + 2) for side in boxes[region - 1])
        inside = regions[box] == region
        filled = grow(inside)
        wall = grow(filled) & ~filled
        in_body = np.count_nonzero(body[box] & wall)
        if in_body <= MIN_WALL_SHARE * np.count_nonzero(wall & ~padding[box]):
            continue
        if chosen and amounts[region] < OTHER_LUNG_SHARE * amounts[chosen[0]]:
            # A small piece must lie beside the lungs (not bowel) and deep in the body (not a blanket in a corner).
            level, main = box[0].start + np.nonzero(inside)[0].mean(), boxes[chosen[0] - 1][0]
            at_edge = np.count_nonzero(filled[:, [0, -1]]) + np.count_nonzero(filled[:, :, [0, -1]])
            if not main.start <= level < main.stop or in_body <= MIN_WALL_SHARE * (np.count_nonzero(wall) + at_edge):
                continue
        chosen.append(region)
    return chosen


def _drop_neck(mask: np.ndarray, parenchyma: np.ndarray, spacing_mm: tuple[float, ...]) -> None:
    """Clear the trachea above the apices, which in a scan of the whole body leads on to the throat and nose."""
    areas_mm2 = mask.sum(axis=(1, 2)) * spacing_mm[1] * spacing_mm[2]
    widest = int(areas_mm2.argmax())
    narrow = np.flatnonzero(areas_mm2[widest:] < min(MAX_AIRWAY_MM2, 0.05 * areas_mm2[widest]))
    if narrow.size:
        neck = widest + narrow[0] + int(np.ceil(APEX_TIP_MM / spacing_mm[0]))
        if np.count_nonzero(mask[neck:] & parenchyma[neck:]) * np.prod(spacing_mm) / 1000 < MIN_PARENCHYMA_ML:
            mask[neck:] = False
