"""Chooses what answers a question, the classifier, the model or both, and certifies the choice."""

from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from systemone.engines.base import Vectors
from systemone.fit.maps import fit
from systemone.fit.training.examples import NO_LABEL
from systemone.fit.training.fitting import Target, fit_weights
from systemone.heads.base import Threshold
from systemone.heads.certification import Evidence, Goals, Shortfall, certify
from systemone.heads.classifier_file import ALWAYS
from systemone.heads.maps import Floats, Labels

Candidate: TypeAlias = Literal["classifier", "cascade", "model"]
Flags: TypeAlias = NDArray[np.bool_]

GATES = np.linspace(0, 1, 21)
GATE_TOLERANCE = 0.002


class CascadeChoice(Struct):
    kept: Candidate
    accuracies: dict[Candidate, float]
    # The classifier's probability below which the model answers, unless a threshold is certified.
    below: float
    # Among the question's labelled rows, those that played no part in the choice.
    unused: Labels


class HeldOut(Struct):
    """One question's labelled rows, each predicted without its own label."""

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


def select(
    embeddings: Vectors, target: Target, model_logits: Floats, goals: Goals
) -> CascadeChoice:
    """Compares the three by cross-validation within a random half of the labelled rows."""
    labelled = np.flatnonzero(target.labels != NO_LABEL)
    used, unused = np.array_split(np.random.default_rng(0).permutation(len(labelled)), 2)
    rows = labelled[used]
    labels = target.labels[rows]
    half = fit_weights(embeddings[rows], {"": structs.replace(target, labels=labels)})
    model = fit(model_logits[rows], labels).held_out
    held_out = HeldOut(labels, half.in_scope, half.maps[""].held_out, model)

    # The lowest gate that loses hardly any accuracy, since each row past it is far slower.
    accuracy = np.array([held_out.right(gate).mean() for gate in GATES])
    below = float(GATES[np.argmax(accuracy >= accuracy.max() - GATE_TOLERANCE)])
    if goals:
        # A certified cascade sends on all that the classifier does not accept.
        certificate = held_out.certify("cascade", np.arange(len(rows)), goals)
        below = certificate.probability if isinstance(certificate, Threshold) else below
    right: dict[Candidate, Flags] = {
        "classifier": held_out.classifier.argmax(axis=1) == labels,
        "cascade": held_out.right(below),
        "model": held_out.right(ALWAYS),
    }
    kept: Candidate = "classifier"
    for costlier in right:
        gain = right[costlier].astype(float) - right[kept]
        # A gain within one standard error could be luck, and the model is far slower.
        if gain.mean() > gain.std(ddof=1) / np.sqrt(len(gain)):
            kept = costlier
    accuracies = {candidate: float(flags.mean()) for candidate, flags in right.items()}
    return CascadeChoice(kept, accuracies, ALWAYS if kept == "model" else below, np.sort(unused))
