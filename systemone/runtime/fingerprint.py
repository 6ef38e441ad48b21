"""Short hashes that change whenever the same request could mean another answer."""

import msgspec

from systemone.config.settings import Layout
from systemone.engines.base import Engine
from systemone.storage.hashing import fingerprint

# Raise this with any change to the code that gives the same request other tokens.
PROMPT_VERSION = 1


def base_fingerprint(engine: Engine, layout: Layout, image_options: object, orders: int = 1) -> str:
    """Covers all that shapes the logits. Both engines give the same for the same model."""
    chat, info = engine.chat, engine.info
    prompt_format = msgspec.structs.replace(chat.prompt_format, layout=layout)
    return fingerprint(
        PROMPT_VERSION,
        info.digest,
        info.precision,
        msgspec.structs.astuple(prompt_format),
        chat.frame(),
        image_options,
        orders,
    )
