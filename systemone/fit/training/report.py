"""What `train` finds out about the table and about each question, and how it prints that."""

import warnings
from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from systemone.fit.certificates import describe, listed
from systemone.fit.evals.labels import option_names
from systemone.fit.evals.metrics import compute_metrics, question_outcomes
from systemone.fit.maps import folds
from systemone.fit.training.cascade import FinishedQuestion
from systemone.fit.training.examples import Examples
from systemone.fit.training.selection import Selection
from systemone.heads.certification import NO_OPTION
from systemone.heads.maps import Floats, Labels
from systemone.inputs.tables.cells import to_text
from systemone.protocol.errors import shorten
from systemone.protocol.schema import Score
from systemone.sdk.rows.job import BatchJob

# A label looks wrong when a model that never saw it gives another option at least this.
SUSPECT_PROBABILITY = 0.8
# A field gives the label away if it alone leaves this share of the commonest answer's mistakes.
GIVEAWAY_MISTAKES = 0.1
GIVEAWAY_ROWS = 2_000
MAX_OPTIONS_SHOWN = 5
MAX_ROWS_SHOWN = 10
KEPT = {
    "classifier": "the classifier alone, since the model adds no clear gain",
    "cascade": "the cascade",
    "model": "the model alone",
}


class SuspectRow(Struct, frozen=True):
    row: int
    text: str
    label: str
    predicted: str
    probability: float
    # Only where several files were given.
    file: str | None = None


class QuestionReport(Struct, frozen=True, kw_only=True):
    """Scores of held-out predictions: each row's is from a model that did not see its label."""

    rows: int
    accuracy: float
    log_loss: float
    ece: float
    # The share of rows that the certified threshold accepts; None without one.
    coverage: float | None
    # The share of rows that go to the language model.
    fallback_share: float
    # For each option that has rows: how many, and the share of them that is answered rightly.
    recall: dict[str, tuple[int, float]]
    # The most confident disagreements first.
    suspects: list[SuspectRow]
    # The fields that give the label by themselves.
    giveaways: list[str]


def report_on(
    id: str, finished: FinishedQuestion, examples: Examples, job: BatchJob
) -> QuestionReport:
    question, labels = job.template.questions[id], examples.labels[id]
    rows, tested = np.flatnonzero(labels >= 0), finished.tested[labels[finished.tested] >= 0]
    probabilities, names = finished.probabilities, option_names(question)
    outcomes = question_outcomes(
        probabilities[tested], labels[tested], is_scale=isinstance(question, Score)
    )
    metrics, answers = compute_metrics(outcomes), probabilities.argmax(axis=1)
    counts, right = np.bincount(labels[rows]), np.bincount(labels[rows], (answers == labels)[rows])
    return QuestionReport(
        rows=len(rows),
        accuracy=metrics["accuracy"],
        log_loss=metrics["log_loss"],
        ece=metrics["ece"],
        coverage=finished.trained.baseline.accepted,
        fallback_share=finished.fallback_share,
        recall={
            names[it]: (int(counts[it]), float(right[it] / counts[it]))
            for it in np.flatnonzero(counts)
        },
        suspects=[*_suspects(job, names, examples, labels, probabilities)],
        giveaways=[*_giveaways(examples, labels, 1 - metrics["accuracy"])],
    )


def _suspects(
    job: BatchJob, names: list[str], examples: Examples, labels: Labels, probabilities: Floats
) -> Iterator[SuspectRow]:
    top, predicted = probabilities.max(axis=1), probabilities.argmax(axis=1)
    rows = np.flatnonzero((labels >= 0) & (predicted != labels) & (top >= SUSPECT_PROBABILITY))
    for index in rows[np.argsort(-top[rows])]:
        row = examples.rows[index].row
        text = " ".join([*job.images(row), to_text(examples.rows[index].state)])
        given, answer = names[labels[index]], names[predicted[index]]
        yield SuspectRow(
            row.number,
            shorten(" ".join(text.split())),
            given,
            answer,
            float(top[index]),
            job.file_of(row),
        )


