"""The table of tasks, and the decoding of a body into one task's request."""

from typing import Any, TypeAlias

import msgspec

from systemone.protocol import assets
from systemone.protocol.batch import BatchResponse
from systemone.protocol.decode import check_count, check_size, read_body
from systemone.protocol.fields import Extraction
from systemone.protocol.limits import Limits
from systemone.protocol.rerank import Ranking
from systemone.protocol.schema import Response
from systemone.tasks.base import BodyTask, Decoded, Task
from systemone.tasks.decide.task import DECIDE
from systemone.tasks.extract.task import EXTRACT
from systemone.tasks.rerank.task import RERANK

TASKS: dict[str, Task[Any, Any]] = {task.name: task for task in (EXTRACT, DECIDE, RERANK)}
# The others have routes of their own. A body goes to the first whose key it has, or to the last.
CHOSEN_BY_KEY: list[BodyTask[Any, Any]] = [EXTRACT, DECIDE]

TaskResponse: TypeAlias = Response | Extraction | BatchResponse | Ranking


def decode(
    body: bytes,
    limits: Limits,
    *,
    refuse_unknown_keys: bool = True,
    parts: assets.Parts | None = None,
) -> Decoded[Any]:
    """`parts` are the files that came beside the JSON in a multipart body."""
    read = read_body(body, limits, refuse_unknown_keys=refuse_unknown_keys)
    task = next((task for task in CHOSEN_BY_KEY if task.key in read.tree), CHOSEN_BY_KEY[-1])
    request = task.decode(read, limits, refuse_unknown_keys=refuse_unknown_keys)
    text_bytes = read.text_bytes
    if request.assets is not None or parts:
        task.name_images(request, assets.attach(request, parts or {}))
        # An image's name may be longer than the reference that it replaced.
        text = msgspec.json.encode(msgspec.structs.replace(request, images=None))
        text_bytes = max(text_bytes, len(text))
    return Decoded(task, request, len(body), text_bytes)


def check_limits(decoded: Decoded[Any], limits: Limits) -> None:
    """Checks a request against the limits of the model that will answer it."""
    check_size(decoded.body_bytes, decoded.text_bytes, limits)
    check_count("images", len(decoded.request.images or ()), limits.images, "images")
    decoded.task.check_limits(decoded.request, limits)
