"""The per-epoch log: nnU-Net's values and ours, as progress.png and progress.csv."""

import csv
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from nnunetv2.training.logging.nnunet_logger import LocalLogger

from nnunet_lobe.errors import Code, Remark
from nnunet_lobe.files import atomic_file

Panels = Mapping[str, Sequence[str]]


class ProgressLog(LocalLogger):
    """`panels` maps the title of each extra plot to the keys that it shows. A value that was not computed is NaN."""

    def __init__(self, panels: Panels, warn: Callable[[Remark], None]) -> None:
        super().__init__()
        self.warn = warn
        self.my_fantastic_logging.update({key: [] for keys in panels.values() for key in keys})
        self.panels = {
            "Loss": ("train_losses", "val_losses"),
            "Dice of validation patches": ("mean_fg_dice", "ema_fg_dice"),
            **panels,
            "Learning rate": ("lrs",),
            "Seconds per epoch": ("seconds",),
        }

    def load_checkpoint(self, checkpoint: dict[str, list[float]]) -> None:
        """A run may have been begun by a release that logged fewer values."""
        epochs = len(checkpoint["val_losses"])
        super().load_checkpoint({key: [math.nan] * epochs for key in self.my_fantastic_logging} | checkpoint)

    def plot_progress_png(self, output_folder: str) -> None:
        log = self.my_fantastic_logging
        values = {**log, "seconds": np.subtract(log["epoch_end_timestamps"], log["epoch_start_timestamps"])}
        columns = {key: np.array(values[key], dtype=float) for keys in self.panels.values() for key in keys}
        for name, write in (("progress.csv", self._write_table), ("progress.png", self._write_plots)):
            try:
                with atomic_file(Path(output_folder, name)) as path:
                    write(path, columns)
            except OSError as error:  # On Windows, a spreadsheet that has the file open is enough.
                self.warn(Remark(f"{error} Training goes on, and tries again after each epoch.", Code.WRITE_FAILED))

    @staticmethod
    def _write_table(path: Path, columns: Mapping[str, np.ndarray]) -> None:
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["epoch", *columns])
            for epoch, row in enumerate(zip(*columns.values(), strict=True)):
                writer.writerow([epoch, *("" if np.isnan(value) else f"{value:.6g}" for value in row)])

    def _write_plots(self, path: Path, columns: Mapping[str, np.ndarray]) -> None:
        rows = -(-len(self.panels) // 3)
        figure = Figure(figsize=(13, 3.2 * rows))
        figure.subplots_adjust(left=0.06, right=0.98, bottom=0.17 / rows, top=1 - 0.11 / rows, hspace=0.4, wspace=0.25)
        for position, (title, keys) in enumerate(self.panels.items(), start=1):
            axes = figure.add_subplot(rows, 3, position, title=title, xlabel="epoch")
            for key, style in zip(keys, ("-", "--"), strict=False):
                axes.plot(columns[key], style, marker="." if len(columns[key]) <= 50 else None, label=key)
            axes.locator_params(axis="x", integer=True)
            axes.grid(alpha=0.3)
            axes.legend()
        figure.savefig(path, dpi=90)
