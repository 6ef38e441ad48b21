"""Turns a question's logits into its typed answer, through its head where it has one."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Protocol

import msgspec
from msgspec import Struct, structs

from systemone.heads.base import MIN_PROBABILITY, Head, Prediction
from systemone.heads.classifier import ClassifierHead
from systemone.heads.classifier_file import ALWAYS
from systemone.heads.logits import softmax
from systemone.heads.matching import in_fitted_order
from systemone.protocol.schema import (
    Answer,
    Choice,
    ChoiceAnswer,
    Noul,
    NoulAnswer,
    Question,
    QuestionDiagnostics,
    ScoreAnswer,
    Text,
    UnscopedDiagnostics,
)
from systemone.tasks.scorers.base import QuestionScores, Tokens, Transcript


class Outcome(Struct):
    answer: Answer
    detail: QuestionDiagnostics
    # Of the likeliest option.
    probability: float

    def set_scope(self, *, in_scope: bool) -> None:
        self.detail.in_scope = in_scope
        if not in_scope and self.detail.reason != "not_certified":
            self.detail.accept, self.detail.reason = False, "out_of_scope"

    def needs_fallback(self, head: ClassifierHead) -> bool:
        """For a classifier's outcome."""
        if head.fallback is None:
            return False
        # Such an answer reaches the threshold, but not the one for its option.
        is_refused = self.detail.reason == "unsure" and self.probability >= MIN_PROBABILITY
        return is_refused or not self.detail.in_scope or self.probability < head.fallback.below

    def or_fallback(self, other: "Outcome", head: ClassifierHead) -> "Outcome":
        """A classifier's outcome, or the one that its cascade's language model gave."""
        in_scope = bool(self.detail.in_scope)
        is_used = head.fallback is not None and head.fallback.below < ALWAYS and in_scope
        if is_used and self.probability > other.probability and not other.detail.accept:
            self.detail.latency_ms = other.detail.latency_ms
            return self
        other.set_scope(in_scope=in_scope)
        other.detail.training_row = self.detail.training_row
        return other


class Outcomes(Struct):
    questions: dict[str, Outcome]
    tokens: Tokens
    # What shaped the logits beyond the base fingerprint.
    fingerprint_parts: list[object] = []
    transcripts: dict[str, Transcript] = {}


class Asked(Protocol):
    """A request for a decision or an extraction."""

    temperature: float | None
    raw: bool | None


def apply_head(
    question: Question, scores: QuestionScores, head: Head | None, request: Asked
) -> Outcome:
    """The logits are in the order that the head was fitted in, and the answer in the question's."""
    if head is None:
        prediction = Prediction(softmax(scores.logits, request.temperature or scores.temperature))
    else:
        is_other_model = scores.base_fingerprint not in (None, head.base_fingerprint)
        if scores.truncated or is_other_model or (scores.rewritten and head.predates_rewriting):
            head = structs.replace(head, outdated=True)
        prediction = head.predict(scores.logits, request.temperature)
    given = answer(scored := in_fitted_order(question, head), prediction.probabilities)
    if request.raw and isinstance(given, NoulAnswer) and prediction.probabilities[1]:
        # A calibration is fitted on raw replies, and reads 1 as `false` being ruled out.
        given.noul = min(given.noul, math.nextafter(1, 0))
    if isinstance(given, ChoiceAnswer):
        given.shortlist = scores.shortlist
        if scored is not question and isinstance(question, Choice):
            given.probabilities = {it: given.probabilities[it] for it in question.criteria}
    is_unscoped = head is not None and head.threshold is not None and head.scope is None
    detail = (partial(UnscopedDiagnostics, in_scope=None) if is_unscoped else QuestionDiagnostics)(
        latency_ms=round(scores.seconds * 1000, 3),
        truncated=scores.truncated,
        backend=scores.backend,
        label_mass=scores.label_mass,
        calibrated=prediction.calibrated,
        accept=prediction.accept,
        reason=prediction.reason,
        temperature=scores.temperature if request.raw else None,
        comparisons=scores.comparisons,
    )
    return Outcome(given, detail, max(prediction.probabilities))


def answer(question: Question, probabilities: Sequence[float]) -> Answer:
    if isinstance(question, Noul):
        return NoulAnswer(noul=probabilities[0])
    likeliest = probabilities.index(max(probabilities))
    if isinstance(question, Choice):
        names = list(question.criteria)
        return ChoiceAnswer(
            choice=names[likeliest],
            confidence=_choice_confidence(probabilities[likeliest], len(names)),
            probabilities=dict(zip(names, probabilities, strict=True)),
        )
    mean = math.fsum(level * p for level, p in enumerate(probabilities))
    return ScoreAnswer(
        score=min(mean, len(probabilities) - 1.0),
        confidence=_score_confidence(probabilities, likeliest),
        legend={str(level): _plain(text) for level, text in enumerate(question.criteria)},
        probabilities={str(level): p for level, p in enumerate(probabilities)},
    )


def probabilities_of(question: Question, given: Answer) -> list[float]:
    """What `answer` was made from. Another make of server may leave an option out."""
    if isinstance(given, NoulAnswer):
        return [given.noul, 1 - given.noul]
    options = question.criteria or ()
    names = options if isinstance(question, Choice) else map(str, range(len(options)))
    return [given.probabilities.get(str(name), 0.0) for name in names]


def _choice_confidence(peak: float, options: int) -> float:
    if options == 1:
        return 1.0
    return _clamp((peak - 1 / options) / (1 - 1 / options))


def _score_confidence(probabilities: Sequence[float], likeliest: int) -> float:
    count = len(probabilities)
    spread = math.fsum(p * abs(level - likeliest) for level, p in enumerate(probabilities))
    uniform_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return _clamp(1 - spread / uniform_spread)


def _clamp(value: float) -> float:
    return min(1.0, max(0.0, value))


def _plain(level: Text | None) -> Text:
    if level is None or isinstance(level, str):
        return level or ""
    # Its numbers were kept as written for the prompt; the caller gets numbers back.
    plain: Text = msgspec.json.decode(msgspec.json.encode(level))
    return plain
