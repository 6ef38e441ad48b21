"""The files that a run writes."""

import os
from collections.abc import Sequence
from pathlib import Path

from systemone.config.atomic import replacing, write_file
from systemone.protocol.errors import SetupError
from systemone.tools.bench.report import BenchReport, as_json

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class Outputs:
    """Made before the run, so that a mistake in a path costs no measurements."""

    def __init__(self, json: Path | None, plot: Path | None, inputs: Sequence[Path]) -> None:
        self._json, self._plot = json, plot
        if plot and plot.suffix.lower() not in _PLOT_SUFFIXES:
            raise SetupError(f"Cannot draw {plot}. End its name in {', '.join(_PLOT_SUFFIXES)}.")
        taken = {path.resolve() for path in inputs}
        for path in filter(None, (json, plot)):
            if path.resolve() in taken:
                raise SetupError(f"{path} is named twice and would be overwritten. Rename one.")
            taken.add(path.resolve())
            check_writable(path)

    def write(self, report: BenchReport) -> None:
        if self._json:
            write_file(self._json, as_json(report))
        if self._plot:
            from systemone.tools.bench.plot import save_plot

            with replacing(self._plot) as temporary:
                save_plot(report, temporary)


def check_writable(path: Path) -> None:
    """Creates the file's folder. A file is replaced by renaming, so that must be writable too."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(path, error.strerror) from error
    is_device = path.exists() and not path.is_file()
    if not os.access(path if is_device else path.resolve().parent, os.W_OK):
        raise _unwritable(path, "no permission")


def _unwritable(path: Path, cause: str | None) -> SetupError:
    return SetupError(f"Cannot write {path}: {cause}. Choose another folder.")
