"""A comparison as text for the terminal, and as one HTML page that needs no network."""

from collections.abc import Iterator
from itertools import pairwise

from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from systemone.fit.compare.ranking import ModelComparison, Pair, Ranked
from systemone.fit.evals.report import (
    BLUE,
    GREY,
    ORANGE,
    aligned,
    data_url,
    format_interval,
    new_figure,
    render_page,
)

HEADINGS = [
    ["", "", "raw", "calibrated", "", "raw", "calibrated", "", ""],
    ["", "candidate", *["accuracy"] * 2, "behind the first", *["log loss"] * 2, "p50", "memory"],
]


def as_text(comparison: ModelComparison) -> str:
    first, table = comparison.ranking[0], [*HEADINGS]
    for place, it in enumerate(comparison.ranking, 1):
        table.append(
            [
                str(place),
                it.name,
                number(it.raw.accuracy),
                number(it.calibrated.accuracy),
                "" if it is first else gap(comparison.pair(first, it)),
                number(it.raw.log_loss),
                number(it.calibrated.log_loss),
                milliseconds(it.latency_ms.p50),
                memory(it),
            ]
        )
    paragraphs = [
        [f"Accuracy on {comparison.rows:,} rows of {comparison.file}, with 95% paired intervals"],
        aligned(table, "><>>>>>>>"),
        [*findings(comparison)],
        [*problems(comparison)],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def findings(comparison: ModelComparison) -> Iterator[str]:
    """Which is best, and which of the others the rows cannot tell from it or from the next."""
    first, *others = comparison.ranking
    close = [it for it in others if not comparison.pair(first, it).distinct]
    if not others:
        yield f"Only {first.name} could be scored."
    elif not close:
        yield f"{first.name} is more accurate than every other candidate."
    yield from (_undecided(comparison.pair(first, it)) for it in close)
    if close:
        fastest = min([first, *close], key=lambda it: it.latency_ms.p50)
        yield f"Of these {len(close) + 1}, {fastest.name} is the fastest."
    neighbours = (comparison.pair(*two) for two in pairwise(others))
    yield from (_undecided(pair) for pair in neighbours if not pair.distinct)
    yield f"Always giving the commonest label scores {comparison.commonest_label_accuracy:.3f}."


def problems(comparison: ModelComparison) -> Iterator[str]:
    for name, error in comparison.failed_candidates.items():
        yield f"{name} is not ranked: {error}"
    for it in comparison.ranking:
        if it.failed_rows:
            yield f"Counted as wrong for {it.name}, which failed them: {_listed(it.failed_rows)}"
    if comparison.failed_rows:
        yield f"Left out, since every candidate failed them: {_listed(comparison.failed_rows)}"
    if known := comparison.training_rows:
        yield f"Left out, since a classifier was trained on them: {_rows(len(known), known[0])}."


def gap(pair: Pair) -> str:
    return f"{pair.difference:.3f} ({format_interval(pair.interval, '+')})"


def number(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def milliseconds(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1}f} ms"


def memory(ranked: Ranked) -> str:
    if ranked.memory_bytes is None:
        return "remote"
    on_gpu = f" + {ranked.gpu_memory_bytes / 2**30:.1f} GPU" if ranked.gpu_memory_bytes else ""
    return f"{ranked.memory_bytes / 2**30:.2f} GiB{on_gpu}"


def _undecided(pair: Pair) -> str:
    sentence = f"These rows cannot tell {pair.higher} from {pair.lower}"
    if pair.rows_needed is None:
        return f"{sentence}: they are equally accurate on them."
    needed = f"about {pair.rows_needed:,} rows"
    return f"{sentence}: a difference of {pair.difference:.3f} takes {needed} to show."


def _listed(errors: dict[str, str]) -> str:
    place, error = next(iter(errors.items()))
    return f"{_rows(len(errors), place)} ({error})."


def _rows(count: int, first: str) -> str:
    return first if count == 1 else f"{count:,} rows, such as {first}"


def render_comparison(comparison: ModelComparison) -> str:
    show = {
        it.__name__: it
        for it in (findings, problems, format_interval, gap, number, milliseconds, memory)
    }
    return render_page("comparison.html", comparison=comparison, show=show, plot=_plot(comparison))


def _plot(comparison: ModelComparison) -> str:
    """Accuracy against latency. A point has its candidate's place, which the page explains."""
    figure = new_figure(6, 4)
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
    return data_url(figure)
