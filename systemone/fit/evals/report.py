"""An evaluation as text for the terminal, and as one HTML page that needs no network."""

import base64
import io
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import jinja2
import numpy as np

from systemone.fit.evals.evaluation import Evaluation, MetricResults, metrics_in
from systemone.fit.evals.labels import option_names
from systemone.fit.evals.metrics import BINS, Interval, Outcomes, bin_of
from systemone.fit.evals.predictions import EvalRun, Example
from systemone.heads.maps import Floats
from systemone.inputs.tables.cells import to_text
from systemone.prompts.builder import render
from systemone.protocol.errors import shorten
from systemone.protocol.schema import Question
from systemone.sdk.rows.job import BatchJob

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A row's file, where the run has several, and its number.
Place: TypeAlias = tuple[str | None, int]

# A list shows this many rows, and the rest when it is expanded, up to a limit that it states.
ROWS_SHOWN, MAX_ROWS = 20, 1000
# The rest of a longer text is folded away.
CHARACTERS_SHOWN = 300
# With more options a matrix is unreadable, so the confusions are listed instead.
MAX_MATRIX_OPTIONS = 12
OPTION_WIDTH = 40
BLUE, ORANGE, GREY = "#2563a8", "#c2570c", "#8a8f98"
MAX_POINTS = 400


def as_text(evaluation: Evaluation) -> str:
    lines = [f"{evaluation.subject} on {evaluation.file}, with 95% intervals"]
    for name, result in evaluation.results.items():
        lines += ["", f"{name}: {describe(result)}"]
        rows = [[*cells[:3], cells[3] and "change", *cells[3:]] for cells in metric_rows(result)]
        lines += (f"  {line}" for line in aligned(rows, "<><<><"))
        if options := [*option_rows(result)]:
            lines += ["", *(f"  {line}" for line in aligned(options, "<>" + "<" * 4))]
    return "\n".join(lines)


