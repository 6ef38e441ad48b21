"""The requests and responses of the wire contract, which the Python API uses too."""

from typing import Annotated, Any, Literal, TypeAlias, TypedDict

from msgspec import Meta, Struct, field

MAX_QUESTIONS = 1_024
# The options that a model reads, and those that a shortlist is picked from.
MAX_OPTIONS = 255
MAX_TAXONOMY_OPTIONS = 10_000
MAX_WINDOWS = 256
MAX_LEVELS = 16
MAX_DEPTH = 32
# The option that stands for None in a typed choice.
NONE_OPTION = "none of these"

Text: TypeAlias = str | dict[str, Any] | list[Any]
Probability: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
ShortlistSize: TypeAlias = Annotated[int, Meta(ge=2, le=MAX_OPTIONS)]
Abstention: TypeAlias = Literal["unsure", "out_of_scope", "suspended", "not_certified"]
Rule: TypeAlias = Literal["any", "all", "mean"]


class NoulCriteria(TypedDict, total=False):
    """What counts as true and as false. A missing side reads Yes or No."""

    true: Text | None
    false: Text | None


class Noul(Struct, tag="noul", kw_only=True, omit_defaults=True):
    """A question with two answers, true and false."""

    instructions: Text | None = None
    criteria: NoulCriteria | None = None


class Choice(Struct, tag="choice", kw_only=True, omit_defaults=True):
    """A choice among named options, each with a description or null."""

    instructions: Text | None = None
    criteria: Annotated[dict[str, Text | None], Meta(min_length=1, max_length=MAX_TAXONOMY_OPTIONS)]
    # The model reads only this many options: those that an encoder finds closest to the state.
    # With 0 it reads them all, however many they are.
    shortlist: Annotated[int, Meta(ge=0, le=MAX_OPTIONS)] | None = None


class Score(Struct, tag="score", kw_only=True, omit_defaults=True):
    """A place on a scale of ordered levels, the lowest first."""

    instructions: Text | None = None
    criteria: Annotated[list[Text | None], Meta(min_length=2, max_length=MAX_LEVELS)]


Question: TypeAlias = Noul | Choice | Score


class InlineImage(Struct, omit_defaults=True):
    """An image file in base64. Its bytes decide its format, whatever type is declared."""

    base64: str
    media_type: str | None = field(default=None, name="mediaType")
    content_type: str | None = None


class Asset(Struct, omit_defaults=True):
    """An image as the SDKs send it: in the body's part named `part`, or else in `data_base64`."""

    type: Literal["image"] | None = None
    part: str | None = None
    format: str | None = None
    data_base64: str | None = None


class Common(Struct, kw_only=True, omit_defaults=True):
    """What a decision and an extraction both take."""

    model: Annotated[str, Meta(max_length=128)] | None = None
    images: list[str | InlineImage] | None = None
    # Only on the wire: decoding moves them to `images`.
    assets: dict[str, Asset] | None = None
    priority: Annotated[int, Meta(ge=-100, le=100)] | None = None
    keep_alive: Any = None
    # True: the model answers as if no calibration or classifier were loaded.
    raw: bool | None = None


class Windows(Struct, omit_defaults=True):
    """Reads a long state in overlapping windows. `combine` is one rule, or one for each id."""

    combine: Rule | dict[str, Rule]
    # By default as many as the model's context has room for.
    max_tokens: Annotated[int, Meta(ge=16)] | None = None


class Request(Common, kw_only=True):
    """A state and the questions to ask about it."""

    state: Text
    # Left out, they are those of the classifier that `model` names.
    questions: Annotated[dict[str, Question], Meta(min_length=1, max_length=MAX_QUESTIONS)] = {}
    temperature: Annotated[float, Meta(gt=0)] | None = None
    windows: Windows | None = None
    # True: each question's diagnostics have an `inspection`.
    inspect: bool | None = None


class NoulAnswer(Struct, tag="noul", omit_defaults=True):
    """`noul` is the probability of true."""

    noul: Probability
    # Present with `windows`: the characters [start, end) of the window that decided.
    span: tuple[int, int] | None = None


class ChoiceAnswer(Struct, tag="choice", omit_defaults=True):
    """`choice` is the likeliest option."""

    choice: str
    confidence: Probability
    probabilities: dict[str, Probability]
    span: tuple[int, int] | None = None
    # Present with a shortlist: the options that the model read, the closest first.
    shortlist: list[str] | None = None


class ScoreAnswer(Struct, tag="score", omit_defaults=True):
    """`score` is the mean index of the levels."""

    score: float
    confidence: Probability
    legend: dict[str, Text]
    probabilities: dict[str, Probability]
    span: tuple[int, int] | None = None


Answer: TypeAlias = NoulAnswer | ChoiceAnswer | ScoreAnswer


class Usage(Struct):
    """The tokens of a decision."""

    input_tokens: int
    output_tokens: int


class Comparison(Struct):
    """Words of a question that were evaluated on the state's fields."""

    text: str
    holds: bool


