"""Gathers what the page shows for each question or field."""

from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from systemone.fit.evals.evaluation import Evaluation
from systemone.fit.evals.labels import option_names
from systemone.fit.evals.metrics import Outcomes
from systemone.fit.evals.predictions import EvalRun, Example
from systemone.fit.evals.report import plots
from systemone.fit.evals.summary import describe, metric_rows
from systemone.inputs.tables.cells import to_text
from systemone.prompts.builder import render
from systemone.protocol.errors import shorten
from systemone.protocol.schema import Question

# A list shows this many rows, and the rest when it is expanded, up to a limit that it states.
ROWS_SHOWN, MAX_ROWS = 20, 1000
# With more options a matrix is unreadable, so the confusions are listed instead.
MAX_MATRIX_OPTIONS = 12


def render_report(evaluation: Evaluation, run: EvalRun) -> str:
    template, sections = run.runner.job.template, []
    for name, result in evaluation.results.items():
        outcomes, examples = evaluation.by_row[name].arrays(), run.examples[name]
        section = {
            "name": name,
            "about": describe(result),
            "instructions": shorten(render(template[name].instructions), 500),
            "scores": list(metric_rows(result)),
        }
        if isinstance(question := template[name], Question):
            section |= _of_question(list(map(shorten, option_names(question))), outcomes, examples)
        elif "exact" in outcomes:
            section["mistakes"] = _wrong_values(outcomes, examples)
        sections.append(section)
    values = {"sections": sections, "rows_shown": ROWS_SHOWN, "max_rows": MAX_ROWS}
    return render_page(Path(__file__).with_name("page.html"), evaluation=evaluation, **values)


def render_page(template: Path, **values: Any) -> str:
    """The template extends `base.html`, which has the style of every report."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template.name).render(values)


def _of_question(names: list[str], outcomes: Outcomes, examples: list[Example]) -> dict[str, Any]:
    labels, answers = (outcomes[key].astype(int).tolist() for key in ("label", "answer"))
    pairs, totals = Counter(zip(labels, answers, strict=True)), Counter(labels)
    wrong = np.flatnonzero(outcomes["label"] != outcomes["answer"])
    probability = outcomes["probability"]
    section: dict[str, Any] = {
        "reliability": plots.reliability(outcomes),
        "risk": plots.risk_against_coverage(outcomes),
        "names": names,
        "mistakes": [
            (examples[i], names[labels[i]], names[answers[i]], probability[i])
            for i in sorted(wrong, key=lambda i: -probability[i])
        ],
    }
    if len(names) <= MAX_MATRIX_OPTIONS:
        options = range(len(names))
        section["matrix"] = [[pairs[label, answer] for answer in options] for label in options]
    else:
        section["confusions"] = [
            (names[label], names[answer], count, totals[label])
            for (label, answer), count in pairs.most_common()
            if label != answer
        ]
    return section


def _wrong_values(outcomes: Outcomes, examples: list[Example]) -> list[tuple[Any, ...]]:
    def shown(value: Any) -> str:
        return "null" if value is None else shorten(to_text(value))

    def probability(answer: Any) -> float:
        p_null: float = getattr(answer, "p_null", 0.0)
        return p_null if answer.value is None else float((1 - p_null) * answer.confidence)

    wrong = [examples[i] for i in np.flatnonzero(outcomes["exact"] == 0)]
    return [
        (example, shown(example.label), shown(example.answer.value), probability(example.answer))
        for example in sorted(wrong, key=lambda example: -probability(example.answer))
    ]
