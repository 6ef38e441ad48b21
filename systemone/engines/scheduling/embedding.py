"""Schedules an encoder's work: texts become windows, and each text's vectors are pooled."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from systemone.config.settings import Settings
from systemone.engines.base import Encoder, Vectors
from systemone.engines.scheduling.base import BaseScheduler
from systemone.engines.scheduling.throughput import ThroughputEstimate
from systemone.engines.scheduling.workers import WorkerPool
from systemone.protocol.context import RequestContext

# Tokenising more than this would block the event loop for longer than a thread takes to wake.
LONG_TEXT_CHARACTERS = 8_000
# A long request is queued in parts of about this size, and other accounts' go in between.
PART_TOKENS = 1_024


class Embeddings(Struct):
    # One unit vector for each text.
    vectors: Vectors
    tokens: int


class EmbeddingScheduler(BaseScheduler):
    def __init__(self, encoder: Encoder, settings: Settings, workers: WorkerPool) -> None:
        super().__init__(encoder.info.capacity, settings, workers, ThroughputEstimate())
        self._encoder = encoder

    async def embed(self, texts: Sequence[str], place: str, context: RequestContext) -> Embeddings:
        def split() -> list[list[list[int]]]:
            return [self._encoder.split(text, place) for text in texts]

        size = sum(map(len, texts))
        long = size > LONG_TEXT_CHARACTERS
        by_text = await self.workers.run(split, size, context) if long else split()
        windows = [window for own in by_text for window in own]
        vectors = pool_windows(await self.run(windows, context), [*map(len, by_text)])
        return Embeddings(vectors, sum(map(len, windows)))

    async def run(self, windows: Sequence[list[int]], context: RequestContext) -> Vectors:
        """The engine's output for each window."""
        parts = []
        with self.admit(sum(map(len, windows)), context):
            for part in _in_parts(windows, self.queue.slots):
                async with self.reserve(len(part), sum(map(len, part)), context) as running:
                    parts += await self.call_engine(
                        [self._encoder.embed(part, running)], "question"
                    )
        return np.concatenate(parts)


def _in_parts(windows: Sequence[list[int]], slots: int) -> Iterator[list[list[int]]]:
    part: list[list[int]] = []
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
