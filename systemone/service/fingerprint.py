"""Short hashes that change whenever the same request could mean another answer."""

import msgspec

from systemone.config.catalog import Entry
from systemone.config.compatibility import Change
from systemone.config.settings import BackendSettings
from systemone.config.versioned import fingerprint
from systemone.engines.base import Engine

# Part of every stored fingerprint. A change to the tokens needs a `Change`, not a new number here.
PROMPT_VERSION = 1


def base_fingerprint(engine: Engine, entry: Entry, backend: BackendSettings) -> str:
    """Covers all that shapes the logits. Both engines give the same for the same model.

    A later feature adds its part only where it is used, so other set-ups keep their fingerprints.
    """
    chat, info, layout = engine.chat, engine.info, backend.layout or entry.prompt.layout
    prompt_format = msgspec.structs.replace(chat.prompt_format, layout=layout)
    parts = [
        PROMPT_VERSION,
        info.digest,
        info.precision,
        prompt_format.shorthand,
        chat.frame(),
        entry.image_options,
        backend.orders,
    ]
    if layout == "auto" and Change.FIXED_LAYOUT.enabled(backend):
        parts.append("layout by the question alone")
    if chat.template is not None:
        parts.append(chat.template.digest)
    if backend.shortlist or backend.shortlist_encoder:
        parts.append(["shortlist", backend.shortlist, backend.shortlist_encoder])
    return fingerprint(*parts)


def disabled_changes(engine: Engine, entry: Entry, backend: BackendSettings) -> frozenset[Change]:
    """The changes that affect this model and that its compatibility level turns off."""
    layout = backend.layout or entry.prompt.layout
    if layout == "auto" and not Change.FIXED_LAYOUT.enabled(backend):
        return engine.info.disabled_changes | {Change.FIXED_LAYOUT}
    return engine.info.disabled_changes
