"""Turn a lobe map into a CT."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from nnunet_lobe.anatomy import Lobe
from nnunet_lobe.datasets.phantoms.body import draw_body
from nnunet_lobe.datasets.phantoms.chest import Chest, paint, ramp
from nnunet_lobe.datasets.phantoms.disease import add_disease, add_severe_disease
from nnunet_lobe.datasets.phantoms.grid import Grid, Spacing, random_streams, upright
from nnunet_lobe.datasets.phantoms.pleura import EFFUSION_CHANCE, RESECTION_CHANCE, effusion, resect
from nnunet_lobe.datasets.phantoms.scanner import scan
from nnunet_lobe.datasets.phantoms.shapes import generate_lobes
from nnunet_lobe.datasets.phantoms.sheets import draw_completeness, draw_peak_hu, draw_sheets, fade_lower_oblique
from nnunet_lobe.datasets.phantoms.tissue import draw_fissures, draw_junction, draw_parenchyma, lung_share
from nnunet_lobe.datasets.phantoms.trees import draw_airways, grow_vessels
from nnunet_lobe.datasets.phantoms.tubes import Tubes
from nnunet_lobe.errors import Code, LobeError
from nnunet_lobe.scans.geometry import image_like

MAX_VOXELS = 160_000_000


def make_phantom(
    seed: int, *, spacing_mm: Spacing = 3.0, disease: bool = True, varied: bool = False
) -> tuple[sitk.Image, sitk.Image]:
    """A random chest: its CT and its lobes. It is an ordinary one, or with `varied` any that a clinic may see."""
    lobes = generate_lobes(seed, spacing_mm=spacing_mm, varied=varied)
    if varied and disease:
        return render_patient(lobes, seed)
    return render_ct(lobes, seed, disease=disease, varied=varied), lobes


def render_ct(
    lobes: sitk.Image, seed: int, *, disease: bool = True, slice_thickness_mm: float | None = None, varied: bool = False
) -> sitk.Image:
    """A CT in HU (int16) on exactly the grid of `lobes`, a map with values 0..5.

    The seed chooses the patient and the scanner. With `disease`, most scans have some finding. `varied` widens the
    choice to severe disease, absent fissures and low doses.
    """
    _check(lobes, slice_thickness_mm)
    image, labels, grid = upright(lobes)
    hu, _ = _render(labels, grid, seed, disease=disease, slice_thickness_mm=slice_thickness_mm, varied=varied)
    return _like(hu, image, lobes)


def render_patient(lobes: sitk.Image, seed: int) -> tuple[sitk.Image, sitk.Image]:
    """A `varied` CT and its lobes, which in a few patients have lost room to an effusion or a lobe to surgery."""
    _check(lobes, None)
    image, labels, grid = upright(lobes)
    [rng] = random_streams(seed, "pleura")
    fluid, luck = np.zeros(grid.shape, bool), rng.random()
    if luck < EFFUSION_CHANCE:
        fluid = effusion(labels, grid, rng)
    elif luck > 1 - RESECTION_CHANCE:
        labels = resect(labels, rng)
    hu, _ = _render(labels, grid, seed, varied=True, fluid=fluid)
    return _like(hu, image, lobes), _like((labels * ~fluid).astype(np.uint8), image, lobes)


def render_fissures(
    lobes: sitk.Image,
    seed: int,
    *,
    peak_hu: float = 80.0,
    completeness: float | Sequence[float] | None = None,
    disease: bool = False,
    slice_thickness_mm: float = 1.0,
    varied: bool = False,
) -> tuple[sitk.Image, sitk.Image]:
    """A CT with thin fissures, and where they are: 1 in lung beside a boundary that has its fissure, else 0 (float32).

    `peak_hu` is about what thin slices show on a 1 mm grid. `completeness` is the share that is drawn of all three
    fissures, or of the left oblique, the right oblique and the horizontal one; by default the seed chooses. Neither
    changes anything else in the scan.
    """
    _check(lobes, slice_thickness_mm)
    shares = np.asarray(draw_completeness(*random_streams(seed, "gaps")) if completeness is None else completeness)
    if shares.shape not in ((), (3,)) or not np.all((shares >= 0) & (shares <= 1)) or not 0 < peak_hu <= 1000:
        raise LobeError(
            f"Cannot draw fissures of {peak_hu} HU and completeness {completeness}. "
            "Give a peak above 0 and up to 1000, and one or three shares from 0 to 1.",
            Code.BAD_OPTION,
        )
    image, labels, grid = upright(lobes)
    sheets = (peak_hu, np.broadcast_to(shares, 3).tolist())
    hu, presence = _render(
        labels, grid, seed, disease=disease, slice_thickness_mm=slice_thickness_mm, varied=varied, sheets=sheets
    )
    return _like(hu, image, lobes), _like(presence, image, lobes)


def _render(
    labels: np.ndarray,
    grid: Grid,
    seed: int,
    *,
    varied: bool,
    disease: bool = True,
    slice_thickness_mm: float | None = None,
    sheets: tuple[float, list[float]] | None = None,
    fluid: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """HU, and the presence of fissures if they are thin `sheets`: their peak and completeness."""
    # One stream for each part, so that an option for one part leaves the others as they were.
    anatomy, body, tissue, illness, scanner, fissures = random_streams(seed, "render", 6)
    chest = Chest.around(labels.astype(np.uint8), grid, anatomy, varied=varied)
    blood_hu = anatomy.uniform(30, 55) if anatomy.random() < 0.55 else anatomy.uniform(100, 300)
    whole = draw_body(chest, blood_hu, body)
    if fluid is not None:
        whole[fluid] = body.uniform(0, 25)
        chest = chest.without(fluid)
    chest, box = chest.near_lungs()
    hu, presence = whole[box], np.zeros(grid.shape, np.float32)
    arteries, veins = grow_vessels(chest, anatomy)
    vessels = Tubes.join([arteries, veins]).fill(chest.grid, chest.labels)

    lung = draw_parenchyma(chest, tissue)
    if sheets:
        added, presence[box] = draw_sheets(chest, *sheets, fissures)
    elif varied:
        added, _ = draw_sheets(chest, draw_peak_hu(fissures), draw_completeness(fissures).tolist(), fissures)
        fade_lower_oblique(added, chest, fissures)
    else:
        added = draw_fissures(chest, tissue)
    added += draw_junction(chest, tissue)
    if varied:
        # Emphysema spares the pleura, and opaque lung hides it.
        if disease:
            add_disease(lung, vessels, chest, illness)
            add_severe_disease(lung, vessels, chest, illness)
        lung += added * ramp(lung, 0, -600)
    else:
        lung += added
        if disease:
            add_disease(lung, vessels, chest, illness)
    paint(hu, lung_share(chest, tissue), lung)
    # Small vessels show little of the contrast agent.
    paint(hu, vessels, 40 + (blood_hu - 40) * vessels)
    draw_airways(hu, chest, arteries, anatomy)
    return scan(whole, grid, slice_thickness_mm, scanner, varied=varied), presence


def _like(array: np.ndarray, upright_image: sitk.Image, lobes: sitk.Image) -> sitk.Image:
    """An array on the grid of `upright_image`, in the voxel order of `lobes`."""
    order = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(lobes.GetDirection())
    image = sitk.DICOMOrient(image_like(array, upright_image), order)
    image.CopyInformation(lobes)
    return image


def _check(lobes: sitk.Image, slice_thickness_mm: float | None) -> None:
    if lobes.GetDimension() != 3 or lobes.GetNumberOfComponentsPerPixel() != 1:
        raise LobeError("Only a 3-D lobe map with one value per voxel can be rendered.", Code.NOT_A_LABEL_MAP)
    if lobes.GetNumberOfPixels() > MAX_VOXELS:
        raise LobeError(
            f"The lobe map has {lobes.GetNumberOfPixels():,} voxels, and the renderer takes at most {MAX_VOXELS:,}. "
            "Crop or resample it with frame_lobes.",
            Code.TOO_LARGE,
        )
    if slice_thickness_mm is not None and not 0 < slice_thickness_mm <= 20:
        raise LobeError(
            f"Cannot render slices of {slice_thickness_mm} mm. Give a thickness above 0 and up to 20.", Code.BAD_OPTION
        )
    values = sitk.GetArrayViewFromImage(lobes)
    if not 0 <= values.min() <= values.max() <= len(Lobe) or (values.dtype.kind == "f" and (values % 1).any()):
        raise LobeError(
            f"The lobe map has values from {values.min()} to {values.max()}, and only the integers 0 to 5 can be "
            "rendered. Read it with scans.labels.read_lobes and its numbering.",
            Code.WRONG_NUMBERING,
        )
