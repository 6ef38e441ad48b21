"""Finishes a question: chooses among the classifier, a model and both, and certifies that."""

from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from systemone.fit.certificates import baseline_of
from systemone.fit.maps import MAX_OPTIONS_FOR_MATRIX, fit
from systemone.fit.scope import NO_LABEL
from systemone.heads.base import Content, Threshold
from systemone.heads.calibration import Fitted
from systemone.heads.certification import Evidence, Goals, Shortfall, certify
from systemone.heads.classifier_file import ALWAYS, Fallback, TrainedQuestion
from systemone.heads.maps import Flags, Floats, Labels, Map, Transform, log_softmax

Candidate: TypeAlias = Literal["classifier", "cascade", "model"]

GATES = np.linspace(0, 1, 21)
GATE_TOLERANCE = 0.002


class CascadeChoice(Struct):
    kept: Candidate
    accuracies: dict[Candidate, float]
    # The classifier's probability below which the model answers, unless a threshold is certified.
    below: float


class FinishedQuestion(Struct):
    trained: TrainedQuestion
    certificate: Threshold | Shortfall | None
    choice: CascadeChoice | None
    # Held out, for every row.
    probabilities: Floats
    # The rows that played no part in a cascade's choice, and the share of them that need the model.
    tested: Labels
    fallback_share: float


class HeldOut(Struct):
    """Every row's log-probabilities, each predicted without its own label."""

    labels: Labels
    in_scope: Flags
    classifier: Floats
    model: Floats | None = None

    def to_model(self, below: float) -> Flags:
        if self.model is None:
            return np.zeros(len(self.labels), bool)
        unsure: Flags = np.exp(self.classifier.max(axis=1)) < below
        return unsure | ~self.in_scope

    def logprobs(self, below: float) -> Floats:
        """A cascade keeps the classifier's answer where the model turns out to be less sure."""
        if self.model is None:
            return self.classifier
        surer = self.in_scope & (self.classifier.max(axis=1) > self.model.max(axis=1))
        keeps = ~self.to_model(below) | (surer & (below < ALWAYS))
        return np.where(keeps[:, None], self.classifier, self.model)

    def right(self, below: float) -> Flags:
        right: Flags = self.logprobs(below).argmax(axis=1) == self.labels
        return right

    def certify(self, kept: Candidate, rows: Labels, goals: Goals) -> Threshold | Shortfall:
        stages = [] if kept == "model" else [self.classifier[rows]]
        if self.model is not None and kept != "classifier":
            stages.append(self.model[rows])
        evidence = Evidence([*map(np.exp, stages)], self.labels[rows], self.in_scope[rows])
        return certify(evidence, goals)


def finish_question(
    content: Content,
    logits: Floats,
    labels: Labels,
    in_scope: Flags,
    goals: Goals,
    model_logits: Floats | None,
    teacher: str | None,
) -> FinishedQuestion:
    """`logits` are held out already, and those of a language model need not be."""
    # With more options, the learners have already learnt what a matrix over their logits could.
    own_map, logprobs = _calibrate(logits, labels, matrix=logits.shape[1] <= MAX_OPTIONS_FOR_MATRIX)
    held_out, tested = HeldOut(labels, in_scope, logprobs), np.flatnonzero(labels != NO_LABEL)
    choice = model_map = None
    if model_logits is not None:
        model_map, held_out.model = _calibrate(model_logits, labels, matrix=True)
        used, tested = np.array_split(np.random.default_rng(0).permutation(tested), 2)
        if (choice := _choose(held_out, used, goals)).kept == "classifier":
            model_map = held_out.model = None

    kept, below = (choice.kept, choice.below) if choice else ("classifier", 0.0)
    certificate = held_out.certify(kept, tested, goals) if goals else None
    threshold = certificate if isinstance(certificate, Threshold) else None
    if threshold and kept == "cascade":
        below = threshold.probability
    probabilities, labelled = np.exp(held_out.logprobs(below)), labels >= 0
    trained = TrainedQuestion(
        Fitted(content, int(labelled.sum()), own_map, threshold),
        baseline_of(probabilities[labelled], certificate, in_scope[labelled]),
        Fallback(below, model_map) if model_map else None,
        teacher,
    )
    share = float(held_out.to_model(below)[tested].mean())
    return FinishedQuestion(trained, certificate, choice, probabilities, tested, share)


def _calibrate(logits: Floats, labels: Labels, *, matrix: bool) -> tuple[Map, Floats]:
    fitted = fit(logits[labels >= 0], labels[labels >= 0], matrix=matrix)
    logprobs = log_softmax(Transform(fitted.map)(logits))
    logprobs[labels >= 0] = fitted.held_out
    return fitted.map, logprobs


def _choose(held_out: HeldOut, rows: Labels, goals: Goals) -> CascadeChoice:
    """Compares the three on these rows."""
    # The lowest gate that loses hardly any accuracy, since each row past it is far slower.
    accuracy = np.array([held_out.right(gate)[rows].mean() for gate in GATES])
    below = float(GATES[np.argmax(accuracy >= accuracy.max() - GATE_TOLERANCE)])
    if goals:
        # A certified cascade sends on all that the classifier does not accept.
        certificate = held_out.certify("cascade", rows, goals)
        below = certificate.probability if isinstance(certificate, Threshold) else below
    right: dict[Candidate, Flags] = {
        "classifier": (held_out.classifier.argmax(axis=1) == held_out.labels)[rows],
        "cascade": held_out.right(below)[rows],
        "model": held_out.right(ALWAYS)[rows],
    }
    kept: Candidate = "classifier"
    for costlier in right:
        gain = right[costlier].astype(float) - right[kept]
        # A gain within one standard error could be luck, and the model is far slower.
        if gain.mean() > gain.std(ddof=1) / np.sqrt(len(gain)):
            kept = costlier
    accuracies = {candidate: float(flags.mean()) for candidate, flags in right.items()}
    return CascadeChoice(kept, accuracies, ALWAYS if kept == "model" else below)
