"""Our subclass of vLLM's scheduler. It runs in the engine core, and depends on vLLM's internals.

The prompts that share a prefix are sent as a prefix group, and queued together. Questions come as
one request: the leader's whole prompt, with its followers' suffixes. So the prefix is sent,
validated and hashed once. Generations come one by one, and are held until the last has arrived.

Attention layers share a prefix within one step. Recurrent layers can share only a state that an
earlier step has saved, so for a hybrid model the scheduler first runs a primer: an internal request
that computes the prefix, and that is aborted as soon as its state is in the prefix cache.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from vllm import SamplingParams
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from systemone.engines.vllm.sampling import PREFIX_GROUP, Follower, PrefixGroup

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
        if (group := _group_of(request)) is None:
            super().add_request(request)
            return
        self._incomplete.setdefault(group.id, []).append(request)
        if len(self._incomplete[group.id]) < group.size:
            return
        members, shared = self._incomplete.pop(group.id), group.prefix_tokens
        members += [
            self._branch(request, shared, it.id, it.suffix, it.params(request.sampling_params))
            for it in group.followers
        ]
        if primed := self._plan_priming(members, shared):
            self._priming[primed.primer.request_id] = primed
            super().add_request(primed.primer)
        else:
            self._enqueue(members)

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
        # With several replicas, vLLM passes on no abort for a request that it did not send.
        if request_ids:
            led = [_group_of(self.requests[name]) for name in request_ids if name in self.requests]
            request_ids = {*request_ids, *(it.id for one in led if one for it in one.followers)}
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
        # On a small card, a long prompt's earlier steps count too.
        is_long = request.num_computed_tokens + count >= MIN_KEPT_TOKENS
        is_worth_a_step = not primed and (is_shared or is_long)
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
        params = SamplingParams(max_tokens=1, temperature=0)
        last = first.prompt_token_ids[shared : shared + 1]
        primer = self._branch(first, shared, f"{first.request_id}.primer", last, params)
        return PrimedGroup(primer, members, checkpoint, missing)

    def _branch(
        self, first: Request, shared: int, name: str, suffix: list[int], params: SamplingParams
    ) -> Request:
        """A request that is queued like `first`, and has its first `shared` tokens."""
        # They are an array, of which a slice would make a Python integer for every token.
        tokens = copy.copy(first.prompt_token_ids)
        del tokens[shared:]
        tokens.extend(suffix)
        request = Request(
            request_id=name,
            prompt_token_ids=tokens,
            sampling_params=params,
            pooling_params=None,
            client_index=first.client_index,
            arrival_time=first.arrival_time,
            priority=first.priority,
            trace_headers=first.trace_headers,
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


def _group_of(request: Request) -> PrefixGroup | None:
    if (fields := (request.sampling_params.extra_args or {}).get(PREFIX_GROUP)) is None:
        return None
    name, size, shared, followers = fields
    return PrefixGroup(name, size, shared, [Follower(*it) for it in followers])
