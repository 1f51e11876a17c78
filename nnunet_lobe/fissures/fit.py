"""Move a boundary onto the visible fissure, and leave it where none is visible."""

from dataclasses import dataclass, replace

import cc3d
import numpy as np
from scipy import ndimage

from nnunet_lobe.fissures.detector import Block
from nnunet_lobe.fissures.surface import CELL_MM, Labels, Surface, spread
from nnunet_lobe.fissures.trace import Trace, trace

# Each search starts from the last one's result. Wide ones go on while they find much more of the sheet.
WIDE_MM, MAX_WIDE_SEARCHES, NARROW_MM = 24, 4, (12, 5)
# The further a patch of sheet lies from the boundary, the larger it must be: scars and streaks are small.
MIN_PATCH_MM2, PATCH_MM2_PER_MM = 100.0, 80.0
# A patch's slope against the boundary. Accessory fissures branch off more steeply, but are smaller.
MAX_TILT, LARGE_MM2, MAX_LARGE_TILT = 0.6, 4000.0, 1.0
# Beyond the edge of what is visible, the move fades out over this distance, plus so many times its own size.
FADE_MM, FADE_PER_MM = 8.0, 2.5
# A boundary that scatters about its fissure by no more than this, in voxels, is as good as one that people draw.
KEPT_DISTANCE, KEPT_BIAS, MAX_VOXEL_MM = 1.3, 0.5, 1.5
RIVAL_MM = 8.0
# Streaks have covered 44% of a boundary. Less must be nearly all one patch, which is large and crosses several slices.
SURE_SHARE, MIN_LONE_SHARE, MIN_LONE_MM2, MIN_RISE_MM = 0.6, 0.8, 2000.0, 10.0
_LEVEL, _OBLIQUE = np.cos(np.radians([15, 30]))  # a normal's upward part
# Voxels this near the old or the new surface are labelled anew, which smooths it and undoes its folds.
_SKIN_MM, _SEEN_SKIN_MM = 2.5, 15.0