def _giveaways(examples: Examples, labels: Labels, error: float) -> Iterator[str]:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:GIVEAWAY_ROWS]
    y, fields = labels[rows], examples.schema.fields
    allowed = GIVEAWAY_MISTAKES * (1 - np.bincount(y).max() / len(y))
    if error > 2 * allowed or len(fields) + any(examples.schema.images) < 2:
        return
    for index, field in enumerate(fields):
        values = [examples.readings[row].values[index] for row in rows]
        x = np.unique(
            np.array(values, object if field.type in ("text", "category") else float),
            return_inverse=True,
        )[1]
        with warnings.catch_warnings(action="ignore"):  # about rare options
            answers = cross_val_predict(
                DecisionTreeClassifier(random_state=0), x[:, None], y, cv=folds(y)
            )
        if (answers != y).mean() <= allowed:
            yield field.name


def summarise_choice(examples: Examples, selection: Selection) -> str:
    lines = []
    if any(field.path for field in examples.schema.fields):
        for type in ("text", "category", "number", "date"):
            if names := [it.name for it in examples.schema.fields if it.type == type]:
                lines.append(f"Read as {type}: {listed(names, 20)}")
    if examples.ids:
        lines.append(f"Left out as a row id: {listed(examples.ids)}")
    for rows, trials in selection.comparisons:
        lines.append(f"Tried on {rows:,} rows, with held-out accuracy and log loss:")
        for it in sorted(trials, key=lambda it: it.losses.sum()):
            scores = f"{1 - it.mistakes / it.labels:>6.1%}  {it.losses.sum() / it.labels:.3f}"
            lines.append(f"  {scores}  {' + '.join(it.names)}")
    chosen = " + ".join(it.name for it in selection.chosen)
    lines.append(f"Chose {chosen}, the cheapest that is within noise of the best.")
    return "\n".join(map(_printable, lines))


def summarise(
    id: str,
    finished: FinishedQuestion,
    report: QuestionReport,
    labels: Labels,
    names: list[str],
    note: str | None,
) -> str:
    teacher = finished.trained.teacher
    accuracy = f"agreement with {teacher}" if teacher else "accuracy"
    unfit = (labels == NO_OPTION).sum()
    lines = [
        f"{id}: {report.rows:,} rows" + f", and {unfit:,} that no option fits" * bool(unfit),
        *filter(None, [note]),
        f"Held-out {accuracy} {report.accuracy:.1%}, calibration error (ECE) {report.ece:.3f}, "
        f"log loss {report.log_loss:.3f}",
    ]
    if report.giveaways:
        lines.append(
            f"Warning: the label follows from {listed(report.giveaways)} alone. If that is "
            "filled in only after the decision, leave it out of the state."
        )
    if choice := finished.choice:
        measured = ", ".join(f"{name} {share:.1%}" for name, share in choice.accuracies.items())
        lines += [
            f"On one half of the rows: {measured}. Kept: {KEPT[choice.kept]}.",
            f"The scores are from the other half, where {report.fallback_share:.0%} of the rows "
            "need the language model.",
        ]
    lines += describe(finished.certificate, names, labels[labels >= 0], teacher)
    return "\n  ".join(map(_printable, [*lines, *_weakest(report), *_suspect_lines(report)]))


def _weakest(report: QuestionReport) -> Iterator[str]:
    weakest = sorted(report.recall.items(), key=lambda option: option[1][1])
    shown = [option for option in weakest[:MAX_OPTIONS_SHOWN] if option[1][1] < 1]
    if shown:
        yield "Weakest options:"
    for name, (rows, recall) in shown:
        yield f"  {recall:>4.0%} of {rows:,} rows  {shorten(name)}"


def _suspect_lines(report: QuestionReport) -> Iterator[str]:
    if count := len(report.suspects):
        shown = f" (the first {MAX_ROWS_SHOWN} of {count:,})" * (count > MAX_ROWS_SHOWN)
        yield f"Labels that look wrong{shown}:"
    for it in report.suspects[:MAX_ROWS_SHOWN]:
        file = f"{it.file}, " if it.file else ""
        doubt = f"{shorten(it.label)}, but {shorten(it.predicted)} at {it.probability:.2f}"
        yield f"  {file}row {it.row}: {doubt}: {it.text}"


def _printable(text: str) -> str:
    """A row's text must not be able to move the terminal's cursor."""
    return "".join(char if char.isprintable() else " " for char in text)
