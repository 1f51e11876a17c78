"""Spoil right lobe masks in graded ways, and print how many of them `segment`'s checks flag.

python scripts/spoiled_masks.py [--renderings N] [--pair CT LOBES NUMBERING]... [--maps FOLDER NUMBERING]

Each map of --maps that passes the audit gets a rendered CT. Only a warning that the sound mask lacks counts.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from nnunet_lobe.anatomy import Lobe, parse_numbering
from nnunet_lobe.datasets.phantoms import frame_lobes, make_phantom, render_patient
from nnunet_lobe.errors import Code, code_of
from nnunet_lobe.inference.plausibility import check_lobes
from nnunet_lobe.scans.audit import audit_lobes
from nnunet_lobe.scans.geometry import canonical, image_like, match_grid, spacing_zyx
from nnunet_lobe.scans.labels import read_lobes
from nnunet_lobe.scans.names import files_by_case
from nnunet_lobe.scans.read import Scan, read_scan

SPACING_MM = 3.0
DISEASE, DISEASE_ML = "the scan's own dense lung left out, from", (15, 40, 100)
UP, FORWARD, RIGHT = np.eye(3)


@dataclass
class Case:
    """A CT and its lobes in RAS order, which one spoiler may change."""

    hu: np.ndarray
    labels: np.ndarray
    spacing_mm: np.ndarray
    rng: np.random.Generator

    def points_mm(self, mask: np.ndarray) -> np.ndarray:
        return np.argwhere(mask) * self.spacing_mm

    def nearest(self, mask: np.ndarray, centre_mm: np.ndarray, ml: float) -> tuple[np.ndarray, ...]:
        """So much of a mask around a point."""
        points = np.argwhere(mask)
        order = np.argsort(np.linalg.norm(points * self.spacing_mm - centre_mm, axis=1))
        return tuple(points[order[: round(ml * 1000 / self.spacing_mm.prod())]].T)

    def end(self, lobe: int, towards: np.ndarray, ml: float) -> tuple[np.ndarray, ...]:
        points = self.points_mm(self.labels == lobe)
        return self.nearest(self.labels == lobe, points[(points @ towards).argmax()], ml)

    def lump(self, ml: float, place: str) -> tuple[np.ndarray, ...]:
        """Part of the right lung: around a point inside it, or where a ray from there leaves it."""
        lung = self.labels >= Lobe.RIGHT_UPPER
        points = self.points_mm(lung)
        centre = self.points_mm(self.labels == Lobe.RIGHT_LOWER).mean(axis=0) if place == "base" else points.mean(0)
        if place == "inside":
            depth = ndimage.distance_transform_edt(lung, self.spacing_mm)
            return self.nearest(lung, self.points_mm(depth == depth.max())[0], ml)
        turn = self.rng.uniform(-1.4, 1.0)
        towards = {"wall": np.cos(turn) * RIGHT + np.sin(turn) * FORWARD, "apex": UP, "base": -UP, "hilum": -RIGHT}
        along = (points - centre) @ towards[place]
        aside = np.linalg.norm(points - centre - along[:, None] * towards[place], axis=1)
        return self.nearest(lung, points[(along - 4 * aside).argmax()], ml)

    def noise(self, scale_mm: float) -> np.ndarray:
        field = ndimage.gaussian_filter(self.rng.standard_normal(self.hu.shape, "f4"), scale_mm / self.spacing_mm)
        return field / field.std()

    def shaken(self, labels: np.ndarray, mm: float) -> np.ndarray:
        shifts = [mm / step * self.noise(4) for step in self.spacing_mm]
        return ndimage.map_coordinates(labels, np.indices(labels.shape) + shifts, order=0, mode="nearest")


def lose_middle_lobe(case: Case, percent: float) -> None:
    kept = case.end(
        Lobe.RIGHT_MIDDLE, FORWARD - UP, np.count_nonzero(case.labels) * case.spacing_mm.prod() * percent / 1e5
    )
    case.labels[case.labels == Lobe.RIGHT_MIDDLE] = Lobe.RIGHT_UPPER
    case.labels[kept] = Lobe.RIGHT_MIDDLE


def relabel(lobe: Lobe, towards: np.ndarray, new: Lobe) -> Callable[[Case, float], None]:
    def spoil(case: Case, ml: float) -> None:
        case.labels[case.end(lobe, towards, ml)] = new

    return spoil


def roughen_fissures(case: Case, mm: float) -> None:
    other = case.shaken(case.labels, mm)
    same_lung = (other > 0) & (case.labels > 0) & ((other > Lobe.LEFT_LOWER) == (case.labels > Lobe.LEFT_LOWER))
    case.labels[same_lung] = other[same_lung]


def run_under_middle_lobe(case: Case, mm: float) -> None:
    """The lower lobe goes on along the diaphragm."""
    height_mm = np.cumsum(case.labels >= Lobe.RIGHT_UPPER, axis=0) * case.spacing_mm[0]
    case.labels[(case.labels == Lobe.RIGHT_MIDDLE) & (height_mm <= mm)] = Lobe.RIGHT_LOWER


def roughen_outline(case: Case, mm: float) -> None:
    case.labels *= case.shaken(case.labels, mm) > 0


def skip(place: str, hu: int) -> Callable[[Case, float], None]:
    def spoil(case: Case, ml: float) -> None:
        lump = case.lump(ml, place)
        case.hu[lump], case.labels[lump] = hu, 0

    return spoil


def riddle(case: Case, ml: float) -> None:
    noise, lobe = case.noise(2), case.labels == Lobe.RIGHT_UPPER
    holes = lobe & (noise > np.quantile(noise[lobe], max(0, 1 - ml * 1000 / case.spacing_mm.prod() / lobe.sum())))
    case.hu[holes], case.labels[holes] = -980, 0


SPOILERS = {
    "middle lobe shrunk to this share of the lungs": (lose_middle_lobe, "%", (2.5, 1, 0)),
    "upper lobe under the middle one": (relabel(Lobe.RIGHT_MIDDLE, -UP, Lobe.RIGHT_UPPER), "mL", (3, 10, 40)),
    "lower lobe at the apex": (relabel(Lobe.LEFT_UPPER, UP, Lobe.LEFT_LOWER), "mL", (3, 10, 40)),
    "middle lobe split, with a piece at the back": (
        relabel(Lobe.RIGHT_LOWER, -FORWARD, Lobe.RIGHT_MIDDLE),
        "mL",
        (3, 10, 40),
    ),
    "left lobe in the right lung": (relabel(Lobe.RIGHT_LOWER, RIGHT, Lobe.LEFT_LOWER), "mL", (3, 10, 40)),
    "lower lobe in a layer under the middle one": (run_under_middle_lobe, "mm", (5, 10, 20)),
    "ragged fissures": (roughen_fissures, "mm", (1, 2, 4)),
    "ragged outline": (roughen_outline, "mm", (1, 2, 4)),
    "bulla left out, inside": (skip("inside", -980), "mL", (3, 10, 40)),
    "bulla left out, at the apex": (skip("apex", -980), "mL", (3, 10, 40)),
    "pinholes in emphysema": (riddle, "mL", (10, 40, 100)),
    "ground glass left out, at the wall": (skip("wall", -300), "mL", (3, 10, 40)),
    "mass left out, inside": (skip("inside", 40), "mL", (10, 40, 150)),
    "mass left out, at the wall": (skip("wall", 40), "mL", (10, 40, 150)),
    "mass left out, at the apex": (skip("apex", 40), "mL", (10, 40, 150)),
    "mass left out, on the diaphragm": (skip("base", 40), "mL", (10, 40, 150)),
    "mass left out, at the hilum": (skip("hilum", 40), "mL", (10, 40, 150)),
}


def own_disease(hu: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The dense lung of a scan: masses and consolidation, without the vessels."""
    dense = ndimage.binary_opening((labels > 0) & (ndimage.gaussian_filter(hu, 0.7) > -250), iterations=2)
    return ndimage.binary_dilation(dense) & (labels > 0)


