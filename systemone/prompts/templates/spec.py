"""The keys of a prompt template: those of Flide's `flide-template-v1`, and a few additions."""

import json
import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, field

from systemone.config.settings import MIB, Count
from systemone.config.yaml_files import convert
from systemone.protocol.errors import SetupError, shorten

FORMAT_ID = "flide-template-v1"
TYPES = ("choice", "noul", "score")
MAX_FILE_BYTES = 16 * MIB
# `@file#a.b` is a value in one of the checkpoint's files. With `@?`, the file may be missing.
REFERENCE = re.compile(r"@(?P<optional>\??)(?P<file>[^#]*)#?(?P<path>.*)", re.DOTALL)
# Keys that describe the file and change no answer.
METADATA = re.compile(
    r"format_(id|version)|match|package|name|description|version|licen[cs]e|base_(model|revision)"
    r"|revision|metadata|provenance|comments?|notes?|[$_].*"
)

QuestionType: TypeAlias = Literal["choice", "noul", "score"]
Side: TypeAlias = Literal["true", "false"]
Temperature: TypeAlias = Annotated[float, Meta(ge=1e-6, le=1e6)]


class TemplateMessage(Struct, frozen=True, forbid_unknown_fields=True):
    role: Literal["system", "developer", "user", "assistant"]
    content: str


class StateText(Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    # Flide cuts a longer state. Here the request is refused, so the keys below have no effect.
    max_tokens: Count | None = None
    min_tokens: Any = None
    keep: Any = None
    marks: Any = None
    slack: Any = None
    tries: Any = None


class ByOptionCount(Struct, frozen=True, forbid_unknown_fields=True):
    """log T = a + b log n, for n options."""

    a: Annotated[float, Meta(ge=-14, le=14)]
    b: Annotated[float, Meta(ge=-14, le=14)] = 0.0


class TemplateSpec(Struct, frozen=True, omit_defaults=True):
    """Its encoding is part of the fingerprint, so a new key needs a default."""

    messages: Annotated[list[TemplateMessage], Meta(max_length=64)] = []
    prompt: str | None = None
    state: StateText | None = None
    reply: str = ""
    thinking: bool = False
    wording: dict[str, str] = {}
    labels: Any = "A-Z+"
    label_tokens: Literal["after_prompt", "after_space", "standalone"] = "after_prompt"
    label_forms: Annotated[list[str], Meta(max_length=8)] = []
    label_ids: list[Annotated[int, Meta(ge=0)]] | None = None
    noul: tuple[Side, Side] = ("false", "true")
    noul_text: dict[Side, Any] = {}
    temperature: Temperature | dict[str, Temperature | ByOptionCount] = 1.0
    types: Annotated[list[QuestionType], Meta(min_length=1)] = field(
        default_factory=lambda: ["choice", "noul", "score"]
    )
    max_options: Annotated[int, Meta(ge=2)] = 256
    max_prompt_tokens: Count | None = None
    head: str = "output"
    head_key: str = "weight"
    softcap: bool = True

    def __post_init__(self) -> None:
        if bool(self.messages) == (self.prompt is not None):
            raise ValueError("give either `messages` or `prompt`")
        if self.noul[0] == self.noul[1]:
            raise ValueError("`noul` must list `true` and `false` once each")
        for key in self.temperature if isinstance(self.temperature, dict) else ():
            if not re.fullmatch(r"default|(choice|noul|score)(:\d+)?", key):
                raise ValueError(f"`temperature.{shorten(key)}` is not a question type")

    def temperature_for(self, kind: str, options: int) -> float:
        if not isinstance(table := self.temperature, dict):
            return table
        value = table.get(f"{kind}:{options}") or table.get(kind) or table.get("default", 1.0)
        if isinstance(value, ByOptionCount):
            return math.exp(value.a + value.b * math.log(options))
        return value


def read_json_object(path: Path) -> dict[str, Any]:
    tree = _read_json(path)
    if not isinstance(tree, dict):
        raise SetupError(f"{path}: must hold a JSON object")
    return tree


def parse_spec(tree: dict[str, Any], folder: Path, source: str) -> TemplateSpec:
    """`folder` is the checkpoint's, and `source` names the template in errors."""
    if tree.get("format_id", FORMAT_ID) != FORMAT_ID:
        raise SetupError(
            f"{source}: has the format `{shorten(str(tree['format_id']))}`, "
            f"and systemone reads only `{FORMAT_ID}`"
        )
    # A file may also hold the data that its own references point to.
    referenced = set(
        re.findall(r'"@\??decision_config\.json#([^."]+)', json.dumps(tree, default=str))
    )
    known = {}
    for key, value in tree.items():
        if key in TemplateSpec.__struct_fields__:
            is_text = key in ("messages", "prompt", "wording")
            known[key] = value if is_text else _resolve(value, folder, f"{source}: {key}")
        elif key not in referenced and not METADATA.fullmatch(key):
            raise SetupError(f"{source}: `{shorten(key)}` is a feature that systemone lacks")
    known = {key: value for key, value in known.items() if value is not None}
    if isinstance(known.get("noul"), list):  # YAML reads a bare true or false as a boolean
        known["noul"] = [str(side).lower() for side in known["noul"]]
    if isinstance(known.get("noul_text"), dict):
        known["noul_text"] = {str(side).lower(): it for side, it in known["noul_text"].items()}
    return convert(known, TemplateSpec, source)


def _resolve(value: Any, folder: Path, place: str) -> Any:
    if isinstance(value, dict):
        return {key: _resolve(item, folder, place) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolve(item, folder, place) for item in value]
    if not isinstance(value, str) or not (reference := REFERENCE.fullmatch(value)):
        return value
    if not re.fullmatch(r"\w[\w.+-]*\.json", reference["file"]):
        raise SetupError(f"{place}: `{shorten(value)}` must name a JSON file beside the weights")
    if reference["optional"] and not (folder / reference["file"]).exists():
        return None
    found = _read_json(folder / reference["file"])
    for key in filter(None, reference["path"].split(".")):
        if not isinstance(found, dict) or key not in found:
            raise SetupError(f"{place}: {reference['file']} has no `{shorten(reference['path'])}`")
        found = found[key]
    return found


def _read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SetupError(f"{path}: is over {MAX_FILE_BYTES:,} bytes; is it damaged?")
        data = path.read_bytes()
        tree = json.loads(data)
        if _depth(tree) > 32:
            raise RecursionError("it is nested too deeply")
        return tree
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path}: is not valid JSON ({error})") from error


def _depth(tree: Any) -> int:
    if isinstance(tree, dict | list):
        return 1 + max(map(_depth, tree.values() if isinstance(tree, dict) else tree), default=0)
    return 0
