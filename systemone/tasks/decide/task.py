"""The decide task: one probability distribution for each question about a state."""

import time
from collections.abc import Mapping
from functools import partial

from msgspec import structs

from systemone.engines.scheduling.concurrency import together
from systemone.heads.base import Head
from systemone.heads.classifier import ClassifierHead
from systemone.protocol import assets
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import Body, check_count
from systemone.protocol.decode_questions import SHORTLIST, decode_questions
from systemone.protocol.errors import invalid
from systemone.protocol.limits import Limits
from systemone.protocol.schema import Choice, Diagnostics, Request, Response, Score, Usage
from systemone.tasks.base import BodyTask, Decision, Decoded, ModelHandle, Snapshot
from systemone.tasks.decide import inspection, shortlist, windows
from systemone.tasks.decide.answers import Outcome, Outcomes, apply_head
from systemone.tasks.decide.scoring import score
from systemone.tasks.scopes import StateReader
from systemone.tasks.scorers.base import QuestionScores, Tokens


async def decide(
    decoded: Decoded[Request], snapshot: Snapshot, context: RequestContext
) -> Response:
    started, request = time.perf_counter(), decoded.request
    heads, near_misses = _match(request, snapshot)
    answer = partial(_answer, heads, snapshot)
    outcomes = await (
        windows.answer_each(answer, decoded, context) if decoded.parts else answer(decoded, context)
    )
    if request.inspect:
        await inspection.inspect(answer, outcomes, heads, decoded, context)
    for id, difference in near_misses.items():
        outcomes.questions[id].detail.near_miss = difference
    response = _reply(decoded, outcomes, heads, snapshot, started)
    if snapshot.observers:
        # A state that was read in several windows is outside any calibration.
        applied = {id: it for id, it in heads.items() if outcomes.questions[id].detail.calibrated}
        decision = Decision(request, response, context, applied)
        for observe in snapshot.observers:
            observe(decision)
    return response


async def _answer(
    heads: Mapping[str, Head],
    snapshot: Snapshot,
    decoded: Decoded[Request],
    context: RequestContext,
) -> Outcomes:
    """Classifiers answer their questions first, and models answer those that are left."""
    started, request = time.perf_counter(), decoded.request
    trained = {id: it for id, it in heads.items() if isinstance(it, ClassifierHead)}
    reader = StateReader(decoded, snapshot.head_models, context)
    outcomes = Outcomes(await _classify(request, trained, reader), Tokens())

    left: dict[ModelHandle, dict[str, Head | None]] = {}
    for id in request.questions:
        if (head := trained.get(id)) is None:
            left.setdefault(snapshot.model, {})[id] = heads.get(id)
        elif outcomes.questions[id].needs_fallback(head):
            left.setdefault(snapshot.head_models.fallbacks[head.classifier], {})[id] = (
                head.fallback_head
            )
    if not left:
        return outcomes
    in_scope = await reader.in_scope({id: it for id, it in heads.items() if id not in trained})
    if trained or in_scope:
        seconds = context.timeout_seconds - (time.perf_counter() - started)
        context = structs.replace(context, timeout_seconds=max(0.001, round(seconds, 3)))
    scored = await together(score(it, own, decoded, snapshot, context) for it, own in left.items())

    names_model = bool(snapshot.heads(request).trained)
    for (model, own), (scores, fingerprint_parts) in zip(left.items(), scored, strict=True):
        outcomes.tokens += scores.tokens
        outcomes.fingerprint_parts += fingerprint_parts
        outcomes.transcripts |= scores.transcripts
        for id, applied in own.items():
            outcome = apply_head(request.questions[id], scores.questions[id], applied, request)
            outcome.detail.answered_by = model.entry.name if names_model else None
            if id in trained:
                outcome = outcomes.questions[id].or_fallback(outcome, trained[id])
            elif id in in_scope:
                outcome.set_scope(in_scope=in_scope[id])
            outcomes.questions[id] = outcome
    return outcomes


def _match(request: Request, snapshot: Snapshot) -> tuple[dict[str, Head], dict[str, str]]:
    """By id: the head of each question that has one, and how each near miss differs."""
    heads, near_misses = {}, {}
    if loaded := snapshot.heads(request):
        for id, question in request.questions.items():
            if head := loaded.find(question, has_images=bool(request.images)):
                heads[id] = head
            elif miss := loaded.near_miss(id, question):
                snapshot.on_near_miss(id, miss)
                near_misses[id] = str(miss)
    return heads, near_misses


