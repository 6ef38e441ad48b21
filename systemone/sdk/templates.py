"""A request without its state, for calls that send it with many states or pages."""

from typing import Any

import msgspec

from systemone.config.catalog import LimitOverrides
from systemone.config.limits import limits_for
from systemone.config.settings import BackendSettings, Settings
from systemone.protocol import strict_json
from systemone.protocol.fields import ExtractRequest
from systemone.protocol.schema import MAX_OPTIONS
from systemone.tasks.registry import decode

# Only the form of the request is checked here; the model has its own limits.
SCHEMA_LIMITS = limits_for(
    LimitOverrides(text_bytes=32 << 20), Settings(backend=BackendSettings(shortlist=MAX_OPTIONS))
)


class Template:
    """Decodes the body once, so that a mistake in it is one error and not one for each state."""

    def __init__(self, body: bytes) -> None:
        body = body.removeprefix(strict_json.BOM)
        strict_json.parse_object(body)
        self.members: dict[str, Any] = {"state": "", **strict_json.members(body)}
        self.request = decode(msgspec.json.encode(self.members), SCHEMA_LIMITS).request
        extracts = isinstance(self.request, ExtractRequest)
        self.specs: dict[str, Any] = self.request.fields if extracts else self.request.questions
