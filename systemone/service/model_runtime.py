"""Everything that answers a request, as one immutable snapshot."""

from msgspec import Struct

from systemone.config.catalog import Entry
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.engines.base import Engine
from systemone.engines.scheduling.scheduler import Scheduler
from systemone.engines.scheduling.throughput import ThroughputEstimate
from systemone.engines.scheduling.workers import WorkerPool
from systemone.heads.loading import HeadFiles
from systemone.heads.table import HeadTable
from systemone.prompts.builder import PromptBuilder
from systemone.prompts.factory import create_builder
from systemone.protocol.limits import Limits
from systemone.service.fingerprint import base_fingerprint, disabled_changes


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
    # None where the answers are those of the current level.
    compatibility_level: int | None = None

    @classmethod
    def build(
        cls, entry: Entry, settings: Settings, engine: Engine, files: HeadFiles, workers: WorkerPool
    ) -> "ModelRuntime":
        backend = settings.backend
        base = base_fingerprint(engine, entry, backend)
        heads = files.table(base)
        return cls(
            entry=entry,
            settings=settings,
            limits=limits_for(entry.limits, settings),
            engine=engine,
            prompts=create_builder(engine.chat, entry, backend, engine.info.context_tokens),
            scheduler=Scheduler(engine, settings, workers, ThroughputEstimate()),
            heads=heads,
            base_fingerprint=base,
            fingerprint=heads.fingerprint(base),
            compatibility_level=(
                backend.compatibility_level if disabled_changes(engine, entry, backend) else None
            ),
        )
