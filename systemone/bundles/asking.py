"""Loads a model and asks it the probes, one after another, on the path that a server's take."""

import asyncio
from collections.abc import Mapping
from typing import TypeAlias

import msgspec
from msgspec import structs
from tqdm import tqdm

from systemone.bundles.probes import Json, Setup
from systemone.config.settings import MultimodalSettings, RequestSettings, Settings
from systemone.protocol.errors import SystemOneError
from systemone.runtime.local import Local
from systemone.runtime.service import Service

# Each named request's `answers`, or why it has none.
Replies: TypeAlias = dict[str, Json | SystemOneError]

# A bundle is often made on a slow machine without a GPU.
PATIENCE_SECONDS = 1800


def ask(settings: Settings, requests: Mapping[str, Json]) -> tuple[Setup, Replies]:
    return asyncio.run(_ask(Service(_for_probes(settings)), requests))


async def _ask(service: Service, requests: Mapping[str, Json]) -> tuple[Setup, Replies]:
    local = Local(service)
    replies: Replies = {}
    try:
        await local.open()
        for name, request in tqdm(requests.items(), "Probing", disable=None, leave=False):
            try:
                response = await local.answer(msgspec.json.encode(request))
                replies[name] = msgspec.json.decode(msgspec.json.encode(response.answers))
            except SystemOneError as error:
                replies[name] = error
        info = service.models[0].info
        assert info is not None
        return Setup.of(info), replies
    finally:
        await local.close()


def _for_probes(settings: Settings) -> Settings:
    """No limit of a site's refuses a probe, and no probe fetches a URL."""
    return structs.replace(
        settings,
        request=RequestSettings(total_timeout_seconds=PATIENCE_SECONDS),
        multimodal=MultimodalSettings(),
        backend=structs.replace(
            settings.backend, timeout_seconds=PATIENCE_SECONDS, stall_seconds=PATIENCE_SECONDS
        ),
    )
