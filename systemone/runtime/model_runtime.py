"""Everything that answers a request, as one immutable snapshot."""

from msgspec import Struct

from systemone.config.catalog import Entry
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.engines.base import Engine
from systemone.heads.loading import HeadFiles
from systemone.heads.table import HeadTable
from systemone.prompts.builder import PromptBuilder
from systemone.protocol.limits import Limits
from systemone.runtime.fingerprint import base_fingerprint
from systemone.scheduling.scheduler import Scheduler
from systemone.scheduling.throughput import ThroughputEstimate
from systemone.scheduling.workers import WorkerPool


class ModelRuntime(Struct, frozen=True, kw_only=True):
    """A request uses one runtime from start to end. A change builds a new one."""

    entry: Entry
    settings: Settings
    limits: Limits
    engine: Engine
    prompts: PromptBuilder
    scheduler: Scheduler
    heads: HeadTable
    # Covers what shapes the engine's output; `fingerprint` covers the heads too.
    base_fingerprint: str
    fingerprint: str

    @classmethod
    def build(
        cls, entry: Entry, settings: Settings, engine: Engine, files: HeadFiles, workers: WorkerPool
    ) -> "ModelRuntime":
        layout, orders = settings.backend.layout or entry.prompt.layout, settings.backend.orders
        base = base_fingerprint(engine, layout, entry.image_options, orders)
        heads = files.table(base)
        return cls(
            entry=entry,
            settings=settings,
            limits=limits_for(entry.limits, settings),
            engine=engine,
            prompts=PromptBuilder(engine.chat, layout, orders, engine.info.context_tokens),
            scheduler=Scheduler(engine, settings, workers, ThroughputEstimate()),
            heads=heads,
            base_fingerprint=base,
            fingerprint=heads.fingerprint(base),
        )
