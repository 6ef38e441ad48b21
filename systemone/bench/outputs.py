"""The files that a run writes."""

import os
from collections.abc import Sequence
from pathlib import Path

from systemone.bench.report import Report, as_json
from systemone.protocol.errors import SetupError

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
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise _unwritable(path, error.strerror) from error
            if not os.access(path if path.exists() else path.parent, os.W_OK):
                raise _unwritable(path, "no permission")

    def write(self, report: Report) -> None:
        try:
            if self._json:
                self._json.write_bytes(as_json(report))
            if self._plot:
                from systemone.bench.plot import save_plot

                save_plot(report, self._plot)
        except OSError as error:
            raise _unwritable(error.filename or "the results", error.strerror) from error


def _unwritable(what: Path | str, cause: str | None) -> SetupError:
    return SetupError(f"Cannot write {what}: {cause}. Choose another folder.")
