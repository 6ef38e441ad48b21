"""A run's results: as a table for people, as JSON for programs, and in files."""

import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import msgspec

from systemone.config.atomic import replacing, write_file
from systemone.engines.machine import Machine
from systemone.protocol.errors import SetupError
from systemone.tools.bench.run import Plan, Result
from systemone.tools.bench.servers import ServerFacts

_TEXT_COLUMNS = {"workload", "load", "server", "peer", "errors"}

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class BenchReport(msgspec.Struct, kw_only=True):
    # Of the JSON's layout.
    version: int = 1
    started: datetime
    note: str | None
    machine: Machine
    servers: list[ServerFacts]
    plan: Plan
    warnings: list[str]
    results: list[Result] = []

    def by_workload(self) -> dict[str, list[Result]]:
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            groups.setdefault(result.workload, []).append(result)
        return groups


def as_json(report: BenchReport) -> bytes:
    return msgspec.json.format(msgspec.json.encode(report)) + b"\n"


def as_text(report: BenchReport) -> str:
    """A table for each workload, with its errors and warnings below it."""
    blocks = []
    for workload, results in report.by_workload().items():
        rows = [_row(result, results, compare=len(report.servers) > 1) for result in results]
        blocks.append("\n".join([workload, *align(rows), *_footnotes(results)]))
    return "\n\n".join([*blocks, *(f"Warning: {warning}." for warning in report.warnings)])


def _row(result: Result, results: Sequence[Result], compare: bool) -> dict[str, str]:
    latency = result.latency_ms
    row = {
        "load": str(result.load),
        "server": result.server,
        "answered": f"{result.answered:,}",
        "p50 ms": figure(latency.p50 if latency else None),
        "p95 ms": figure(latency.p95 if latency else None),
        "p99 ms": figure(latency.p99 if latency else None),
        "req/s": figure(result.requests_per_second),
        "questions/s": figure(result.questions_per_second),
        "p50 spread": _percent(result.p50_spread),
        "req/s spread": _percent(result.throughput_spread),
    }
    if compare:
        first = next(other.latency_ms for other in results if other.load == result.load)
        row["p50 ratio"] = f"{latency.p50 / first.p50:.2f}x" if latency and first else "-"
    errors = ", ".join(f"{count:,} x {code}" for code, count in result.errors.items())
    return row | {"errors": errors or "-"}


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    decimals = 2 if value < 10 else 1 if value < 100 else 0
    return f"{value:,.{decimals}f}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def align(rows: Sequence[dict[str, str]]) -> Iterator[str]:
    """The lines of a table, headed by the rows' keys."""
    heading = {column: column for column in rows[0]}
    widths = {column: max(len(row[column]) for row in [heading, *rows]) for column in heading}
    for row in [heading, *rows]:
        cells = [
            cell.ljust(widths[column]) if column in _TEXT_COLUMNS else cell.rjust(widths[column])
            for column, cell in row.items()
        ]
        yield "  ".join(["", *cells]).rstrip()


def _footnotes(results: Sequence[Result]) -> Iterator[str]:
    messages = {
        (result.server, code): message
        for result in results
        for code, message in result.error_messages.items()
    }
    for (server, code), message in messages.items():
        yield f"  Error from {server}, {code}: {message}"
    for result in results:
        for warning in result.warnings:
            yield f"  Warning for {result.server}, {result.load}: {warning}."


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
