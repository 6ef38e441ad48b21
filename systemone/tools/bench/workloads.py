"""The workloads: the named ones, and the user's own requests, one JSON body a line."""

import io
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from systemone.protocol.errors import SetupError
from systemone.tools.bench.content import (
    PHOTO,
    SUPPORT,
    Images,
    Texts,
    make_fields,
    make_questions,
    unique_prefix,
)

_EXAMPLE = '{"state": "...", "questions": {"urgent": {"type": "noul"}}}'


class BenchRequest(msgspec.Struct, frozen=True):
    body: bytes
    questions: int


class Workload(msgspec.Struct, frozen=True):
    """An endless supply of requests. Drawing one only joins bytes that were made in advance."""

    label: str
    requests: Iterator[BenchRequest]
    caveat: str | None = None


class RequestShape(msgspec.Struct, frozen=True):
    state_tokens: int
    questions: int
    options: int = 4
    kind: Literal["text", "photo", "fields"] = "text"

    def __str__(self) -> str:
        state = f"{'a photo and ' if self.kind == 'photo' else ''}{self.state_tokens:,} tokens"
        asked = " fields" if self.kind == "fields" else f", {self.options} options"
        return f"{state} x {self.questions}{asked}"


SHAPES = {
    "single": RequestShape(100, 1),
    "ticket": RequestShape(200, 3),
    "document": RequestShape(2_000, 16),
    "fan-out": RequestShape(8_000, 64),
    "routing": RequestShape(30, 1, options=26),
    "routing-wide": RequestShape(30, 1, options=77),
    "photo": RequestShape(10, 8, kind="photo"),
    "extraction": RequestShape(1_000, 8, kind="fields"),
}


def named_shapes(
    names: Sequence[str],
    state_tokens: Sequence[int] = (),
    questions: Sequence[int] = (),
    options: Sequence[int] = (),
) -> dict[str, RequestShape]:
    """Each workload in every combination of these sizes, by label. No size keeps its own."""
    shapes = {}
    for name in names:
        usual = SHAPES[name]
        for size in itertools.product(
            state_tokens or [usual.state_tokens],
            questions or [usual.questions],
            options or [usual.options],
        ):
            shape = RequestShape(*size, kind=usual.kind)
            shapes[f"{name} ({shape})"] = shape
    return shapes


def synthetic(
    label: str, shape: RequestShape, model: str | None = None, repeat_states: bool = False
) -> Workload:
    requests = _fresh_requests(shape, model)
    if repeat_states:
        return Workload(f"{label}, repeated states", itertools.repeat(next(requests)))
    return Workload(label, requests)


def _fresh_requests(shape: RequestShape, model: str | None) -> Iterator[BenchRequest]:
    if shape.kind == "fields":
        asked = {"fields": make_fields(shape.questions)}
    else:
        theme = PHOTO if shape.kind == "photo" else SUPPORT
        asked = {"questions": make_questions(theme, shape.questions, shape.options)}
    members = msgspec.json.encode(asked | ({"model": model} if model else {}))[1:-1]
    texts = Texts(shape.state_tokens)
    photos = Images() if shape.kind == "photo" else None

    def fresh() -> BenchRequest:
        images = b'"images":["%b"],' % photos.fresh() if photos else b""
        return BenchRequest(
            b'{"state":"%b",%b%b}' % (texts.fresh(), images, members), shape.questions
        )

    # Not a generator function, which would do the work above inside the first round.
    return (fresh() for _ in itertools.count())


class _Outline(msgspec.Struct):
    """As much of a request as the benchmark must understand. The server judges the rest."""

    state: str | dict[str, msgspec.Raw] | list[msgspec.Raw] | None = None
    questions: dict[str, msgspec.Raw] = {}
    fields: dict[str, msgspec.Raw] = {}
    images: list[msgspec.Raw] | None = None
    assets: dict[str, msgspec.Raw] | None = None


class _Line(msgspec.Struct, frozen=True):
    """A request in pieces of raw JSON, so that it is sent as the user wrote it."""

    state: bytes
    other_members: bytes
    questions: int
    has_images: bool

    def request(self, fresh: bool) -> BenchRequest:
        state = _with_unique_prefix(self.state) if fresh else self.state
        return BenchRequest(b'{"state":%b,%b}' % (state, self.other_members), self.questions)


def recorded(path: Path, model: str | None, repeat_states: bool) -> Workload:
    lines = _read(path, model)
    label = f"{path} ({len(lines):,} requests)"
    requests = (line.request(fresh=not repeat_states) for line in itertools.cycle(lines))
    if repeat_states:
        return Workload(f"{label}, repeated states", requests)
    if any(line.has_images for line in lines):
        caveat = "its images are sent unchanged, so a server may have them in its cache"
        return Workload(label, requests, caveat)
    return Workload(label, requests)


def _read(path: Path, model: str | None) -> list[_Line]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {number}: not UTF-8. Save the file as UTF-8.") from error

    lines = []
    # Not splitlines(), which also splits at separators that a JSON string may hold.
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if not line.strip():
            continue
        try:
            lines.append(_parse(line, model))
        except (ValueError, RecursionError) as error:
            raise SetupError(
                f"{path}, line {number}: {error}. Write one whole request a line, like {_EXAMPLE}"
            ) from error
    if not lines:
        raise SetupError(f"{path} holds no requests. Write one a line, like {_EXAMPLE}")
    return lines


def _parse(line: str, model: str | None) -> _Line:
    outline = msgspec.json.decode(line, type=_Outline)
    questions = len(outline.questions or outline.fields)
    if not questions:
        raise ValueError("the request has neither `questions` nor `fields`")
    members = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    has_images = bool(outline.images or outline.assets)
    if outline.state is None:
        if not (outline.fields and has_images):
            raise ValueError("the request has no `state`")
        members["state"] = msgspec.Raw(b'""')
    state = bytes(members.pop("state"))
    if model:
        members["model"] = msgspec.Raw(msgspec.json.encode(model))
    return _Line(state, msgspec.json.encode(members)[1:-1], questions, has_images)


def _with_unique_prefix(state: bytes) -> bytes:
    """The JSON string, object or array with fresh words as its start, first key or first item."""
    bracket, rest = state[:1], state[1:]
    if bracket == b'"':
        return b'"%b\\n%b' % (unique_prefix(), rest)
    first = b'"%b":0' if bracket == b"{" else b'"%b"'
    is_empty = rest.lstrip() in (b"}", b"]")
    return bracket + first % unique_prefix() + (b"" if is_empty else b",") + rest
