"""The contract of a task, which turns a typed request into engine work and assembles the reply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from msgspec import Struct

from systemone.config.catalog import Entry
from systemone.config.versioned import fingerprint
from systemone.engines.scheduling.workers import WorkerPool
from systemone.heads.base import Head
from systemone.heads.classifier import Classifier
from systemone.heads.matching import NearMiss
from systemone.heads.scope import EncoderRecord
from systemone.heads.store import NO_HEADS, ModelHeads
from systemone.prompts.windows import Span
from systemone.protocol.assets import Names
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import Body
from systemone.protocol.errors import SystemOneError
from systemone.protocol.limits import Limits
from systemone.protocol.schema import Common, Request, Response
from systemone.tasks.scorers.base import Identity, Scorer

RequestT = TypeVar("RequestT", bound=Common)
ResponseT = TypeVar("ResponseT", covariant=True)


class ModelHandle(Protocol):
    """A model whose engine may be loading or restarting."""

    entry: Entry
    limits: Limits
    # None until it has loaded.
    identity: Identity | None

    def use(self, task: str, context: RequestContext) -> AbstractAsyncContextManager[Scorer]:
        """The block ends with the request's time, or as soon as the engine is lost."""


class HeadModels(Struct, frozen=True):
    """What the loaded heads run on."""

    encoders: Mapping[EncoderRecord, ModelHandle]
    # The language model of each cascade.
    fallbacks: Mapping[Classifier, ModelHandle]
    workers: WorkerPool


class Decision(Struct, frozen=True):
    """An answered request, as observers get it. They may still change the response."""

    request: Request
    response: Response
    context: RequestContext
    # By the request's ids: the heads that applied. Their options may be in another order.
    fitted: dict[str, Head]


class Snapshot(Struct, frozen=True):
    """What a task is handed for one request. A reload does not change it."""

    # Of the model or classifier that was asked for. `model` may be its delegate.
    name: str
    model: ModelHandle
    loaded_heads: ModelHeads
    head_models: HeadModels
    shortlist_encoder: ModelHandle
    # It raises where near misses are refused.
    on_near_miss: Callable[[str, NearMiss], None]
    # Each is called with every answered decision, which may be one state of many.
    observers: list[Callable[[Decision], None]]
    # For a model with a delegate: the one fingerprint of both, given whether the request is raw.
    joint_fingerprint: Callable[[bool], str] | None = None

    def heads(self, request: Common) -> ModelHeads:
        return NO_HEADS if request.raw else self.loaded_heads

    def fingerprint(self, request: Common, parts: Sequence[object] = ()) -> str:
        """For a reply that the model has had a part in."""
        if self.joint_fingerprint:
            return self.joint_fingerprint(bool(request.raw))
        assert self.model.identity is not None
        base, temperature = self.model.identity.base_fingerprint, self.model.entry.temperature
        own = self.heads(request).fingerprint(base, temperature)
        return fingerprint(own, *parts) if parts else own


class Task(ABC, Generic[RequestT, ResponseT]):
    # As a catalog entry lists it under `tasks`.
    name: str
    # The member of a body that asks for this task.
    key: str

    def check_limits(self, request: RequestT, limits: Limits) -> None:
        """Those that depend on the model."""

    @abstractmethod
    def count(self, request: RequestT) -> int:
        """The number of questions that the request is charged for."""

    async def split(
        self, decoded: "Decoded[RequestT]", model: ModelHandle, context: RequestContext
    ) -> None:
        """Settles `decoded.parts`, which the price depends on. It may be called again."""

    @abstractmethod
    async def run(
        self, decoded: "Decoded[RequestT]", snapshot: Snapshot, context: RequestContext
    ) -> ResponseT: ...


class BodyTask(Task[RequestT, ResponseT]):
    """A task that `/v1/systemone` picks by its key in the body, which may come with images."""

    @abstractmethod
    def decode(self, body: Body, limits: Limits, *, refuse_unknown_keys: bool) -> RequestT: ...

    @abstractmethod
    def name_images(self, request: RequestT, names: Names) -> None:
        """Replaces each asset's reference in the request's texts with its image's name."""


class Decoded(Struct, Generic[RequestT]):
    task: Task[RequestT, Any]
    request: RequestT
    body_bytes: int = 0
    text_bytes: int = 0
    # The single requests that this one stands for, such as one for each state or window. A part
    # that has failed is replaced by its error.
    parts: "list[Part] | None" = None
    # For a window: its place in the whole state.
    span: Span | None = None
    # For a task that charges each item by its own size, and not by the body's.
    billed_bytes: list[int] | None = None

    def billed(self) -> list[tuple[int, int]]:
        """The questions and the bytes of each single request that would do the same work."""
        if self.parts is not None:
            return [it for part in self.parts if isinstance(part, Decoded) for it in part.billed()]
        if self.billed_bytes is not None:
            return [(1, size) for size in self.billed_bytes]
        return [(self.task.count(self.request), self.body_bytes)]


Part: TypeAlias = Decoded[Any] | SystemOneError


class Decoder(Protocol):
    def __call__(
        self, body: bytes, limits: Limits, *, refuse_unknown_keys: bool
    ) -> Decoded[Any]: ...
