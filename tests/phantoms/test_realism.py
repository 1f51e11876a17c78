"""Real CT against renderings, both at 2 mm. With `pytest -s` this prints the table of docs/phantoms.md."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from nnunet_lobe.anatomy import CIP
from nnunet_lobe.datasets.phantoms import frame_lobes, render_ct
from nnunet_lobe.scans.geometry import bounding_box, canonical
from nnunet_lobe.scans.labels import read_lobes

array = sitk.GetArrayFromImage


def aerated_lungs(hu):
    """The large pockets of air inside the body, with their vessels."""
    pockets, _ = ndimage.label(hu < -450)
    sizes = np.bincount(pockets.ravel())
    sizes[0] = sizes[pockets[:, [0, -1]]] = sizes[pockets[:, :, [0, -1]]] = 0
    closed = ndimage.binary_closing((sizes > 60_000)[pockets], iterations=2)
    return np.array([ndimage.binary_fill_holes(part) for part in closed], np.uint8)


def statistics(hu, labels):
    box = bounding_box(labels, 3)
    hu, labels = hu[box].astype(np.float32), labels[box]
    lung = labels > 0
    depth_mm = ndimage.distance_transform_edt(lung, 2)
    local = ndimage.median_filter(hu[::3, ::3, ::3], 3)[np.ix_(*(np.arange(size) // 3 for size in hu.shape))]
    vessel = 100 * (hu - local > 120)
    found = {f"lung, percentile {p} (HU)": np.percentile(hu[depth_mm > 5], p) for p in (15, 50, 85, 95)}
    for near, far in ((5, 8), (8, 12), (12, 26)):
        found[f"vessels {near}-{far} mm from the pleura (%)"] = vessel[(near < depth_mm) & (depth_mm <= far)].mean()
    found["last voxels inside the label (HU)"] = hu[depth_mm == 2].mean()
    found["first voxels outside the label (HU)"] = hu[ndimage.binary_dilation(lung) & ~lung].mean()
    if labels.max() > 1:
        cross = ndimage.generate_binary_structure(3, 1)
        highest = ndimage.maximum_filter(labels, footprint=cross)
        lowest = ndimage.minimum_filter(np.where(lung, labels, 9), footprint=cross)
        away_mm = np.where(depth_mm > 9, ndimage.distance_transform_edt(highest <= lowest, 2), np.inf)
        found["fissure above its neighbours (HU)"] = np.median(hu[away_mm == 0]) - np.median(hu[away_mm == 2])
        for near, far in ((0, 4), (4, 9), (9, 25)):
            found[f"vessels {near}-{far} mm from a fissure (%)"] = vessel[(near < away_mm) & (away_mm <= far)].mean()
    return found


def test_real_scans_lie_among_the_renderings(real_data):
    real = []
    for number in (2, 3, 4):
        hu = array(canonical(sitk.ReadImage(real_data / "nifti" / f"LIDC-IDRI-000{number}_2mm.nii.gz")))
        real.append(statistics(hu, aerated_lungs(hu)))
    lobes = frame_lobes(read_lobes(real_data / "nifti" / "LIDC-IDRI-0001_lobes.nii.gz"), spacing_mm=2)
    ct = sitk.Resample(sitk.ReadImage(real_data / "nifti" / "LIDC-IDRI-0001.nii.gz"), lobes)
    real.append(statistics(array(ct), array(lobes)))

    rendered = []
    for seed, path in enumerate(sorted((real_data / "tang_lobes" / "annotations").iterdir())[::7]):
        lobes = frame_lobes(read_lobes(path, CIP), spacing_mm=2)
        rendered.append(statistics(array(render_ct(lobes, seed)), array(lobes)))

    outside = []
    for name in rendered[0]:
        theirs, ours = ([scan[name] for scan in scans if name in scan] for scans in (real, rendered))
        spread = "{:.0f} ({:.0f} to {:.0f})".format
        print(f"| {name} |", *(spread(np.median(v), min(v), max(v)) + " |" for v in (theirs, ours)))
        if not min(ours) <= np.median(theirs) <= max(ours):
            outside.append(name)
    assert outside == []
