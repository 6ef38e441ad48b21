"""The extract task: one typed value for each field of a state."""

import datetime
from collections.abc import Awaitable, Iterator, Sequence
from functools import partial

from systemone.engines.base import GenerateRequest, Prefix, ScoreRequest
from systemone.engines.scheduling.scheduler import TOKENS_PER_IMAGE
from systemone.inputs.images import ImageFile
from systemone.prompts.builder import render
from systemone.prompts.length import check_length
from systemone.protocol import assets
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import Body, check_count
from systemone.protocol.decode_fields import decode_fields
from systemone.protocol.fields import (
    ExtractDiagnostics,
    Extraction,
    ExtractOptions,
    ExtractRequest,
    Field,
    record_fields,
)
from systemone.protocol.limits import Limits
from systemone.protocol.schema import Choice, Noul, Usage
from systemone.tasks.base import BodyTask, Decoded, Snapshot
from systemone.tasks.extract.calibrated import (
    calibrate_values,
    field_heads,
    with_neighbours,
    with_scope,
)
from systemone.tasks.extract.choices import decide_fields
from systemone.tasks.extract.mentions.locales import load_locale
from systemone.tasks.extract.rounds import EngineRequest, EngineResult, Job, RoundRunner, build_job
from systemone.tasks.extract.values import State
from systemone.tasks.scopes import StateReader
from systemone.tasks.scorers.language_model import LanguageModel

# A record's rows are not known at admission, so slots are reserved for this many of them.
ROWS_AT_ONCE = 8


class ExtractTask(BodyTask[ExtractRequest, Extraction]):
    name = "extract"
    key = "fields"

    def decode(self, body: Body, limits: Limits, *, refuse_unknown_keys: bool) -> ExtractRequest:
        request = decode_fields(body.json, body.tree, refuse_unknown_keys=refuse_unknown_keys)
        if request.options:
            load_locale(request.options.locale)  # refuses an unknown one
        return request

    def name_images(self, request: ExtractRequest, names: assets.Names) -> None:
        request.state = assets.rename(request.state, names)
        for _, field in _all_fields(request):
            if isinstance(field, Choice | Noul):
                assets.rename_in_question(field, names)
            else:
                field.instructions = assets.rename(field.instructions, names)

    def check_limits(self, request: ExtractRequest, limits: Limits) -> None:
        check_count("fields", self.count(request), limits.questions, "fields")
        for place, field in _all_fields(request):
            if isinstance(field, Choice):
                options = len(field.criteria)
                check_count(f"{place}.criteria", options, limits.choice_options, "options")

    def count(self, request: ExtractRequest) -> int:
        """Each field of a record counts as a field."""
        return sum(len(record_fields(field)) or 1 for field in request.fields.values())

    async def run(
        self, decoded: Decoded[ExtractRequest], snapshot: Snapshot, context: RequestContext
    ) -> Extraction:
        heads = snapshot.heads(decoded.request).without_classifiers()
        request = decoded.request
        fitted = field_heads(request.fields, (request.options or ExtractOptions()).locale, heads)
        in_scope = await StateReader(decoded, snapshot.head_models, context).in_scope(fitted)
        async with snapshot.model.use(self.name, context) as scorer:
            assert isinstance(scorer, LanguageModel)  # no other kind has this task
            extraction = await self._extract(decoded, scorer, snapshot, context)
        extraction.answers = with_scope(extraction.answers, in_scope)
        return extraction

    async def _extract(
        self,
        decoded: Decoded[ExtractRequest],
        model: LanguageModel,
        snapshot: Snapshot,
        context: RequestContext,
    ) -> Extraction:
        request, scheduler = decoded.request, model.scheduler
        heads = snapshot.heads(request).without_classifiers()
        in_thread = partial(scheduler.workers.run, cost=decoded.text_bytes, context=context)
        files = await model.collect_images(request, context)

        today = request.reference_date or datetime.date.today()
        options = request.options or ExtractOptions()
        state = State(render(request.state), today, options.locale, has_images=bool(files))
        tokens = await in_thread(partial(_tokenise_state, state.text, len(files), model))
        build = partial(build_job, model.prompts, tokens, len(files))
        rounds = RoundRunner(request, state, build, model.entry.temperature_for(Choice))
        jobs = await in_thread(rounds.begin)
        _check_lengths(jobs, len(tokens), model)

        values, scores = await decide_fields(decoded, model, heads, context)
        prefix = Prefix(tokens)
        if jobs:
            prefix = await _run_rounds(rounds, jobs, tokens, files, decoded, model, context)
        values |= {name: result.value for name, result in rounds.results.items()}
        answers = {name: with_neighbours(values[name], state.text) for name in request.fields}
        if not request.raw:
            answers = calibrate_values(answers, request.fields, options.locale, heads)
        decided = Usage(scores.tokens.input, scores.tokens.output)
        usage = rounds.usage(len(tokens), len(prefix.tokens) - len(tokens), decided)
        base = model.identity.base_fingerprint
        temperatures = {name: it.temperature for name, it in scores.questions.items()}
        return Extraction(
            model=snapshot.name,
            answers=answers,
            truncated=any(result.truncated for result in rounds.results.values()),
            state_text=state.text if options.return_state_text else None,
            usage=usage,
            diagnostics=ExtractDiagnostics(
                snapshot.fingerprint(request),
                base,
                model.entry.name,
                temperatures if request.raw else None,
            ),
        )


