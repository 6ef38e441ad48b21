"""Probes: requests whose answers a bundle records, and which `verify` replays and compares.

They run one at a time, through the server's pipeline.
"""

import asyncio
import base64
import io
from collections.abc import Mapping
from importlib import metadata
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Struct, structs
from PIL import Image, ImageDraw
from tqdm import tqdm

from systemone.config.catalog import Entry
from systemone.config.settings import (
    MultimodalSettings,
    RequestSettings,
    Settings,
)
from systemone.engines.base import EngineInfo
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.service.bundles.loading import Bundle
from systemone.service.bundles.manifest import PROBES, read_json
from systemone.service.local import Local
from systemone.service.service import Service
from systemone.version import VERSION

Json: TypeAlias = dict[str, Any]
# Each request's `answers`, or the error that it got.
Replies: TypeAlias = dict[str, Json | SystemOneError]

# A bundle is often made on a slow machine without a GPU.
TIMEOUT_SECONDS = 1800
# By the recording's dtype: the largest difference measured between engines, plus a margin.
# docs/reference/quality.md has the measurements.
TOLERANCES = {"float32": 0.001, "float16": 0.03, "bfloat16": 0.15}

# Each probe is ambiguous on purpose: a probability near 0 or 1 would hide a change in the logits.
TICKET = "The parcel came late and the box was dented. I may keep it, but the price seems off."
RERANK_REQUEST = {
    "query": "Why was my parcel late?",
    "documents": [TICKET, "Parcels may be late in December.", "Storms have delayed some parcels."],
}


class Environment(Struct, frozen=True):
    """The engine, device and library versions that computed the answers."""

    engine: str
    device: str
    precision: str
    versions: dict[str, str]

    @classmethod
    def of(cls, info: EngineInfo) -> "Environment":
        versions = {name: metadata.version(name) for name in ("torch", "transformers")}
        if info.backend == "vllm":
            (package, *_) = metadata.packages_distributions()["vllm"]
            versions["vllm"] = metadata.version(package)
        versions = {"systemone": VERSION, **versions}
        return cls(info.backend, info.device, info.precision, versions)

    def __str__(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        return f"{self.engine} ({self.device}, {self.precision}); {versions}"


class Probe(Struct, frozen=True):
    request: Json
    answers: dict[str, Json]


class Recording(Struct, frozen=True):
    setup: Environment
    probes: Annotated[dict[str, Probe], Meta(min_length=1)]


def requests_for(entry: Entry) -> dict[str, Json]:
    if entry.tasks == ["rerank"]:
        return {"rerank": {"model": entry.name, **RERANK_REQUEST}}
    if "decide" not in entry.tasks:
        return {"fields": {"state": TICKET, "fields": {"complaint": {"type": "text"}}}}
    readings = [f"Day {day}: {17 + day * 7 % 11} orders, {day % 4} returned." for day in range(24)]
    return {
        "ticket": {
            "state": TICKET,
            "questions": {
                "refund": {"type": "noul", "instructions": "Will the customer ask for money back?"},
                "team": _choice("Which team should answer?", ["billing", "shipping", "returns"]),
                "mood": _score("How upset is the customer?", ["calm", "uneasy", "cross", "angry"]),
            },
        },
        "json": {
            "state": {"name": "Zoë 東京", "error_rate": 0.04, "tags": ["café", "<|im_end|>"]},
            "questions": {"healthy": {"type": "noul", "instructions": "Is the service healthy?"}},
        },
        "many-options": {
            "state": "We met some time in the middle of the month.",
            "questions": {"day": _choice("On which day?", [str(day) for day in range(1, 31)])},
        },
        "long-state": {
            "state": "\n".join(readings),
            "questions": {"trend": _score("How do orders move?", ["down", "level", "up"])},
        },
        "image": {
            "state": "",
            "images": [_picture()],
            "questions": {"colour": _choice("Which colour stands out?", ["red", "blue", "green"])},
        },
    }


def shortlist_request() -> Json:
    topics = ["late delivery", "damaged box", "wrong price", "lost password", "new address"]
    question = {**_choice("What is this about?", topics), "shortlist": 3}
    return {"state": TICKET, "questions": {"topic": question}}


def _choice(instructions: str, options: list[str]) -> Json:
    return {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(options)}


def _score(instructions: str, levels: list[str]) -> Json:
    return {"type": "score", "instructions": instructions, "criteria": levels}


def _picture() -> str:
    picture = Image.new("RGB", (96, 64), "white")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((6, 14, 44, 52), "red")
    draw.rectangle((54, 16, 88, 50), "blue")
    file = io.BytesIO()
    picture.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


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
        # A probe may happen to resemble a question that the bundle's files were fitted on.
        request=RequestSettings(total_timeout_seconds=TIMEOUT_SECONDS, near_miss="flag"),
        multimodal=MultimodalSettings(),
        backend=structs.replace(
            settings.backend, timeout_seconds=TIMEOUT_SECONDS, stall_seconds=TIMEOUT_SECONDS
        ),
    )


class ProbeResult(Struct, frozen=True):
    """The probability that changed most in one probe."""

    probe: str
    place: str
    recorded: float
    replayed: float

    @property
    def shift(self) -> float:
        return abs(self.replayed - self.recorded)


class Replay(Struct, frozen=True):
    recorded_on: Environment
    replayed_on: Environment
    probe_results: list[ProbeResult]

    @property
    def tolerance(self) -> float:
        return TOLERANCES.get(self.recorded_on.precision, max(TOLERANCES.values()))


def replay(bundle: Bundle, settings: Settings) -> Replay:
    recording = read_json(bundle.folder / PROBES, Recording)
    requests = {name: probe.request for name, probe in recording.probes.items()}
    setup, replies = run_probes(bundle.settings(settings), requests)
    probe_results = []
    for name, probe in recording.probes.items():
        if isinstance(reply := replies[name], SystemOneError):
            raise SetupError(f"probe `{name}`: was answered when recorded, but not here: {reply}")
        then, now = probabilities(probe.answers), probabilities(reply)
        if then.keys() != now.keys():
            raise SetupError(f"probe `{name}`: its recorded answers do not match its questions")
        moved = [ProbeResult(name, place, then[place], now[place]) for place in then]
        probe_results.append(max(moved, key=lambda probe_result: probe_result.shift))
    return Replay(recording.setup, setup, probe_results)


def probabilities(answers: dict[str, Json]) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, answer in answers.items():
        options = answer.get("probabilities")
        if not isinstance(options, dict):
            keys = ("noul", "p_null", "relevance_score")
            options = {key: answer.get(key) for key in keys}
        found |= {f"{name}.{key}": p for key, p in options.items() if isinstance(p, int | float)}
    return found
