"""A decision while classifiers are loaded: they answer their questions, and models the rest."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from msgspec import Struct, structs

from systemone.config.versioned import fingerprint
from systemone.engines.scheduling.concurrency import together
from systemone.heads.base import Content, Head
from systemone.heads.classifier.head import Classifier, Scores
from systemone.heads.fitted import FittedQuestion
from systemone.prompts.builder import render
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError
from systemone.protocol.schema import (
    Answer,
    Diagnostics,
    Question,
    QuestionDiagnostics,
    Request,
    Response,
    Usage,
)
from systemone.tasks.base import Decoded
from systemone.tasks.decide import answers

if TYPE_CHECKING:
    from systemone.service.classifiers import Route
    from systemone.service.fitted import FittedSet
    from systemone.service.model import Model


class _ModelWork(Struct):
    """The questions left for one model, and the heads that a cascade has for some of them."""

    questions: dict[str, Question] = {}
    heads: dict[Content, Head] = {}


class _ModelAnswers(Struct):
    answers: dict[str, Answer] = {}
    details: dict[str, QuestionDiagnostics] = {}
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0


async def decide_with_classifiers(
    decoded: Decoded[Request],
    matches: Mapping[str, FittedQuestion],
    fitted: "FittedSet",
    model: "Model",
    context: RequestContext,
) -> Response:
    """The request's choices are in their fitted order."""
    started, request, classifiers = time.perf_counter(), decoded.request, fitted.classifiers
    if model.info is None or (heads := fitted.heads(model)) is None:
        message = f"{model.entry.name} is loading; retry when /readyz answers 200"
        raise SystemOneError("BACKEND_NOT_READY", message, retry_after=2)
    routes = {id: route for id, it in matches.items() if (route := classifiers.route(it))}
    scores = await _score_state(request, routes, context)

    left: dict[Model, _ModelWork] = {}
    for id, question in request.questions.items():
        if (route := routes.get(id)) is None:
            left.setdefault(model, _ModelWork()).questions[id] = question
            continue
        head = route.head
        if route.fallback and head.fallback_head and head.needs_fallback(scores[head.classifier]):
            work = left.setdefault(route.fallback, _ModelWork())
            work.questions[id], work.heads[head.content] = question, head.fallback_head
    milliseconds = _milliseconds_since(started)
    models = await _ask_models(
        decoded, left, fitted, context, context.timeout_seconds - milliseconds / 1000
    )

    answered, details = models.answers, models.details
    for id, route in routes.items():
        head, own, question = route.head, scores[route.head.classifier], request.questions[id]
        by_model = id in answered and max(answers.probabilities_of(question, answered[id]))
        if not by_model or head.is_surer(own, by_model):
            prediction = head.predict(own.logits, request.temperature)
            answered[id] = answers.answer(question, prediction.probabilities)
            details[id] = QuestionDiagnostics(
                latency_ms=details[id].latency_ms if by_model else milliseconds,
                truncated=False,
                backend="classifier",
                label_mass=1.0,
                calibrated=True,
                accept=prediction.accept,
                answered_by=head.classifier.name,
            )
        details[id].in_scope = own.in_scope
        if details[id].accept and not own.in_scope:
            details[id].accept = False
    return Response(
        model=model.entry.name,
        answers={id: answered[id] for id in request.questions},
        usage=Usage(models.input_tokens, models.output_tokens),
        diagnostics=Diagnostics(
            backend=model.info.backend,
            model=model.entry.name,
            total_latency_ms=_milliseconds_since(started),
            cached_tokens=models.cached_tokens,
            fingerprint=fingerprint(heads.fingerprint(model.base_fingerprint), classifiers.digests),
            base_fingerprint=model.base_fingerprint,
            compatibility_level=model.compatibility_level,
            questions={id: details[id] for id in request.questions},
        ),
    )


async def _score_state(
    request: Request, routes: dict[str, "Route"], context: RequestContext
) -> dict[Classifier, Scores]:
    """Each encoder embeds the state once, whatever the number of questions and classifiers."""
    encoders = {route.head.classifier: route.encoder for route in routes.values()}
    state = render(request.state) if encoders else ""
    embeddings = {it: await it.embed(state, context) for it in dict.fromkeys(encoders.values())}
    return {it: it.score(embeddings[encoder]) for it, encoder in encoders.items()}


async def _ask_models(
    decoded: Decoded[Request],
    left: dict["Model", _ModelWork],
    fitted: "FittedSet",
    context: RequestContext,
    seconds: float,
) -> _ModelAnswers:
    joined = _ModelAnswers()
    if not left:
        return joined
    context = structs.replace(context, timeout_seconds=max(0.001, round(seconds, 3)))
    calls = []
    for model, work in left.items():
        request = structs.replace(decoded.request, questions=work.questions)
        heads = fitted.heads(model)
        if heads is not None and work.heads:
            heads = heads.overridden(work.heads)
        calls.append(model.answer(structs.replace(decoded, request=request), context, heads))
    for reply in cast(list[Response], await together(calls)):
        assert reply.diagnostics is not None
        joined.answers |= reply.answers
        for id, detail in reply.diagnostics.questions.items():
            joined.details[id] = structs.replace(detail, answered_by=reply.model)
        joined.input_tokens += reply.usage.input_tokens
        joined.output_tokens += reply.usage.output_tokens
        joined.cached_tokens += reply.diagnostics.cached_tokens
    return joined


def _milliseconds_since(started: float) -> float:
    return round((time.perf_counter() - started) * 1000, 3)
