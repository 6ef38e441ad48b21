"""The requests that a bundle records, and the form in which it keeps their answers."""

import base64
import io
from importlib import metadata
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct
from PIL import Image, ImageDraw

from systemone.config.catalog import Entry
from systemone.engines.base import EngineInfo
from systemone.version import VERSION

Json: TypeAlias = dict[str, Any]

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
