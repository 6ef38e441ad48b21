"""Finishes one question: its cascade, its certificate, and its held-out scores."""

import numpy as np
from msgspec import Struct

from systemone.engines.base import Vectors
from systemone.fit.evals.labels import option_names
from systemone.fit.evals.metrics import compute_metrics, question_outcomes
from systemone.fit.maps import fit
from systemone.fit.training.cascade import CascadeChoice, HeldOut, select
from systemone.fit.training.examples import Examples
from systemone.fit.training.fitting import FittedWeights, Target
from systemone.heads.base import Baseline, Content, Threshold
from systemone.heads.calibration import Fitted
from systemone.heads.certification import Goals, Shortfall
from systemone.heads.classifier_file import Fallback, TrainedQuestion
from systemone.heads.maps import Floats, Labels
from systemone.protocol.errors import shorten
from systemone.protocol.schema import Score
from systemone.sdk.rows.job import BatchJob

# A label looks wrong when a model that never saw it gives another option at least this.
SUSPECT_PROBABILITY = 0.8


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


class TrainingOutcome(Struct):
    trained: TrainedQuestion
    report: QuestionReport
    certificate: Threshold | Shortfall | None
    selection: CascadeChoice | None
    labels: Labels


def finish_question(
    id: str,
    job: BatchJob,
    examples: Examples,
    embeddings: Vectors,
    target: Target,
    weights: FittedWeights,
    model_logits: Floats | None,
    goals: Goals,
) -> TrainingOutcome:
    question = job.template.questions[id]
    rows, own = examples.labelled(id), weights.maps[id]
    held_out = HeldOut(target.labels[rows], weights.in_scope[rows], own.held_out)
    selection = model = None
    if model_logits is not None:
        selection = select(embeddings, target, model_logits, goals)
        if selection.kept != "classifier":
            model = fit(model_logits[rows], held_out.labels)
            held_out.model = model.held_out

    kept, below = (selection.kept, selection.below) if selection else ("classifier", 0.0)
    tested = selection.unused if selection else np.arange(len(rows))
    certificate = held_out.certify(kept, tested, goals) if goals else None
    threshold = certificate if isinstance(certificate, Threshold) else None
    if threshold and kept == "cascade":
        below = threshold.probability

    probabilities = np.exp(held_out.logprobs(below))
    outcomes = question_outcomes(
        probabilities[tested], held_out.labels[tested], is_scale=isinstance(question, Score)
    )
    metrics, names = compute_metrics(outcomes), option_names(question)
    report = QuestionReport(
        rows=len(rows),
        accuracy=metrics["accuracy"],
        log_loss=metrics["log_loss"],
        ece=metrics["ece"],
        coverage=threshold.accepted / threshold.rows if threshold else None,
        fallback_share=float(held_out.to_model(below)[tested].mean()),
        recall=_recall(names, held_out.labels, probabilities),
        suspects=_suspects(job, names, examples.take(rows), held_out.labels, probabilities),
    )
    answers = np.bincount(probabilities.argmax(axis=1), minlength=len(names)) / len(rows)
    trained = TrainedQuestion(
        Fitted(Content.of(question), len(rows), own.map, threshold),
        Baseline(answers.tolist(), report.coverage, float(1 - held_out.in_scope.mean())),
        Fallback(below, model.map) if model else None,
    )
    return TrainingOutcome(trained, report, certificate, selection, held_out.labels)


def _recall(
    names: list[str], labels: Labels, probabilities: Floats
) -> dict[str, tuple[int, float]]:
    counts = np.bincount(labels)
    right = np.bincount(labels, weights=probabilities.argmax(axis=1) == labels)
    return {
        names[option]: (int(counts[option]), float(right[option] / counts[option]))
        for option in np.flatnonzero(counts)
    }


def _suspects(
    job: BatchJob, names: list[str], examples: Examples, labels: Labels, probabilities: Floats
) -> list[SuspectRow]:
    top, predicted = probabilities.max(axis=1), probabilities.argmax(axis=1)
    return [
        SuspectRow(
            examples.rows[index].number,
            shorten(" ".join(examples.texts[index].split())),
            names[labels[index]],
            names[predicted[index]],
            float(top[index]),
            job.file_of(examples.rows[index]),
        )
        for index in np.argsort(-top)
        if predicted[index] != labels[index] and top[index] >= SUSPECT_PROBABILITY
    ]
