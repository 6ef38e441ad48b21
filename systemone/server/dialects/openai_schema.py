"""The bodies of `POST /v1/decisions`, as the `openai` package's `decisions` resource has them."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from systemone.protocol.schema import MAX_LEVELS, MAX_OPTIONS, MAX_QUESTIONS, ErrorBody, Probability


class InputText(Struct, tag="input_text"):
    """A part that is text."""

    text: str


class InputImage(Struct, tag="input_image"):
    """A data URL, or an http(s) URL where the server allows those."""

    image_url: str


class InputJson(Struct, tag="input_json"):
    """A part that is a JSON object or array."""

    data: dict[str, Any] | list[Any]


class OutputText(Struct, tag="output_text"):
    """Text that an assistant wrote."""

    text: str


class OutputRefusal(Struct, tag="refusal"):
    """An assistant's refusal."""

    refusal: str


Part: TypeAlias = InputText | InputImage | InputJson | OutputText | OutputRefusal
Content: TypeAlias = str | list[Part]


class Message(Struct, tag="message"):
    """One turn of a conversation."""

    role: Literal["user", "assistant", "system", "developer"]
    content: Content


class FunctionCall(Struct, tag="function_call"):
    """An assistant's call of a function."""

    call_id: str
    name: str
    arguments: str


class CustomToolCall(Struct, tag="custom_tool_call"):
    """An assistant's call of a tool that takes free text."""

    call_id: str
    name: str
    input: str


class FunctionCallOutput(Struct, tag="function_call_output"):
    """The result of a function call."""

    call_id: str
    output: Content


class CustomToolCallOutput(FunctionCallOutput, tag="custom_tool_call_output"):
    """The result of a custom tool call."""


Item: TypeAlias = (
    Message | FunctionCall | CustomToolCall | FunctionCallOutput | CustomToolCallOutput
)


class Option(Struct):
    """A string and a boolean with the same text are different values."""

    value: str | bool
    description: str | None = None


class Level(Struct):
    """One level of a scale."""

    label: str
    description: str | None = None


class _Question(Struct, kw_only=True):
    instructions: Content
    name: str | None = None


class PredicateQuestion(_Question, tag="predicate"):
    """How likely it is that a statement about the input is true."""


class ChoiceQuestion(_Question, tag="choice", kw_only=True):
    """Which of the options fits the input."""

    choices: Annotated[list[Option], Meta(min_length=2, max_length=MAX_OPTIONS)]


class ScoreQuestion(_Question, tag="score", kw_only=True):
    """Where the input stands on a scale of ordered levels."""

    levels: Annotated[list[Level], Meta(min_length=2, max_length=MAX_LEVELS)]


DecisionQuestion: TypeAlias = PredicateQuestion | ChoiceQuestion | ScoreQuestion


class DecisionRequest(Struct):
    """An input and the questions to ask about it. The last three keys have no effect."""

    input: str | list[Item]
    questions: Annotated[list[DecisionQuestion], Meta(min_length=1, max_length=MAX_QUESTIONS)]
    model: Annotated[str, Meta(max_length=128)] | None = None
    prompt_cache_key: str | None = None
    prompt_cache_options: dict[str, Any] | None = None
    safety_identifier: str | None = None


class OptionProbability(Struct):
    """One option of a choice, with its probability."""

    value: str | bool
    probability: Probability


class LevelProbability(Struct):
    """One level of a score, with its probability."""

    value: int
    label: str
    probability: Probability


class PredicateDecision(Struct, tag="predicate"):
    """The answer to a `predicate` question."""

    name: str | None
    probability: Probability


class ChoiceDecision(Struct, tag="choice"):
    """The answer to a `choice` question."""

    name: str | None
    choice: str | bool
    confidence: Probability
    probabilities: list[OptionProbability]


class ScoreDecision(Struct, tag="score"):
    """`score` is the mean index of the levels."""

    name: str | None
    score: float
    confidence: Probability
    probabilities: list[LevelProbability]


DecisionAnswer: TypeAlias = PredicateDecision | ChoiceDecision | ScoreDecision


class InputTokensDetails(Struct):
    """The input tokens that the cache held."""

    cached_tokens: int
    cache_write_tokens: int


class OutputTokensDetails(Struct):
    """The output tokens that went into reasoning."""

    reasoning_tokens: int


class DecisionUsage(Struct):
    """The tokens of a decision, in OpenAI's shape."""

    input_tokens: int
    input_tokens_details: InputTokensDetails
    output_tokens: int
    output_tokens_details: OutputTokensDetails
    total_tokens: int


class Decision(Struct, omit_defaults=True):
    """The answers, in the order of the questions."""

    model: str
    answers: list[DecisionAnswer]
    usage: DecisionUsage
    # Not OpenAI's: what /v1/feedback names this decision by.
    decision_id: str | None = None


class DecisionErrorBody(ErrorBody):
    """An error with the two further keys that OpenAI's clients read."""

    type: str
    param: str | None


class DecisionErrorEnvelope(Struct):
    """The body of an error on OpenAI's route."""

    error: DecisionErrorBody
    request_id: str
