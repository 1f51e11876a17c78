"""A scan goes: read -> locate lungs -> resample -> network -> restore -> clean up -> fit to fissures -> check."""

import hashlib
import math
import threading
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from nnunet_lobe.errors import Code, LobeError, Remark
from nnunet_lobe.fissures.detector import Detector
from nnunet_lobe.fissures.examine import Examination, examine
from nnunet_lobe.fissures.network import WEIGHTS
from nnunet_lobe.inference.blend import Blend, predict_tiles
from nnunet_lobe.inference.cleanup import Room, remove_islands
from nnunet_lobe.inference.loading import BUILTIN, Folds, load_model
from nnunet_lobe.inference.model import ASSUMED_ORIENTATION
from nnunet_lobe.inference.plausibility import check_lobes
from nnunet_lobe.inference.search import MAX_LUNGS_ML, expected_lungs, unseen_lung
from nnunet_lobe.inference.tiles import Lattice, Tile
from nnunet_lobe.memory import reusing_freed_memory
from nnunet_lobe.networks import Precision, accelerate
from nnunet_lobe.networks.devices import CPU, Placement, choose_device, first_that_fits, placements
from nnunet_lobe.preprocessing.grid import Box, Grid, within
from nnunet_lobe.scans.read import Scan, read_scan
from nnunet_lobe.scans.sources import ScanSource

MARGIN_MM = 10.0
MAX_EXTENT_MM = 1000.0  # no lungs are this long, and tiling them would take hours and all the memory
COARSE_MM = 2.0  # a network's voxel
MAX_ISLAND_SHARE = 0.05  # of the lobes
Source: TypeAlias = str | Path | sitk.Image | ScanSource | Scan
Progress = Callable[[int, int], object]  # (tiles done, tiles planned so far)


@dataclass(frozen=True)
class Segmentation:
    lobes: sitk.Image  # uint8, 0..5, on the scan's grid
    scan: Scan
    warnings: list[str]  # reasons to distrust the result: the model's, the scan's and the lobes'
    notes: list[str]
    tiles: int
    fissures: Examination


@dataclass(frozen=True)
class Prepared:
    scan: Scan
    grid: Grid
    lungs: np.ndarray
    lattice: Lattice
    tiles: list[Tile]
    voxels: Tensor  # the network's input, in the box of `tiles`


@dataclass(frozen=True)
class Predicted:
    scan: Scan
    grid: Grid
    logits: Tensor
    box: Box
    tiles: int
    warnings: list[str]
    notes: list[str]