async def _classify(
    request: Request, trained: Mapping[str, ClassifierHead], reader: StateReader
) -> dict[str, Outcome]:
    started, outcomes = time.perf_counter(), {}
    classifiers = dict.fromkeys(head.classifier for head in trained.values())
    outputs = {it: await reader.apply(it.scope, it.score) for it in classifiers}
    for id, head in trained.items():
        output, seconds = outputs[head.classifier], time.perf_counter() - started
        scores = QuestionScores(output.logits[head.columns], 1.0, "classifier", seconds)
        outcomes[id] = outcome = apply_head(request.questions[id], scores, head, request)
        outcome.detail.answered_by = head.file
        outcome.detail.training_row = output.was_trained_on or None
        outcome.set_scope(in_scope=bool(output.in_scope[head.number]))
    return outcomes


def _reply(
    decoded: Decoded[Request],
    outcomes: Outcomes,
    heads: Mapping[str, Head],
    snapshot: Snapshot,
    started: float,
) -> Response:
    request, tokens, model = decoded.request, outcomes.tokens, snapshot.model
    # Where classifiers have every question, the model may not have loaded, and changes no answer.
    trained = [head for head in heads.values() if isinstance(head, ClassifierHead)]
    if len(trained) == len(request.questions):
        backend, base = trained[0].classifier.computation
        whole = snapshot.heads(request).fingerprint(base, 1.0)
    else:
        assert model.identity is not None
        backend, base = model.identity.info.backend, model.identity.base_fingerprint
        whole = snapshot.fingerprint(request, outcomes.fingerprint_parts)
    return Response(
        model=snapshot.name,
        answers={id: outcomes.questions[id].answer for id in request.questions},
        usage=Usage(tokens.input, tokens.output),
        diagnostics=Diagnostics(
            backend=backend,
            model=snapshot.model.entry.name,
            total_latency_ms=round((time.perf_counter() - started) * 1000, 3),
            cached_tokens=tokens.cached,
            fingerprint=whole,
            base_fingerprint=base,
            questions={id: outcomes.questions[id].detail for id in request.questions},
            windows=len(decoded.parts) if decoded.parts else None,
        ),
    )


class DecideTask(BodyTask[Request, Response]):
    name = "decide"
    key = "questions"

    def decode(self, body: Body, limits: Limits, *, refuse_unknown_keys: bool) -> Request:
        return decode_questions(
            body.json, body.tree, limits, refuse_unknown_keys=refuse_unknown_keys
        )

    def name_images(self, request: Request, names: assets.Names) -> None:
        request.state = assets.rename(request.state, names)
        for question in request.questions.values():
            assets.rename_in_question(question, names)

    def check_limits(self, request: Request, limits: Limits) -> None:
        check_count("questions", len(request.questions), limits.questions, "questions")
        for name, question in request.questions.items():
            if not name:
                raise invalid("questions", "an id is empty; give every question a name")
            place = f"questions.{name}.criteria"
            if isinstance(question, Choice):
                _check_options(f"questions.{name}", question, limits, raw=bool(request.raw))
            elif isinstance(question, Score):
                check_count(place, len(question.criteria), limits.score_levels, "levels")
        if request.windows is not None:
            windows.check(request, request.windows)

    def count(self, request: Request) -> int:
        return len(request.questions) * (inspection.READINGS if request.inspect else 1)

    async def split(
        self, decoded: Decoded[Request], model: ModelHandle, context: RequestContext
    ) -> None:
        if decoded.request.windows is not None and decoded.parts is None:
            decoded.parts = await windows.split(decoded, model, context)

    run = staticmethod(decide)


def _check_options(place: str, question: Choice, limits: Limits, *, raw: bool) -> None:
    count, limit = len(question.criteria), limits.choice_options
    if question.shortlist == 1:
        raise invalid(f"{place}.shortlist", f"is too small; {SHORTLIST}")
    if size := shortlist.size_for(question, limits):
        check_count(f"{place}.shortlist", min(size, count), limit, "options")
    elif count > limit and (raw or not limits.narrows or question.shortlist == 0):
        problem = f"has {count} options; send at most {limit}, or give the question a `shortlist`"
        raise invalid(f"{place}.criteria", problem, limit=limit)


DECIDE = DecideTask()
