"""The Python API: the same calls in this process or against a URL, blocking or async."""

import asyncio
import base64
import datetime
import io
import json
import os
import threading
import weakref
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, Self, TypeAlias, TypedDict, TypeVar, Unpack, cast

import msgspec
from PIL import Image, ImageOps

from systemone.config.settings import Dtype, EngineName
from systemone.protocol.errors import invalid
from systemone.protocol.fields import Extraction, ExtractOptions, Field
from systemone.protocol.schema import ModelCard, Question, Response, Text
from systemone.sdk.backends import Backend, connect

T = TypeVar("T")

CLOSED = "this SystemOne is closed; make a new one"
BINARY = (bytes, bytearray, memoryview)

# A string is base64, a data URL or a URL; a file is given as a Path.
Picture: TypeAlias = str | bytes | os.PathLike[str] | Image.Image
Questions: TypeAlias = Mapping[str, Question | Mapping[str, Any]]
Fields: TypeAlias = Mapping[str, Field | Mapping[str, Any]]


class Where(TypedDict, total=False):
    """`url` and `api_key` are for a server; the rest but `timeout`, for a model in process."""

    engine: EngineName | None
    dtype: Dtype | None
    config: str | os.PathLike[str] | None
    calibration: Sequence[str | os.PathLike[str]]
    classifier: Sequence[str | os.PathLike[str]]
    url: str | None
    api_key: str | None
    timeout: float | None


class _Common(TypedDict, total=False):
    images: Sequence[Picture]
    model: str | None
    priority: int | None


class Options(_Common, total=False):
    temperature: float | None


class ExtractionOptions(_Common, total=False):
    reference_date: datetime.date | str | None
    include_quantiles: bool
    return_state_text: bool


class AsyncSystemOne:
    """Answers questions in this process or, given `url`, through a server.

    The model loads on entering `async with`, or else with the first question.
    """

    def __init__(self, model: str | None = None, **where: Unpack[Where]) -> None:
        self._backend: Backend = connect(model, **where)
        self._model = model if where.get("url") else None

    async def decide(
        self, state: Text, questions: Questions, **options: Unpack[Options]
    ) -> Response:
        """Raises `SystemOneError` for a request that is refused or that fails."""
        request = {"state": state, "questions": dict(questions), "model": self._model, **options}
        return cast(Response, await self._backend.answer(await _encode(request)))

    async def extract(
        self, state: Text | None, fields: Fields, **options: Unpack[ExtractionOptions]
    ) -> Extraction:
        """Typed values from the state, which may be None with images. Raises as `decide` does."""
        request = {"state": state, "fields": dict(fields), "model": self._model, **options}
        inner = request.keys() & ExtractOptions.__struct_fields__
        request["options"] = {name: request.pop(name) for name in sorted(inner)} or None
        return cast(Extraction, await self._backend.answer(await _encode(request)))

    async def models(self) -> list[ModelCard]:
        return await self._backend.models()

    async def close(self) -> None:
        await self._backend.close()

    async def __aenter__(self) -> Self:
        await self._backend.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class SystemOne:
    """`AsyncSystemOne` for code that blocks. Threads may share one, and notebooks may use it."""

    def __init__(self, model: str | None = None, **where: Unpack[Where]) -> None:
        self._inner = AsyncSystemOne(model, **where)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        # Keeps a call from reaching the loop after the order to shut it down.
        self._submitting = threading.Lock()
        self._finalizer = weakref.finalize(self, _shut_down, self._inner, self._loop)

    def decide(self, state: Text, questions: Questions, **options: Unpack[Options]) -> Response:
        """Raises `SystemOneError` for a request that is refused or that fails."""
        return self._wait(self._inner.decide(state, questions, **options))

    def extract(
        self, state: Text | None, fields: Fields, **options: Unpack[ExtractionOptions]
    ) -> Extraction:
        """Typed values from the state, which may be None with images. Raises as `decide` does."""
        return self._wait(self._inner.extract(state, fields, **options))

    def models(self) -> list[ModelCard]:
        return self._wait(self._inner.models())

    def close(self) -> None:
        if self._finalizer.alive:
            self._wait(self._inner.close())
            with self._submitting:
                self._finalizer()

    def __enter__(self) -> Self:
        self._wait(self._inner.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        with self._submitting:
            if not self._finalizer.alive:
                call.close()
                raise RuntimeError(CLOSED)
            future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        except CancelledError:
            raise RuntimeError(CLOSED) from None
        finally:
            future.cancel()  # after Ctrl-C, the work is dropped


def _shut_down(inner: AsyncSystemOne, loop: asyncio.AbstractEventLoop) -> None:
    async def close() -> None:
        # Other threads' calls would wait for ever on a loop that has stopped.
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(inner.close(), *calls, return_exceptions=True)

    closing = asyncio.run_coroutine_threadsafe(close(), loop)
    closing.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))


async def _encode(request: dict[str, Any]) -> bytes:
    """The body that a server would get, so that both ways are checked and answered alike."""
    if pictures := request.get("images"):
        request["images"] = await asyncio.to_thread(lambda: [_inline(p) for p in pictures])
    given = {name: value for name, value in request.items() if value is not None}
    try:
        # Not msgspec, which would turn a NaN into null where the decoder should refuse it.
        text = json.dumps(given, ensure_ascii=False, default=_to_builtins)
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid("body", f"cannot be written as JSON: {error}") from error
    return text.encode(errors="backslashreplace")


def _to_builtins(value: object) -> Any:
    """Left to itself, msgspec would hand the model the base64 of any bytes."""
    if isinstance(value, BINARY):
        raise invalid("body", "holds bytes; decode text to a str, and pass a picture in `images`")
    return msgspec.to_builtins(value, builtin_types=BINARY)


def _inline(picture: Picture) -> Any:
    if isinstance(picture, Image.Image):
        file = io.BytesIO()
        upright = ImageOps.exif_transpose(picture)
        # PNG holds neither these colour spaces nor floats.
        if upright.mode in ("CMYK", "YCbCr", "HSV"):
            upright = upright.convert("RGB")
        upright.save(file, "TIFF" if upright.mode in ("F", "I") else "PNG")
        picture = file.getvalue()
    elif isinstance(picture, os.PathLike):
        picture = Path(picture).read_bytes()
    return base64.b64encode(picture).decode() if isinstance(picture, BINARY) else picture
