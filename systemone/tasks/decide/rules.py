"""Applies a question's comparisons before a model reads it.

A model that answers in one token is bad at arithmetic. So an option that its comparisons rule out
is not shown to it, and each comparison that it does read is marked `[true]` or `[false]`.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from systemone.protocol import strict_json
from systemone.protocol.errors import SystemOneError
from systemone.protocol.schema import (
    MAX_OPTIONS,
    Choice,
    Comparison,
    Noul,
    NoulCriteria,
    Question,
    Request,
)
from systemone.tasks.decide.comparisons import (
    ANY_OPERATOR,
    Clause,
    Fields,
    Truth,
    Value,
    Words,
    parse,
    words_of,
)
from systemone.tasks.scorers.base import QuestionScores

# With one of these in the instructions, the right option may be one whose comparison is false.
CONTRARY = re.compile(
    r"n['\u2019]t\b|\b(no|not|non|none|never|neither|nor|false|untrue|incorrect|wrong|least|except"
    r"|unless|unmet|unsatisfied|opposite|(fail|violat|break|broke|breach|miss|contradict|exclud)\w*"
    r"|rul\w+ out|if|suppose|assum\w+|would|will|after|target|goal|aim|previous\w*|was|were)\b",
    re.IGNORECASE,
)
# Before a colon or a bracket, these make a comparison less than the whole meaning of an option.
HEDGES = re.compile(
    r"(not?|never|non|e|eg|examples?|instance|except\w*|exclu\w+|includ\w+|usually|typically|often"
    r"|also|maybe|mostly|generally|roughly|hint|note|opposite|formerly|previously|old)"
)
OTHERWISE = re.compile(
    r"((any|every)thing else|otherwise|else|others?|all other \w+|none of (the above|these))\.?",
    re.IGNORECASE,
)
ANSWERS = {"yes": True, "true": True, "no": False, "false": False}
# Where the instructions are one of these, an option such as `under 100` is about that field.
ASKS_FOR_A_RANGE = re.compile(
    r"(?:(?:what|how (?:high|large|big|much)) is|(?:in )?which (?:range|band|bracket|bucket) "
    r"(?:is|does)|classify|bucket|rate) (.+?)(?: in| fall(?: in(?:to)?)?)?[?.]?",
    re.IGNORECASE,
)
# For a model that cannot read the marks, what is added to an option's logit: where it is true,
# where another true one has a nearer threshold, and where only a part is understood.
TRUE_LOGIT, RANK_LOGIT, PART_LOGITS = 8.0, -4.0, {True: 1.5, False: -4.0, None: 0.0}

# A number stays as it was written.
_objects = msgspec.json.Decoder(dict[str, Any], float_hook=msgspec.Raw)


class RuleResult(Struct):
    """What became of one question."""

    # With its marks and without the options that are ruled out. None if no choice is left.
    asked: Question | None
    # The indices of the options that are left.
    kept: list[int]
    # For each of those, what its comparisons add to its logit.
    support: list[float]
    options: int
    comparisons: list[Comparison]

    def expand(self, scores: QuestionScores | None) -> QuestionScores:
        """The scores of all options, from the model's for those that were left."""
        scores = scores or QuestionScores([0.0], 1.0, "comparisons", 0.0)
        logits = [-math.inf] * self.options
        for index, logit, support in zip(self.kept, scores.logits, self.support, strict=True):
            logits[index] = logit + support * scores.temperature
        scores.logits, scores.comparisons, scores.rewritten = logits, self.comparisons, True
        return scores


class _Reading(Struct):
    marked: Any
    # Of the whole text. None unless all of it is understood.
    truth: Truth = None
    # Otherwise, of its comparisons that are understood, if they agree and nothing negates them.
    hint: Truth = None
    distance: float = 0.0
    comparisons: list[Comparison] = []


def may_be_object(state: object) -> bool:
    """A cell of a CSV file, such as an export of feedback, can hold an object only as its text."""
    return isinstance(state, dict) or (isinstance(state, str) and state.lstrip().startswith("{"))


def may_compare(question: Question) -> bool:
    """A quick test. A taxonomy is not a set of rules."""
    if len(texts := _option_texts(question)) > MAX_OPTIONS:
        return False
    return any(
        isinstance(it, str) and ANY_OPERATOR.search(it) for it in (question.instructions, *texts)
    )


def evaluate(request: Request, *, marks: bool) -> dict[str, RuleResult]:
    """By id, for the questions with a comparison that the state, an object, settles."""
    state: Any = request.state
    if isinstance(state, str):
        try:
            strict_json.parse_object(text := state.encode())
            state = _objects.decode(text)
        except (SystemOneError, msgspec.DecodeError):
            return {}
    questions = {id: it for id, it in request.questions.items() if may_compare(it)}
    fields = Fields(state)
    evaluated = {id: _evaluate(question, fields, marks) for id, question in questions.items()}
    return {id: it for id, it in evaluated.items() if it.comparisons}


