"""The vLLM engine: `AsyncLLM` in this process, one vLLM request for each of ours."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from PIL.Image import Image
from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS
from vllm.v1.engine.exceptions import EngineDeadError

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
from systemone.engines.hardware import vllm_device
from systemone.engines.identity import identify
from systemone.engines.vllm import core
from systemone.engines.vllm.arguments import engine_arguments
from systemone.engines.vllm.sampling import (
    generate_params,
    generate_result,
    score_params,
    score_result,
)
from systemone.engines.vllm.startup import start
from systemone.prompts.images import processing_error
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError

QUEUED_TOKENS = {"cuda": 500_000, "cpu": 24_000}


class VllmEngine:
    def __init__(self, checkpoint: Checkpoint, entry: Entry, settings: Settings) -> None:
        arguments = engine_arguments(checkpoint, entry, settings)
        self._llm = start(arguments)
        config = self._llm.vllm_config
        model, scheduler = config.model_config, config.scheduler_config
        self._replicas = Counter(dict.fromkeys(range(config.parallel_config.data_parallel_size), 0))
        # These models keep a prefix only once a request has ended on it.
        self._needs_priming = bool(model.is_hybrid or model.get_sliding_window())
        self._ids = itertools.count()
        device, replicas = str(vllm_device()), len(self._replicas)
        precision = str(model.dtype).removeprefix("torch.")
        digest, disabled = identify("vllm", arguments, checkpoint, entry, settings.backend)
        self.chat = checkpoint.chat
        self.info = EngineInfo(
            backend="vllm",
            device=device,
            precision=f"{precision}+{model.quantization}" if model.quantization else precision,
            digest=digest,
            disabled_changes=disabled,
            context_tokens=min(checkpoint.context_tokens, model.max_model_len - 1),
            sees_images=checkpoint.sees_images,
            # A step's worth running, and the next step's ready.
            capacity=Capacity(
                slots=2 * scheduler.max_num_seqs * replicas,
                running_tokens=2 * scheduler.max_num_batched_tokens * replicas,
                queued_tokens=QUEUED_TOKENS[device] * replicas,
            ),
        )

    async def encode_images(self, tokens: list[int], images: Sequence[Image]) -> Prefix:
        head = self.chat.frame(len(images)).head
        prompt = {"prompt_token_ids": head, "multi_modal_data": {"image": list(images)}}
        try:
            (rendered,) = await self._llm.renderer.render_cmpl_async([prompt])
        except Exception as error:
            raise processing_error(error) from error
        return Prefix([*rendered["prompt_token_ids"], *tokens[len(head) :]], rendered)

    async def score(
        self, prefix: Prefix, requests: Sequence[ScoreRequest], context: RequestContext
    ) -> list[ScoreResult]:
        # Values over the whole vocabulary join exactly, so many targets can be split up.
        chunks = [
            (index, ScoreRequest(request.suffix, request.targets[at : at + MAX_LOGPROB_TOKEN_IDS]))
            for index, request in enumerate(requests)
            for at in range(0, len(request.targets), MAX_LOGPROB_TOKEN_IDS)
        ]
        cache_salt = context.cache_salt
        with self._replica(prefix) as rank:
            options = {"priority": context.priority, "data_parallel_rank": rank}
            if self._needs_priming and len(chunks) > 1:
                await self._run(
                    prefix, [ScoreRequest([], requests[0].targets[:1])], cache_salt, options
                )
            results = await self._run(prefix, [chunk for _, chunk in chunks], cache_salt, options)
        merged: list[ScoreResult] = []
        for (index, _), result in zip(chunks, results, strict=True):
            if index == len(merged):
                merged.append(result)
            else:
                merged[index].logprobs.extend(result.logprobs)
        return merged

    async def generate(
        self, prefix: Prefix, requests: Sequence[GenerateRequest], context: RequestContext
    ) -> list[GenerateResult]:
        # No prefix group: the core compiles a grammar before its scheduler sees the request.
        batch = next(self._ids)
        ids = [f"{batch}.{index}" for index in range(len(requests))]
        cache_salt = context.cache_salt
        with self._replica(prefix) as rank:
            options = {"priority": context.priority, "data_parallel_rank": rank}
            if self._needs_priming and len(requests) > 1:
                await self._run(
                    prefix, [ScoreRequest([], requests[0].suffix[:1])], cache_salt, options
                )
            async with self._submitting(ids):
                outputs = [
                    await self._llm.add_request(
                        id,
                        _full_prompt(prefix, request, cache_salt),
                        generate_params(request),
                        **options,
                    )
                    for id, request in zip(ids, requests, strict=True)
                ]
                return [
                    generate_result(await output.get(), self.chat.vocabulary) for output in outputs
                ]

    async def ping(self) -> None:
        # The core answers this between two steps, however long its queue is.
        reply = asyncio.ensure_future(self._llm.is_sleeping())
        try:
            while not reply.done():
                await self._llm.check_health()
                await asyncio.wait([reply], timeout=0.2)
            reply.result()
        finally:
            reply.cancel()

    async def close(self) -> None:
        await asyncio.to_thread(self._llm.shutdown, timeout=2)

    @contextmanager
    def _replica(self, prefix: Prefix) -> Iterator[int | None]:
        """The least busy replica. All that follows this prefix goes to it, to share its cache."""
        least_busy = min(self._replicas, key=self._replicas.__getitem__)
        rank, tokens = prefix.engine_state.setdefault("replica", least_busy), len(prefix.tokens)
        self._replicas[rank] += tokens
        try:
            yield rank if len(self._replicas) > 1 else None
        finally:
            self._replicas[rank] -= tokens

    async def _run(
        self,
        prefix: Prefix,
        requests: list[ScoreRequest],
        cache_salt: str | None,
        options: dict[str, Any],
    ) -> list[ScoreResult]:
        started = time.perf_counter()
        group = str(next(self._ids))
        ids = [f"{group}.{index}" for index in range(len(requests))]
        extra = {core.PREFIX_GROUP: (group, len(requests), len(prefix.tokens))}
        prompts: list[dict[str, Any]] = [
            {"type": "token", "prompt_token_ids": request.suffix} for request in requests
        ]
        prompts[0] = {
            **(prefix.images or prompts[0]),
            "prompt_token_ids": prefix.tokens + requests[0].suffix,
            "cache_salt": cache_salt,
        }
        async with self._submitting(ids):
            outputs = [
                await self._llm.add_request(id, prompt, score_params(request, extra), **options)
                for id, prompt, request in zip(ids, prompts, requests, strict=True)
            ]
            return [
                score_result(await output.get(), prefix, request, started)
                for request, output in zip(requests, outputs, strict=True)
            ]

    @asynccontextmanager
    async def _submitting(self, ids: list[str]) -> AsyncIterator[None]:
        """Names the engine's failures, and aborts the requests if they are left unfinished."""
        finished = False
        try:
            yield
            finished = True
        except EngineDeadError as error:
            message = "the engine stopped during this request; retry once it has restarted"
            raise SystemOneError("BACKEND_UNAVAILABLE", message) from error
        except SystemOneError:
            raise
        except Exception as error:
            raise SystemOneError("BACKEND_UNAVAILABLE", f"the engine failed: {error}") from error
        finally:
            if not finished and not self._llm.errored:
                await self._llm.abort(ids)


def _full_prompt(
    prefix: Prefix, request: GenerateRequest, cache_salt: str | None
) -> dict[str, Any]:
    """Without a `type`, as text has none here, vLLM checks the grammar off the event loop."""
    salt = {} if cache_salt is None else {"cache_salt": cache_salt}
    return {**(prefix.images or {}), "prompt_token_ids": prefix.tokens + request.suffix, **salt}
