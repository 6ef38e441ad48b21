"""The vLLM engine: `AsyncLLM` in this process, one vLLM request for each of ours."""

import asyncio
import itertools
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import structs
from PIL.Image import Image
from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS, SamplingParams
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
from systemone.engines.images import process_images
from systemone.engines.preflight.placement import place
from systemone.engines.preflight.size import size_in
from systemone.engines.vllm.arguments import engine_arguments
from systemone.engines.vllm.cluster import prepare_nodes
from systemone.engines.vllm.sampling import (
    PREFIX_GROUP,
    generate_params,
    generate_result,
    score_params,
    score_result,
)
from systemone.engines.vllm.startup import is_recurrent, start
from systemone.engines.vllm.warm_up import warm_up
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError

log = logging.getLogger(__name__)

QUEUED_TOKENS = {"cuda": 500_000, "cpu": 24_000}


class EngineCoreError(Exception):
    """Why vLLM's core has died. vLLM's own exception says only that it has."""


class VllmEngine:
    def __init__(self, checkpoint: Checkpoint, entry: Entry, settings: Settings) -> None:
        arguments = engine_arguments(checkpoint, entry, settings)
        if (placement := place(entry, settings, size_in(checkpoint.folder))).uses_ray:
            prepare_nodes(placement, checkpoint)
        given = entry.engine_args | settings.backend.engine_args
        self._started = start(arguments, fit_context="max_model_len" not in given)
        self._llm = self._started.llm
        config = self._llm.vllm_config
        model, scheduler = config.model_config, config.scheduler_config
        self._replicas = Counter(dict.fromkeys(range(config.parallel_config.data_parallel_size), 0))
        self._is_recurrent = is_recurrent(config)
        self._ids = itertools.count()
        device, replicas = str(vllm_device()), len(self._replicas)
        precision = str(model.dtype).removeprefix("torch.")
        self.chat = checkpoint.chat
        self.info = EngineInfo(
            backend="vllm",
            device=device,
            precision=f"{precision}+{model.quantization}" if model.quantization else precision,
            digest=identify("vllm", arguments, checkpoint, entry),
            context_tokens=min(checkpoint.context_tokens, model.max_model_len - 1),
            sees_images=checkpoint.sees_images,
            # A step's worth running, and the next step's ready.
            capacity=Capacity(
                slots=2 * scheduler.max_num_seqs * replicas,
                running_tokens=2 * scheduler.max_num_batched_tokens * replicas,
                queued_tokens=QUEUED_TOKENS[device] * replicas,
            ),
        )
        if "max_model_len" not in given and self.info.context_tokens < checkpoint.context_tokens:
            log.warning(
                "%s has KV cache for prompts of %d tokens, not %d; longer ones will be refused",
                *(entry.name, self.info.context_tokens, checkpoint.context_tokens),
            )

    async def warm_up(self) -> None:
        if self.info.device == "cuda":
            await warm_up(self, MAX_LOGPROB_TOKEN_IDS)

    async def encode_images(self, tokens: list[int], images: Sequence[Image]) -> Prefix:
        rest = tokens[len(self.chat.image_frame(tokens, len(images)).head) :]

        async def process(images: Sequence[Image]) -> Prefix:
            head = self.chat.image_frame(tokens, len(images)).head
            prompt = {"prompt_token_ids": head, "multi_modal_data": {"image": list(images)}}
            (rendered,) = await self._llm.renderer.render_cmpl_async([prompt])
            return Prefix([*rendered["prompt_token_ids"], *rest], rendered)

        return await process_images(process, images)

    async def score(
        self, prefix: Prefix, requests: Sequence[ScoreRequest], context: RequestContext
    ) -> list[ScoreResult]:
        # Values over the whole vocabulary join exactly, so many targets can be split up.
        chunks = [
            (
                index,
                structs.replace(request, targets=request.targets[at : at + MAX_LOGPROB_TOKEN_IDS]),
            )
            for index, request in enumerate(requests)
            for at in range(0, len(request.targets) or 1, MAX_LOGPROB_TOKEN_IDS)
        ]
        started, grouped = time.perf_counter(), self._started.takes_prefix_groups
        ids, group = self._new_group(prefix, len(chunks), suffixes_only=True)
        prompts = [
            # With a `type`, vLLM takes the tokens as they are, without a trip to its renderer.
            {"type": "token", "prompt_token_ids": chunk.suffix}
            if grouped and position
            else {"type": "token", **_full_prompt(prefix, chunk.suffix, context)}
            for position, (_, chunk) in enumerate(chunks)
        ]
        params = [score_params(chunk, group if grouped else None) for _, chunk in chunks]
        outputs = await self._run(prefix, ids, prompts, params, context)
        merged: list[ScoreResult] = []
        for (index, chunk), output in zip(chunks, outputs, strict=True):
            result = score_result(output, prefix, chunk, started)
            if index == len(merged):
                merged.append(result)
            else:
                merged[index].logprobs.extend(result.logprobs)
        return merged

    async def generate(
        self, prefix: Prefix, requests: Sequence[GenerateRequest], context: RequestContext
    ) -> list[GenerateResult]:
        # Whole prompts, because the core compiles a grammar before its scheduler sees the request.
        # They have no `type`, so that vLLM validates the grammar off the event loop.
        prompts = [_full_prompt(prefix, request.suffix, context) for request in requests]
        ids, group = self._new_group(prefix, len(requests), suffixes_only=False)
        grouped = self._started.takes_prefix_groups and self._is_recurrent
        params = [generate_params(request, group if grouped else None) for request in requests]
        outputs = await self._run(prefix, ids, prompts, params, context)
        return [generate_result(output, self.chat.vocabulary) for output in outputs]

    async def ping(self) -> None:
        # The core answers this between two steps, however long its queue is.
        reply = asyncio.ensure_future(self._llm.is_sleeping())
        try:
            while not reply.done():
                await self._llm.check_health()
                await asyncio.wait([reply], timeout=0.2)
            reply.result()
        except EngineDeadError:
            raise self._core_failure() from None
        finally:
            reply.cancel()

    async def close(self) -> None:
        if self._llm.output_handler is not None:
            self._llm.output_handler.cancel()  # or it logs the core's exit as a failure
        await asyncio.to_thread(self._llm.shutdown, timeout=2)
        self._started.causes.close()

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

    def _new_group(
        self, prefix: Prefix, size: int, *, suffixes_only: bool
    ) -> tuple[list[str], dict[str, Any]]:
        """The members' ids, and the `extra_args` that mark them for our scheduler."""
        group = str(next(self._ids))
        ids = [f"{group}.{index}" for index in range(size)]
        return ids, {PREFIX_GROUP: (group, size, len(prefix.tokens), suffixes_only)}

    async def _run(
        self,
        prefix: Prefix,
        ids: list[str],
        prompts: list[dict[str, Any]],
        params: list[SamplingParams],
        context: RequestContext,
    ) -> list[Any]:
        """Each request's final output. The requests are aborted if they are left unfinished."""
        outputs = None
        try:
            with self._replica(prefix) as rank:
                options = {"priority": context.priority, "data_parallel_rank": rank}
                queues = [
                    await self._llm.add_request(*request, **options)
                    for request in zip(ids, prompts, params, strict=True)
                ]
                outputs = [await queue.get() for queue in queues]
                return outputs
        except EngineDeadError:
            message = "the engine stopped during this request; retry once it has restarted"
            raise SystemOneError("BACKEND_UNAVAILABLE", message) from self._core_failure()
        except Exception as error:
            raise SystemOneError("BACKEND_UNAVAILABLE", f"the engine failed: {error}") from error
        finally:
            if outputs is None and not self._llm.errored:
                await self._llm.abort(ids)

    def _core_failure(self) -> EngineCoreError:
        return EngineCoreError(self._started.cause_of_death())


def _full_prompt(prefix: Prefix, suffix: list[int], context: RequestContext) -> dict[str, Any]:
    salt = {} if context.cache_salt is None else {"cache_salt": context.cache_salt}
    return {**(prefix.images or {}), "prompt_token_ids": prefix.tokens + suffix, **salt}
