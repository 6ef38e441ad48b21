"""A comparison as one HTML page that needs no network."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from systemone.fit.compare import summary
from systemone.fit.compare.ranking import Comparison
from systemone.fit.evals.report.page import render_page
from systemone.fit.evals.report.plots import BLUE, GREY, ORANGE, data_url


def render_comparison(comparison: Comparison) -> str:
    template = Path(__file__).with_name("comparison.html")
    return render_page(template, comparison=comparison, show=summary, plot=_plot(comparison))


def _plot(comparison: Comparison) -> str:
    """Accuracy against latency. A point has its candidate's place, which the page explains."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for place, it in enumerate(comparison.ranking, 1):
        latency, accuracy = it.latency_ms.p50, it.calibrated.accuracy
        axes.plot([latency] * 2, it.calibrated.accuracy_interval, "-_", color=BLUE, linewidth=1.2)
        (raw,) = axes.plot(latency, it.raw.accuracy, "D", color=ORANGE, ms=5, clip_on=False)
        (calibrated,) = axes.plot(latency, accuracy, "o", color=BLUE, ms=7, clip_on=False)
        axes.annotate(
            str(place), (latency, accuracy), (7, -3), textcoords="offset points", weight="bold"
        )
    commonest = axes.axhline(comparison.commonest_label_accuracy, color=GREY, ls="--", lw=1)
    latencies = [it.latency_ms.p50 for it in comparison.ranking]
    axes.set(xscale="log", xlim=(min(latencies) / 2, max(latencies) * 2))
    axes.set(xlabel="Median latency of a row, ms", ylabel="Accuracy")
    axes.set_ylim(max(0, axes.get_ylim()[0]), min(1.01, axes.get_ylim()[1]))
    spans_much = max(latencies) > 100 * min(latencies)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if spans_much else (1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    labels = ["calibrated, with its interval", "raw", "the commonest label"]
    figure.legend(
        [calibrated, raw, commonest], labels, loc="outside lower center", ncols=3, frameon=False
    )
    return data_url(figure, axes)
