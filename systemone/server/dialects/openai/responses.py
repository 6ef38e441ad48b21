"""Converts responses and errors to OpenAI's format."""

import re

from systemone.protocol.errors import SystemOneError
from systemone.protocol.schema import Answer, ChoiceAnswer, NoulAnswer, Response
from systemone.server.dialects.openai import schema as wire

ERROR_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}


def render(questions: list[wire.DecisionQuestion], response: Response) -> wire.Decision:
    usage, diagnostics = response.usage, response.diagnostics
    return wire.Decision(
        model=response.model,
        answers=list(map(_answer, questions, response.answers.values())),
        usage=wire.DecisionUsage(
            input_tokens=usage.input_tokens,
            input_tokens_details=wire.InputTokensDetails(
                cached_tokens=diagnostics.cached_tokens if diagnostics else 0, cache_write_tokens=0
            ),
            output_tokens=usage.output_tokens,
            output_tokens_details=wire.OutputTokensDetails(reasoning_tokens=0),
            total_tokens=usage.input_tokens + usage.output_tokens,
        ),
        decision_id=response.decision_id,
    )


def render_error(error: SystemOneError, request_id: str) -> wire.DecisionErrorEnvelope:
    message, detail, param = error.message, error.detail, None
    if detail and isinstance(place := detail.get("place"), str):
        param = _openai_place(place)
        if not place.startswith("images"):  # the request has no name for one image
            message = message.replace(place, param, 1)
        detail = {**detail, "place": param}
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = ERROR_TYPES.get(error.status, usual)
    body = wire.DecisionErrorBody(error.code, message, detail, request_id, kind, param)
    return wire.DecisionErrorEnvelope(body, request_id)


def _answer(question: wire.DecisionQuestion, answer: Answer) -> wire.DecisionAnswer:
    if isinstance(answer, NoulAnswer):
        return wire.PredicateDecision(question.name, answer.noul)
    probabilities = answer.probabilities.values()
    if isinstance(answer, ChoiceAnswer):
        assert isinstance(question, wire.ChoiceQuestion)
        values = [option.value for option in question.choices]
        chosen = values[list(answer.probabilities).index(answer.choice)]
        options = list(map(wire.OptionProbability, values, probabilities))
        return wire.ChoiceDecision(question.name, chosen, answer.confidence, options)
    assert isinstance(question, wire.ScoreQuestion)
    levels = [
        wire.LevelProbability(index, level.label, probability)
        for index, (level, probability) in enumerate(
            zip(question.levels, probabilities, strict=True)
        )
    ]
    return wire.ScoreDecision(question.name, answer.score, answer.confidence, levels)


def _openai_place(place: str) -> str:
    """Converts a place in the translated request to the place in the request that was sent."""
    if question := re.match(r"questions\.(\d+):", place):
        return f"questions[{question[1]}]"
    return "input" if re.fullmatch(r"state|images(\[\d+\])?", place) else place
