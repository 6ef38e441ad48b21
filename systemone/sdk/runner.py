"""Asks the same questions about many items, which are a list's states or a table's rows.

The outcomes keep their order, and a bad item fails alone. One of our servers is sent consecutive
items in one request, through its route for many states.
"""

import logging
import secrets
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

from tqdm.auto import tqdm

from systemone.engines.scheduling.bulk import TARGET_SECONDS, Bulk, Job
from systemone.engines.scheduling.concurrency import together
from systemone.inputs.tables.cells import encode
from systemone.protocol.errors import SystemOneError
from systemone.protocol.fields import Extraction
from systemone.protocol.schema import Diagnostics, Response
from systemone.sdk.backends import Backend
from systemone.sdk.client import Client
from systemone.sdk.replies import check_answers

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Proxies often take no more.
MAX_GROUP_BYTES = 1 << 20
# One item can cause these errors. Any other error would affect every item, so it stops the run.
ITEM_ERROR_CODES = {
    "INVALID_REQUEST",
    "PAYLOAD_TOO_LARGE",
    "INTERNAL_ERROR",
    "BACKEND_PROTOCOL_ERROR",
    "BACKEND_TIMEOUT",
    "REQUEST_TIMEOUT",
}


@dataclass
class ItemResult(Generic[T]):
    item: T
    reply: Response | Extraction | SystemOneError
    seconds: float


class GroupLog(Protocol):
    """A resumed run repeats the groups that were in flight, so that it does not pay again."""

    # The number of items in each unfinished group, by the index of its first item.
    groups: dict[int, int]

    def add_group(self, start: int, count: int) -> None: ...


