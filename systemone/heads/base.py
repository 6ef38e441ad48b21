"""A head: what a calibration or a classifier holds for one question, and how it is applied."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Self, TypeAlias

from msgspec import Struct, structs

from systemone.heads.logits import softmax
from systemone.heads.scope import Scope
from systemone.prompts.builder import option_texts, render
from systemone.protocol.errors import SetupError
from systemone.protocol.schema import (
    Abstention,
    Choice,
    Guarantee,
    HeadCard,
    OptionGuarantee,
    Probability,
    Question,
)

# Also the name of the setting that lists such files.
Kind: TypeAlias = Literal["calibration", "classifier"]

# Below this, a head itself thinks that its answer is more likely wrong than right.
MIN_PROBABILITY = 0.5


class Content(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A question as the model reads it. The order of its options counts; its id does not."""

    type: str
    instructions: str
    options: tuple[str, ...]
    shortlist: int | None = None

    @classmethod
    def of(cls, question: Question) -> "Content":
        kind = str(question.__struct_config__.tag)
        shortlist = question.shortlist if isinstance(question, Choice) else None
        return cls(kind, render(question.instructions), tuple(option_texts(question)), shortlist)

    @property
    def names(self) -> list[str]:
        """Of the options, as an answer's `probabilities` has them."""
        if self.type == "noul":
            return ["true", "false"]
        if self.type == "score":
            return [str(level) for level in range(len(self.options))]
        # An option is kept as `NAME: DESCRIPTION`, and a name may hold `: ` itself.
        names = [text.partition(": ")[0] for text in self.options]
        return names if len(set(names)) == len(names) else list(self.options)


class OptionBound(Struct, frozen=True, forbid_unknown_fields=True):
    """For recall, a row is missed when it is accepted as another option, and not otherwise."""

    figure: Literal["recall", "precision"]
    option: int
    minimum: Probability
    # The evidence: the option's rows and the missed ones, or its accepted answers and the wrong.
    rows: int
    wrong: int