@dataclass(frozen=True)
class Move:
    surface: Surface  # as it was
    shift_mm: np.ndarray  # (U, V)
    weight: np.ndarray  # (U, V): 1 on the visible fissure, and 0 where the boundary stays
    patches: np.ndarray  # (U, V): the smooth pieces of what is visible, as in a `Trace`

    @property
    def seen(self) -> np.ndarray:
        return self.surface.inside & (self.weight == 1)

    @property
    def seen_share(self) -> float:
        return float(self.seen.sum() / self.surface.inside.sum())

    def may_be_streaks(self, *, coarse: bool) -> bool:
        """In thick slices, motion and partial volume make sheets too, but level or scattered ones.

        Part of a sheet outweighs only a `coarse` network's guess, and no boundary that was drawn on the slices.
        """
        if self.seen_share >= SURE_SHARE:
            return False
        if not coarse:
            return True
        areas_mm2 = np.bincount(self.patches[self.seen], minlength=1) * CELL_MM**2
        if areas_mm2.max() < max(MIN_LONE_MM2, MIN_LONE_SHARE * areas_mm2.sum()):
            return True
        levels_mm = self.surface.points(self.shift_mm[..., None])[
            self.seen & (self.patches == areas_mm2.argmax()), 0, 0
        ]
        return bool(np.ptp(np.quantile(levels_mm, (0.05, 0.95))) < MIN_RISE_MM)

    def is_needless(self, spacing_mm: np.ndarray) -> bool:
        voxels = (self.shift_mm / self.surface.stretch)[self.seen] / min(spacing_mm.max(), MAX_VOXEL_MM)
        return bool(voxels.size and np.abs(voxels).mean() <= KEPT_DISTANCE and abs(voxels.mean()) <= KEPT_BIAS)

    def crossings(self, labels: Labels, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices (N, 3) of the voxels that now lie on the other side, and whether that is the upper one."""
        coarse = labels.coarser(3.0)
        steps = np.rint(coarse.spacing_mm / labels.spacing_mm).astype(int)
        lower, upper = (ndimage.maximum_filter(sides[coarse.array] == side, 3) for side in (-1, 1))
        blocks, slack_mm = np.argwhere(lower | upper), float(np.linalg.norm(coarse.spacing_mm))
        swept, above = self._swept((blocks + 0.5) * coarse.spacing_mm + labels.origin_mm, slack_mm)
        wrong = np.where(above > 0, lower[tuple(blocks.T)], upper[tuple(blocks.T)])
        blocks = blocks[swept & (wrong | (np.abs(above) <= slack_mm))]
        voxels = ((blocks * steps)[:, None] + np.indices(steps).reshape(3, -1).T).reshape(-1, 3)
        voxels = voxels[(voxels < labels.array.shape).all(axis=1)]
        swept, above = self._swept(voxels * labels.spacing_mm + labels.origin_mm, 0)
        crossed = swept & (sides[labels.array[tuple(voxels.T)]] == np.where(above > 0, -1, 1))
        return voxels[crossed], above[crossed] > 0

    def _swept(self, points_mm: np.ndarray, slack_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """Whether each point may change its side, and its height above the new surface."""
        height, shift, weight = self.surface.locate(points_mm, self.shift_mm, self.weight)
        reach = np.abs(shift) / 2 + np.where(weight > 0.999, _SEEN_SKIN_MM, _SKIN_MM * weight) + slack_mm
        return (weight > 0) & (np.abs(height - shift / 2) <= reach), height - shift


def find_move(surface: Surface, ridges: Block, labels: Labels, sides: np.ndarray, rival: Surface | None) -> Move | None:
    """None if no fissure is visible near the boundary. A sheet that lies on the `rival` boundary is that one's."""
    smooth = ndimage.gaussian_filter(surface.heights, 8 / CELL_MM, mode="nearest")
    heights, area, wide = smooth, 0, MAX_WIDE_SEARCHES
    narrow = list(NARROW_MM)
    while narrow:
        found = trace(replace(surface, heights=heights), ridges, labels, sides, WIDE_MM if wide else narrow.pop(0))
        sheet = heights + found.offsets_mm
        seen = _credible(found, sheet - smooth) & ~_level_beyond(surface, sheet)
        if rival:
            seen &= ~_on_rival(surface, sheet, rival)
        if not seen.any():
            return None
        heights = smooth + spread(sheet - smooth, seen, finest_mm=4)
        wide = wide - 1 if wide and 1.15 * area < seen.sum() < 0.75 * surface.inside.sum() else 0
        area = seen.sum()
    shift_mm = np.where(seen, spread(sheet, seen) - surface.heights, spread(sheet - surface.heights, seen))
    away_mm = ndimage.distance_transform_edt(~seen, CELL_MM)
    fade = np.clip(away_mm / (FADE_MM + FADE_PER_MM * np.abs(shift_mm)), 0, 1)
    weight = 1 - fade**2 * (3 - 2 * fade)
    return Move(surface, shift_mm * weight, weight, found.patches)


def _credible(found: Trace, shift_mm: np.ndarray) -> np.ndarray:
    seen = np.zeros(shift_mm.shape, bool)
    for number in np.flatnonzero((areas_mm2 := found.areas_mm2) >= MIN_PATCH_MM2):
        patch = found.patches == number
        shifts, cells = shift_mm[patch], np.argwhere(patch) * CELL_MM
        slopes = np.linalg.lstsq(cells - cells.mean(axis=0), shifts - shifts.mean(), rcond=None)[0]
        large = areas_mm2[number] >= MIN_PATCH_MM2 + PATCH_MM2_PER_MM * np.abs(shifts).mean()
        seen[patch] = large and np.hypot(*slopes) <= (MAX_LARGE_TILT if areas_mm2[number] >= LARGE_MM2 else MAX_TILT)
    return seen


def _on_rival(surface: Surface, sheet: np.ndarray, rival: Surface) -> np.ndarray:
    """The horizontal fissure often goes straight on from the upper oblique, and is plainer than the lower one."""
    shift_mm = sheet - surface.heights
    points_mm = surface.points(shift_mm[..., None]).reshape(-1, 3)
    extent = ndimage.maximum_filter(rival.inside, 7).astype(float)
    height_mm, inside = (part.reshape(sheet.shape) for part in rival.locate(points_mm, extent))
    return (inside > 0.5) & (np.abs(height_mm) < np.minimum(np.abs(shift_mm) / 2, RIVAL_MM))


def _level_beyond(surface: Surface, sheet: np.ndarray) -> np.ndarray:
    """Where a sheet runs on from an oblique boundary's edge within the slices, as the streaks at a diaphragm do."""
    slopes = np.gradient(ndimage.gaussian_filter(sheet, 3 / CELL_MM, mode="nearest"), CELL_MM)
    normals = np.stack([-slopes[0], -slopes[1], np.ones_like(sheet)], axis=-1)
    level = np.abs(normals @ surface.axes[:, 0]) > _LEVEL * np.linalg.norm(normals, axis=-1)
    return ndimage.maximum_filter(level, 7) & ~surface.inside & (abs(surface.axes[2, 0]) < _OBLIQUE)


def mend_pieces(labels: np.ndarray, before: np.ndarray) -> None:
    """Undo what a move has done to the lobes' wholeness. Pieces that were apart before stay."""
    if not (changed := labels != before).any():
        return
    for _ in range(3):
        pieces = cc3d.connected_components(labels, connectivity=26)
        statistics = cc3d.statistics(pieces)
        sizes = statistics["voxel_counts"]
        main: dict[int, int] = {}
        mended = False
        for number in np.argsort(-sizes.astype(np.int64)).tolist():
            if number == 0 or not sizes[number]:
                continue
            box = tuple(slice(max(s.start - 1, 0), s.stop + 1) for s in statistics["bounding_boxes"][number])
            piece = pieces[box] == number
            lobe = int(labels[box].flat[piece.argmax()])
            if main.setdefault(lobe, number) == number:
                continue
            around = ndimage.maximum_filter(piece, 3)
            if changed[box][around].any():
                votes = np.bincount(labels[box][around & ~piece], minlength=2)[1:]
                labels[box][piece] = votes.argmax() + 1 if votes.any() else before[box][piece]
                mended = True
        if not mended:
            return