def chests(arguments: argparse.Namespace) -> Iterator[tuple[str, sitk.Image, sitk.Image]]:
    for seed in range(arguments.renderings):
        yield "rendered", *make_phantom(seed, spacing_mm=SPACING_MM, varied=True)
    for path, mask, numbering in arguments.pair:
        ct = read_scan(path).image
        lobes = match_grid(read_lobes(Path(mask), parse_numbering(numbering)), ct, what=mask)
        steps = tuple(slice(None, None, max(1, int(2 / mm))) for mm in ct.GetSpacing())
        yield "real", ct[steps], lobes[steps]
    for seed, path in enumerate(files_by_case(Path(arguments.maps[0])).values() if arguments.maps else []):
        lobes = read_lobes(path, parse_numbering(arguments.maps[1]))
        if audit_lobes(lobes).problems:
            print(f"{path.name} fails the audit.")
        else:
            yield "real map, rendered CT", *render_patient(frame_lobes(lobes, spacing_mm=SPACING_MM), seed)


def flags(labels: np.ndarray, scan: Scan) -> set[Code]:
    """The scan's own warnings are dropped, so that a doubted header does not turn a warning into a failure."""
    return set(map(code_of, check_lobes(image_like(labels, scan.image), replace(scan, warnings=[]))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--renderings", type=int, default=12)
    parser.add_argument("--pair", nargs=3, action="append", default=[])
    parser.add_argument("--maps", nargs=2)
    parser.add_argument("--spoil", type=int, default=8, help="how many chests of each kind to spoil")
    arguments = parser.parse_args()
    sound, caught = defaultdict(list), defaultdict(list)
    for number, (kind, ct, lobes) in enumerate(chests(arguments)):
        ct, labels = canonical(ct), sitk.GetArrayFromImage(canonical(lobes))
        hu, scan = sitk.GetArrayFromImage(ct), read_scan(ct)
        sound[kind].append(before := flags(labels, scan))
        dense = own_disease(hu, labels)
        if (dense_ml := dense.sum() * np.prod(ct.GetSpacing()) / 1000) >= DISEASE_ML[0]:
            grade = max(ml for ml in DISEASE_ML if ml <= dense_ml)
            caught[DISEASE, grade].append(bool(flags(labels * ~dense, scan) - before))
        if Code.LOBE_MISSING in before or len(sound[kind]) > arguments.spoil:
            continue
        for name, (spoil, _, grades) in SPOILERS.items():
            for grade in grades:
                case = Case(hu.copy(), labels.copy(), np.array(spacing_zyx(ct)), np.random.default_rng(number))
                spoil(case, grade)
                seen = scan if np.array_equal(case.hu, hu) else read_scan(image_like(case.hu, ct))
                caught[name, grade].append(bool(flags(case.labels, seen) - before))
    for kind, found in sound.items():
        codes = sorted(code.value for codes in found for code in codes)
        print(f"Sound, {kind}: {sum(map(bool, found))} of {len(found)} flagged {' '.join(codes)}")
    print("\n| fault | slight | moderate | gross |\n|---|---|---|---|")
    for name, (_, unit, grades) in (SPOILERS | {DISEASE: (None, "mL", DISEASE_ML)}).items():
        cells = [f"{grade:g} {unit}: {sum(caught[name, grade])}/{len(caught[name, grade])}" for grade in grades]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
