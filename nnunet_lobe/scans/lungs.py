"""Find the aerated lungs on a coarse grid, by their density and by the body around them."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from nnunet_lobe.errors import LobeError
from nnunet_lobe.scans.geometry import affine_of, canonical, image_like, place, spacing_zyx

COARSE_SPACING_MM = 3.0
AIR_HU = -1024
TISSUE_HU = -400
# Vessels and septa keep even emphysematous lung above this on average; room air and most bowel gas are below.
PARENCHYMA_HU = -965
MIN_PARENCHYMA_ML = 25.0
# A lung's wall is nearly all thick tissue. A table's or mattress's is thin shell, or the patient on one side only.
MIN_WALL_SHARE = 0.65
MIN_SHARE_OF_LARGEST = 0.02
OTHER_LUNG_SHARE = 0.3
MAX_AIRWAY_MM2 = 750.0  # a wide trachea and an open oesophagus together
APEX_TIP_MM = 12.0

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


def find_lungs(image: sitk.Image, *, what: str = "The scan") -> Lungs:
    ct = _coarse(image)
    hu = sitk.GetArrayViewFromImage(ct)
    air = hu < TISSUE_HU
    smooth = ndimage.uniform_filter(hu, (1, 3, 3))
    parenchyma = ndimage.binary_erosion(air, IN_PLANE) & (smooth > PARENCHYMA_HU)
    padding = smooth < AIR_HU + 0.1
    regions, _ = ndimage.label(_inner_air(air, parenchyma))
    chosen = _choose(regions, air, parenchyma, padding, voxel_ml=float(np.prod(spacing_zyx(ct))) / 1000)
    if not chosen:
        raise LobeError(
            f"{what} shows no lungs: no region inside a body has the density of aerated lung. "
            "Give a CT that covers the chest, with the right voxel spacing in its header."
        )
    mask = np.isin(regions, chosen)
    _drop_neck(mask, parenchyma, spacing_zyx(ct))
    return Lungs(image_like(mask.astype(np.uint8), ct), ct)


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
    cut_lung = ndimage.binary_opening(reaches_edge & parenchyma, IN_PLANE)
    return air & (~reaches_edge | ndimage.binary_dilation(cut_lung, IN_PLANE, iterations=2))


def _choose(
    regions: np.ndarray, air: np.ndarray, parenchyma: np.ndarray, padding: np.ndarray, *, voxel_ml: float
) -> list[int]:
    amounts = np.bincount(regions[parenchyma], minlength=1) * voxel_ml
    amounts[0] = 0
    body = ndimage.binary_opening(~air, IN_PLANE)
    boxes = ndimage.find_objects(regions)
    chosen: list[int] = []
    for region in np.argsort(-amounts, kind="stable").tolist():
        if amounts[region] < (MIN_SHARE_OF_LARGEST * amounts[chosen[0]] if chosen else MIN_PARENCHYMA_ML):
            break
        box = tuple(slice(max(side.start - 2, 0), side.stop + 2) for side in boxes[region - 1])
        inside = regions[box] == region
        filled = ndimage.binary_dilation(inside, IN_PLANE)
        wall = ndimage.binary_dilation(filled, IN_PLANE) & ~filled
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
