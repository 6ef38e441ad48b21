"""The transformers engine: the model in this process, on a thread of its own."""

import asyncio
import gc
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
import transformers
from PIL.Image import Image

from systemone.config.catalog import Entry
from systemone.config.settings import Settings
from systemone.engines.base import (
    Capacity,
    EngineInfo,
    GenerateRequest,
    GenerateResult,
    Prefix,
    ScoreRequest,
    ScoreResult,
)
from systemone.engines.checkpoint import Checkpoint
from systemone.engines.identity import identify, with_float32_head
from systemone.engines.images import process_images
from systemone.engines.transformers.head import Float32Head
from systemone.engines.transformers.runner import ImageInputs, ModelRunner
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError

T = TypeVar("T")

# A request with more questions goes in groups, and other accounts' requests go in between.
SLOTS = 64
QUEUED_TOKENS = {"cuda": 100_000, "cpu": 24_000}


class Cancelled(Exception):
    """The caller no longer waits for this work."""


class TransformersEngine:
    def __init__(self, checkpoint: Checkpoint, entry: Entry, settings: Settings) -> None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        dtype = settings.backend.dtype
        # Most CPUs only emulate the 16-bit types, slowly.
        model = _load(checkpoint, "float32" if (dtype, device) == ("auto", "cpu") else dtype)
        precision = str(model.dtype).removeprefix("torch.")
        arguments = with_float32_head({"dtype": precision}, checkpoint)
        if "hf_overrides" in arguments:
            model.set_output_embeddings(Float32Head(model.get_output_embeddings()))
        self._runner = ModelRunner(model.to(device), pack=not settings.backend.deterministic)
        self._processor = checkpoint.processor
        self._image_options = entry.image_options
        self._model_thread = ThreadPoolExecutor(1, "model")
        self._image_thread = ThreadPoolExecutor(1, "images")
        # The running job's flag, which its caller sets on leaving; None while the thread is idle.
        self._cancelled: threading.Event | None = None
        self._layers_run = 0
        for layers in model.modules():
            if isinstance(layers, torch.nn.ModuleList):
                for layer in layers:
                    layer.register_forward_pre_hook(self._before_layer)
        self.chat = checkpoint.chat
        self.info = EngineInfo(
            backend="transformers",
            device=device,
            precision=precision,
            digest=identify("transformers", arguments, checkpoint, entry),
            context_tokens=checkpoint.context_tokens,
            sees_images=checkpoint.sees_images,
            # One request at a time: a second would only wait, out of order and on its own clock.
            capacity=Capacity(SLOTS, running_tokens=1, queued_tokens=QUEUED_TOKENS[device]),
        )

    async def encode_images(self, tokens: list[int], images: Sequence[Image]) -> Prefix:
        rest = tokens[len(self.chat.image_frame(tokens, len(images)).head) :]

        def process(images: Sequence[Image]) -> Prefix:
            inputs = self._processor(
                text=[self.chat.image_frame(tokens, len(images)).head_text],
                images=[list(images)],
                add_special_tokens=False,
                return_tensors="pt",
                **self._image_options,
            )
            return Prefix(inputs["input_ids"][0].tolist() + rest, ImageInputs.of(dict(inputs)))

        return await process_images(
            lambda images: asyncio.wrap_future(self._image_thread.submit(process, images)), images
        )

    async def score(
        self, prefix: Prefix, requests: Sequence[ScoreRequest], context: RequestContext
    ) -> list[ScoreResult]:
        return await self._on_model_thread(
            lambda: self._score(prefix, requests, context.cache_salt)
        )

    async def generate(
        self, prefix: Prefix, requests: Sequence[GenerateRequest], context: RequestContext
    ) -> list[GenerateResult]:
        def generate() -> list[GenerateResult]:
            cached, _ = self._runner.prefill(prefix, context.cache_salt)
            return list(self._runner.generate(cached, requests, self.chat.vocabulary))

        return await self._on_model_thread(generate)

    async def ping(self) -> None:
        layers_run = self._layers_run
        while self._cancelled is not None and self._layers_run == layers_run:
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        if cancelled := self._cancelled:
            cancelled.set()
        for thread in (self._model_thread, self._image_thread):
            thread.shutdown(wait=False, cancel_futures=True)
        del self._runner  # a traceback or a cancelled task may still refer to this engine
        if self.info.device == "cuda":
            gc.collect()
            torch.cuda.empty_cache()

    async def _on_model_thread(self, work: Callable[[], T]) -> T:
        cancelled = threading.Event()

        def run() -> T:
            self._cancelled = cancelled
            try:
                return work()
            finally:
                self._cancelled = None

        try:
            return await asyncio.wrap_future(self._model_thread.submit(run))
        except Exception as error:
            raise SystemOneError("BACKEND_UNAVAILABLE", f"the engine failed: {error}") from error
        finally:
            cancelled.set()

    def _score(
        self, prefix: Prefix, requests: Sequence[ScoreRequest], cache_salt: str | None
    ) -> list[ScoreResult]:
        started = time.perf_counter()
        cached, was_cached = self._runner.prefill(prefix, cache_salt)
        return [
            ScoreResult(
                logprobs=logprobs,
                prompt_tokens=cached.length + len(requests[index].suffix),
                cached_tokens=cached.length if was_cached or index else 0,
                seconds=time.perf_counter() - started,
                tokens=tokens if requests[index].top else None,
            )
            for index, (tokens, logprobs) in enumerate(self._runner.score(cached, requests))
        ]

    def _before_layer(self, *_: Any) -> None:
        self._layers_run += 1
        if self._cancelled is not None and self._cancelled.is_set():
            raise Cancelled


def _load(checkpoint: Checkpoint, dtype: str) -> Any:
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    kind: Any = transformers.AutoModelForCausalLM
    if checkpoint.processor is not None:
        kind = transformers.AutoModelForImageTextToText
    model, report = kind.from_pretrained(
        checkpoint.folder,
        dtype=dtype,
        use_safetensors=True,
        local_files_only=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    # transformers would fill these at random, and the answers with them.
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"its files lack {len(missing)} weights, such as {missing[0]}")
    return model
