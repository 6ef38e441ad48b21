"""The encoder engine: windows from concurrent requests are batched by length, on one thread."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from msgspec import Struct

from systemone.config.catalog import Entry, Source
from systemone.config.versioned import fingerprint
from systemone.engines.base import Capacity, Encoder, EngineInfo, Legibility, Vectors, Window
from systemone.engines.encoder import checkpoint
from systemone.engines.encoder.conversion import open_session
from systemone.engines.encoder.session import Session
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError

# The longest text, over all of its windows.
CONTEXT_TOKENS = 32_768
# A CPU gains nothing from a larger batch, and other requests wait for it.
BATCH_TOKENS = 256
# A window joins a batch only if neither needs more than this share of padding.
MAX_PADDING = 0.2
CAPACITY = Capacity(slots=512, running_tokens=4_096, queued_tokens=200_000)


class _Window(Struct):
    # Its priority, and its turn.
    order: tuple[int, int]
    tokens: Window
    vector: "asyncio.Future[Vectors]"


class OnnxEncoder(Encoder):
    def __init__(self, session: Session, digest: str, source: Source, context_tokens: int) -> None:
        self.image_size = session.image_size
        self.info = EngineInfo(
            "onnxruntime", "cpu", "float32", digest, context_tokens, bool(self.image_size), CAPACITY
        )
        self.source = source
        self.pairs = session.pairs
        self._session = session
        self._thread = ThreadPoolExecutor(1, "encoder")
        self._waiting: list[_Window] = []
        # The turn that the steps have reached, and the last that each account has been given.
        self._turn = 0
        self._last_turns: dict[int | None, int] = {}
        self._stepping: asyncio.Task[None] | None = None

    def split(self, text: str, place: str) -> list[list[int]]:
        return self._session.tokenizer.split(text, self.info.context_tokens, place)

    def legibility(self, text: str) -> Legibility:
        return self._session.tokenizer.legibility(text)

    async def embed(self, windows: Sequence[Window], context: RequestContext) -> Vectors:
        turn = max(self._turn, self._last_turns.get(context.account, 0) + 1)
        self._last_turns[context.account] = turn
        loop, order = asyncio.get_running_loop(), (context.priority, turn)
        own = [_Window(order, tokens, loop.create_future()) for tokens in windows]
        self._waiting += own
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.create_task(self._run_steps())
        try:
            return np.array([await window.vector for window in own])
        finally:
            for window in own:
                window.vector.cancel()

    async def ping(self) -> None:
        await asyncio.wrap_future(self._thread.submit(lambda: None))

    async def close(self) -> None:
        if self._stepping is not None:
            self._stepping.cancel()
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _run_steps(self) -> None:
        while batch := self._next_batch():
            step = self._thread.submit(self._session.run, [window.tokens for window in batch])
            try:
                vectors = await asyncio.wrap_future(step)
            except Exception as error:
                failure = SystemOneError("BACKEND_UNAVAILABLE", f"the encoder failed: {error}")
                failure.__cause__ = error
                for window in batch:
                    if not window.vector.done():
                        window.vector.set_exception(failure)
            else:
                for window, vector in zip(batch, vectors, strict=True):
                    if not window.vector.done():
                        window.vector.set_result(vector)

    def _next_batch(self) -> list[_Window]:
        """The most urgent window, and those that are closest to it in length."""
        waiting = [window for window in self._waiting if not window.vector.done()]
        waiting.sort(key=lambda window: window.order)
        self._waiting = waiting
        if not waiting:
            self._turn, self._last_turns = 0, {}
            return []
        self._turn = max(self._turn, waiting[0].order[1])
        length = len(waiting[0].tokens)
        similar = [it for it in waiting if abs(len(it.tokens) - length) <= MAX_PADDING * length]
        similar.sort(key=lambda window: abs(len(window.tokens) - length))
        return similar[: max(1, BATCH_TOKENS // length)]


def load_encoder(entry: Entry) -> OnnxEncoder:
    folder = checkpoint.locate(entry.source, cross_encoder=entry.tasks != ["decide"])
    digest, prefix = checkpoint.digest(folder), entry.encoder.prefix if entry.encoder else None
    # The hub's cache names a model's folder by its commit.
    source = Source(entry.source.hub, folder.name) if entry.source.hub else entry.source
    encoder = OnnxEncoder(
        open_session(entry.name, folder, digest, prefix),
        fingerprint(digest, prefix),
        source,
        entry.limits.context_tokens or CONTEXT_TOKENS,
    )
    encoder.entailment_label = checkpoint.entailment_label(folder)
    return encoder
