"""Loads a model and runs the probe requests one at a time, through the server's pipeline."""

import asyncio
from collections.abc import Mapping
from typing import TypeAlias

import msgspec
from msgspec import structs
from tqdm import tqdm

from systemone.config.settings import (
    MultimodalSettings,
    RequestSettings,
    Settings,
)
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.service.bundles.probes import Environment, Json, Probe, Recording
from systemone.service.local import Local
from systemone.service.service import Service

# Each request's `answers`, or the error that it got.
Replies: TypeAlias = dict[str, Json | SystemOneError]

# A bundle is often made on a slow machine without a GPU.
TIMEOUT_SECONDS = 1800


def run_probes(settings: Settings, requests: Mapping[str, Json]) -> tuple[Environment, Replies]:
    return asyncio.run(_run_probes(Service(_for_probes(settings)), requests))


def record_probes(settings: Settings, requests: Mapping[str, Json]) -> Recording:
    setup, replies = run_probes(settings, requests)
    probes = {}
    for name, reply in replies.items():
        if not isinstance(reply, SystemOneError):
            probes[name] = Probe(requests[name], reply)
        elif reply.status >= 500:  # a 4xx means that the entry does not allow this probe
            raise SetupError(f"probe `{name}`: {reply}")
    if not probes:
        raise SetupError(
            f"{settings.model[0]}: refuses every probe: {next(iter(replies.values()))}"
        )
    return Recording(setup, probes)


async def _run_probes(
    service: Service, requests: Mapping[str, Json]
) -> tuple[Environment, Replies]:
    local = Local(service)
    replies: Replies = {}
    try:
        await local.open()
        for name, request in tqdm(requests.items(), "Probing", disable=None, leave=False):
            try:
                replies[name] = await _answers(local, request)
            except SystemOneError as error:
                replies[name] = error
        identity = service.models[0].identity
        assert identity is not None
        return Environment.of(identity.info), replies
    finally:
        await local.close()


async def _answers(local: Local, request: Json) -> Json:
    body = msgspec.json.encode(request)
    if "documents" in request:
        results = (await local.rerank(body)).results
        return {f"documents[{it.index}]": msgspec.to_builtins(it) for it in results}
    answers = (await local.answer(body)).answers
    return msgspec.json.decode(msgspec.json.encode(answers), type=Json)


def _for_probes(settings: Settings) -> Settings:
    """Resets the request limits, so that none refuses a probe, and turns off remote images."""
    return structs.replace(
        settings,
        request=RequestSettings(total_timeout_seconds=TIMEOUT_SECONDS),
        multimodal=MultimodalSettings(),
        backend=structs.replace(
            settings.backend, timeout_seconds=TIMEOUT_SECONDS, stall_seconds=TIMEOUT_SECONDS
        ),
    )
