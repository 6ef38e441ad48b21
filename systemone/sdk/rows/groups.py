"""Sends consecutive rows in one request, to a server that has the route for many states."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Protocol, TypeAlias

from systemone.inputs.tables.cells import Row, encode
from systemone.protocol.errors import SystemOneError
from systemone.protocol.schema import Response
from systemone.sdk.backends import Backend
from systemone.sdk.groups import MAX_GROUP_BYTES, NO_ROUTE_CODES
from systemone.sdk.replies import ROW_ERROR_CODES
from systemone.sdk.rows.job import BatchJob

# By `row_id`.
Outcomes: TypeAlias = dict[str, Response | SystemOneError]


def row_id(row: Row) -> str:
    return f"{row.number}@{row.file}" if row.file else str(row.number)


class GroupLog(Protocol):
    """A resumed run repeats the groups that were in flight, so that it does not pay again."""

    # The number of rows in each unfinished group, by the index of its first row.
    groups: dict[int, int]

    def add_group(self, start: int, count: int) -> None: ...


class RowGroups:
    def __init__(self, backend: Backend, job: BatchJob, run_id: str, extra: dict[str, Any]) -> None:
        """`extra` has further members of each request."""
        # The rows of the next group. The runner sets it; 0 is for a server without the route.
        self.size = 0
        self._max_size = 1 << 31
        self._backend, self._job, self._run_id, self._extra = backend, job, run_id, extra
        self._replies: dict[str, asyncio.Task[Outcomes]] = {}

    @property
    def next_size(self) -> int:
        return max(1, min(self.size, self._max_size))

    def send(self, rows: Iterable[Row], done: int, log: GroupLog) -> Iterator[Row]:
        """Yields the rows after the first `done`. A group is sent when its first row is taken."""
        start = min([done, *log.groups])
        waiting = islice(rows, start, None)
        while group := list(islice(waiting, log.groups.get(start) or self.next_size)):
            if self.size and start not in log.groups:
                log.add_group(start, len(group))
            remaining = group[max(0, done - start) :]
            if len(group) > 1 and remaining:
                task = asyncio.create_task(self._ask(group))
                self._replies |= dict.fromkeys(map(row_id, remaining), task)
            start += len(group)
            yield from remaining

    async def reply_to(self, row: Row) -> Response | None:
        """None if the row has to be sent alone."""
        task = self._replies.pop(row_id(row), None)
        outcome = (await task).get(row_id(row)) if task else None
        if isinstance(outcome, SystemOneError):
            raise outcome
        return outcome

    async def cancel(self) -> None:
        tasks, self._replies = set(self._replies.values()), {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _ask(self, rows: list[Row]) -> Outcomes:
        """It leaves out the rows that might get an answer alone."""
        states = {}
        for row in rows:
            with suppress(SystemOneError):  # the row's own request raises it again
                self._job.check(row)
                states[row_id(row)] = self._job.state(row)
        if not states:
            return {}
        body = encode({"states": [*states.values()], **self._job.template.members, **self._extra})
        if len(body) > MAX_GROUP_BYTES:
            self._max_size = min(self._max_size, len(rows) // 2)
            return {}
        try:
            call_id = f"{self._run_id}:{row_id(rows[0])}"
            reply = await self._backend.answer_many(body, call_id=call_id)
        except SystemOneError as error:
            if error.code not in NO_ROUTE_CODES | ROW_ERROR_CODES:
                raise
            smaller = 1 if error.code in NO_ROUTE_CODES else len(rows) // 2
            self._max_size = min(self._max_size, smaller)
            return {}
        outcomes = zip(states, (result.outcome() for result in reply.results), strict=True)
        return {n: it for n, it in outcomes if isinstance(it, Response) or it.status < 500}
