"""Find lung that a lobe map skips: air that is no airway, and tissue in a dent of a lung."""

from collections.abc import Iterator

import cc3d
import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import ConvexHull

from nnunet_lobe.anatomy import LUNG_LOBES, Lobe
from nnunet_lobe.errors import Code, Remark
from nnunet_lobe.scans.geometry import bounding_box, spacing_zyx
from nnunet_lobe.scans.lungs import DENSE_LUNG_HU, SPACE, TISSUE_HU, Lungs, grow, shrink

MIN_HOLE_ML = 5.0  # more than a piece of bronchus at the hilum
MIN_OPEN_SHARE = 0.28  # of a hole's surface, on labelled air. Airways have walls
MAX_PINHOLES_ML = 25.0  # some tools leave out the bronchi within a lobe
HAZE_HU = -700  # air above this is no gas in the gut
DENT_MM = 6.5  # a dent's core is this far from the lung and from its hull; ribs and vessels press in less
MIN_DENT_CORE_ML, MIN_OVERHANG_ML = 2.0, 4.0
MAX_INWARDS = 0.5  # cosine: the hollows that open down or to the midline hold the diaphragm, heart and hilum
FAT_HU = (-160, -40)
_MAX_PIECES = 20


def lung_left_out(labels: np.ndarray, lungs: Lungs) -> list[str]:
    """`labels` is a lobe map on the grid of `lungs`."""
    found = sitk.GetArrayViewFromImage(lungs.mask) > 0
    if not labels.any():
        return []
    box = bounding_box(found | (labels > 0), margin=2) or ()
    labels, found, hu = labels[box], found[box], sitk.GetArrayViewFromImage(lungs.ct)[box]
    spacing_mm = np.array(spacing_zyx(lungs.ct))
    voxel_ml = float(spacing_mm.prod()) / 1000

    holes, dense = _holes(labels, found, hu, voxel_ml), np.zeros_like(found)
    for side, lobes in LUNG_LOBES.items():
        for dent in _dents(labels, lobes, spacing_mm, outwards=1 if side == "right" else -1):
            if np.median(values := hu[dent]) < TISSUE_HU:
                holes |= dent & (hu < TISSUE_HU)
            elif np.mean((values > FAT_HU[0]) & (values < FAT_HU[1])) < 0.5:
                dense |= dent
    findings = [
        (holes, "aerated lung", "a hole in the mask, unless it is a pneumothorax"),
        (dense & ~holes, "dense tissue", "a mass or consolidation that the mask skips, unless it belongs to the wall"),
    ]
    return [
        Remark(
            f"At least {np.count_nonzero(part) * voxel_ml:.0f} mL of {what} at the {_neighbour(part, labels).title} "
            f"lobe lie in no lobe: {meaning}.",
            Code.LUNG_LEFT_OUT,
        )
        for part, what, meaning in findings
        if part.any()
    ]


def _neighbour(part: np.ndarray, labels: np.ndarray) -> Lobe:
    beside = labels[grow(grow(part, SPACE), SPACE)]
    return Lobe(int(np.bincount(beside, minlength=2)[1:].argmax()) + 1)


def _holes(labels: np.ndarray, found: np.ndarray, hu: np.ndarray, voxel_ml: float) -> np.ndarray:
    air = found | ((hu > HAZE_HU) & (hu < DENSE_LUNG_HU))
    free, labelled = air & (labels == 0), air & (labels > 0)
    holes = np.zeros_like(free)
    # Lobe by lobe, so that a gap along a fissure is no hole.
    for lobe in Lobe:
        if box := bounding_box(inside := labels == lobe.value, margin=3):
            holes[box] |= shrink(shrink(grow(grow(inside[box], SPACE), SPACE), SPACE), SPACE)
    holes &= free & found
    if np.count_nonzero(holes) * voxel_ml <= MAX_PINHOLES_ML:
        holes[:] = False
    # Tools differ about the rim of a lung, so only what is thicker counts.
    for box, core in _pieces(shrink(free, SPACE), margin=3, min_voxels=2):
        hole = grow(grow(core, SPACE), SPACE) & free[box]
        wall = grow(hole, SPACE) & ~hole
        if np.count_nonzero(hole) * voxel_ml >= MIN_HOLE_ML and labelled[box][wall].mean() > MIN_OPEN_SHARE:
            holes[box] |= hole
    return holes


