"""Gathers what the page shows for each question or field."""

from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from systemone.evals.evaluation import Evaluation
from systemone.evals.labelled import Example, Run
from systemone.evals.labels import option_names
from systemone.evals.report import plots
from systemone.evals.scores import Outcomes
from systemone.evals.summary import describe, score_rows
from systemone.prompts.builder import render
from systemone.protocol.errors import shorten
from systemone.tables.cells import text_of

LISTED = 20
# With more options a matrix is unreadable, so the commonest confusions are listed.
WIDEST_MATRIX = 12


def render_report(evaluation: Evaluation, run: Run) -> str:
    asked, sections = run.asker.job.asked, []
    for name, sheet in evaluation.sheets.items():
        outcomes, examples = evaluation.by_row[name].arrays(), run.examples[name]
        section = {
            "name": name,
            "about": describe(sheet),
            "instructions": shorten(render(asked[name].instructions), 500),
            "scores": list(score_rows(sheet)),
        }
        if question := asked.questions.get(name):
            section |= _of_question(list(map(shorten, option_names(question))), outcomes, examples)
        elif "exact" in outcomes:
            section["mistakes"] = _wrong_values(outcomes, examples)
        sections.append(section)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        evaluation=evaluation, sections=sections, failures=[*islice(run.failures.items(), LISTED)]
    )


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
            for i in sorted(wrong, key=lambda i: -probability[i])[:LISTED]
        ],
    }
    if len(names) <= WIDEST_MATRIX:
        options = range(len(names))
        section["matrix"] = [[pairs[label, answer] for answer in options] for label in options]
    else:
        section["confusions"] = [
            (names[label], names[answer], count, totals[label])
            for (label, answer), count in pairs.most_common()
            if label != answer
        ][:LISTED]
    return section


def _wrong_values(outcomes: Outcomes, examples: list[Example]) -> list[tuple[Any, ...]]:
    def shown(value: Any) -> str:
        return "null" if value is None else shorten(text_of(value))

    def probability(answer: Any) -> float:
        p_null: float = getattr(answer, "p_null", 0.0)
        return p_null if answer.value is None else float((1 - p_null) * answer.confidence)

    wrong = [examples[i] for i in np.flatnonzero(outcomes["exact"] == 0)]
    return [
        (example, shown(example.label), shown(example.answer.value), probability(example.answer))
        for example in sorted(wrong, key=lambda example: -probability(example.answer))[:LISTED]
    ]
