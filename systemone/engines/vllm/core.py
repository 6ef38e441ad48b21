"""All that leans on vLLM's internals. It runs in the engine's core, a child process.

Questions about one state are sent as a family. The first carries the state; the others carry only
their own ending. The scheduler holds them until the last has come, gives each the state, and
queues them together. So the state is sent, checked and hashed once, and one step answers all.
"""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterable
from typing import Any

import psutil
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

from systemone.engines.vllm.arguments import CAUSE_VARIABLE, OWNER_VARIABLE

# The key in a member's `extra_args`: (the family's id, its size, the tokens that it shares).
FAMILY = "systemone_family"


class FamilyScheduler(Scheduler):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._incomplete: dict[str, list[Request]] = {}

    def add_request(self, request: Request) -> None:
        family = (request.sampling_params.extra_args or {}).get(FAMILY)
        if family is None:
            super().add_request(request)
            return
        family_id, size, shared = family
        members = self._incomplete.setdefault(family_id, [])
        members.append(request)
        if len(members) == size:
            first, *others = self._incomplete.pop(family_id)
            for member in [first, *(self._complete(other, first, shared) for other in others)]:
                super().add_request(member)

    def finish_requests(self, request_ids: str | Iterable[str] | None, *args: Any) -> Any:
        """An abort may come for a family that will never be complete."""
        if request_ids is not None:
            request_ids = {request_ids} if isinstance(request_ids, str) else set(request_ids)
        for family_id, members in list(self._incomplete.items()):
            if request_ids is None or any(member.request_id in request_ids for member in members):
                del self._incomplete[family_id]
        return super().finish_requests(request_ids, *args)

    def _complete(self, ending: Request, first: Request, shared: int) -> Request:
        whole = Request(
            request_id=ending.request_id,
            prompt_token_ids=first.prompt_token_ids[:shared] + ending.prompt_token_ids,
            sampling_params=ending.sampling_params,
            pooling_params=None,
            client_index=ending.client_index,
            arrival_time=ending.arrival_time,
            mm_features=list(first.mm_features),
            cache_salt=first.cache_salt,
            priority=ending.priority,
        )
        # One block short, since a block's hash may look ahead into the next.
        shared_blocks = max(0, shared // self.hash_block_size - 1)
        whole.block_hashes.extend(first.block_hashes[:shared_blocks])
        whole._block_hasher = first._block_hasher
        whole.update_block_hashes()
        return whole


class AsyncFamilyScheduler(FamilyScheduler, AsyncScheduler):  # type: ignore[misc]
    """For vLLM's asynchronous scheduling, its default on a GPU."""


def _exit_with(owner: psutil.Process) -> None:
    """vLLM's core outlives a SIGKILL of its parent, and would keep the GPU."""
    try:
        while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    finally:
        for worker in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):  # it may have gone with its own parent
                worker.kill()
        os._exit(1)


def _record_cause(record: logging.LogRecord) -> bool:
    """vLLM tells the server only that the core has failed, not why."""
    path = os.environ[CAUSE_VARIABLE]  # the server removes the file once the core has started
    if record.exc_info and (error := record.exc_info[1]) and os.path.exists(path):
        with open(path, "a") as causes:
            print(f"{type(error).__name__}: {error}", file=causes)
    return True


def _become_child_of(owner: int) -> None:
    threading.Thread(target=_exit_with, args=[psutil.Process(owner)], daemon=True).start()
    if os.getppid() == owner:
        os.setsid()  # Ctrl-C is for the server, which lets the work in flight finish
    os.dup2(2, 1)  # standard output is for answers
    for name in ("vllm.v1.engine.core", "vllm.v1.executor.multiproc_executor"):
        logging.getLogger(name).addFilter(_record_cause)


# A child imports this module to unpickle its configuration, before it touches the GPU.
if (_owner := int(os.environ.get(OWNER_VARIABLE, os.getpid()))) != os.getpid():
    _become_child_of(_owner)
