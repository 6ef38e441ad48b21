"""All that depends on vLLM's internals. It runs in the engine's core, a child process.

Questions about one state are sent as a prefix group. The first carries the state; the others
carry only their suffix. The scheduler holds them until the last has come, gives each the state, and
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

from systemone.engines.vllm.arguments import CAUSE_VARIABLE, SERVER_PID_VARIABLE

# The key in a member's `extra_args`: (the group's id, its size, the tokens that it shares).
PREFIX_GROUP = "systemone_prefix_group"


class PrefixGroupScheduler(Scheduler):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._incomplete: dict[str, list[Request]] = {}

    def add_request(self, request: Request) -> None:
        group = (request.sampling_params.extra_args or {}).get(PREFIX_GROUP)
        if group is None:
            super().add_request(request)
            return
        group_id, size, shared = group
        members = self._incomplete.setdefault(group_id, [])
        members.append(request)
        if len(members) == size:
            first, *others = self._incomplete.pop(group_id)
            for member in [first, *(self._complete(other, first, shared) for other in others)]:
                super().add_request(member)

    def finish_requests(self, request_ids: str | Iterable[str] | None, *args: Any) -> Any:
        """An abort may come for a group that will never be complete."""
        if request_ids is not None:
            request_ids = {request_ids} if isinstance(request_ids, str) else set(request_ids)
        for group_id, members in list(self._incomplete.items()):
            if request_ids is None or any(member.request_id in request_ids for member in members):
                del self._incomplete[group_id]
        return super().finish_requests(request_ids, *args)

    def _complete(self, suffix: Request, first: Request, shared: int) -> Request:
        whole = Request(
            request_id=suffix.request_id,
            prompt_token_ids=first.prompt_token_ids[:shared] + suffix.prompt_token_ids,
            sampling_params=suffix.sampling_params,
            pooling_params=None,
            client_index=suffix.client_index,
            arrival_time=suffix.arrival_time,
            mm_features=list(first.mm_features),
            cache_salt=first.cache_salt,
            priority=suffix.priority,
        )
        # One block short, since a block's hash may look ahead into the next.
        shared_blocks = max(0, shared // self.hash_block_size - 1)
        whole.block_hashes.extend(first.block_hashes[:shared_blocks])
        whole._block_hasher = first._block_hasher
        whole.update_block_hashes()
        return whole


class AsyncPrefixGroupScheduler(PrefixGroupScheduler, AsyncScheduler):  # type: ignore[misc]
    """For vLLM's asynchronous scheduling, its default on a GPU."""


def _exit_with(server: psutil.Process) -> None:
    """vLLM's core outlives a SIGKILL of its parent, and would keep the GPU."""
    try:
        while server.is_running() and server.status() != psutil.STATUS_ZOMBIE:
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


def _become_child_of(server: int) -> None:
    threading.Thread(target=_exit_with, args=[psutil.Process(server)], daemon=True).start()
    if os.getppid() == server:
        os.setsid()  # Ctrl-C is for the server, which lets the work in flight finish
    os.dup2(2, 1)  # standard output is for answers
    for name in ("vllm.v1.engine.core", "vllm.v1.executor.multiproc_executor"):
        logging.getLogger(name).addFilter(_record_cause)


# A child imports this module to unpickle its configuration, before it touches the GPU.
if (_server_pid := int(os.environ.get(SERVER_PID_VARIABLE, os.getpid()))) != os.getpid():
    _become_child_of(_server_pid)
