"""Give stray islands to the lobe around them. No lobe is ever added, and no background is filled."""

from dataclasses import dataclass

import cc3d
import numpy as np
import SimpleITK as sitk
from scipy import ndimage, sparse

from nnunet_lobe.anatomy import LUNG_LOBES, Lobe
from nnunet_lobe.scans.geometry import affine_of, bounding_box
from nnunet_lobe.scans.lungs import TISSUE_HU
from nnunet_lobe.scans.read import Scan

MIN_SHARE_OF_LUNGS = 0.002  # about 10 mL: less than this is all that a network leaves of a resected lobe
MIN_SHARE_OF_LOBE = 0.2  # a tumour can part a lobe, so a second piece this large, against the first, stays
MAX_SHARE_IN_OTHER_LUNG = 0.3  # of a piece's surface; the two lungs really touch only along thin junction lines
ROOM_HU = -900  # most of a lung is denser, should a tight field of view open one to the room
MAX_PIECES = 20_000  # more is noise, which clean-up would only disguise as lobes
_MAX_ROUNDS = 8  # for islands that touch nothing but other islands
_SLAB_VOXELS = 2**22


@dataclass(frozen=True)
class Room:
    """Samples of the air around the patient, which small models can take for litres of lung."""

    points: np.ndarray  # (3, N) indices into the scan's array
    voxels_per_point: float

    @classmethod
    def of(cls, scan: Scan) -> "Room":
        hu, lungs = sitk.GetArrayViewFromImage(scan.lungs.ct), sitk.GetArrayViewFromImage(scan.lungs.mask) > 0
        in_plane = ndimage.generate_binary_structure(2, 1)[None]
        # The opening removes the table's shell, so that the air in it counts as the room's.
        body = ndimage.binary_opening(hu > TISSUE_HU, in_plane, iterations=2) | ndimage.binary_dilation(lungs)
        air, _ = ndimage.label(~body, np.pad(in_plane, [(1, 1), (0, 0), (0, 0)]))
        is_open = np.zeros(air.max() + 1, bool)
        is_open[air[:, [0, -1]]] = is_open[air[:, :, [0, -1]]] = True
        matrix = np.linalg.solve(affine_of(scan.image), affine_of(scan.lungs.ct))
        points = matrix[:3, :3] @ np.nonzero(is_open[air] & ~body & (hu < ROOM_HU))[::-1] + matrix[:3, 3:]
        return cls(np.rint(points[::-1]).astype(int), abs(np.linalg.det(matrix)))

    def voxels_in(self, pieces: np.ndarray, box: tuple[slice, ...], count: int) -> np.ndarray:
        """An estimate for each of the pieces, whose array holds `box` of the scan."""
        points = self.points - [[side.start] for side in box]
        inside = ((points >= 0) & (points < np.array(pieces.shape)[:, None])).all(axis=0)
        return np.bincount(pieces[tuple(points[:, inside])], minlength=count + 1) * self.voxels_per_point


def remove_islands(labels: np.ndarray, *, room: Room | None = None) -> int | None:
    """Change a map of 0..5 in place. Returns the number of voxels changed, or None if the map is noise."""
    box = bounding_box(labels, margin=1)
    if box is None:
        return 0
    labels = labels[box]
    pieces, count = cc3d.connected_components(np.ascontiguousarray(labels), connectivity=26, return_N=True)
    if count > MAX_PIECES:
        return None
    sizes = cc3d.statistics(pieces, no_slice_conversion=True)["voxel_counts"].astype(np.int64)
    lobes, contacts = _survey(labels, pieces, count)
    sizes[lobes == 0] = 0

    in_body = lobes > 0
    if room:
        in_body &= room.voxels_in(pieces, box, count) <= sizes / 2
    settled = _is_lobe(lobes * in_body, sizes * in_body, contacts)
    new = np.where(settled, lobes, 0)
    for _ in range(_MAX_ROUNDS):
        votes = _by_lobe(contacts, new)[:, 1:]
        islands = in_body & (new == 0) & votes.any(axis=1)
        if not islands.any():
            break
        new[islands] = votes[islands].argmax(axis=1) + 1
    if (new != lobes).any():
        for plane, plane_pieces in zip(labels, pieces, strict=True):
            plane[:] = new.take(plane_pieces)
    return int(sizes[new != lobes].sum())


def _survey(labels: np.ndarray, pieces: np.ndarray, count: int) -> tuple[np.ndarray, sparse.csr_array]:
    """Each piece's lobe, and the voxel faces that each pair of pieces shares. Piece 0 is the background."""
    lobes = np.zeros(count + 1, np.uint8)
    lobes[pieces[0, 0, 0]] = labels[0, 0, 0]
    contacts = sparse.csr_array((count + 1, count + 1), dtype=np.int64)
    planes = max(1, _SLAB_VOXELS // labels[0].size)
    for start in range(0, len(labels), planes):
        for axis in range(3):
            slab = slice(start, start + planes + (axis == 0))
            values, ids = labels[slab], pieces[slab]
            lower, upper = ((slice(None),) * axis + (side,) for side in (slice(None, -1), slice(1, None)))
            differs = values[lower] != values[upper]
            faces = np.unravel_index(np.flatnonzero(differs), differs.shape)
            pair = ids[lower][faces], ids[upper][faces]
            lobes[pair[0]], lobes[pair[1]] = values[lower][faces], values[upper][faces]
            contacts += sparse.coo_array((np.ones(len(pair[0]), np.int64), pair), shape=contacts.shape).tocsr()
    return lobes, contacts + contacts.T


def _by_lobe(contacts: sparse.csr_array, lobes: np.ndarray) -> np.ndarray:
    """(pieces, 6): each piece's faces against the background and against each lobe."""
    return contacts @ np.eye(len(Lobe) + 1, dtype=np.int64)[lobes]


def _is_lobe(lobes: np.ndarray, sizes: np.ndarray, contacts: sparse.csr_array) -> np.ndarray:
    sides = np.zeros(len(Lobe) + 1, int)
    sides[list(LUNG_LOBES["left"])], sides[list(LUNG_LOBES["right"])] = -1, 1
    other_lung = sides[lobes][:, None] == -sides
    pairs = contacts.tocoo()
    # Only larger pieces count against a piece: a lobe is not stray for having islands in it.
    hostile = other_lung[pairs.row, lobes[pairs.col]] & (sizes[pairs.col] > sizes[pairs.row])
    in_other_lung = np.bincount(pairs.row[hostile], pairs.data[hostile], minlength=len(lobes))
    candidates = (sizes >= MIN_SHARE_OF_LUNGS * sizes.sum()) & (lobes > 0)
    candidates &= in_other_lung <= MAX_SHARE_IN_OTHER_LUNG * contacts.sum(axis=1)
    largest = np.zeros(len(Lobe) + 1, np.int64)
    np.maximum.at(largest, lobes[candidates], sizes[candidates])
    return candidates & (sizes >= MIN_SHARE_OF_LOBE * largest[lobes])
