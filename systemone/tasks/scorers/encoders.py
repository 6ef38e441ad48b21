"""A sentence encoder scores a choice by similarity, and a cross-encoder scores documents."""

import asyncio
import functools
import hashlib
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence
from weakref import WeakValueDictionary

import msgspec
import numpy as np

from systemone.config.catalog import Entry
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.config.versioned import fingerprint
from systemone.engines.base import Embedding, Encoder, PairTokenizer, Vectors
from systemone.engines.scheduling.embedding import EmbeddingScheduler
from systemone.engines.scheduling.workers import WorkerPool
from systemone.inputs import images
from systemone.prompts.builder import option_descriptions, render
from systemone.prompts.length import refuse_if_far_too_long
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError, shorten
from systemone.protocol.rerank import RerankRequest
from systemone.protocol.schema import Choice, Common, Request
from systemone.tasks.scorers.base import (
    OWN_REQUEST,
    Abilities,
    Identity,
    QuestionScores,
    Ranker,
    Scorer,
    Scores,
    Tokens,
    Transcript,
)

# Turns a cosine into a logit, as the loss that sentence encoders are trained with does.
SCALE = 20.0
CACHED_OPTIONS = 30_000
# A request that times out keeps the vectors of the steps that it finished.
OPTIONS_PER_STEP = 256


class _EncoderScorer(Scorer):
    engine: Encoder
    scheduler: EmbeddingScheduler

    def __init__(
        self, entry: Entry, settings: Settings, engine: Encoder, workers: WorkerPool
    ) -> None:
        self.entry, self.engine = entry, engine
        self.scheduler = EmbeddingScheduler(engine, settings, workers)
        base = fingerprint(engine.info.digest, engine.info.precision)
        self.identity = Identity(engine.info, base, self.abilities(entry))

    async def probe(self) -> None:
        await self.scheduler.embed(["The sky is blue."] * 8, "state", OWN_REQUEST)


class SentenceEncoder(_EncoderScorer):
    kind = "an encoder"

    def __init__(
        self, entry: Entry, settings: Settings, engine: Encoder, workers: WorkerPool
    ) -> None:
        super().__init__(entry, settings, engine, workers)
        # The vectors of recent questions' options, by a hash of the cache salt and the options.
        self._by_question: OrderedDict[bytes, Vectors] = OrderedDict()
        # The same for single options, so that an edit to a taxonomy embeds only what changed.
        self._by_option: OrderedDict[bytes, Vectors] = OrderedDict()
        # Held while a question's options are embedded, so that concurrent requests do it once.
        self._locks: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    @staticmethod
    def abilities(entry: Entry) -> Abilities:
        return Abilities(["decide"], ["choice"])

    async def score(
        self, request: Request, unfitted: Collection[str], text_bytes: int, context: RequestContext
    ) -> Scores:
        started, choices = time.perf_counter(), self._choices(request)
        state = await self.scheduler.embed([render(request.state)], "state", context)
        scores = {}
        for id, choice in choices.items():
            options = await self.embed_options(choice, f"questions.{id}.criteria", context)
            scores[id] = QuestionScores(
                (SCALE * options @ state.vectors[0]).tolist(),
                self.entry.temperature_for(Choice),
                self.engine.info.backend,
                time.perf_counter() - started,
            )
        shown = choices if request.inspect else {}
        texts = {id: [render(request.state), *option_descriptions(it)] for id, it in shown.items()}
        return Scores(
            scores, Tokens(state.tokens), {id: Transcript(it) for id, it in texts.items()}
        )

    async def embed(self, state: str, context: RequestContext) -> Vectors:
        return (await self.scheduler.embed([state], "state", context)).vectors

    async def embed_state(self, text: str, request: Common, context: RequestContext) -> Embedding:
        return await self.scheduler.embed_state(text, context)

    async def embed_options(self, choice: Choice, place: str, context: RequestContext) -> Vectors:
        texts, cache = option_descriptions(choice), self._by_question
        key = _cache_key(texts, context)
        if (vectors := cache.get(key)) is None:
            async with self._locks.setdefault(key, asyncio.Lock()):
                if (vectors := cache.get(key)) is None:
                    vectors = cache[key] = await self._embed_new(texts, place, context)
            cache.move_to_end(key)
            cached = sum(map(len, cache.values()))
            while cached > CACHED_OPTIONS and len(cache) > 1:
                cached -= len(cache.popitem(last=False)[1])
        cache.move_to_end(key)
        return vectors

    async def _embed_new(self, texts: list[str], place: str, context: RequestContext) -> Vectors:
        cache, by_key = self._by_option, {_cache_key(text, context): text for text in texts}
        known = {key: cache[key] for key in by_key if key in cache}
        new = sorted(by_key.keys() - known.keys(), key=lambda key: (len(by_key[key]), key))
        for start in range(0, len(new), OPTIONS_PER_STEP):
            keys = new[start : start + OPTIONS_PER_STEP]
            embedded = await self.scheduler.embed([by_key[key] for key in keys], place, context)
            for key, vector in zip(keys, embedded.vectors, strict=True):
                known[key] = cache[key] = vector
            while len(cache) > CACHED_OPTIONS:
                cache.popitem(last=False)
        by_text = {text: known[key] for key, text in by_key.items()}
        return np.array([by_text[text] for text in texts])

    def _choices(self, request: Request) -> dict[str, Choice]:
        if request.images:
            raise self.unsupported("images", "cannot see; use a vision model")
        choices = {}
        for id, question in request.questions.items():
            if not isinstance(question, Choice):
                raise self.unsupported(
                    f"questions.{shorten(id)}",
                    "without a classifier it answers only a `choice`; train a classifier for "
                    "exactly this question with `systemone train`, or use a language model",
                )
            choices[id] = question
        return choices


