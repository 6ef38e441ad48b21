"""A class as the questions of a decision."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

import msgspec
from msgspec import structs

from systemone.prompts.builder import render
from systemone.protocol.errors import invalid
from systemone.protocol.fields import Field
from systemone.protocol.schema import NONE_OPTION, Choice, Noul, Question, Response, Score, Text
from systemone.sdk.pdf import Pages, pages_of
from systemone.sdk.replies import check_answers
from systemone.sdk.typed.classes import Attribute, ClassSchema

T = TypeVar("T")
S = TypeVar("S", bound=Question | Field)

SUPPORTED = (
    "a decision takes bool, an Enum, a Literal, a list of an Enum or a Literal, or a number "
    "annotated with Score; use `extract` for text, numbers and dates"
)

# Takes a response's answers, and gives an attribute's value and probabilities.
Reader: TypeAlias = Callable[[Mapping[str, Any]], tuple[Any, dict[Any, float]]]


@dataclass(frozen=True)
class TypedResponse(Generic[T]):
    """`probabilities["team"][Team.BILLING]` is the probability of that value of that attribute."""

    value: T
    probabilities: dict[str, dict[Any, float]]
    response: Response = field(repr=False)

    @property
    def decision_id(self) -> str | None:
        return self.response.decision_id

    @property
    def pages(self) -> Pages:
        """For a PDF, the page that decided each question."""
        return pages_of(self.response)

    @property
    def spans(self) -> dict[str, tuple[int, int]]:
        """With `windows`, the characters of the window that decided each question."""
        return {name: it.span for name, it in self.response.answers.items() if it.span}


class TypedQuestions(Generic[T]):
    def __init__(self, cls: type[T]) -> None:
        self.schema = ClassSchema(cls)
        self._questions = [AttributeQuestions(it) for it in self.schema.attributes]
        pairs = zip(self.schema.attributes, self._questions, strict=True)
        self.specs = tell_apart([(attribute, it.specs) for attribute, it in pairs])

    def read(self, response: Response) -> TypedResponse[T]:
        check_answers(self.specs, response)
        read = {it.path: it.read(response.answers) for it in self._questions}
        value = self.schema.build({path: value for path, (value, _) in read.items()})
        return TypedResponse(value, {path: shares for path, (_, shares) in read.items()}, response)


class AttributeQuestions:
    """One attribute's question, or for a list of labels one question for each label."""

    def __init__(self, attribute: Attribute) -> None:
        self.path = attribute.path
        self.specs: dict[str, Question] = {}
        self.read = self._add(attribute)

    def _add(self, attribute: Attribute) -> Reader:
        given, options = attribute.marker(Question), attribute.options()
        if attribute.collection:
            if options and isinstance(given, Choice | None):
                return self._add_labels(attribute, attribute.collection, given, options)
        elif isinstance(given, Score):
            if options or attribute.kind in (int, float):
                return self._add_score(attribute, given, options)
        elif isinstance(given, Choice) or (options and given is None):
            if options or attribute.kind is str:
                return self._add_choice(attribute, given, options)
        elif attribute.kind is bool or (given and attribute.kind is float):
            return self._add_noul(attribute, given or Noul())
        if given:
            raise attribute.unsupported(f"a {type(given).__name__} cannot fill that")
        raise attribute.unsupported(SUPPORTED)

    def _add_noul(self, attribute: Attribute, question: Noul) -> Reader:
        instructions = question.instructions or noul_instructions(attribute)
        self.specs[attribute.path] = structs.replace(question, instructions=instructions)

        def read(answers: Mapping[str, Any]) -> tuple[Any, dict[Any, float]]:
            p = answers[attribute.path].noul
            return p >= 0.5 if attribute.kind is bool else p, {True: p, False: 1 - p}

        return read

    def _add_choice(
        self, attribute: Attribute, given: Choice | None, options: dict[str, Any]
    ) -> Reader:
        options = options or {name: name for name in (given.criteria if given else ())}
        criteria = described_options(attribute, options, given.criteria if given else {})
        if attribute.optional:
            if NONE_OPTION in options:
                raise invalid(attribute.place, f"has both None and `{NONE_OPTION}`; keep one")
            options, criteria = options | {NONE_OPTION: None}, criteria | {NONE_OPTION: None}
        instructions = (given and given.instructions) or choice_instructions(attribute)
        self.specs[attribute.path] = Choice(
            instructions=instructions,
            criteria=criteria,
            shortlist=given.shortlist if given else None,
        )

        def read(answers: Mapping[str, Any]) -> tuple[Any, dict[Any, float]]:
            answer = answers[attribute.path]
            shares = {value: answer.probabilities.get(name, 0.0) for name, value in options.items()}
            return options[answer.choice], shares

        return read

    def _add_score(self, attribute: Attribute, given: Score, options: dict[str, Any]) -> Reader:
        levels = [*options.values()] or [*range(len(given.criteria))]
        if len(levels) != len(given.criteria):
            counts = f"has {len(levels)} values and its Score has {len(given.criteria)} levels"
            raise invalid(attribute.place, f"{counts}; give one level for each value")
        instructions = given.instructions or choice_instructions(attribute)
        self.specs[attribute.path] = structs.replace(given, instructions=instructions)

        def read(answers: Mapping[str, Any]) -> tuple[Any, dict[Any, float]]:
            answer = answers[attribute.path]
            shares = {it: answer.probabilities.get(str(i), 0.0) for i, it in enumerate(levels)}
            likeliest = max(shares, key=shares.__getitem__)
            return answer.score if attribute.kind is float else likeliest, shares

        return read

    def _add_labels(
        self, attribute: Attribute, collection: type, given: Choice | None, options: dict[str, Any]
    ) -> Reader:
        nouls = label_nouls(attribute, given, options)
        self.specs.update(nouls)

        def read(answers: Mapping[str, Any]) -> tuple[Any, dict[Any, float]]:
            pairs = zip(nouls, options.values(), strict=True)
            shares = {value: answers[name].noul for name, value in pairs}
            return collection(value for value, p in shares.items() if p >= 0.5), shares

        return read