class Segmenter:
    """Segments the five lobes with the built-in model or any other; docs/models.md has the options.

    `segment` is `restore(predict(prepare(source)))`. Any thread may call any stage; calls of `predict` take turns.
    """

    def __init__(
        self,
        model: str | Path = BUILTIN,
        *,
        refine: bool | None = None,
        completeness: bool = True,
        detector: str | Path | None = None,
        device: str | torch.device = "auto",
        folds: Folds = None,
        checkpoint: str = "final",
        orientation: str | None = None,
        precision: Precision = "auto",
        lung_box: bool = True,
        step: float = 0.75,
        clean_up: bool = True,
        mirror: bool = False,
        batch_size: int | None = None,
    ) -> None:
        if not 0 < step <= 1:
            raise LobeError(
                f"step is {step}. Give the distance between tiles as a share of the patch, in (0, 1].", Code.BAD_OPTION
            )
        if precision not in ("auto", "fp32"):
            raise LobeError(f"precision is {precision!r}. Use 'auto' or 'fp32'.", Code.BAD_OPTION)
        if batch_size is not None and batch_size < 1:
            raise LobeError(f"batch_size is {batch_size}. Give at least 1, or None to have it chosen.", Code.BAD_OPTION)
        self.device = choose_device(device)
        self.model = load_model(model, folds=folds, checkpoint=checkpoint, orientation=orientation)
        self._precision, self._lung_box, self._step = precision, lung_box, step
        self._clean_up, self._mirror = clean_up, mirror
        self._refine = self.model.refines if refine is None else refine
        self._detector = Detector(detector, device=self.device) if self._refine or completeness else None
        self._placements = placements(self.device, self.model.recipe.patch, batch_size)
        self._network_lock = threading.Lock()
        for network in self.model.networks.values():
            accelerate(network, precision=precision)
        for warning in self.model.warnings:
            warnings.warn(warning, stacklevel=2)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and of the settings that change the result."""
        settings = self.model.fingerprint, self._precision, self._lung_box, self._step, self._clean_up, self._mirror
        detector = self._detector
        if self._refine or not detector or detector.weights != WEIGHTS:  # else as results of release 0.2.0 have it
            return hashlib.sha256(
                repr((settings, self._refine, detector and detector.fingerprint)).encode()
            ).hexdigest()
        return hashlib.sha256(repr(settings).encode()).hexdigest()

    def segment(self, source: Source, *, series: str | None = None, progress: Progress | None = None) -> Segmentation:
        with reusing_freed_memory():  # Each stage takes the pages that the last one freed.
            return self.restore(self.predict(self.prepare(source, series=series), progress=progress))

    @torch.inference_mode()
    def prepare(self, source: Source, *, series: str | None = None) -> Prepared:
        """Read the scan, choose the first tiles, and resample what they cover."""
        scan = source if isinstance(source, Scan) else read_scan(source, series=series)
        recipe = self.model.recipe
        grid = Grid.of(scan.image, recipe, self.model.orientation or ASSUMED_ORIENTATION)
        lungs = expected_lungs(scan.lungs, grid)
        if (extent_mm := np.max(np.ptp(lungs, axis=1) * recipe.spacing_mm)) > MAX_EXTENT_MM:
            raise LobeError(
                f"The lungs in {scan.name} span {extent_mm:.0f} mm. Correct its header's voxel spacing.",
                Code.BAD_GEOMETRY,
            )
        if self._lung_box:
            box = [slice(int(axis.min()), int(axis.max()) + 1) for axis in lungs]
            margins = [math.ceil(MARGIN_MM / mm) for mm in recipe.spacing_mm]
            core = Lattice.around(box, grid.shape, recipe.patch, self._step, margins=margins)
            lattice, tiles = core.extended(grid.shape, self._step), core.nearest(lungs)
        else:
            lattice = Lattice.stock(grid.shape, recipe.patch, self._step)
            tiles = lattice.tiles()
        voxels = first_that_fits(
            [self.device, CPU], lambda device: grid.network_input(lattice.box(tiles), device), what=scan.name
        )
        return Prepared(scan, grid, lungs, lattice, tiles, voxels)

    @torch.inference_mode()
    def predict(self, prepared: Prepared, *, progress: Progress | None = None) -> Predicted:
        """Run the network, adding tiles until no lobe touches their outer edge."""
        with self._network_lock, reusing_freed_memory() if self.device == CPU else nullcontext():
            return first_that_fits(
                self._placements, lambda where: self._predict(prepared, where, progress), what=prepared.scan.name
            )

    @torch.inference_mode()
    def restore(self, predicted: Predicted) -> Segmentation:
        """Bring the lobes to the scan's grid, clean them up, look for the fissures, and check the result."""
        scan, grid = predicted.scan, predicted.grid
        restore = partial(grid.restore, predicted.logits, predicted.box, sharpen=self.model.sharpens)
        labels = first_that_fits([self.device, CPU], restore, what=scan.name)
        doubts = [*self.model.warnings, *scan.warnings, *predicted.warnings]
        notes = [*self.model.notes, *scan.notes, *predicted.notes]
        voxel_ml = math.prod(scan.image.GetSpacing()) / 1000
        changed = remove_islands(labels, room=Room.of(scan)) if self._clean_up else 0
        if (volume_ml := np.count_nonzero(labels) * voxel_ml) > MAX_LUNGS_ML:
            doubts.append(
                Remark(
                    f"The lobes fill {volume_ml / 1000:.0f} L, more than lungs can. Is the model trained?",
                    Code.NOT_LIKE_LUNGS,
                )
            )
        if changed is None:
            doubts.append(Remark("The lobes are scattered like noise. Is the model trained?", Code.NOT_LIKE_LUNGS))
        elif changed * voxel_ml >= 1:
            remarks = doubts if changed * voxel_ml > MAX_ISLAND_SHARE * volume_ml else notes
            remarks.append(
                Remark(
                    f"{changed * voxel_ml:.0f} mL of stray islands were removed or given to a neighbour.",
                    Code.LOBE_IN_PIECES,
                )
            )
        lobes = grid.as_image(labels)
        del labels
        found = Examination.skipped(lobes)
        if self._detector and changed is not None:
            # A tuned model has learned where its users draw a boundary.
            coarse = min(self.model.recipe.spacing_mm) >= COARSE_MM and not self.model.parent
            found = examine(scan, lobes, self._detector, refine=self._refine, coarse=coarse)
        doubts += [*check_lobes(found.lobes, scan), *found.warnings]
        return Segmentation(found.lobes, scan, doubts, [*notes, *found.notes], predicted.tiles, found)

    def _predict(self, prepared: Prepared, where: Placement, progress: Progress | None) -> Predicted:
        grid, lattice, pending = prepared.grid, prepared.lattice, prepared.tiles
        for network in self.model.networks.values():
            network.to(where.network)
        blend, voxels = Blend(lattice.box(pending), where.volumes), prepared.voxels.to(where.volumes)
        doubts: list[str] = []
        notes: list[str] = []
        while pending:
            planned = len(blend.tiles) + len(pending)
            for first in range(0, len(pending), where.batch):
                batch = pending[first : first + where.batch]
                inputs = torch.stack([voxels[within(lattice.box([tile]), blend.box)] for tile in batch])
                logits = predict_tiles(
                    self.model, inputs[:, None].to(where.network), mirror=self._mirror, precision=self._precision
                )
                for tile, tile_logits in zip(batch, logits, strict=True):
                    blend.add(tile, tile_logits)
                if progress:
                    progress(len(blend.tiles), planned)
            beyond, credible = unseen_lung(blend, voxels, prepared.lungs, grid)
            pending = [tile for tile in lattice.nearest(beyond) if tile not in blend.tiles]
            if pending and not credible:
                doubts.append(
                    Remark(
                        "The prediction reaches the edge of the lung box but does not look like lungs.",
                        Code.NOT_LIKE_LUNGS,
                    )
                )
                break
            if pending and (box := lattice.box([*blend.tiles, *pending])) != blend.box:
                blend.enlarge(box)
                voxels = grid.network_input(box, where.volumes)
        if where.network != self.device:
            notes.append(
                Remark(f"{self.device} had too little free memory, so the network ran on the CPU.", Code.OUT_OF_MEMORY)
            )
        return Predicted(prepared.scan, grid, blend.logits, blend.box, len(blend.tiles), doubts, notes)
