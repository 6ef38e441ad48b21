"""The contract of a task, which turns a typed request into engine work and assembles the reply."""

from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from msgspec import Struct

from systemone.prompts import images
from systemone.protocol.assets import Names
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import Body
from systemone.protocol.errors import SystemOneError
from systemone.protocol.limits import Limits
from systemone.protocol.schema import Common

if TYPE_CHECKING:
    from systemone.runtime.model_runtime import ModelRuntime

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