class Runner(ABC, Generic[T]):
    unit: str
    # After one of these, a group's items are sent alone, and the next groups are half its size.
    # The last three come from a gateway that passes on only the routes that it knows.
    group_refusals = {*ITEM_ERROR_CODES, "NOT_FOUND", "METHOD_NOT_ALLOWED", "FORBIDDEN"}

    def __init__(
        self, backend: Backend, specs: Mapping[str, Any], concurrency: int | None = None
    ) -> None:
        self.backend = backend
        # The same in a resumed run, so that a server replays the items that were in flight.
        self.run_id = secrets.token_hex(8)
        # The first error that every further item would get too. None is started after it.
        self.failure: SystemOneError | None = None
        self._specs, self.concurrency = specs, concurrency
        self._sends_groups, self._max_group = False, sys.maxsize
        # What the groups' requests have given for the items that are not yet read, by `call_id`.
        self._from_groups: dict[str, Response | SystemOneError] = {}
        self._near_misses: set[str] = set()

    @abstractmethod
    def call_id(self, item: T) -> str: ...

    @abstractmethod
    async def send(self, item: T) -> Response | Extraction:
        """In a request of its own."""

    @abstractmethod
    def can_group(self) -> bool:
        """Whether the route for many states takes these questions."""

    @abstractmethod
    def shared_members(self) -> dict[str, Any]:
        """A group's request without its `states`."""

    @abstractmethod
    def state(self, item: T) -> Any:
        """For a group's request. An item for which it gives None, or raises, is sent alone."""

    def specs(self, item: T) -> Mapping[str, Any]:
        """The questions or fields that the item is asked."""
        return self._specs

    def is_items_own(self, error: SystemOneError) -> bool:
        """Whether other items can still be answered."""
        detail = error.detail or {}
        # A model's limit on options is known only to the model.
        is_too_many = str(detail.get("place")).endswith((".criteria", ".shortlist"))
        return error.code in ITEM_ERROR_CODES and not is_too_many and "near_miss" not in detail

    async def answer(self, item: T) -> Response | Extraction:
        reply = self._from_groups.pop(self.call_id(item), None) or await self.send(item)
        if isinstance(reply, SystemOneError):
            raise reply
        return reply

    async def results(
        self,
        items: Iterable[T],
        total: int,
        done: int = 0,
        log: GroupLog | None = None,
        *,
        progress: bool = True,
    ) -> AsyncGenerator[ItemResult[T]]:
        """Of the items after the first `done`. Closing the generator cancels the rest.

        They go one at a time until one succeeds, so that a wrong key or URL costs one request.
        """
        await self.backend.open()
        bulk, start = Bulk(fixed=self.concurrency), min([done, *(log.groups if log else ())])
        waiting = islice(items, start, None)

        def next_job() -> Job[list[ItemResult[T]]] | None:
            nonlocal start
            # With two groups in flight, the engine has work while one is read.
            size = max(1, min(bulk.limit // 2, self._max_group)) if self._sends_groups else 1
            size = (log and log.groups.get(start)) or size
            if self.failure or (bulk.in_flight and bulk.in_flight + size > bulk.limit):
                return None
            if not (group := list(islice(waiting, size))):
                return None
            if log and self._sends_groups and start not in log.groups:
                log.add_group(start, len(group))
            unanswered, start = group[max(0, done - start) :], start + len(group)
            return len(group), self._answer_group(group, unanswered, bulk)

        # A log keeps every line.
        pause = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10
        with tqdm(
            total=total, initial=done, unit=f" {self.unit}", mininterval=pause, disable=not progress
        ) as bar:
            async with aclosing(bulk.run(next_job)) as groups:
                async for results in groups:
                    for result in results:
                        yield result
                        bar.update()

    async def _answer_group(
        self, group: list[T], unanswered: list[T], bulk: Bulk
    ) -> list[ItemResult[T]]:
        started = time.perf_counter()
        replies = await self._send_group(group) if len(group) > 1 and unanswered else {}
        ids = {*map(self.call_id, unanswered)}
        self._from_groups |= {id: replies[id] for id in ids & replies.keys()}
        attempts = (self._attempt(item, started, bulk) for item in unanswered)
        return [await it for it in attempts] if ids <= replies.keys() else await together(attempts)

    async def _send_group(self, group: list[T]) -> Mapping[str, Response | SystemOneError]:
        """It leaves out the items that might get an answer alone."""
        states = {}
        for item in group:
            with suppress(SystemOneError):  # the item's own request raises it again
                if (state := self.state(item)) is not None:
                    states[self.call_id(item)] = state
        if not states:
            return {}
        body = encode({"states": [*states.values()], **self.shared_members()})
        try:
            if len(body) <= MAX_GROUP_BYTES:
                reply = await self.backend.answer_many(body, call_id=self.call_id(group[0]))
                # A group has one deadline, so a state that ran out of time may succeed alone.
                got = zip(states, (result.outcome() for result in reply.results), strict=True)
                return {id: it for id, it in got if isinstance(it, Response) or it.status < 500}
        except SystemOneError as error:
            if error.code not in self.group_refusals:
                return dict.fromkeys(states, error)
        self._max_group = min(self._max_group, len(group) // 2)
        return {}

    async def _attempt(self, item: T, started: float, bulk: Bulk) -> ItemResult[T]:
        try:
            reply = await self.answer(item)
            check_answers(self.specs(item), reply)
        except SystemOneError as error:
            if not self.is_items_own(error):
                self.failure = self.failure or error
            return ItemResult(item, error.with_traceback(None), 0)
        # Other makers' servers report no diagnostics, and are not sent a route of ours.
        if isinstance(reply, Response) and reply.diagnostics:
            self._warn_of_near_misses(reply.diagnostics)
            if isinstance(self.backend, Client):
                self._sends_groups = self._sends_groups or self.can_group()
        seconds = time.perf_counter() - started
        bulk.count_answer(seconds < TARGET_SECONDS)
        return ItemResult(item, reply, seconds)

    def _warn_of_near_misses(self, diagnostics: Diagnostics) -> None:
        """For a server that is set to answer them."""
        for id, detail in diagnostics.questions.items():
            if detail.near_miss and id not in self._near_misses:
                self._near_misses.add(id)
                logger.warning("`%s` %s, so it gets no `accept`", id, detail.near_miss)
