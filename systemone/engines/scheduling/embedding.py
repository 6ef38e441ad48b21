"""Schedules an encoder's work: texts become windows, and each text's vectors are pooled."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from msgspec import Struct

from systemone.config.settings import Settings
from systemone.engines.base import Embedding, Encoder, Vectors, Window
from systemone.engines.scheduling.admission import Budget
from systemone.engines.scheduling.base import BaseScheduler
from systemone.engines.scheduling.concurrency import detached
from systemone.engines.scheduling.throughput import ThroughputEstimate
from systemone.engines.scheduling.workers import WorkerPool
from systemone.inputs.images import ImageFile, to_pixels
from systemone.protocol.context import RequestContext

T = TypeVar("T")

# Tokenising more than this would block the event loop for longer than a thread takes to wake.
LONG_TEXT_CHARACTERS = 8_000
# A long request is queued in parts of about this size, and other accounts' go in between.
PART_TOKENS = 1_024
# An answer takes milliseconds, so its caller would sooner be refused than wait longer than this.
MAX_WAIT_SECONDS = 1.5


class Embeddings(Struct):
    # One unit vector for each text.
    vectors: Vectors
    tokens: int


class EmbeddingScheduler(BaseScheduler):
    def __init__(self, encoder: Encoder, settings: Settings, workers: WorkerPool) -> None:
        super().__init__(encoder.info.capacity, settings, workers, ThroughputEstimate())
        self._encoder = encoder
        self._pixels = Budget(settings.multimodal.max_queued_pixels, "decoded pixels")

    async def embed(self, texts: Sequence[str], place: str, context: RequestContext) -> Embeddings:
        def split() -> list[list[list[int]]]:
            return [self._encoder.split(text, place) for text in texts]

        by_text = await self._tokenise(split, sum(map(len, texts)), context)
        windows = [window for own in by_text for window in own]
        vectors = pool_windows(await self.run(windows, context), [*map(len, by_text)])
        return Embeddings(vectors, sum(map(len, windows)))

    async def embed_state(self, text: str, context: RequestContext) -> Embedding:
        (vector,) = (await self.embed([text], "state", context)).vectors
        judge = partial(self._encoder.legibility, text)
        return Embedding(vector, await self._tokenise(judge, len(text), context))

    async def embed_images(self, files: Sequence[ImageFile], context: RequestContext) -> Embedding:
        """The pixels count against their budget until the threads that hold them have ended."""

        async def decode(file: ImageFile) -> Window:
            with self._pixels.hold(file.pixels, context):
                work = partial(to_pixels, file, self._encoder.resize)
                return np.asarray(await self.workers.run_to_end(work, file.pixels, context))

        windows = [await detached(decode(file)) for file in files]
        (vector,) = pool_windows(await self.run(windows, context), [len(windows)])
        return Embedding(vector, files=[hashlib.sha256(file.data).digest() for file in files])

    async def run(self, windows: Sequence[Window], context: RequestContext) -> Vectors:
        """The engine's output for each window."""
        parts = []
        with self.admit(sum(map(len, windows)), context):
            for part in _in_parts(windows, self.queue.slots):
                async with self.reserve(len(part), sum(map(len, part)), context) as running:
                    parts += await self.call_engine(
                        [self._encoder.embed(part, running)], "question"
                    )
        return np.concatenate(parts)

    def _tokens_in_time(self) -> float:
        # Lone texts understate the speed of batches, so what can run at once is always taken.
        running = self._encoder.info.capacity.running_tokens
        soon = max(running, self.throughput.tokens_in(MAX_WAIT_SECONDS))
        # A model that reads pairs is slow enough for an ordinary burst to take longer.
        return min(super()._tokens_in_time(), math.inf if self._encoder.pairs else soon)

    async def _tokenise(self, work: Callable[[], T], size: int, context: RequestContext) -> T:
        is_long = size > LONG_TEXT_CHARACTERS
        return await self.workers.run(work, size, context) if is_long else work()


def _in_parts(windows: Sequence[Window], slots: int) -> Iterator[list[Window]]:
    part: list[Window] = []
    tokens = 0
    for window in windows:
        if part and (len(part) == slots or tokens + len(window) > PART_TOKENS):
            yield part
            part, tokens = [], 0
        part.append(window)
        tokens += len(window)
    yield part


def pool_windows(vectors: Vectors, counts: Sequence[int]) -> Vectors:
    """The normalised mean of each text's windows; `counts` says how many each text has."""
    if len(vectors) == len(counts):
        return vectors
    sums = np.add.reduceat(vectors, [0, *itertools.accumulate(counts[:-1])])
    pooled: Vectors = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return pooled
