"""An encoder with no classifier answers a choice by the state's similarity to each option."""

import asyncio
import hashlib
import time
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from systemone.engines.base import Vectors
from systemone.heads.classifier.options import option_descriptions
from systemone.prompts.builder import render
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError, shorten
from systemone.protocol.schema import (
    Choice,
    Diagnostics,
    QuestionDiagnostics,
    Request,
    Response,
    Usage,
)
from systemone.tasks.base import Decoded
from systemone.tasks.decide import answers

if TYPE_CHECKING:
    from systemone.service.encoder_runtime import EncoderRuntime

# Turns a cosine into a logit, as the loss that sentence encoders are trained with does.
SCALE = 20.0
CACHED_OPTIONS = 30_000
# A request that times out keeps the vectors of the steps that it finished.
OPTIONS_PER_STEP = 256


async def decide_by_similarity(
    decoded: Decoded[Any], runtime: "EncoderRuntime", context: RequestContext
) -> Response:
    started, name, backend = time.perf_counter(), runtime.entry.name, runtime.engine.info.backend
    choices = _choices(decoded.request, name)
    state = await runtime.scheduler.embed([render(decoded.request.state)], "state", context)
    answered, details = {}, {}
    for id, question in choices.items():
        options = await option_vectors(question, f"questions.{id}.criteria", runtime, context)
        logits = SCALE * options @ state.vectors[0]
        prediction = runtime.heads.find(question).predict(
            logits.tolist(), decoded.request.temperature
        )
        answered[id] = answers.answer(question, prediction.probabilities)
        details[id] = QuestionDiagnostics(
            latency_ms=round((time.perf_counter() - started) * 1000, 3),
            truncated=False,
            backend=backend,
            label_mass=1.0,
            calibrated=prediction.calibrated,
            accept=prediction.accept,
        )
    return Response(
        model=name,
        answers=answered,
        usage=Usage(state.tokens, 0),
        diagnostics=Diagnostics(
            backend=backend,
            model=name,
            total_latency_ms=round((time.perf_counter() - started) * 1000, 3),
            cached_tokens=0,
            fingerprint=runtime.fingerprint,
            base_fingerprint=runtime.base_fingerprint,
            questions=details,
        ),
    )


async def option_vectors(
    question: Choice, place: str, runtime: "EncoderRuntime", context: RequestContext
) -> Vectors:
    texts, cache = option_descriptions(question), runtime.option_cache
    key = _cache_key(texts, context)
    if (vectors := cache.get(key)) is None:
        async with runtime.option_locks.setdefault(key, asyncio.Lock()):
            if (vectors := cache.get(key)) is None:
                vectors = cache[key] = await _embed_new(texts, place, runtime, context)
        cache.move_to_end(key)
        cached = sum(map(len, cache.values()))
        while cached > CACHED_OPTIONS and len(cache) > 1:
            cached -= len(cache.popitem(last=False)[1])
    cache.move_to_end(key)
    return vectors


async def _embed_new(
    texts: list[str], place: str, runtime: "EncoderRuntime", context: RequestContext
) -> Vectors:
    cache, by_key = runtime.text_cache, {_cache_key(text, context): text for text in texts}
    known = {key: cache[key] for key in by_key if key in cache}
    new = sorted(by_key.keys() - known.keys(), key=lambda key: (len(by_key[key]), key))
    for start in range(0, len(new), OPTIONS_PER_STEP):
        keys = new[start : start + OPTIONS_PER_STEP]
        embedded = await runtime.scheduler.embed([by_key[key] for key in keys], place, context)
        for key, vector in zip(keys, embedded.vectors, strict=True):
            known[key] = cache[key] = vector
        while len(cache) > CACHED_OPTIONS:
            cache.popitem(last=False)
    by_text = {text: known[key] for key, text in by_key.items()}
    return np.array([by_text[text] for text in texts])


def _cache_key(texts: str | list[str], context: RequestContext) -> bytes:
    return hashlib.sha256(msgspec.json.encode([context.cache_salt, texts])).digest()


def _choices(request: object, model: str) -> dict[str, Choice]:
    if not isinstance(request, Request):
        raise _unsupported("fields", f"{model} is an encoder and cannot extract")
    if request.images:
        raise _unsupported("images", f"{model} is a text encoder and cannot see")
    choices = {}
    for id, question in request.questions.items():
        if not isinstance(question, Choice):
            raise _unsupported(
                f"questions.{shorten(id)}",
                f"{model} is an encoder, and without a classifier it answers only a `choice`",
                "train a classifier for exactly this question with `systemone train`, or ",
            )
        choices[id] = question
    return choices


def _unsupported(place: str, problem: str, other_remedy: str = "") -> SystemOneError:
    message = f"{place}: {problem}; {other_remedy}use a language model"
    return SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", message)
