"""The vLLM engine: `AsyncLLM` in this process, which is sent a state's questions as one request."""

import asyncio
import itertools
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psutil
from msgspec import structs
from PIL.Image import Image
from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS, SamplingParams
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.exceptions import EngineDeadError
from vllm.v1.engine.output_processor import RequestOutputCollector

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
    Follower,
    PrefixGroup,
    check_finished,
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
# Far more than an idle core uses while a ping waits.
WORKING_CPU_SECONDS = 1
UNUSED_FIELDS = dict.fromkeys(
    ["mm_features", "pooling_params", "lora_request", "cache_salt", "data_parallel_rank"]
)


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
        if not chunks:
            return []
        started, ids = time.perf_counter(), self._new_ids(len(chunks))
        sent, group = [chunk for _, chunk in chunks], None
        if self._started.takes_prefix_groups:
            named = zip(ids[1:], sent[1:], strict=True)
            followers = [Follower(id, it.suffix, it.targets, it.top) for id, it in named]
            sent, group = sent[:1], PrefixGroup(ids[0], 1, len(prefix.tokens), followers)
        # With a `type`, vLLM takes the tokens as they are, without a trip to its renderer.
        prompts = [{"type": "token", **_full_prompt(prefix, it.suffix, context)} for it in sent]
        params = [score_params(chunk, group) for chunk in sent]
        outputs = await self._run(prefix, ids, prompts, params, context, group)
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
        # They have no `type`, so that vLLM imports its grammar libraries off the event loop.
        prompts = [_full_prompt(prefix, request.suffix, context) for request in requests]
        ids, group = self._new_ids(len(requests)), None
        if ids and self._started.takes_prefix_groups and self._is_recurrent:
            group = PrefixGroup(ids[0], len(ids), len(prefix.tokens))
        params = [generate_params(request, group) for request in requests]
        outputs = await self._run(prefix, ids, prompts, params, context, group)
        return [generate_result(output, self.chat.vocabulary) for output in outputs]

    async def ping(self) -> None:
        # The core answers this between two steps, however long its queue is.
        reply, before = asyncio.ensure_future(self._llm.is_sleeping()), None
        try:
            await self._llm.check_health()
            while not (await asyncio.wait([reply], timeout=0.2))[0]:
                await self._llm.check_health()
                # A CPU's step may take minutes. Beside a GPU, a core that hangs uses CPU time too.
                if self.info.device == "cpu":
                    used = self._cpu_seconds()
                    if used - (before := before or used) > WORKING_CPU_SECONDS:
                        return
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

    def _new_ids(self, count: int) -> list[str]:
        call = next(self._ids)
        return [f"{call}.{index}" for index in range(count)]

    async def _run(
        self,
        prefix: Prefix,
        ids: list[str],
        prompts: list[dict[str, Any]],
        params: list[SamplingParams],
        context: RequestContext,
        group: PrefixGroup | None,
    ) -> list[Any]:
        """The final output for each id: the prompts', then the followers'. A failure aborts all."""
        outputs: list[Any] = []
        try:
            with self._replica(prefix) as rank:
                followed = [
                    self._expect(it, params[0]) for it in (group.followers if group else ())
                ]
                options = {"priority": context.priority, "data_parallel_rank": rank}
                queues = [
                    await self._llm.add_request(*request, **options)
                    for request in zip(ids, prompts, params, strict=False)
                ]
                for queue in queues + followed:
                    check_finished(output := await queue.get())
                    outputs.append(output)
                return outputs
        except SystemOneError:
            raise
        except EngineDeadError:
            message = "the engine stopped during this request; retry once it has restarted"
            raise SystemOneError("BACKEND_UNAVAILABLE", message) from self._core_failure()
        except Exception as error:
            raise SystemOneError("BACKEND_UNAVAILABLE", f"the engine failed: {error}") from error
        finally:
            if len(outputs) < len(ids) and not self._llm.errored:
                await self._llm.abort(ids)

    def _expect(self, follower: Follower, leader: SamplingParams) -> RequestOutputCollector:
        """The half of `add_request` that receives an output. vLLM cannot send several as one."""
        request = EngineCoreRequest(
            request_id=follower.id,
            external_req_id=follower.id,
            prompt_token_ids=follower.suffix,
            sampling_params=follower.params(leader),
            arrival_time=time.time(),
            **UNUSED_FIELDS,
        )
        queue = RequestOutputCollector(leader.output_kind, follower.id)
        self._llm.output_processor.add_request(request, None, queue=queue)
        return queue

    def _cpu_seconds(self) -> float:
        """Of the cores and their workers."""
        try:
            cores = self._llm.engine_core.resources.engine_manager.processes
            tops = [psutil.Process(core.pid) for core in cores]
            every = [it for top in tops for it in (top, *top.children())]
            return float(sum(it.cpu_times().user for it in every))
        except psutil.Error:
            return 0  # the health check reports it

    def _core_failure(self) -> EngineCoreError:
        return EngineCoreError(self._started.cause_of_death())


def _full_prompt(prefix: Prefix, suffix: list[int], context: RequestContext) -> dict[str, Any]:
    salt = {} if context.cache_salt is None else {"cache_salt": context.cache_salt}
    return {**(prefix.images or {}), "prompt_token_ids": prefix.tokens + suffix, **salt}
