"""Step 1 for a body with `fields`."""

from typing import Any

import msgspec

from systemone.errors import invalid
from systemone.fields import ExtractRequest
from systemone.wording import locate

_requests = msgspec.json.Decoder(ExtractRequest, float_hook=msgspec.Raw)


def decode_fields(
    body: bytes, tree: dict[str, Any], *, refuse_unknown_keys: bool
) -> ExtractRequest:
    """`tree` is the audited body, with `strict_json.Pairs` for its inner objects."""
    try:
        return _requests.decode(body)
    except msgspec.ValidationError as error:
        raise invalid(*locate(error)) from error