def aligned(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """The lines of a table. `alignments` has a `<` or a `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{side}{width}" for side, width in zip(alignments, widths, strict=False)]
    return ["  ".join(map(format, cells, forms)).rstrip() for cells in rows]


def describe(result: MetricResults) -> str:
    parts = [result["type"], f"{result['rows']:,} rows"]
    if result.get("calibrated"):
        parts.append("calibrated")
    if "paired_rows" in result:
        parts.append(f"{result['paired_rows']:,} paired with the earlier run")
    if unpaired := result.get("unpaired_rows"):
        parts.append(f"{unpaired:,} unpaired and in no change")
    known = result.get("training_rows")
    return ", ".join(parts) + (f"; {known:,} training rows are left out" if known else "")


def metric_rows(result: MetricResults) -> Iterator[tuple[str, str, str, str, str]]:
    """Each metric's name, value, interval, change, and the interval of the change."""
    for name in metrics_in(result):
        yield name, *_shown(result, name, "", "none"), *_shown(result, f"{name}_change", "+", "")


def option_rows(result: MetricResults) -> Iterator[list[str]]:
    """The headings, and then a row for each option."""
    for position, (option, own) in enumerate(result.get("options", {}).items()):
        if not position:
            yield ["option", "rows", *metrics_in(own)]
        shown = (_shown(own, name, "", "none") for name in metrics_in(own))
        cells = (f"{value} ({interval})" if interval else value for value, interval in shown)
        yield [shorten(" ".join(option.split()), OPTION_WIDTH), f"{own['rows']:,}", *cells]


def format_interval(interval: Interval, sign: str = "") -> str:
    """Rounding never makes a bound look like certainty."""
    low, high = interval
    low, high = min(low, 0.999) if low < 1 else low, max(high, 0.001) if high > 0 else high
    return f"{low:{sign}.3f} to {high:{sign}.3f}"


def _shown(result: MetricResults, name: str, sign: str, missing: str) -> tuple[str, str]:
    if result.get(name) is None:
        return missing, ""
    interval = result[f"{name}_interval"]
    return f"{result[name]:{sign}.3f}", format_interval(interval, sign) if interval else ""


def render_report(evaluation: Evaluation, run: EvalRun) -> str:
    template, sections = run.runner.job.template, []
    for name, result in evaluation.results.items():
        section: dict[str, Any] = {
            "name": name,
            "about": describe(result),
            "instructions": "" if template.varies else render(template[name].instructions),
            "scores": list(metric_rows(result)),
            "options": list(option_rows(result)),
        }
        sections.append(section)
        if not (examples := run.examples.get(name)):
            continue
        outcomes = evaluation.by_row[name].arrays()
        if isinstance(question := template[name], Question):
            section |= _of_question(outcomes, examples)
            if template.has_same_options(name):
                section |= _confusions([*map(shorten, option_names(question))], outcomes)
        elif "exact" in outcomes:
            section["mistakes"] = _wrong_values(outcomes, examples)
    listed = (it[0] for section in sections for it in section.get("mistakes", [])[:MAX_ROWS])
    values = {
        "sections": sections,
        "states": _states(run.runner.job, {(it.file, it.row) for it in listed}),
        "rows_shown": ROWS_SHOWN,
        "max_rows": MAX_ROWS,
        "characters_shown": CHARACTERS_SHOWN,
    }
    return render_page("evaluation.html", evaluation=evaluation, **values)


def render_page(template: str, **values: Any) -> str:
    """The template extends `base.html`, which has the style of every report."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


def _states(job: BatchJob, places: set[Place]) -> dict[Place, str]:
    """Read again, so that a run holds no text but that of the mistakes which it lists."""
    states = {}
    for row in job.rows():
        if (place := (job.file_of(row), row.number)) in places:
            images = (shorten(to_text(it)) for it in job.images(row))
            asked = job.request(row).questions.values() if job.template.varies else ()
            parts = [*images, *(render(it.instructions) for it in asked), to_text(job.state(row))]
            states[place] = " ".join(parts).strip()
    return states


def _column_keys(names: list[str]) -> Sequence[str] | None:
    """Short keys for names that would not fit over the columns. They never look like the names."""
    if max(map(len, names)) <= 3 or (len(names) <= 4 and len("".join(names)) <= 30):
        return None
    if any(character.isdigit() for name in names for character in name):
        return string.ascii_uppercase[: len(names)]
    return [str(number) for number in range(1, len(names) + 1)]


def _of_question(outcomes: Outcomes, examples: list[Example]) -> dict[str, Any]:
    def mistake(index: int) -> tuple[Any, ...]:
        example = examples[index]
        assert isinstance(example.spec, Question)
        names, answer = option_names(example.spec), int(outcomes["answer"][index])
        return example, names[example.label], names[answer], probability[index]

    wrong, probability = (
        np.flatnonzero(outcomes["label"] != outcomes["answer"]),
        outcomes["probability"],
    )
    return {
        "reliability": reliability(outcomes),
        "risk": risk_against_coverage(outcomes),
        "mistakes": [*map(mistake, sorted(wrong, key=lambda i: -probability[i]))],
    }


def _confusions(names: list[str], outcomes: Outcomes) -> dict[str, Any]:
    labels, answers = (outcomes[key].astype(int).tolist() for key in ("label", "answer"))
    pairs, totals = Counter(zip(labels, answers, strict=True)), Counter(labels)
    section: dict[str, Any] = {"names": names}
    if len(names) <= MAX_MATRIX_OPTIONS:
        options = range(len(names))
        section["matrix"] = [[pairs[label, answer] for answer in options] for label in options]
        section["column_keys"] = _column_keys(names)
    else:
        section["confusions"] = [
            (names[label], names[answer], count, totals[label])
            for (label, answer), count in pairs.most_common()
            if label != answer
        ]
    return section


def _wrong_values(outcomes: Outcomes, examples: list[Example]) -> list[tuple[Any, ...]]:
    def shown(value: Any) -> str:
        return "null" if value is None else to_text(value)

    def probability(answer: Any) -> float:
        p_null: float = getattr(answer, "p_null", 0.0)
        return p_null if answer.value is None else float((1 - p_null) * answer.confidence)

    wrong = [examples[i] for i in np.flatnonzero(outcomes["exact"] == 0)]
    return [
        (example, shown(example.label), shown(example.answer.value), probability(example.answer))
        for example in sorted(wrong, key=lambda example: -probability(example.answer))
    ]


def reliability(outcomes: Outcomes) -> str:
    probability, right = outcomes["probability"], outcomes["label"] == outcomes["answer"]
    bins = bin_of(probability)
    counts = np.bincount(bins, minlength=BINS)
    filled = counts > 0
    claimed, observed = (
        np.bincount(bins, values, BINS)[filled] / counts[filled] for values in (probability, right)
    )
    figure = new_figure(4.6, 4)
    curve, bars = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    curve.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="perfectly calibrated")
    curve.plot(claimed, observed, "o-", color=BLUE, clip_on=False, label="this run")
    curve.set(xlim=(0, 1), ylim=(0, 1), ylabel="Accuracy")
    curve.legend(frameon=False)
    bars.bar((np.arange(BINS) + 0.5) / BINS, counts, 0.9 / BINS, color=GREY)
    bars.set(xlabel="Probability of the answer", ylabel="Rows")
    return data_url(figure)


def risk_against_coverage(outcomes: Outcomes) -> str:
    wrong = outcomes["label"] != outcomes["answer"]
    coverage, risk = risk_curve(outcomes["probability"], wrong.astype(float))
    shown = np.unique(np.linspace(0, len(risk) - 1, MAX_POINTS).astype(int))
    figure = new_figure(4.6, 4)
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
    return data_url(figure)


def risk_curve(probability: Floats, wrong: Floats) -> tuple[Floats, Floats]:
    """A point for each threshold. Equal probabilities are accepted together."""
    _, groups, sizes = np.unique(-probability, return_inverse=True, return_counts=True)
    accepted = sizes.cumsum()
    return accepted / len(wrong), np.bincount(groups, wrong).cumsum() / accepted


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to import, and only a page needs it

    return Figure(figsize=(width, height), layout="constrained")


def data_url(figure: "Figure") -> str:
    """No text of a user's goes into a plot."""
    from matplotlib import rc_context

    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "systemone"}):  # the same run, the same bytes
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
