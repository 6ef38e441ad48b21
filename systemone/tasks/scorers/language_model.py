"""A language model scores a question by the log-probabilities of its options' labels."""

import itertools
import logging
import math
from collections.abc import Collection, Sequence
from functools import partial

from msgspec import structs

from systemone.config.catalog import Entry
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.config.versioned import fingerprint
from systemone.engines.base import Engine, ScoreResult
from systemone.engines.scheduling.concurrency import next_stage
from systemone.engines.scheduling.scheduler import Scheduler
from systemone.engines.scheduling.throughput import ThroughputEstimate
from systemone.engines.scheduling.workers import WorkerPool
from systemone.heads import logits
from systemone.inputs import images
from systemone.prompts.builder import Prompt
from systemone.prompts.length import refuse_if_far_too_long
from systemone.prompts.templates.builder import create_builder
from systemone.prompts.windows import EDGE_TOKENS, MIN_WINDOW_TOKENS, Span
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SetupError, SystemOneError, invalid
from systemone.protocol.rerank import RerankRequest
from systemone.protocol.schema import Choice, Common, Noul, Question, Request, Score
from systemone.tasks.scorers.base import (
    LONG_TEXT_BYTES,
    OWN_REQUEST,
    Abilities,
    Identity,
    QuestionScores,
    Ranker,
    Scorer,
    Scores,
    Tokens,
    Transcript,
    state_windows,
)

log = logging.getLogger(__name__)

# Part of every stored fingerprint.
PROMPT_VERSION = 1
RERANK_INSTRUCTIONS = "Is the following document relevant to the query?"
# Two questions, so that the path for a shared prefix is warm too.
KNOWN_QUESTIONS: dict[str, Question] = {
    "colour": Choice(instructions="What colour is the sky?", criteria={"red": None, "blue": None}),
    "blue": Noul(instructions="Is the sky blue?"),
}
MIN_LABEL_MASS = 0.5
NEXT_TOKENS = 5
# A first pass may compile kernels.
WARM_UP_SECONDS = 600