def questions_for(cls: type) -> dict[str, Question]:
    """The questions that `decide` asks for this class, to calibrate them or to train on them."""
    return TypedQuestions(cls).specs


def tell_apart(
    specs: list[tuple[Attribute, dict[str, S]]],
    question_of: Callable[[str, S], Text | None] = lambda name, spec: spec.instructions,
) -> dict[str, S]:
    """Joins the attributes' specs. Those that would ask the same question say which one they are.

    No other changes its wording, by which a calibration or a classifier knows it.
    """

    def asked(name: str, spec: S) -> bytes:
        return msgspec.json.encode(structs.replace(spec, instructions=question_of(name, spec)))

    counts = Counter(asked(*it) for _, own in specs for it in own.items())
    joined = {}
    for attribute, own in specs:
        context = "; ".join(it.rstrip(".") for it in attribute.outer_descriptions)
        subject = f"{attribute.words} ({context})" if context else attribute.words
        for name, spec in own.items():
            if counts[asked(name, spec)] > 1:
                instructions = f"About the {subject}: {render(spec.instructions)}"
                spec = structs.replace(spec, instructions=instructions)
            joined[name] = spec
    return joined


def probability_of_value(attribute: Attribute, probabilities: dict[Any, float]) -> float:
    """Of the value that was chosen. A list of labels has that of its least certain label."""
    if attribute.collection:
        return min(max(p, 1 - p) for p in probabilities.values())
    return max(probabilities.values())


def noul_instructions(attribute: Attribute) -> str:
    """The model never sees a question's id, so the attribute's name has to be in the text."""
    return attribute.description or f"{attribute.words.capitalize()}?"


def choice_instructions(attribute: Attribute) -> str:
    return attribute.description or f"Which {attribute.words} fits best?"


def described_options(
    attribute: Attribute, options: dict[str, Any], descriptions: Mapping[str, Text | None]
) -> dict[str, Text | None]:
    if unknown := [name for name in descriptions if name not in options]:
        problem = f"its criteria describe `{unknown[0]}`, which is not one of its values"
        raise invalid(attribute.place, f"{problem} ({', '.join(options)})")
    return {name: descriptions.get(name) for name in options}


def label_nouls(
    attribute: Attribute, given: Choice | None, options: dict[str, Any]
) -> dict[str, Noul]:
    """Multi-label: a noul for each option, under the id `attribute.option`."""
    context = (given and given.instructions) or attribute.description
    described = described_options(attribute, options, given.criteria if given else {})
    nouls = {}
    for name, description in described.items():
        question = f'Does "{name}" apply?'
        if description:
            question = f'Does "{name}" ({render(description)}) apply?'
        instructions = f"{render(context)}\n{question}" if context else question
        nouls[f"{attribute.path}.{name}"] = Noul(instructions=instructions)
    return nouls