class Inspection(Struct, omit_defaults=True):
    """What a model read for one question, and its answers to two variations of the request."""

    # A prompt for each order of the options, or a pair of texts for each hypothesis.
    texts: list[str]
    reversed: Answer
    empty_state: Answer
    # From a language model: the probabilities of its likeliest next tokens.
    next_tokens: dict[str, Probability] | None = None
    # Present where the answer depends on the order, or does not depend on the state.
    warning: str | None = None


class QuestionDiagnostics(Struct, omit_defaults=True):
    """How one question was answered, and whether its answer is accepted."""

    latency_ms: float
    truncated: bool
    backend: str
    label_mass: Probability
    # Present where a calibration applied, and `accept` where that has a threshold.
    calibrated: bool | None = None
    accept: bool | None = None
    # Why an answer of a calibration or a classifier is not accepted.
    reason: Abstention | None = None
    # Present while classifiers are loaded: the name of the classifier or model that answered.
    answered_by: str | None = None
    # Whether the state resembles the rows of the question's classifier or certified calibration.
    in_scope: bool | None = None
    # Present where that classifier was trained on this very state.
    training_row: bool | None = None
    # Present while an alarm of the audit keeps `accept` false.
    suspended: bool | None = None
    # Present where the question all but matches a calibrated or trained one: how it differs.
    near_miss: str | None = None
    # Present with `raw`: the model's own temperature for this question.
    temperature: float | None = None
    # Present where the question compares a field of the state with a number or a date.
    comparisons: list[Comparison] | None = None
    inspection: Inspection | None = None


class UnscopedDiagnostics(QuestionDiagnostics, kw_only=True):
    """From a calibration that accepts answers and has no scope. The null is written out."""

    in_scope: None


class Diagnostics(Struct, omit_defaults=True):
    """How a decision was computed, and how long it took."""

    backend: str
    model: str
    total_latency_ms: float
    cached_tokens: int
    fingerprint: str
    base_fingerprint: str
    questions: dict[str, QuestionDiagnostics]
    # Present with `windows`: how many were read.
    windows: int | None = None


class Response(Struct, omit_defaults=True):
    """The answers, under the request's ids and in its order."""

    model: str
    answers: dict[str, Answer]
    usage: Usage
    # Always there from this server; the client also talks to servers that have none.
    diagnostics: Diagnostics | None = None
    # What feedback names this decision by. Present while decisions are recorded.
    decision_id: str | None = None


class Pricing(Struct, rename="camel"):
    """A question costs `creditsPerBlock` for each `bytesPerBlock` begun."""

    credits_per_block: int
    bytes_per_block: int


class Capabilities(Struct):
    """The inputs and the types of question that a model takes."""

    inputs: list[str]
    questions: list[str]
    tasks: list[str] = []


class ModelLimits(Struct, rename="camel"):
    """`contextTokens` is null until the model has loaded."""

    bytes: int
    questions: int
    choice_options: int
    score_levels: int
    images: int
    context_tokens: int | None


class OptionGuarantee(Struct):
    """For `precision`, at least `minimum` of the answers accepted as `option` are right.

    For `recall`, at least `minimum` of its states are accepted as no other option.
    """

    option: str
    figure: Literal["recall", "precision"]
    minimum: Probability


class Guarantee(Struct, rename="camel"):
    """With `confidence`, at most `maxError` of the accepted answers are wrong.

    An answer is accepted from the probability `threshold`, as `coverage` of the held-out rows were.
    With a `teacher`, wrong means that the answer differs from that model's.
    """

    max_error: Probability
    confidence: Probability
    threshold: Probability
    coverage: Probability
    teacher: str | None
    options: list[OptionGuarantee] = []


class HeadCard(Struct):
    """A question that a loaded file answers, under the id that it was fitted with."""

    question: str
    type: str
    kind: Literal["calibration", "classifier"]
    file: str
    rows: int
    guarantee: Guarantee | None


class ModelCard(Struct):
    """A loaded model, with its price and its limits, or a classifier, with its questions."""

    name: str
    display_name: str = field(name="displayName")
    description: str
    release_date: str
    # Always there from this server; the client also talks to servers that list only names.
    pricing: Pricing | None = None
    capabilities: Capabilities | None = None
    limits: ModelLimits | None = None
    heads: list[HeadCard] = []
    questions: dict[str, Question] | None = None


class OpenAIModel(Struct):
    """A loaded model, in OpenAI's shape."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelList(Struct):
    """The loaded models, in OpenAI's shape under `data` and in System One's under `models`."""

    object: Literal["list"]
    data: list[OpenAIModel]
    models: list[ModelCard]


class Health(Struct):
    """The process runs, though its models may still be loading."""

    status: Literal["ok"]
    version: str


class Readiness(Struct):
    """Whether the server can answer requests now."""

    status: Literal["ready", "not_ready"]


class ErrorBody(Struct):
    """What went wrong, for a program and for a person."""

    code: str
    message: str
    detail: dict[str, Any] | None
    request_id: str


class ErrorEnvelope(Struct):
    """The body of a response with a status of 400 or more."""

    error: ErrorBody
    request_id: str
