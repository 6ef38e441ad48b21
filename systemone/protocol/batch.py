"""The request that asks the same questions about many states, and its response."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from systemone.protocol.errors import SystemOneError
from systemone.protocol.schema import (
    MAX_QUESTIONS,
    Answer,
    Common,
    Diagnostics,
    Question,
    Response,
    Text,
    Usage,
    Windows,
)

# States times the options of all questions. It bounds the size of a response.
MAX_PROBABILITIES = 500_000


class BatchRequest(Common, kw_only=True):
    """The same questions about each of several states."""

    states: Annotated[list[Text], Meta(min_length=1)]
    questions: Annotated[dict[str, Question], Meta(min_length=1, max_length=MAX_QUESTIONS)] = {}
    temperature: Annotated[float, Meta(gt=0)] | None = None
    windows: Windows | None = None
    inspect: bool | None = None


class StateError(Struct):
    """The error that a request with this state alone would have got."""

    code: str
    message: str
    detail: dict[str, Any] | None


class BatchResult(Struct, omit_defaults=True):
    """One state's response, as `/v1/systemone` gives it, or else only `error`."""

    model: str | None = None
    answers: dict[str, Answer] | None = None
    usage: Usage | None = None
    diagnostics: Diagnostics | None = None
    decision_id: str | None = None
    error: StateError | None = None

    @classmethod
    def of(cls, outcome: Response | SystemOneError) -> "BatchResult":
        if isinstance(outcome, SystemOneError):
            return cls(error=StateError(outcome.code, outcome.message, outcome.detail))
        return cls(
            outcome.model, outcome.answers, outcome.usage, outcome.diagnostics, outcome.decision_id
        )

    def outcome(self) -> Response | SystemOneError:
        if self.error is not None:
            return SystemOneError(self.error.code, self.error.message, detail=self.error.detail)
        usage = self.usage or Usage(0, 0)
        return Response(
            self.model or "", self.answers or {}, usage, self.diagnostics, self.decision_id
        )


class BatchResponse(Struct):
    """A result for each state, in the request's order. `usage` sums the answered states'."""

    results: list[BatchResult]
    usage: Usage