def _dents(labels: np.ndarray, lobes: tuple[Lobe, ...], spacing_mm: np.ndarray, outwards: int) -> Iterator[np.ndarray]:
    """Hollows inside a lung or in its side that faces the ribs. That side is convex, even under an effusion."""
    lung = (labels >= min(lobes).value) & (labels <= max(lobes).value)
    box = bounding_box(lung)
    if box is None or min(lung[box].shape) * spacing_mm.max() < 4 * DENT_MM:
        return
    lung = lung[box]
    facets = _hull(lung, spacing_mm)
    inner = _inside(facets, lung.shape, spacing_mm)
    reach = (DENT_MM / spacing_mm).astype(int)
    ball = np.linalg.norm((np.indices(2 * reach + 1).T - reach) * spacing_mm, axis=-1).T <= DENT_MM
    cores = inner & ~ndimage.binary_dilation(labels[box] > 0, ball, mask=inner)
    rim, per_ml, margin = inner & ~shrink(inner, SPACE), 1000 / spacing_mm.prod(), reach.max() + 1
    dents = []
    for around, core in _pieces(cores, margin=margin, min_voxels=MIN_DENT_CORE_ML * per_ml):
        mouth = np.argwhere(core & rim[around]) + [side.start for side in around]
        mouth_mm = mouth[:: len(mouth) // 200 + 1] * spacing_mm
        up, _, right = facets[(mouth_mm @ facets[:, :3].T + facets[:, 3]).argmax(axis=1), :3].T
        if np.count_nonzero(np.minimum(up, right * outwards) < -MAX_INWARDS) <= len(up) / 3:
            dents.append((around, core))
    # A dent may run into those hollows. No part of them has lung both under it and between it and the midline.
    over_lung = np.logical_or.accumulate(lung, axis=0)
    beyond_lung = np.logical_or.accumulate(lung[..., ::outwards], axis=2)[..., ::outwards]
    dents += _pieces(cores & over_lung & beyond_lung, margin=margin, min_voxels=MIN_OVERHANG_ML * per_ml)
    for around, core in dents:
        dent = np.zeros(labels.shape, bool)
        dent[box][around] = ndimage.binary_dilation(core, ball)
        yield dent & (labels == 0)


def _hull(lung: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Rows (outward normal, offset in mm) of the convex hull's facets."""
    z, y = np.nonzero(lung.any(axis=2))
    rows = lung[z, y]
    ends = np.vstack([np.c_[z, y, rows.argmax(axis=1)], np.c_[z, y, rows.shape[1] - 1 - rows[:, ::-1].argmax(axis=1)]])
    # A small solid in the middle gives even a flat or scattered map a hull.
    solid = ends.mean(axis=0) + np.vstack([np.eye(3), -np.eye(3)])
    return np.unique(ConvexHull(np.vstack([ends, solid]) * spacing_mm).equations.astype(np.float32), axis=0)


def _inside(facets: np.ndarray, shape: tuple[int, ...], spacing_mm: np.ndarray) -> np.ndarray:
    """What lies more than DENT_MM below every facet."""
    z, y, x = (np.arange(size, dtype=np.float32) * float(mm) for size, mm in zip(shape, spacing_mm, strict=True))
    ends = []
    for sign in (-1, 1):
        up, forward, right, offset = facets[(facets[:, 2] > 0) == (sign > 0)].T
        scale = -1 / np.maximum(np.abs(right), 1e-4)
        ends.append(((z[:, None, None] * up + offset + DENT_MM) * scale + y[:, None] * forward * scale).min(axis=2))
    return (x > -ends[0][..., None]) & (x < ends[1][..., None])


def _pieces(mask: np.ndarray, *, margin: int, min_voxels: float) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """The largest connected pieces, each as a box and its part of that."""
    pieces = cc3d.connected_components(np.ascontiguousarray(mask), connectivity=6)
    sizes = np.bincount(pieces[mask])
    for piece in np.argsort(-sizes, kind="stable")[:_MAX_PIECES].tolist():
        if sizes[piece] >= min_voxels and (box := bounding_box(inside := pieces == piece, margin=margin)):
            yield box, inside[box]
