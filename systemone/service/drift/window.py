"""Counts one question's latest answers, and compares them with its training rows."""

from collections import deque

from msgspec import structs

from systemone.heads.base import Head
from systemone.prompts.builder import option_texts
from systemone.protocol.drift import QuestionDrift, Share, Signal
from systemone.protocol.schema import Answer, Choice, ChoiceAnswer, Question
from systemone.service.drift.statistics import compare_distributions, compare_shares
from systemone.tasks.decide.answers import probabilities_of


class AnswerWindow:
    def __init__(self, head: Head, size: int) -> None:
        self._is_certified, self._size = head.threshold is not None, size
        self._positions = {text: index for index, text in enumerate(head.content.options)}
        self._latest: deque[tuple[int, bool, bool]] = deque()
        self._counts = [0] * len(head.content.options)
        self._accepted = self._out_of_scope = 0

    def add(
        self, question: Question, answer: Answer, accept: bool | None, out_of_scope: bool
    ) -> None:
        if self._is_certified and accept is None:
            return  # its request has a temperature, so it could not have been accepted
        entry = self._option(question, answer), bool(accept), out_of_scope
        self._latest.append(entry)
        self._count(*entry, step=1)
        if len(self._latest) > self._size:
            self._count(*self._latest.popleft(), step=-1)

    def report(self, head: Head) -> QuestionDrift:
        """`head` is this window's, perhaps under another file's name."""
        total, baseline, threshold = len(self._latest), head.baseline, head.threshold
        signals: dict[str, Signal] = {}

        def share(name: str, training: float, rows: int, count: int, worse: int) -> Share:
            if total:
                signals[name] = compare_shares(training, rows, count, total, worse=worse)
            return Share(training, count / total if total else None)

        if baseline and total:
            signals["answers"] = compare_distributions(baseline.answers, head.rows, self._counts)
        accepted = out_of_scope = None
        if threshold and threshold.rows:
            accepted = share(
                "accepted", threshold.coverage, threshold.rows, self._accepted, worse=-1
            )
        if baseline and (unlike := baseline.out_of_scope) is not None:
            out_of_scope = share("out_of_scope", unlike, head.rows, self._out_of_scope, worse=1)
        return QuestionDrift(
            question=head.id,
            kind=head.kind,
            file=head.file,
            training_rows=head.rows,
            recent_answers=total,
            drifted=any(signal.drifted for signal in signals.values()),
            answers={
                name: Share(
                    baseline.answers[i] if baseline else None, count / total if total else None
                )
                for i, (name, count) in enumerate(
                    zip(head.content.names, self._counts, strict=True)
                )
            },
            accepted=accepted,
            out_of_scope=out_of_scope,
            signals=signals,
        )

    def _option(self, question: Question, answer: Answer) -> int:
        """The likeliest option's position in the fitted order, which a request may change."""
        if isinstance(question, Choice) and isinstance(answer, ChoiceAnswer):
            chosen = {answer.choice: question.criteria[answer.choice]}
            return self._positions[next(option_texts(structs.replace(question, criteria=chosen)))]
        probabilities = probabilities_of(question, answer)
        return probabilities.index(max(probabilities))

    def _count(self, option: int, accepted: bool, out_of_scope: bool, step: int) -> None:
        self._counts[option] += step
        self._accepted += step * accepted
        self._out_of_scope += step * out_of_scope
