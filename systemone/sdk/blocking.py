"""The Python API for code that blocks: `AsyncSystemOne` on an event loop in a thread."""

import asyncio
import threading
import weakref
from collections.abc import Coroutine, Iterable, Mapping
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from systemone.protocol.errors import SystemOneError
from systemone.protocol.feedback import DEFAULT_AUDITS, Feedback, ReviewItem
from systemone.protocol.fields import Extraction
from systemone.protocol.rerank import Ranking
from systemone.protocol.schema import ModelCard, Response
from systemone.sdk.api import (
    AsyncSystemOne,
    DecideOptions,
    ExtractionOptions,
    ManyExtractionOptions,
    ManyOptions,
    RerankOptions,
    Where,
)
from systemone.sdk.calls import Decision, Document, Documents, Fields, Questions, State
from systemone.sdk.frames import Frame
from systemone.sdk.pdf import PdfExtraction, PdfResponse
from systemone.sdk.typed.fields import TypedExtraction
from systemone.sdk.typed.questions import TypedResponse

if TYPE_CHECKING:
    from pandas import DataFrame

T = TypeVar("T")

CLOSED = "this SystemOne is closed; make a new one"


class SystemOne:
    """`AsyncSystemOne` for code that blocks. Threads may share one, and notebooks may use it."""

    def __init__(self, model: str | None = None, **where: Unpack[Where]) -> None:
        self._inner = AsyncSystemOne(model, **where)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        # Keeps a call from reaching the loop after the order to shut it down.
        self._submitting = threading.Lock()
        self._finalizer = weakref.finalize(self, _shut_down, self._inner, self._loop)

    @overload
    def decide(
        self, state: State, questions: type[T], **options: Unpack[DecideOptions]
    ) -> TypedResponse[T]: ...
    @overload
    def decide(
        self, state: Document, questions: Questions, **options: Unpack[DecideOptions]
    ) -> PdfResponse: ...
    @overload
    def decide(
        self, state: State, questions: Questions | None = None, **options: Unpack[DecideOptions]
    ) -> Response: ...
    def decide(self, state: Any, questions: Any = None, **options: Unpack[DecideOptions]) -> Any:
        """Raises `SystemOneError` for a request that is refused or that fails."""
        return self._wait(self._inner.decide(state, questions, **options))

    @overload
    def decide_many(
        self,
        states: Frame,
        questions: Questions | type | None = None,
        **options: Unpack[ManyOptions],
    ) -> "DataFrame": ...
    @overload
    def decide_many(
        self, states: Iterable[State], questions: type[T], **options: Unpack[ManyOptions]
    ) -> list[TypedResponse[T] | SystemOneError]: ...
    @overload
    def decide_many(
        self,
        states: Iterable[State],
        questions: Questions | None = None,
        **options: Unpack[ManyOptions],
    ) -> list[Response | SystemOneError]: ...
    def decide_many(
        self, states: Any, questions: Any = None, **options: Unpack[ManyOptions]
    ) -> Any:
        """A result or an error for each state, in order. A DataFrame gives a DataFrame."""
        return self._wait(self._inner.decide_many(states, questions, **options))

    @overload
    def extract(
        self, state: State | None, fields: type[T], **options: Unpack[ExtractionOptions]
    ) -> TypedExtraction[T]: ...
    @overload
    def extract(
        self, state: Document, fields: Fields, **options: Unpack[ExtractionOptions]
    ) -> PdfExtraction: ...
    @overload
    def extract(
        self, state: State | None, fields: Fields, **options: Unpack[ExtractionOptions]
    ) -> Extraction: ...
    def extract(self, state: Any, fields: Any, **options: Unpack[ExtractionOptions]) -> Any:
        """Typed values from the state, which may be None with images. Raises as `decide` does."""
        return self._wait(self._inner.extract(state, fields, **options))

    @overload
    def extract_many(
        self, states: Frame, fields: Fields | type, **options: Unpack[ManyExtractionOptions]
    ) -> "DataFrame": ...
    @overload
    def extract_many(
        self, states: Iterable[State], fields: type[T], **options: Unpack[ManyExtractionOptions]
    ) -> list[TypedExtraction[T] | SystemOneError]: ...
    @overload
    def extract_many(
        self, states: Iterable[State], fields: Fields, **options: Unpack[ManyExtractionOptions]
    ) -> list[Extraction | SystemOneError]: ...
    def extract_many(
        self, states: Any, fields: Any, **options: Unpack[ManyExtractionOptions]
    ) -> Any:
        """A result or an error for each state, in order. A DataFrame gives a DataFrame."""
        return self._wait(self._inner.extract_many(states, fields, **options))

    def rerank(self, query: str, documents: Documents, **options: Unpack[RerankOptions]) -> Ranking:
        """The documents by their relevance to the query, the most relevant first."""
        return self._wait(self._inner.rerank(query, documents, **options))

    def feedback(
        self,
        decision: Decision,
        labels: Mapping[str, Any],
        *,
        audit: bool = False,
        replace: bool = False,
    ) -> Feedback:
        """Gives the right labels for some questions of a response, or of its `decision_id`.

        `audit=True` says that they are sent whether the answers were right or wrong, and
        `replace=True` that they replace those of another reviewer's key.
        """
        return self._wait(self._inner.feedback(decision, labels, audit=audit, replace=replace))

    def audits(self, limit: int = DEFAULT_AUDITS) -> list[ReviewItem]:
        """The newest of the accepted answers that were drawn for audit and wait for a label."""
        return self._wait(self._inner.audits(limit))

    def models(self) -> list[ModelCard]:
        return self._wait(self._inner.models())

    def close(self) -> None:
        if self._finalizer.alive:
            self._wait(self._inner.close())
            with self._submitting:
                self._finalizer()

    def __enter__(self) -> Self:
        self._wait(self._inner.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        with self._submitting:
            if not self._finalizer.alive:
                call.close()
                raise RuntimeError(CLOSED)
            future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        except CancelledError:
            raise RuntimeError(CLOSED) from None
        finally:
            future.cancel()  # after Ctrl-C, the work is dropped


def _shut_down(inner: AsyncSystemOne, loop: asyncio.AbstractEventLoop) -> None:
    async def close() -> None:
        # Other threads' calls would wait for ever on a loop that has stopped.
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(inner.close(), *calls, return_exceptions=True)

    closing = asyncio.run_coroutine_threadsafe(close(), loop)
    closing.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
    # At exit, PyTorch aborts the process if a daemon thread is still freeing a model.
    if not threading.main_thread().is_alive():
        closing.result()
