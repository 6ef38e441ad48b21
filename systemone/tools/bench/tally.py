"""The outcomes of one round's requests. It keeps a number per request, never a body."""

from array import array
from collections import Counter

import msgspec

from systemone.protocol.errors import shorten
from systemone.tools.bench.connection import HttpReply

_MESSAGE_CHARACTERS = 200
_CODE_CHARACTERS = 40
# Statuses that a retry would get again.
_REFUSALS = ("400", "401", "402", "403", "404", "405", "413", "422")


class _Usage(msgspec.Struct, frozen=True):
    input_tokens: int = 0


class _Decision(msgspec.Struct):
    answers: dict[str, msgspec.Raw]
    usage: _Usage | None = None


class _Error(msgspec.Struct):
    message: str
    code: str | int | None = None


class _Refusal(msgspec.Struct):
    error: _Error


_decode_decision = msgspec.json.Decoder(_Decision).decode
_decode_refusal = msgspec.json.Decoder(_Refusal).decode


class Tally(msgspec.Struct):
    """Times are in seconds. Only answered requests have a latency."""

    latencies: "array[float]" = msgspec.field(default_factory=lambda: array("d"))
    questions: int = 0
    input_tokens: int = 0
    errors: Counter[str] = msgspec.field(default_factory=Counter)
    error_messages: dict[str, str] = {}
    seconds: float = 0.0
    # The load generator's own health: the CPU time that it used, and how late it woke up.
    cpu_seconds: float = 0.0
    lags: "array[float]" = msgspec.field(default_factory=lambda: array("d"))

    @property
    def all_refused(self) -> bool:
        return not self.latencies and all(code.startswith(_REFUSALS) for code in self.errors)

    def add_response(self, response: HttpReply, questions: int, latency: float) -> None:
        if response.status != 200:
            return self.add_error(*_explain(response))
        try:
            decision = _decode_decision(response.body)
        except ValueError as error:
            return self.add_error("bad response", str(error))
        # A server must not look fast by answering less than it was asked.
        if len(decision.answers) != questions:
            message = f"{len(decision.answers)} answers to {questions} questions"
            return self.add_error("bad response", message)
        self.latencies.append(latency)
        self.questions += questions
        self.input_tokens += decision.usage.input_tokens if decision.usage else 0

    def add_error(self, code: str, message: str) -> None:
        self.errors[code] += 1
        if code not in self.error_messages:
            self.error_messages[code] = _one_line(message, _MESSAGE_CHARACTERS)


def _explain(response: HttpReply) -> tuple[str, str]:
    """The code and message of a refusal. vLLM's code only repeats the status."""
    try:
        error = _decode_refusal(response.body).error
    except ValueError:
        return str(response.status), response.body.decode(errors="replace")
    code = f"{response.status} {error.code}" if isinstance(error.code, str) else response.status
    return _one_line(str(code), _CODE_CHARACTERS), error.message


def _one_line(text: str, length: int) -> str:
    """A server's message, without the control characters that a terminal would obey."""
    return "".join(filter(str.isprintable, shorten(" ".join(text.split()), length)))