def _evaluate(question: Question, fields: Fields, marks: bool) -> RuleResult:
    texts, instructions = _option_texts(question), _read(question.instructions, fields, ())
    wording = question.instructions if isinstance(question.instructions, str) else ""
    asked_for = ASKS_FOR_A_RANGE.fullmatch(wording.strip())
    options = [_read(it, fields, words_of(asked_for[1]) if asked_for else ()) for it in texts]
    found = [it for reading in (instructions, *options) for it in reading.comparisons]
    if (yes := _yes_index(question)) is not None:
        options[yes].truth, options[yes].hint = instructions.truth, instructions.hint
        if instructions.truth is not None:
            options[1 - yes].truth = not instructions.truth
    elif CONTRARY.search(wording) or not isinstance(question.instructions, str | None):
        for option in options:
            option.truth = option.hint = None
    any_true = any(option.truth for option in options)
    for text, option in zip(texts, options, strict=True):
        is_rest = OTHERWISE.fullmatch(text.strip()) if isinstance(text, str) else False
        if (
            any_true
            and option.truth is None
            and (is_rest or (isinstance(question, Noul) and not text))
        ):
            option.truth = False
    kept = [index for index, option in enumerate(options) if option.truth is not False]
    kept = kept or list(range(len(options)))
    if len(kept) == 1:
        return RuleResult(None, kept, [0.0], len(options), found)
    support = [0.0] * len(kept) if marks else _support([options[index] for index in kept])
    shown = {index: options[index].marked if marks else texts[index] for index in kept}
    asked = _rewritten(question, instructions.marked if marks else question.instructions, shown)
    return RuleResult(asked, kept, support, len(options), found)


def _yes_index(question: Question) -> int | None:
    """Of a question whose two options say no more than yes and no."""
    if len(texts := _option_texts(question)) != 2:
        return None
    words = [str(text or "").strip().rstrip(".").lower() for text in texts]
    if isinstance(question, Noul):
        words = [words[0] or "yes", words[1] or "no"]
    sides = [ANSWERS.get(word) for word in words]
    return sides.index(True) if set(sides) == {True, False} else None


def _support(options: Sequence[_Reading]) -> list[float]:
    """Of `at least 5` and `at least 20`, a value of 42 is meant to get the second."""
    distances = sorted({option.distance for option in options if option.truth})
    return [
        TRUE_LOGIT + RANK_LOGIT * min(distances.index(it.distance), 1)
        if it.truth
        else PART_LOGITS[it.hint]
        for it in options
    ]


def _read(text: Any, fields: Fields, implied: Words) -> _Reading:
    reading = _Reading(text)
    if not isinstance(text, str) or not (clauses := parse(text)):
        return reading
    truths = [
        fields.holds(it.subject or implied, it.bounds) if it.bounds else None for it in clauses
    ]
    for clause, truth in reversed(list(zip(clauses, truths, strict=True))):
        if truth is not None:
            mark, end = f" [{str(truth).lower()}]", clause.end
            reading.marked = reading.marked[:end] + mark + reading.marked[end:]
            reading.comparisons.insert(0, Comparison(text[clause.start : end], truth))
            reading.distance += fields.distance(clause.subject or implied, clause.bounds)
    name = text[: clauses[1].start] if len(clauses) > 1 else ""
    if re.fullmatch(r"[\w -]+[:(]\s*", name) and len(words := words_of(name)) <= 4:
        if any(map(HEDGES.fullmatch, words)):
            return reading
        if not clauses[0].bounds:  # as in `Major outage: error_rate > 0.2`
            clauses, truths = (clauses[1]._replace(joint=""), *clauses[2:]), truths[1:]
    reading.truth = _combine(clauses, truths)
    known = {it.holds for it in reading.comparisons}
    if (
        reading.truth is None
        and len(known) == 1
        and not CONTRARY.search(re.sub(r"(?i)\bif\b", "", text))
    ):
        reading.hint = known.pop()
    return reading


def _combine(clauses: Sequence[Clause], truths: Sequence[Truth]) -> Truth:
    joints = {clause.joint for clause in clauses[1:]}
    if None in truths or clauses[0].joint not in ("", "if", "when") or not joints <= {*"&|,"}:
        return None
    if len(set(truths)) == 1:
        return truths[0]
    if joints == {"&"} and not _lists_cases(clauses):
        return False
    return True if joints == {"|"} else None


def _lists_cases(clauses: Sequence[Clause]) -> bool:
    """In `amount under 10 and amount over 1000`, no value meets both, so `and` must mean `or`."""
    bounds = [
        (clause.subject, bound.operator, bound.value.readings[0])
        for clause in clauses
        for bound in clause.bounds
        if isinstance(bound.value, Value)
    ]
    return any(
        one == other and type(low) is type(high) and (low > high or above == below == "=")  # type: ignore[operator]
        for index, (one, above, low) in enumerate(bounds)
        for other, below, high in bounds[:index] + bounds[index + 1 :]
        if above[0] in ">=" and below[0] in "<="
    )


def _option_texts(question: Question) -> list[Any]:
    if isinstance(question, Noul):
        sides = question.criteria or {}
        return [sides.get("true"), sides.get("false")]
    if isinstance(question, Choice):
        return [text or name for name, text in question.criteria.items()]
    return question.criteria


def _rewritten(question: Question, instructions: Any, shown: Mapping[int, Any]) -> Question:
    criteria: Any = list(shown.values())
    if isinstance(question, Noul):
        criteria = NoulCriteria(true=shown[0], false=shown[1])
    elif isinstance(question, Choice):
        options = list(question.criteria.items())
        criteria = dict(
            (options[index][0], text) if options[index][1] else (text, None)
            for index, text in shown.items()
        )
    return structs.replace(question, instructions=instructions, criteria=criteria)
