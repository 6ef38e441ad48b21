"""The contract of a task, which turns a typed request into engine work and assembles the reply."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar

from msgspec import Struct

from systemone.inputs import images
from systemone.protocol.assets import Names
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import Body
from systemone.protocol.errors import SystemOneError
from systemone.protocol.limits import Limits
from systemone.protocol.schema import Common

if TYPE_CHECKING:
    from systemone.service.model_runtime import ModelRuntime

RequestT = TypeVar("RequestT", bound=Common)
ResponseT = TypeVar("ResponseT", covariant=True)


class Task(Protocol[RequestT, ResponseT]):
    # As a catalog entry lists it under `tasks`.
    name: str
    # The member of a body that asks for this task.
    key: str

    def decode(self, body: Body, limits: Limits, *, refuse_unknown_keys: bool) -> RequestT: ...

    def name_images(self, request: RequestT, names: Names) -> None:
        """Replaces each asset's reference in the request's texts with its image's name."""

    def check_limits(self, request: RequestT, limits: Limits) -> None: ...

    def count(self, request: RequestT) -> int:
        """The number of questions that the request is charged for."""

    async def run(
        self, decoded: "Decoded[RequestT]", runtime: "ModelRuntime", context: RequestContext
    ) -> ResponseT: ...


class Decoded(Struct, Generic[RequestT]):
    task: Task[RequestT, Any]
    request: RequestT
    body_bytes: int = 0
    text_bytes: int = 0
    # The single requests that this one stands for, such as one for each state or window. A part
    # that has failed is replaced by its error.
    parts: "list[Part] | None" = None
    # Has the parts answered, and assembles the response. It runs in place of the task.
    answer_parts: "AnswerParts | None" = None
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
AnswerPart: TypeAlias = Callable[[Decoded[Any], RequestContext], Awaitable[Any]]
AnswerParts: TypeAlias = Callable[[Decoded[Any], AnswerPart, RequestContext], Awaitable[Any]]


class Decoder(Protocol):
    def __call__(
        self, body: bytes, limits: Limits, *, refuse_unknown_keys: bool
    ) -> Decoded[Any]: ...


async def collect_images(
    request: Common, runtime: "ModelRuntime", context: RequestContext
) -> list[images.ImageFile]:
    if not request.images:
        return []
    if not runtime.engine.info.sees_images:
        message = f"images: {runtime.entry.name} cannot see; leave them out or use a vision model"
        raise SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", message)
    in_thread = partial(runtime.scheduler.workers.run, context=context)
    multimodal = runtime.settings.multimodal
    return await images.collect(request.images, runtime.limits, multimodal, in_thread)
