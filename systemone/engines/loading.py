"""Checks that a model can start here, and loads it on the engine that suits the machine."""

import logging
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from systemone.config.catalog import Entry
from systemone.config.settings import Settings
from systemone.engines.base import Encoder, Engine
from systemone.engines.checkpoint import open_checkpoint
from systemone.engines.encoder.checkpoint import is_encoder
from systemone.engines.hardware import usable_cores
from systemone.engines.preflight.checks import check_start
from systemone.engines.preflight.placement import ENCODER_ENGINE, REMOTE_ENGINE, choose_engine
from systemone.engines.threads import in_daemon_thread
from systemone.engines.vllm.arguments import prepare_environment
from systemone.protocol.errors import SetupError

if TYPE_CHECKING:
    from systemone.engines.vllm.engine import VllmEngine

log = logging.getLogger(__name__)


async def load_engine(entry: Entry, settings: Settings) -> Engine | Encoder:
    backend = ENCODER_ENGINE if entry.encoder else choose_engine(settings)[0]
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if backend != "vllm":  # vLLM manages its own threads
        # PyTorch reads this on import. By default its threads spin while they wait for each other,
        # which on a machine with other work takes the core from the thread that they wait for.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

    try:
        if backend not in (ENCODER_ENGINE, REMOTE_ENGINE):
            await in_daemon_thread(lambda: check_start(entry, settings))
        if backend != REMOTE_ENGINE and await in_daemon_thread(lambda: is_encoder(entry)):
            backend = ENCODER_ENGINE
        return await LOADERS[backend](entry, settings)
    except SetupError:
        raise
    except Exception as error:
        log.debug("Loading %s failed", entry.name, exc_info=True)
        cause = f"{type(error).__name__}: {error}"
        raise SetupError(f"{entry.name} could not be loaded on {backend}: {cause}") from error


async def _load_transformers(entry: Entry, settings: Settings) -> Engine:
    def load() -> Engine:
        import torch

        from systemone.engines.transformers.engine import TransformersEngine

        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
        return TransformersEngine(open_checkpoint(entry, settings.backend), entry, settings)

    return await in_daemon_thread(load)


async def _load_vllm(entry: Entry, settings: Settings) -> Engine:
    def load() -> "VllmEngine":
        prepare_environment(entry, settings.backend)  # vLLM and torch read it on import
        from systemone.engines.vllm.engine import VllmEngine

        return VllmEngine(open_checkpoint(entry, settings.backend), entry, settings)

    engine = await in_daemon_thread(load)
    try:
        await engine.warm_up()
    except BaseException:
        await engine.close()
        raise
    return engine


async def _load_encoder(entry: Entry, settings: Settings) -> Encoder:
    from systemone.engines.encoder.engine import load_encoder

    return await in_daemon_thread(lambda: load_encoder(entry))


async def _load_remote(entry: Entry, settings: Settings) -> Engine:
    from systemone.engines.remote.engine import connect

    return await connect(entry, settings)


# Each imports its libraries only when it is called.
LOADERS: dict[str, Callable[[Entry, Settings], Awaitable[Engine | Encoder]]] = {
    "transformers": _load_transformers,
    "vllm": _load_vllm,
    REMOTE_ENGINE: _load_remote,
    ENCODER_ENGINE: _load_encoder,
}
