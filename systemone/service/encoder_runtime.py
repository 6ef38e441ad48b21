"""The runtime of a sentence encoder, which has no prompts."""

import asyncio
from collections import OrderedDict
from weakref import WeakValueDictionary

from msgspec import Struct, field

from systemone.config.catalog import Entry
from systemone.config.settings import Settings
from systemone.config.versioned import fingerprint
from systemone.engines.base import Encoder, Vectors
from systemone.engines.scheduling.embedding import EmbeddingScheduler
from systemone.engines.scheduling.workers import WorkerPool
from systemone.heads.loading import HeadFiles
from systemone.heads.table import HeadTable


class EncoderRuntime(Struct, frozen=True, kw_only=True):
    entry: Entry
    engine: Encoder
    scheduler: EmbeddingScheduler
    heads: HeadTable
    base_fingerprint: str
    fingerprint: str
    # No change of defaults has affected an encoder.
    compatibility_level: None = None
    # The vectors of recent questions' options, by a hash of the cache salt and the options.
    option_cache: OrderedDict[bytes, Vectors] = field(default_factory=OrderedDict)
    # The same for single options, so that an edit to a taxonomy embeds only what changed.
    text_cache: OrderedDict[bytes, Vectors] = field(default_factory=OrderedDict)
    # Held while a question's options are embedded, so that concurrent requests do it once.
    option_locks: WeakValueDictionary[bytes, asyncio.Lock] = field(
        default_factory=WeakValueDictionary
    )

    @classmethod
    def build(
        cls,
        entry: Entry,
        settings: Settings,
        engine: Encoder,
        files: HeadFiles,
        workers: WorkerPool,
    ) -> "EncoderRuntime":
        base = fingerprint(engine.info.digest, engine.info.precision)
        heads = files.table(base)
        return cls(
            entry=entry,
            engine=engine,
            scheduler=EmbeddingScheduler(engine, settings, workers),
            heads=heads,
            base_fingerprint=base,
            fingerprint=heads.fingerprint(base),
        )