class LanguageModel(Scorer):
    kind = "a language model"
    reads_shortlists = reads_windows = reads_marks = True
    engine: Engine
    scheduler: Scheduler

    def __init__(
        self, entry: Entry, settings: Settings, engine: Engine, workers: WorkerPool
    ) -> None:
        self.entry, self.engine, self._settings = entry, engine, settings
        self.scheduler = Scheduler(engine, settings, workers, ThroughputEstimate())
        self.prompts = prompts = create_builder(
            engine.chat, entry, settings.backend, engine.info.context_tokens
        )
        stated = self.abilities(entry)
        abilities = Abilities(
            [it for it in stated.tasks if it != "extract" or not engine.info.is_remote],
            [kind for kind in stated.question_types if kind in prompts.question_types],
            prompts.max_options("choice"),
            prompts.max_options("score"),
        )
        # An engine adds to the files' SHA-256 for a float32 head, arguments or scaled images.
        is_plain = len(engine.info.digest) <= 64 and prompts.digest is None
        has_changed = not is_plain or (settings.backend.layout or entry.prompt.layout) == "auto"
        self.identity = Identity(engine.info, self._base_fingerprint(), abilities, has_changed)

    @staticmethod
    def abilities(entry: Entry) -> Abilities:
        """A model that decides also reranks, since relevance is a yes/no question."""
        tasks: list[str] = [name for name in entry.tasks if name != "rerank"]
        types = ["noul", "choice", "score"] if "decide" in tasks else []
        return Abilities(tasks if entry.tasks == ["extract"] else [*tasks, "rerank"], types)

    async def score(
        self, request: Request, unfitted: Collection[str], text_bytes: int, context: RequestContext
    ) -> Scores:
        files = await self.collect_images(request, context)
        if files:  # a prompt has a place for each page and each tile
            request = structs.replace(request, images=[file.place for file in files])
        build = partial(self.prompts.build, request, unfitted)
        if text_bytes > LONG_TEXT_BYTES or self.prompts.blocks:
            prompts = await self.scheduler.workers.run(build, text_bytes, context)
        else:
            await next_stage()
            prompts = build()
            await next_stage()
        results = await self.scheduler.score(prompts, files, context)
        await next_stage()
        scores, tokens = self.read(prompts, results)
        if self.entry.temperature != 1:  # it replaces a template's
            for question, own in zip(request.questions.values(), scores, strict=True):
                own.temperature = self.entry.temperature_for(type(question))
        result = Scores(dict(zip(request.questions, scores, strict=True)), tokens)
        if request.inspect:
            transcripts = await self._transcripts(prompts, files, context)
            result.transcripts = dict(zip(request.questions, transcripts, strict=True))
        return result

    def fingerprint_parts(self, request: Request, unfitted: Collection[str]) -> list[object]:
        has_orders = unfitted and self.entry.orders > 1 and not self._settings.backend.orders
        return [["orders", self.entry.orders]] if has_orders else []

    def read(
        self, prompts: Sequence[Prompt], results: Sequence[ScoreResult]
    ) -> tuple[list[QuestionScores], Tokens]:
        """Each question's logits, averaged over the orders of its options."""
        scores = []
        for _, group in itertools.groupby(zip(prompts, results, strict=True), _place):
            orders = list(group)
            labels = [
                logits.label_logprobs(it.logprobs, of.label_tokens, it.floor) for of, it in orders
            ]
            floored = [
                logits.with_floor(one, it.floor)
                for one, (_, it) in zip(labels, orders, strict=True)
            ]
            scores.append(
                QuestionScores(
                    logits.average(floored),
                    orders[0][0].temperature or 1.0,
                    self.engine.info.backend,
                    max(result.seconds for _, result in orders),
                    min(map(logits.label_mass, labels)),
                    rewritten=orders[0][0].respelled,
                    truncated=floored != labels,
                    base_fingerprint=self.identity.base_fingerprint,
                )
            )
        computed = sum(result.prompt_tokens for result in results)
        return scores, Tokens(computed, len(results), sum(it.cached_tokens for it in results))

    async def collect_images(
        self, request: Common, context: RequestContext
    ) -> list[images.ImageFile]:
        if not request.images:
            return []
        if not self.engine.info.sees_images:
            message = f"images: {self.entry.name} cannot see; leave them out or use a vision model"
            raise SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", message)
        in_thread = partial(self.scheduler.workers.run, context=context)
        limits = limits_for(self.entry.limits, self._settings)
        settings, resolution = self._settings.multimodal, self.engine.chat.resolution
        return await images.collect(request.images, limits, settings, resolution, in_thread)

    def ranker(self, request: RerankRequest) -> Ranker:
        return _NoulRanker(request, self)

    def windows(self, request: Request) -> list[Span]:
        prompts = self.prompts.build(structs.replace(request, state="."))
        longest = max(prompts, key=lambda prompt: len(prompt.prefix) + len(prompt.suffix))
        used, limit = len(longest.prefix) + len(longest.suffix), self.engine.info.context_tokens
        if (room := limit - used - EDGE_TOKENS) < MIN_WINDOW_TOKENS:
            problem = f"takes {used} of the model's {limit} tokens, which leaves no room"
            raise invalid(longest.place, f"{problem} for a window; shorten it", limit=limit)
        shown = max(self.prompts.max_state_tokens - EDGE_TOKENS, MIN_WINDOW_TOKENS)
        return state_windows(request, self.count_tokens, min(room, shown))

    def count_tokens(self, text: str) -> int:
        return len(self.engine.chat.encode([text])[0])

    async def probe(self) -> None:
        await self._ask_known("The sky is blue.", self.scheduler)

    async def warm_up(self) -> None:
        """The first request compiles what it needs. The second gives a throughput estimate."""
        backend = structs.replace(self._settings.backend, timeout_seconds=WARM_UP_SECONDS)
        settings = structs.replace(self._settings, backend=backend)
        patient = partial(Scheduler, self.engine, settings, self.scheduler.workers)
        try:
            first = await self._ask_known("The sky is blue.", patient(ThroughputEstimate()))
            state = "At noon on a clear day in summer, the whole sky is blue."
            await self._ask_known(state, patient(self.scheduler.throughput))
        except SystemOneError as error:
            raise SetupError(f"{self.entry.name} failed its first question: {error}") from error
        if first.label_mass < MIN_LABEL_MASS:
            log.warning(
                "%s puts only %.0f%% of its probability on the labels (label_mass), so the prompt "
                "does not suit it; set `prompt` in its catalog entry: docs/reference/prompts.md",
                *(self.entry.name, first.label_mass * 100),
            )

    async def _transcripts(
        self, prompts: Sequence[Prompt], files: Sequence[images.ImageFile], context: RequestContext
    ) -> list[Transcript]:
        by_question = [list(own) for _, own in itertools.groupby(prompts, lambda it: it.place)]
        firsts = [structs.replace(it[0], label_tokens=(), top=NEXT_TOKENS) for it in by_question]
        results, decode = (
            await self.scheduler.score(firsts, files, context),
            self.engine.chat.decode,
        )
        transcripts = []
        for own, result in zip(by_question, results, strict=True):
            likeliest = zip(result.tokens or (), result.logprobs, strict=False)
            tokens = {decode([token]): min(1.0, math.exp(it)) for token, it in likeliest}
            transcripts.append(Transcript([decode(it.prefix + it.suffix) for it in own], tokens))
        return transcripts

    async def _ask_known(self, state: str, scheduler: Scheduler) -> QuestionScores:
        types = self.prompts.question_types  # a prompt template may answer only some
        asked = {id: it for id, it in KNOWN_QUESTIONS.items() if it.__struct_config__.tag in types}
        request = Request(state=state, questions=asked or {"sky": Score(criteria=["red", "blue"])})
        prompts = await scheduler.workers.run(partial(self.prompts.build, request), 1, OWN_REQUEST)
        return self.read(prompts, await scheduler.score(prompts, [], OWN_REQUEST))[0][0]

    def _base_fingerprint(self) -> str:
        """The same on either engine. A feature adds its part only where it is used."""
        chat, info, backend = self.engine.chat, self.engine.info, self._settings.backend
        layout = backend.layout or self.entry.prompt.layout
        parts = [
            PROMPT_VERSION,
            info.digest,
            info.precision,
            structs.replace(chat.prompt_format, layout=layout).shorthand,
            chat.frame(),
            self.entry.image_options,
            backend.orders or 1,
        ]
        if layout == "auto":
            parts.append("layout by the question alone")
        if self.prompts.digest is not None:
            parts.append(self.prompts.digest)
        if backend.shortlist or backend.shortlist_encoder:
            parts.append(["shortlist", backend.shortlist, backend.shortlist_encoder])
        return fingerprint(*parts)


