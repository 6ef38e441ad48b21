"""The decide task: one probability distribution for each question about a state."""

import itertools
import time
from functools import partial
from typing import TYPE_CHECKING

from systemone.engines.base import ScoreResult
from systemone.engines.scheduling.concurrency import next_stage
from systemone.heads import logits
from systemone.prompts.builder import Prompt
from systemone.protocol import assets
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import Body, check_count
from systemone.protocol.decode_questions import decode_questions
from systemone.protocol.errors import invalid, shorten
from systemone.protocol.limits import Limits
from systemone.protocol.schema import (
    Answer,
    Choice,
    Diagnostics,
    Question,
    QuestionDiagnostics,
    Request,
    Response,
    Score,
    Usage,
    Windows,
)
from systemone.tasks.base import Decoded, collect_images
from systemone.tasks.decide import answers
from systemone.tasks.decide.shortlist import shortlist_size

if TYPE_CHECKING:
    from systemone.service.model_runtime import ModelRuntime

# Tokenising more than this would block the event loop for longer than a thread takes to wake.
LONG_TEXT_BYTES = 8_000


class DecideTask:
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
                _check_options(f"questions.{name}", question, limits)
            elif isinstance(question, Score):
                check_count(place, len(question.criteria), limits.score_levels, "levels")
        if request.windows is not None:
            _check_windows(request, request.windows)

    def count(self, request: Request) -> int:
        return len(request.questions)

    async def run(
        self, decoded: Decoded[Request], runtime: "ModelRuntime", context: RequestContext
    ) -> Response:
        started, request = time.perf_counter(), decoded.request
        files = await collect_images(request, runtime, context)
        build = partial(runtime.prompts.build, request)
        if decoded.text_bytes > LONG_TEXT_BYTES or runtime.prompts.blocks:
            prompts = await runtime.scheduler.workers.run(build, decoded.text_bytes, context)
        else:
            await next_stage()
            prompts = build()
            await next_stage()
        results = await runtime.scheduler.score(prompts, files, context)

        answered, details = {}, {}
        scored = itertools.groupby(zip(prompts, results, strict=True), lambda pair: pair[0].place)
        for (name, question), (_, orders) in zip(request.questions.items(), scored, strict=True):
            answered[name], details[name] = _answer(
                question, [*orders], runtime, request.temperature
            )
        return Response(
            model=runtime.entry.name,
            answers=answered,
            usage=Usage(sum(result.prompt_tokens for result in results), len(results)),
            diagnostics=Diagnostics(
                backend=runtime.engine.info.backend,
                model=runtime.entry.name,
                total_latency_ms=round((time.perf_counter() - started) * 1000, 3),
                cached_tokens=sum(result.cached_tokens for result in results),
                fingerprint=runtime.fingerprint,
                base_fingerprint=runtime.base_fingerprint,
                questions=details,
                compatibility_level=runtime.compatibility_level,
            ),
        )


def _check_options(place: str, question: Choice, limits: Limits) -> None:
    count, limit = len(question.criteria), limits.choice_options
    if size := shortlist_size(question, limits):
        check_count(f"{place}.shortlist", min(size, count), limit, "options")
    elif count > limit:
        problem = f"has {count} options; send at most {limit}, or give the question a `shortlist`"
        raise invalid(f"{place}.criteria", problem, limit=limit)


def _check_windows(request: Request, windows: Windows) -> None:
    if request.images:
        raise invalid("windows", "cannot be used with images; leave one of them out")
    if isinstance(rules := windows.combine, dict):
        for id in request.questions.keys() - rules.keys():
            raise invalid("windows.combine", f"has no rule for `{shorten(id)}`; give each id one")
        for id in rules.keys() - request.questions.keys():
            raise invalid(f"windows.combine.{id}", "is not the id of a question; leave it out")


def _answer(
    question: Question,
    orders: list[tuple[Prompt, ScoreResult]],
    runtime: "ModelRuntime",
    temperature: float | None,
) -> tuple[Answer, QuestionDiagnostics]:
    labels = [
        logits.label_logprobs(result.logprobs, prompt.label_tokens) for prompt, result in orders
    ]
    # A template's temperatures apply unless the catalog entry has its own.
    default = orders[0][0].temperature if runtime.entry.temperature == 1 else None
    prediction = runtime.heads.find(question, default).predict(logits.average(labels), temperature)
    return answers.answer(question, prediction.probabilities), QuestionDiagnostics(
        latency_ms=round(max(result.seconds for _, result in orders) * 1000, 3),
        truncated=False,
        backend=runtime.engine.info.backend,
        label_mass=min(map(logits.label_mass, labels)),
        calibrated=prediction.calibrated,
        accept=prediction.accept,
    )


DECIDE = DecideTask()
