"""The classifiers that a bundle carries, and the encoders that they need."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from systemone.config.catalog import Catalog, Entry
from systemone.heads.base import Content
from systemone.heads.classifier.head import classifier_heads
from systemone.protocol.errors import SetupError
from systemone.service.bundles import manifest as layout
from systemone.service.bundles.probes import Json
from systemone.service.heads import encoder_entry

PROBE_PREFIX = "classifier "
PROBE_STATE = "The parcel came late, the app crashed, and the price seems off."


class BundledClassifiers(Struct):
    # By their paths in the bundle, in the order given.
    files: dict[str, Path] = {}
    # By name, with their sources outside the bundle.
    encoders: dict[str, Entry] = {}
    probes: dict[str, Json] = {}
    # Whether any of them sends questions on to a language model.
    has_fallback: bool = False


def collect_classifiers(paths: Sequence[str], catalog: Catalog) -> BundledClassifiers:
    found = BundledClassifiers()
    for path in dict.fromkeys(Path(path).expanduser().absolute() for path in paths):
        head = classifier_heads(path)[0]
        classifier = head.classifier
        # The file's name stands in replies, so it is kept as far as it can be.
        name = re.sub(r"^\W|[^\w.+-]", "_", head.file, flags=re.ASCII)
        if found.files.setdefault(f"{layout.CLASSIFIER}/{name}.safetensors", path) != path:
            raise SetupError(f"{path}: has the name of another classifier; rename one of them")
        entry = encoder_entry(classifier.description.encoder, catalog)
        if found.encoders.setdefault(entry.name, entry) != entry:
            raise SetupError(f"{path}: needs another {entry.name} than an earlier classifier does")
        found.has_fallback |= classifier.description.fallback_model is not None
        found.probes[PROBE_PREFIX + name] = {
            "state": PROBE_STATE,
            "questions": {head.id: _question(head.content)},
        }
    return found


def _question(content: Content) -> Json:
    """A question that reads as this one does, which is what a classifier matches."""
    criteria: object = list(content.options)
    if content.type == "noul":
        criteria = dict(zip(("true", "false"), content.options, strict=True))
    elif content.type == "choice":
        criteria = dict.fromkeys(content.options)
    return {"type": content.type, "instructions": content.instructions, "criteria": criteria}