class _NoulRanker(Ranker):
    """The query is the state, so it is computed once, and each document is a yes/no question."""

    def __init__(self, request: RerankRequest, model: LanguageModel) -> None:
        self._request = request
        self._model = model
        self._prompts: list[Prompt] = []
        self.blocks = model.prompts.blocks

    def room(self) -> int:
        limit, chat = self._model.engine.info.context_tokens, self._model.engine.chat
        refuse_if_far_too_long(chat, self._request.query, limit, "query")
        refuse_if_far_too_long(chat, self._request.instructions or "", limit, "instructions")
        prompt = self._build([""])[0]
        return limit - len(prompt.prefix) - len(prompt.suffix) - EDGE_TOKENS

    def count_tokens(self, document: str) -> int:
        return self._model.count_tokens(_indented(document))

    def prepare(self, documents: list[str]) -> None:
        self._prompts = self._build(documents)

    async def score(self, context: RequestContext) -> tuple[list[float], Tokens]:
        results = await self._model.scheduler.score(self._prompts, [], context)
        scores, tokens = self._model.read(self._prompts, results)
        self.truncated = {index for index, it in enumerate(scores) if it.truncated}
        floored = ([max(value, logits.MIN_LOGPROB) for value in it.logits] for it in scores)
        return [yes - no for yes, no in floored], tokens

    def _build(self, documents: list[str]) -> list[Prompt]:
        question = self._request.instructions or RERANK_INSTRUCTIONS
        questions: dict[str, Question] = {
            str(index): Noul(instructions=f"{question}\nDocument: {_indented(document)}")
            for index, document in enumerate(documents)
        }
        state = f"Query: {_indented(self._request.query)}"
        return self._model.prompts.build(Request(state=state, questions=questions))


def _place(scored: tuple[Prompt, ScoreResult]) -> str:
    return scored[0].place


def _indented(text: str) -> str:
    """No line of a caller's text can pass for an option or for another part of the prompt."""
    return text.replace("\n", "\n   ")
