"""The named workloads, and what the load generator needs of any workload."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from systemone.tools.bench.questions import PHOTO, SUPPORT, make_fields, make_questions
from systemone.tools.bench.states import Images, Texts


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