class ImageEncoder(_EncoderScorer):
    kind = "an image encoder"

    def __init__(
        self, entry: Entry, settings: Settings, engine: Encoder, workers: WorkerPool
    ) -> None:
        super().__init__(entry, settings, engine, workers)
        self._limits, self._settings = limits_for(entry.limits, settings), settings.multimodal

    @staticmethod
    def abilities(entry: Entry) -> Abilities:
        return Abilities(["decide"], [])

    async def probe(self) -> None:
        assert self.engine.image_size is not None
        await self.scheduler.run(
            [np.zeros((*self.engine.image_size[::-1], 3), np.uint8)], OWN_REQUEST
        )

    async def embed_state(self, text: str, request: Common, context: RequestContext) -> Embedding:
        in_thread = functools.partial(self.scheduler.workers.run, context=context)
        files = await images.collect(
            request.images or (), self._limits, self._settings, images.Resolution(), in_thread
        )
        return await self.scheduler.embed_images(files, context)


class CrossEncoder(_EncoderScorer):
    kind = "a cross-encoder"

    @staticmethod
    def abilities(entry: Entry) -> Abilities:
        return Abilities(["rerank"], [])

    def ranker(self, request: RerankRequest) -> Ranker:
        if request.instructions:
            problem = "takes none; leave them out, or use a language model"
            raise self.unsupported("instructions", problem)
        assert self.engine.pairs is not None
        return _PairRanker(request.query, self, self.engine.pairs)

    async def run_pairs(self, pairs: Sequence[list[int]], context: RequestContext) -> Vectors:
        """A row of logits for each pair."""
        order = np.argsort(
            [*map(len, pairs)], kind="stable"
        )  # so that a batch needs little padding
        outputs = await self.scheduler.run([pairs[index] for index in order], context)
        if not np.isfinite(outputs).all():
            raise SystemOneError("BACKEND_PROTOCOL_ERROR", "the cross-encoder returned no number")
        return outputs[np.argsort(order)]


class _PairRanker(Ranker):
    blocks = False

    def __init__(self, query: str, model: CrossEncoder, tokenizer: PairTokenizer) -> None:
        self._query = query
        self._model = model
        self._tokenizer = tokenizer
        # A text that has been counted is not tokenised again to be scored.
        self._encode = functools.lru_cache(2_048)(lambda text: tokenizer.encode([text])[0])
        self._pairs: list[list[int]] = []

    def room(self) -> int:
        limit = self._tokenizer.window_tokens
        refuse_if_far_too_long(self._tokenizer, self._query, limit, "query")
        return limit - len(self._tokenizer.join(self._encode(self._query), []))

    def count_tokens(self, document: str) -> int:
        return len(self._encode(document))

    def prepare(self, documents: list[str]) -> None:
        query = self._encode(self._query)
        self._pairs = [self._tokenizer.join(query, self._encode(text)) for text in documents]

    async def score(self, context: RequestContext) -> tuple[list[float], Tokens]:
        outputs = await self._model.run_pairs(self._pairs, context)
        return outputs[:, 0].tolist(), Tokens(sum(map(len, self._pairs)))


def _cache_key(texts: str | list[str], context: RequestContext) -> bytes:
    return hashlib.sha256(msgspec.json.encode([context.cache_salt, texts])).digest()
