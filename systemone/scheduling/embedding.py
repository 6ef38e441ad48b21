"""Schedules an encoder's work: texts become windows, and each text's vectors are pooled."""

import itertools
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from systemone.config.settings import Settings
from systemone.engines.base import Encoder, Vectors
from systemone.protocol.context import RequestContext
from systemone.scheduling.base import BaseScheduler
from systemone.scheduling.throughput import ThroughputEstimate
from systemone.scheduling.workers import WorkerPool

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
        tokens, parts = sum(map(len, windows)), []
        step = max(1, min(self.queue.slots, PART_TOKENS // max(map(len, windows))))
        async with self.admit(tokens, context):
            for start in range(0, len(windows), step):
                part = windows[start : start + step]
                async with self.reserve(len(part), sum(map(len, part)), context) as running:
                    parts += await self.call_engine(
                        [self._encoder.embed(part, running)], "question"
                    )
        return Embeddings(pool_windows(np.concatenate(parts), [*map(len, by_text)]), tokens)


def pool_windows(vectors: Vectors, counts: Sequence[int]) -> Vectors:
    """The normalised mean of each text's windows; `counts` says how many each text has."""
    if len(vectors) == len(counts):
        return vectors
    sums = np.add.reduceat(vectors, [0, *itertools.accumulate(counts[:-1])])
    pooled: Vectors = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return pooled
