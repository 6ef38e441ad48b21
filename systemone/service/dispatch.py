"""Sends a request to what answers it: its parts, the loaded heads, or its model alone."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError
from systemone.protocol.schema import Request, Response
from systemone.service.fitted import Decision, FittedSet
from systemone.service.model import Model
from systemone.service.model_runtime import ModelRuntime
from systemone.tasks.base import Decoded
from systemone.tasks.decide.fitted import Matches, NearMisses, decide_with_fitted, match_questions
from systemone.tasks.decide.windows import mention_windows
from systemone.tasks.registry import TaskResponse


class Dispatcher:
    def __init__(self, model_for: Callable[[Decoded[Any]], Model], near_misses: NearMisses) -> None:
        # Each is called with every answered decision, which may be one state of many.
        self.observers: list[Callable[[Decision], None]] = []
        self._near_misses = near_misses
        self._model_for = model_for

    async def answer(
        self, fitted: FittedSet, decoded: Decoded[Any], context: RequestContext
    ) -> TaskResponse:
        request, model = decoded.request, self._model_for(decoded)
        if not isinstance(request, Request):
            if decoded.answer_parts is None:
                return await _ask_model(fitted, model, decoded, context)
            answer_part = partial(self.answer, fitted)
            return cast(TaskResponse, await decoded.answer_parts(decoded, answer_part, context))

        matches, misses = {}, {}
        if not (fitted.is_empty or request.raw):
            matches = match_questions(request, fitted, model.entry.name)
            misses = self._near_misses.check(request, matches, fitted, model.entry.name)
        decide = partial(_decide, fitted, model, matches)
        response: Response = await (
            decoded.answer_parts(decoded, decide, context)
            if decoded.answer_parts
            else decide(decoded, context)
        )
        assert response.diagnostics is not None
        details = response.diagnostics.questions
        for id, miss in misses.items():
            details[id].near_miss = str(miss)
        if self.observers:
            # A state that was read in several windows is outside any calibration.
            applied = {id: it for id, it in matches.items() if details[id].calibrated}
            decision = Decision(request, response, context, applied)
            for observe in self.observers:
                observe(decision)
        return response


async def _decide(
    fitted: FittedSet,
    model: Model,
    matches: Matches,
    decoded: Decoded[Request],
    context: RequestContext,
) -> Response:
    try:
        if fitted.is_empty or decoded.request.raw:
            return cast(Response, await _ask_model(fitted, model, decoded, context))
        return await decide_with_fitted(decoded, matches, fitted, model, context)
    except SystemOneError as error:
        if isinstance(model.runtime, ModelRuntime):
            mention_windows(error)
        raise


async def _ask_model(
    fitted: FittedSet, model: Model, decoded: Decoded[Any], context: RequestContext
) -> TaskResponse:
    heads = fitted.heads(model)
    if heads is not None and decoded.request.raw:
        heads = heads.without_fitted()
    return await model.answer(decoded, context, heads)
