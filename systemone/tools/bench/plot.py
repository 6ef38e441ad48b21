"""Latency against throughput: a panel for each workload, a colour for each server."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from systemone.tools.bench.load import ClosedLoop, OpenLoop
from systemone.tools.bench.report import BenchReport
from systemone.tools.bench.run import Result

_MAX_COLUMNS = 3
_MARKERS = {ClosedLoop: "o", OpenLoop: "s"}


def save_plot(report: BenchReport, path: Path) -> None:
    draw(report).savefig(path, dpi=150)


# A dollar sign in a server's or a file's name starts no formula.
@matplotlib.rc_context({"text.parse_math": False})
def draw(report: BenchReport) -> Figure:
    panels = report.by_workload()
    rows = math.ceil(len(panels) / _MAX_COLUMNS)
    columns = math.ceil(len(panels) / rows)
    figure = Figure(figsize=(max(7, 4.6 * columns), 3.5 * rows + 0.9), layout="constrained")
    colours = {server.name: f"C{index}" for index, server in enumerate(report.servers)}
    for position, (workload, results) in enumerate(panels.items(), start=1):
        _draw_panel(figure.add_subplot(rows, columns, position), workload, results, colours)

    machine = report.machine
    hardware = "; ".join([*machine.gpus[:1], f"{machine.cpu}, {machine.cores} cores"])
    figure.suptitle(f"Measured from: {hardware}", fontsize="small", color="dimgrey")
    key = [Line2D([], [], color=colour, lw=3, label=name) for name, colour in colours.items()]
    key += [
        Line2D([], [], color="grey", label="p50"),
        Line2D([], [], color="grey", linestyle=":", label="p99"),
    ]
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)
    return figure


def _draw_panel(
    axes: Axes, workload: str, results: Sequence[Result], colours: dict[str, str]
) -> None:
    silent = []
    for server, colour in colours.items():
        own = [result for result in results if result.server == server]
        if not any(result.answered for result in own):
            silent.append(server)
        for kind, marker in _MARKERS.items():
            _draw_sweep(axes, [one for one in own if isinstance(one.load, kind)], colour, marker)

    absent = f"\nno answers from {', '.join(silent)}" if silent else ""
    axes.set_title(workload + absent, fontsize="medium")
    if len(silent) == len(colours):
        axes.set_axis_off()
        return
    axes.set(xlabel="requests a second", ylabel="latency, ms", yscale="log")
    axes.set_xlim(0, 1.15 * max(result.requests_per_second for result in results))
    # Wide enough that the axis always has two labelled ticks.
    low, high = axes.get_ylim()
    axes.set_ylim(low / 1.6, high * 1.6)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_sweep(axes: Axes, results: Sequence[Result], colour: str, marker: str) -> None:
    points = [(result, result.latency_ms) for result in results if result.latency_ms]
    if not points:
        return
    throughputs = [result.requests_per_second for result, _ in points]
    axes.plot(throughputs, [latency.p50 for _, latency in points], color=colour, marker=marker)
    axes.plot(throughputs, [latency.p99 for _, latency in points], ":_", color=colour)
    for result, latency in points:
        load = result.load
        axes.annotate(
            str(load.concurrency) if isinstance(load, ClosedLoop) else f"{load.rate:g}/s",
            (result.requests_per_second, latency.p50),
            xytext=(5, -9),
            textcoords="offset points",
            color=colour,
            fontsize="x-small",
        )