async def _run_rounds(
    rounds: RoundRunner,
    jobs: list[Job],
    tokens: list[int],
    files: list[ImageFile],
    decoded: Decoded[ExtractRequest],
    model: LanguageModel,
    context: RequestContext,
) -> Prefix:
    """Runs `jobs` and all that follow from them. Returns the prefix, with its images' tokens."""
    scheduler = model.scheduler
    first = [part for job in jobs for part in job.parts]
    cost = len(tokens) + sum(len(part.suffix) for part in first) + TOKENS_PER_IMAGE * len(files)
    columns = sum(len(record_fields(field)) for field in decoded.request.fields.values())
    slots = min(len(first) + ROWS_AT_ONCE * columns, scheduler.queue.slots)
    with scheduler.admit(cost, context):
        prefix = await scheduler.encode_images(tokens, files, context) if files else Prefix(tokens)
        # The slots are kept through all rounds, and with them the state in the engine's cache.
        async with scheduler.reserve(slots, cost, context) as running:
            while jobs:
                _check_lengths(jobs, len(prefix.tokens), model)
                parts = [part for job in jobs for part in job.parts]
                results: list[EngineResult] = []
                for start in range(0, len(parts), slots):
                    results += await _run(prefix, parts[start : start + slots], model, running)
                advance = partial(rounds.advance, jobs, results)
                jobs = await scheduler.workers.run(advance, decoded.text_bytes, context)
    return prefix


def _all_fields(request: ExtractRequest) -> Iterator[tuple[str, Field]]:
    """Each field with its place in the request, and the fields of records too."""
    for name, field in request.fields.items():
        yield f"fields.{name}", field
        for inner_name, inner in record_fields(field).items():
            yield f"fields.{name}.items.{inner_name}", inner


def _tokenise_state(state: str, images: int, model: LanguageModel) -> list[int]:
    tokens = model.prompts.state_prefix(state, images)
    check_length(len(tokens), 0, model.engine.info.context_tokens, "state")
    _ = model.engine.chat.vocabulary  # built on first use, which must not block the event loop
    return tokens


def _check_lengths(jobs: Sequence[Job], prefix: int, model: LanguageModel) -> None:
    """The generated value must fit in the context too."""
    for job in jobs:
        for part in job.parts:
            rest = len(part.suffix) + (part.max_tokens if isinstance(part, GenerateRequest) else 0)
            check_length(prefix, rest, model.engine.info.context_tokens, f"fields.{job.name}")


async def _run(
    prefix: Prefix, parts: list[EngineRequest], model: LanguageModel, context: RequestContext
) -> list[EngineResult]:
    calls: dict[type, Awaitable[Sequence[EngineResult]]] = {}
    if to_score := [part for part in parts if isinstance(part, ScoreRequest)]:
        calls[ScoreRequest] = model.engine.score(prefix, to_score, context)
    if to_generate := [part for part in parts if isinstance(part, GenerateRequest)]:
        calls[GenerateRequest] = model.engine.generate(prefix, to_generate, context)
    results = await model.scheduler.call_engine(calls.values(), "field")
    by_kind = dict(zip(calls, map(iter, results), strict=True))
    return [next(by_kind[type(part)]) for part in parts]


EXTRACT = ExtractTask()