class Threshold(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The rule that accepts an answer, and what is certified of it. Options are given by index."""

    # The least that the likeliest option needs.
    probability: Probability
    # 1 where only `bounds` were asked for.
    max_error: Probability
    confidence: Probability
    # The evidence: rows that the fit did not see, those accepted, and the wrong among those.
    rows: int
    accepted: int
    wrong: int
    # What answers of these options need in place of `probability`.
    raised: list[tuple[int, float]] = []
    # From this probability of an option, no other answer is accepted.
    ceilings: list[tuple[int, Probability]] = []
    bounds: list[OptionBound] = []
    # The options most of whose rows would be accepted as another, but for `raised`.
    protected: list[int] = []

    def __post_init__(self) -> None:
        if not 0 <= self.wrong <= self.accepted * self.max_error <= self.rows:
            raise ValueError("its evidence does not support its error rate")

    @property
    def coverage(self) -> float:
        return self.accepted / max(self.rows, 1)

    @property
    def lowest(self) -> float:
        """Release 0.1.0 stored lower ones."""
        return max(self.probability, MIN_PROBABILITY)

    def accepts(self, probabilities: list[float]) -> bool:
        answer = probabilities.index(top := max(probabilities))
        return top >= dict(self.raised).get(answer, self.lowest) and all(
            option == answer or probabilities[option] < ceiling for option, ceiling in self.ceilings
        )


class Baseline(Struct, frozen=True, forbid_unknown_fields=True):
    """Shares of the held-out training rows, to compare later traffic with."""

    answers: list[Probability]
    accepted: Probability | None
    # None in a calibration, which cannot tell.
    out_of_scope: Probability | None


class CutOff(Struct, frozen=True, forbid_unknown_fields=True):
    """A reranked document is accepted when its relevance is at least `score`."""

    score: Probability
    min_recall: Probability
    confidence: Probability
    # The evidence: relevant documents, and those of them that reach the score.
    relevant: int
    kept: int


class Prediction(Struct):
    probabilities: list[float]
    calibrated: bool | None = None
    accept: bool | None = None
    reason: Abstention | None = None


class Head(Struct, frozen=True, kw_only=True, eq=False):
    # The id that its question had when it was fitted. Requests may use any id.
    id: str
    kind: Kind
    path: str
    # The calibrated model, or the classifier's encoders.
    model: str
    content: Content
    rows: int
    # Changes whenever its answers or its guarantee could.
    digest: str
    # Its part of a reply's fingerprint.
    fingerprint: str = ""
    # Of the model whose logits it maps. None for a classifier, which computes its own.
    base_fingerprint: str | None = None
    # The model to serve, if the calibrated one is its delegate.
    principal: str | None = None
    # From raw logits to calibrated ones.
    transform: Callable[[Sequence[float]], Sequence[float]] = list
    threshold: Threshold | None = None
    cut_off: CutOff | None = None
    # None in a calibration of version 1.
    baseline: Baseline | None = None
    # That of its file, and its own place among the file's questions.
    scope: Scope | None = None
    number: int = 0
    # The model that made the labels, which errors are then counted against.
    teacher: str | None = None
    # It was fitted on logits that an earlier release computed otherwise, so it accepts nothing.
    outdated: bool = False
    # It was fitted by release 0.1.0, which evaluated no comparison and respelled no option.
    predates_rewriting: bool = False

    @property
    def file(self) -> str:
        return Path(self.path).name.removesuffix(".safetensors")

    @property
    def is_certified(self) -> bool:
        return bool(self.threshold or self.cut_off) and not self.outdated

    @property
    def limitation(self) -> str | None:
        """What its file lacks because an earlier release wrote it, and how to renew it."""
        if self.threshold is None or self.scope:
            return None
        return (
            "it has no scope, so it also accepts states unlike its rows; give it one with "
            f"`systemone calibrate ROWS --max-error {self.threshold.max_error:g} "
            f"--out {self.path}` and the flags that made it"
        )

    @property
    def renewal(self) -> str:
        command = (
            f"systemone calibrate ROWS --model {self.principal or self.model} --out {self.path}"
        )
        return f"renew it with `{command}` and the flags that made it"

    def predict(self, logits: Sequence[float], temperature: float | None = None) -> Prediction:
        """`temperature` is the request's, which no guarantee covers."""
        probabilities = softmax(self.transform(logits), temperature or 1.0)
        if self.cut_off is not None:
            kept = probabilities[0] >= self.cut_off.score
            return Prediction(probabilities, accept=kept and not self.outdated)
        return Prediction(
            probabilities, True, *self.judge(probabilities, is_covered=not temperature)
        )

    def judge(
        self, probabilities: list[float], *, is_covered: bool = True
    ) -> tuple[bool | None, Abstention | None]:
        """`accept` and `reason`. A request may ask for something that no guarantee covers."""
        if self.threshold is None or not is_covered:
            return None, "not_certified"
        if self.outdated:
            return False, "not_certified"
        return (True, None) if self.threshold.accepts(probabilities) else (False, "unsure")

    def checked(self, model: str, base_fingerprint: str, *, has_changed: bool) -> Self:
        """The head for a model that has loaded. Refuses one that was made for another set-up.

        `has_changed` is whether the first release may have computed the model's logits otherwise.
        """
        if self.base_fingerprint in (None, base_fingerprint):
            return structs.replace(self, outdated=False) if self.outdated else self
        if self.outdated and has_changed and self.model == model:
            return self
        reason = "another model"
        if self.model == model:
            reason = (
                "this model with other weights, precision, engine arguments, prompt format, layout "
                "or orders"
            )
        raise SetupError(
            f"{self.path}: was made for {reason}: {self.model} with the base fingerprint "
            f"{self.base_fingerprint}, not {model} with {base_fingerprint}; "
            "use the model and the settings that it was made with, or calibrate again"
        )

    def card(self) -> HeadCard:
        guarantee = None
        if (it := self.threshold) and not self.outdated:
            options = [
                OptionGuarantee(self.content.names[bound.option], bound.figure, bound.minimum)
                for bound in it.bounds
            ]
            guarantee = Guarantee(
                it.max_error, it.confidence, it.lowest, it.coverage, self.teacher, options
            )
        return HeadCard(self.id, self.content.type, self.kind, self.file, self.rows, guarantee)

    def __str__(self) -> str:
        promise = "no certified threshold"
        if self.outdated:
            promise = (
                "it was fitted on answers that an earlier release computed otherwise, so none is "
                f"accepted; {self.renewal}"
            )
        elif it := self.card().guarantee:
            fault = f"disagree with {it.teacher}" if it.teacher else "are wrong"
            errors = f"at most {it.max_error * 100:g}% of accepted answers {fault}"
            claims = [errors] * (it.max_error < 1) + [
                f"a {own.figure} of {own.minimum * 100:g}% for `{own.option}`" for own in it.options
            ]
            promise = (
                f"{', '.join(claims)} "
                f"({it.confidence:.0%} confidence, {it.coverage:.0%} of rows accepted)"
            )
        elif cut_off := self.cut_off:
            promise = (
                f"scores from {cut_off.score:.6g} keep at least {cut_off.min_recall * 100:g}% of "
                f"relevant documents ({cut_off.confidence:.0%} confidence)"
            )
        if self.limitation and not self.outdated:
            promise += f"; {self.limitation}"
        return f"`{self.id}`: {self.kind} {self.file}, {self.rows:,} rows; {promise}"
