"""The report's two plots, as SVG in data URLs. No text of a user's goes into them."""

import base64
import io

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from systemone.fit.evals.metrics import BINS, Outcomes, bin_of
from systemone.heads.calibration.maps import Floats

BLUE, ORANGE, GREY = "#2563a8", "#c2570c", "#8a8f98"
MAX_POINTS = 400


def reliability(outcomes: Outcomes) -> str:
    probability, right = outcomes["probability"], outcomes["label"] == outcomes["answer"]
    bins = bin_of(probability)
    counts = np.bincount(bins, minlength=BINS)
    filled = counts > 0
    claimed, observed = (
        np.bincount(bins, values, BINS)[filled] / counts[filled] for values in (probability, right)
    )
    figure = Figure(figsize=(4.6, 4), layout="constrained")
    curve, bars = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    curve.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="perfectly calibrated")
    curve.plot(claimed, observed, "o-", color=BLUE, clip_on=False, label="this run")
    curve.set(xlim=(0, 1), ylim=(0, 1), ylabel="Accuracy")
    curve.legend(frameon=False)
    bars.bar((np.arange(BINS) + 0.5) / BINS, counts, 0.9 / BINS, color=GREY)
    bars.set(xlabel="Probability of the answer", ylabel="Rows")
    return data_url(figure, curve, bars)


def risk_against_coverage(outcomes: Outcomes) -> str:
    wrong = outcomes["label"] != outcomes["answer"]
    coverage, risk = risk_curve(outcomes["probability"], wrong.astype(float))
    shown = np.unique(np.linspace(0, len(risk) - 1, MAX_POINTS).astype(int))
    figure = Figure(figsize=(4.6, 4), layout="constrained")
    axes = figure.subplots()
    marker = "o" if len(shown) < 30 else ""
    axes.plot(coverage[shown], risk[shown], color=BLUE, marker=marker, clip_on=False)
    if "accept" in outcomes and (taken := outcomes["accept"] > 0).any():
        point = taken.mean(), wrong[taken].mean()
        axes.plot(*point, "D", color=ORANGE, clip_on=False, label="the certified threshold")
        axes.legend(frameon=False)
    axes.set(xlim=(0, 1), ylim=(0, min(1, max(risk[shown].max() * 1.1, 0.05))))
    axes.set(
        xlabel="Share of rows accepted, most confident first", ylabel="Error rate of accepted rows"
    )
    return data_url(figure, axes)


def risk_curve(probability: Floats, wrong: Floats) -> tuple[Floats, Floats]:
    """A point for each threshold. Equal probabilities are accepted together."""
    _, groups, sizes = np.unique(-probability, return_inverse=True, return_counts=True)
    accepted = sizes.cumsum()
    return accepted / len(wrong), np.bincount(groups, wrong).cumsum() / accepted


def data_url(figure: Figure, *plots: Axes) -> str:
    for axes in plots:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "systemone"}):  # the same run, the same bytes
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
