"""The Python API: the same calls in this process or against a URL."""

import datetime
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, overload

from systemone.config.settings import Dtype, EngineName
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.feedback import DEFAULT_AUDITS, Feedback, ReviewItem
from systemone.protocol.fields import Extraction
from systemone.protocol.rerank import Ranking
from systemone.protocol.schema import ModelCard, Response, Rule, Windows
from systemone.sdk.backends import Backend, connect
from systemone.sdk.calls import (
    Call,
    Decision,
    Document,
    Documents,
    Fields,
    Questions,
    State,
    feedback_body,
    is_document,
)
from systemone.sdk.encoding import Picture, encode
from systemone.sdk.frames import Frame
from systemone.sdk.many import answer_many
from systemone.sdk.pdf import PdfExtraction, PdfResponse
from systemone.sdk.typed.fields import TypedExtraction
from systemone.sdk.typed.questions import TypedResponse

if TYPE_CHECKING:
    from pandas import DataFrame

T = TypeVar("T")


class Where(TypedDict, total=False):
    """`url` and `api_key` are for a server; the rest but `timeout`, for a model in process."""

    engine: EngineName | None
    dtype: Dtype | None
    config: str | os.PathLike[str] | None
    calibration: Sequence[str | os.PathLike[str]]
    classifier: Sequence[str | os.PathLike[str]]
    url: str | None
    api_key: str | None
    timeout: float | None


class _Common(TypedDict, total=False):
    images: Sequence[Picture]
    model: str | None
    priority: int | None


class Options(_Common, total=False):
    temperature: float | None
    shortlist: int | None
    windows: Rule | Windows | None


class DecideOptions(Options, total=False):
    inspect: bool


class ExtractionOptions(_Common, total=False):
    reference_date: datetime.date | str | None
    include_quantiles: bool
    return_state_text: bool
    locale: str | None


class ManyOptions(Options, total=False):
    progress: bool


class ManyExtractionOptions(ExtractionOptions, total=False):
    progress: bool


class RerankOptions(TypedDict, total=False):
    instructions: str | None
    top_n: int | None
    return_documents: bool | None
    rank_fields: Sequence[str] | None
    max_tokens_per_doc: int | None
    max_chunks_per_doc: int | None
    model: str | None
    priority: int | None


class AsyncSystemOne:
    """Answers questions in this process or, given `url`, through a server.

    The model loads on entering `async with`, or else with the first question.
    """

    def __init__(self, model: str | None = None, **where: Unpack[Where]) -> None:
        self._backend: Backend = connect(model, record=True, **where)
        self._model = model if where.get("url") else None

    @overload
    async def decide(
        self, state: State, questions: type[T], **options: Unpack[DecideOptions]
    ) -> TypedResponse[T]: ...
    @overload
    async def decide(
        self, state: Document, questions: Questions, **options: Unpack[DecideOptions]
    ) -> PdfResponse: ...
    @overload
    async def decide(
        self, state: State, questions: Questions | None = None, **options: Unpack[DecideOptions]
    ) -> Response: ...
    async def decide(
        self, state: Any, questions: Any = None, **options: Unpack[DecideOptions]
    ) -> Any:
        """Raises `SystemOneError` for a request that is refused or that fails."""
        if questions is None and self._model and not is_document(state):  # the server knows them
            return await Call("questions", {}, self._model, options).answer(self._backend, state)
        return await (await self._call(questions, options)).answer(self._backend, state)

    @overload
    async def decide_many(
        self,
        states: Frame,
        questions: Questions | type | None = None,
        **options: Unpack[ManyOptions],
    ) -> "DataFrame": ...
    @overload
    async def decide_many(
        self, states: Iterable[State], questions: type[T], **options: Unpack[ManyOptions]
    ) -> list[TypedResponse[T] | SystemOneError]: ...
    @overload
    async def decide_many(
        self,
        states: Iterable[State],
        questions: Questions | None = None,
        **options: Unpack[ManyOptions],
    ) -> list[Response | SystemOneError]: ...
    async def decide_many(
        self, states: Any, questions: Any = None, **options: Unpack[ManyOptions]
    ) -> Any:
        """A result or an error for each state, in order. A DataFrame gives a DataFrame."""
        progress = options.pop("progress", True)
        call = await self._call(questions, options)
        return await answer_many(self._backend, call, states, progress)

    @overload
    async def extract(
        self, state: State | None, fields: type[T], **options: Unpack[ExtractionOptions]
    ) -> TypedExtraction[T]: ...
    @overload
    async def extract(
        self, state: Document, fields: Fields, **options: Unpack[ExtractionOptions]
    ) -> PdfExtraction: ...
    @overload
    async def extract(
        self, state: State | None, fields: Fields, **options: Unpack[ExtractionOptions]
    ) -> Extraction: ...
    async def extract(self, state: Any, fields: Any, **options: Unpack[ExtractionOptions]) -> Any:
        """Typed values from the state, which may be None with images. Raises as `decide` does."""
        return await Call("fields", fields, self._model, options).answer(self._backend, state)

    @overload
    async def extract_many(
        self, states: Frame, fields: Fields | type, **options: Unpack[ManyExtractionOptions]
    ) -> "DataFrame": ...
    @overload
    async def extract_many(
        self, states: Iterable[State], fields: type[T], **options: Unpack[ManyExtractionOptions]
    ) -> list[TypedExtraction[T] | SystemOneError]: ...
    @overload
    async def extract_many(
        self, states: Iterable[State], fields: Fields, **options: Unpack[ManyExtractionOptions]
    ) -> list[Extraction | SystemOneError]: ...
    async def extract_many(
        self, states: Any, fields: Any, **options: Unpack[ManyExtractionOptions]
    ) -> Any:
        """A result or an error for each state, in order. A DataFrame gives a DataFrame."""
        progress = options.pop("progress", True)
        call = Call("fields", fields, self._model, options)
        return await answer_many(self._backend, call, states, progress)

    async def rerank(
        self, query: str, documents: Documents, **options: Unpack[RerankOptions]
    ) -> Ranking:
        """The documents by their relevance to the query, the most relevant first."""
        # The decoder refuses one document that is given alone, and says why.
        listed = documents if isinstance(documents, str | Mapping) else [*documents]
        request = {"query": query, "documents": listed, "model": self._model, **options}
        return await self._backend.rerank(await encode(request))

    async def feedback(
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
        return await self._backend.feedback(await feedback_body(decision, labels, audit, replace))

    async def audits(self, limit: int = DEFAULT_AUDITS) -> list[ReviewItem]:
        """The newest of the accepted answers that were drawn for audit and wait for a label."""
        return (await self._backend.audits(limit)).items

    async def _call(self, questions: Any, options: Mapping[str, Any]) -> Call:
        """With no questions, those of the classifier that `model` names, or of the only one."""
        model = self._model
        if questions is None:
            cards = [it for it in await self.models() if it.questions]
            named = [it for it in cards if it.name.lower() == (model or it.name).lower()]
            if len(named) != 1:
                loaded = ", ".join(it.name for it in cards) or "none, or it needs a key"
                remedy = f"give them, or name a classifier as the model (loaded: {loaded})"
                raise invalid("questions", f"is missing; {remedy}")
            model, questions = named[0].name, named[0].questions
        return Call("questions", questions, model, options)

    async def models(self) -> list[ModelCard]:
        return await self._backend.models()

    async def close(self) -> None:
        await self._backend.close()

    async def __aenter__(self) -> Self:
        await self._backend.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
