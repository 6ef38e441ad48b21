"""Our subclass of vLLM's scheduler. It runs in the engine core, and depends on vLLM's internals.

The prompts that share a prefix are sent as a prefix group. The first member carries the prefix, and
the others may carry only their suffix. The scheduler holds the members until the last has arrived,
gives each the prefix, and queues them together. So the prefix is sent, validated and hashed once.

Attention layers share a prefix within one step. Recurrent layers can share only a state that an
earlier step has saved, so for a hybrid model the scheduler first runs a primer: an internal request
that computes the prefix, and that is aborted as soon as its state is in the prefix cache.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from vllm import SamplingParams
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from systemone.engines.vllm.sampling import PREFIX_GROUP

# A primer costs a step, and a step costs a GPU about as much as computing this many tokens.
MIN_SAVED_TOKENS = 256
# From this length, a step to save a lone prompt's state adds little, and a later question may gain.
MIN_KEPT_TOKENS = 16 * MIN_SAVED_TOKENS


@dataclass
class PrimedGroup:
    primer: Request
    members: list[Request]
    # The position at which the primer's state is saved.
    checkpoint: int
    # The tokens before it that were not cached already.
    computed_tokens: int


class PrefixGroupScheduler(Scheduler):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._incomplete: dict[str, list[Request]] = {}
        # By the primer's id.
        self._priming: dict[str, PrimedGroup] = {}
        self._spent_primers: list[str] = []
        # The tokens that a primer computed, by the id of the member that is to report them.
        self._uncounted: dict[str, int] = {}

    def add_request(self, request: Request) -> None:
        group = (request.sampling_params.extra_args or {}).get(PREFIX_GROUP)
        if group is None:
            super().add_request(request)
            return
        group_id, size, shared, suffixes_only = group
        self._incomplete.setdefault(group_id, []).append(request)
        if len(self._incomplete[group_id]) < size:
            return
        first, *others = self._incomplete.pop(group_id)
        if suffixes_only:
            others = [self._with_prefix(other, first, shared) for other in others]
        if primed := self._plan_priming([first, *others], shared):
            self._priming[primed.primer.request_id] = primed
            super().add_request(primed.primer)
        else:
            self._enqueue([first, *others])

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if self._spent_primers:
            # A primer that ran on would overwrite its state, which delays the members by a step.
            super().finish_requests(self._spent_primers, RequestStatus.FINISHED_ABORTED)
            self._spent_primers = []
        output = super().schedule(*args, **kwargs)
        self._count_primed_tokens()
        for group in list(self._priming.values()):
            if group.primer.num_computed_tokens >= group.checkpoint:
                self._release(group)
        return output

    def finish_requests(self, request_ids: str | Iterable[str] | None, *args: Any) -> Any:
        """An abort may come for a group that is incomplete, or that waits for its primer."""
        if request_ids is not None:
            request_ids = {request_ids} if isinstance(request_ids, str) else set(request_ids)

        def includes_any(requests: list[Request]) -> bool:
            return request_ids is None or any(one.request_id in request_ids for one in requests)

        for group_id, members in list(self._incomplete.items()):
            if includes_any(members):
                del self._incomplete[group_id]
        for group in list(self._priming.values()):
            if includes_any([group.primer, *group.members]):
                self._release(group)
        return super().finish_requests(request_ids, *args)

    def _mamba_block_aligned_split(self, request: Request, num_new_tokens: int, *hits: int) -> int:
        """Leaves out the steps in which vLLM would save a state that is unlikely to be reused.

        vLLM saves one at a prompt's last block boundary and one at its last multiple of the unit.
        Each takes a step of its own, unless that multiple happens to be one of 64.
        """
        count: int = super()._mamba_block_aligned_split(request, num_new_tokens, *hits)
        start = request.num_computed_tokens + sum(hits)
        primed = self._priming.get(request.request_id)
        end: int = primed.checkpoint if primed else request.num_prompt_tokens
        if not (count and start + count < end <= start + num_new_tokens):
            return count
        stops_in_last_block = start + count > (end - 1) // self.block_size * self.block_size
        is_shared = request.shared_prefix_boundary - start >= self.block_size
        is_worth_a_step = not primed and (is_shared or count >= MIN_KEPT_TOKENS)
        # Only with the GPU's kernels does vLLM know what a block holds that a step has run past.
        may_pass_blocks = self.mamba_has_prefill_checkpoint_blocks and not is_worth_a_step
        return end - start if stops_in_last_block or may_pass_blocks else count

    def _enqueue(self, requests: list[Request]) -> None:
        for request in requests:
            super().add_request(request)

    def _release(self, group: PrimedGroup) -> None:
        del self._priming[group.primer.request_id]
        self._spent_primers.append(group.primer.request_id)
        self._uncounted[group.members[0].request_id] = group.computed_tokens
        self._enqueue(group.members)

    def _count_primed_tokens(self) -> None:
        """Without this, replies and metrics would count a primer's work as a cache hit."""
        for request_id, tokens in list(self._uncounted.items()):
            request = self.requests.get(request_id)
            if request is not None and not request.num_computed_tokens:
                continue  # it has not been scheduled yet
            del self._uncounted[request_id]
            if stats := request and request.prefill_stats:
                cached = max(0, stats.num_local_cached_tokens - tokens)
                stats.set(stats.num_prompt_tokens, cached, stats.num_external_cached_tokens)

    def _plan_priming(self, members: list[Request], shared: int) -> PrimedGroup | None:
        """None where a primer would save too little."""
        if not self.need_mamba_block_aligned_split or len(members) == 1:
            return None
        first = members[0]
        unit = self.hash_block_size if self.mamba_partial_cache_hit else self.block_size
        checkpoint = shared // unit * unit
        cache = self.kv_cache_manager.coordinator
        missing = checkpoint - cache.find_longest_cache_hit(first.block_hashes, checkpoint)[1]
        if missing * (len(members) - 1) < MIN_SAVED_TOKENS:
            return None
        # vLLM saves the state at the last multiple of the unit before a prompt's last token.
        primer = self._rebuild(
            first,
            first,
            shared,
            request_id=f"{first.request_id}.primer",
            prompt_token_ids=list(first.prompt_token_ids[: shared + 1]),
            sampling_params=SamplingParams(max_tokens=1, temperature=0),
        )
        return PrimedGroup(primer, members, checkpoint, missing)

    def _with_prefix(self, member: Request, first: Request, shared: int) -> Request:
        return self._rebuild(
            member,
            first,
            shared,
            request_id=member.request_id,
            prompt_token_ids=[*first.prompt_token_ids[:shared], *member.prompt_token_ids],
            sampling_params=member.sampling_params,
        )

    def _rebuild(self, member: Request, first: Request, shared: int, **fields: Any) -> Request:
        """A request that is queued like `member`, and begins with the prefix of `first`."""
        request = Request(
            **fields,
            pooling_params=None,
            client_index=member.client_index,
            arrival_time=member.arrival_time,
            priority=member.priority,
            trace_headers=member.trace_headers,
            # These three are part of the prefix's hashes.
            mm_features=list(first.mm_features),
            lora_request=first.lora_request,
            cache_salt=first.cache_salt,
        )
        # One block short, since a block's hash may look ahead into the next.
        shared_blocks = max(0, shared // self.hash_block_size - 1)
        request.block_hashes.extend(first.block_hashes[:shared_blocks])
        request._block_hasher = first._block_hasher
        request.update_block_hashes()
        return request


class AsyncPrefixGroupScheduler(PrefixGroupScheduler, AsyncScheduler):  # type: ignore[misc]
    """For vLLM's asynchronous scheduling, its default on a GPU."""
