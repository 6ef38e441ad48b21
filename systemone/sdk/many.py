"""Answers one call for many states. The results keep their order, and a bad state fails alone."""

import asyncio
import logging
import sys
import time
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from tqdm.auto import tqdm

from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.schema import Response
from systemone.sdk import frames
from systemone.sdk.backends import Backend
from systemone.sdk.calls import Call, is_document
from systemone.sdk.client import Client
from systemone.sdk.frame_columns import result_frame
from systemone.sdk.groups import StateGroups
from systemone.sdk.replies import ROW_ERROR_CODES, check_answers
from systemone.sdk.templates import Template

log = logging.getLogger(__name__)

# Every result is kept in memory. `systemone batch` streams, and resumes.
MAX_STATES = 100_000
MAX_WORKERS = 256
# Concurrency grows while latency is below this, so that requests to a slow model do not time out.
TARGET_LATENCY_SECONDS = 2.0


async def answer_many(backend: Backend, call: Call, states: Any, progress: bool) -> Any:
    listed, template = _listed(states), await call.template()
    results: list[Any] = []
    if listed:
        await backend.open()
        pause = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10
        with tqdm(
            total=len(listed), unit=" states", disable=not progress, mininterval=pause
        ) as bar:
            results = await _Run(backend, call, template, listed, bar).results()
    if failed := [it for it in results if isinstance(it, SystemOneError)]:
        log.warning("%s of %s states failed; the first: %s", len(failed), len(results), failed[0])
    if frames.is_frame(states):
        return result_frame(states.index, call, template, results, any(map(is_document, listed)))
    return results


def _listed(states: Any) -> list[Any]:
    if hasattr(states, "to_pandas"):
        raise invalid("states", "convert this table with `.to_pandas()`")
    if isinstance(states, str | bytes | Mapping) or not isinstance(states, Iterable):
        remedy = "give a list of states, or a pandas Series or DataFrame"
        raise invalid("states", f"is a {type(states).__name__}; {remedy}")
    listed: Any = states if frames.is_frame(states) else [*islice(states, MAX_STATES + 1)]
    if len(listed) > MAX_STATES:
        remedy = "split them, or use `systemone batch`"
        raise invalid("states", f"has more than {MAX_STATES:,}; {remedy}", limit=MAX_STATES)
    return frames.states_of(listed) if frames.is_frame(listed) else listed


class _Run:
    """Starts with one worker, so that a wrong key or URL costs one request."""

    def __init__(
        self, backend: Backend, call: Call, template: Template, states: list[Any], bar: "tqdm[Any]"
    ) -> None:
        self._backend, self._call, self._template = backend, call, template
        self._states, self._bar = states, bar
        self._waiting = iter(range(len(states)))
        self._results: dict[int, Any] = {}
        self._any_answered = False
        # An error that every further state would get too.
        self._fatal: SystemOneError | None = None
        self._workers = 0
        self._tasks = asyncio.TaskGroup()
        self._groups: StateGroups | None = None

    async def results(self) -> list[Any]:
        """Results that were paid for are returned even if the run has to stop."""
        try:
            async with self._tasks:
                self._add_worker()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from failures.exceptions[0].__cause__
        if self._fatal and not self._any_answered:
            raise self._fatal
        return [self._results.get(index, self._fatal) for index in range(len(self._states))]

    def _add_worker(self) -> None:
        self._workers += 1
        self._tasks.create_task(self._work())

    async def _work(self) -> None:
        while not self._fatal and (index := next(self._waiting, None)) is not None:
            started = time.perf_counter()
            self._results[index] = result = await self._answer(self._states[index])
            self._bar.update()
            if isinstance(result, SystemOneError):
                await asyncio.sleep(0)  # states that fail at once must not hold the event loop
                continue
            self._any_answered = True
            if time.perf_counter() - started < TARGET_LATENCY_SECONDS or self._workers == 1:
                if self._workers < MAX_WORKERS:
                    self._add_worker()
            elif self._workers > 2:
                break
        self._workers -= 1

    async def _answer(self, state: Any) -> Any:
        try:
            if state is None:
                raise invalid("state", "is empty; fill it in")
            grouped = self._groups and not is_document(state) and await self._groups.answer(state)
            reply = grouped or await self._call.send(self._backend, state)
            check_answers(self._template.specs, reply)
            if self._groups is None and self._can_group(reply):
                self._groups = StateGroups(self._backend, self._template, self._tasks)
            return self._call.read(reply)
        except SystemOneError as error:
            if error.code not in (*ROW_ERROR_CODES, "VALIDATION_FAILED"):
                self._fatal = self._fatal or error
            return error.with_traceback(None)

    def _can_group(self, reply: object) -> bool:
        """Other makers' servers report no diagnostics, and are not sent a route of ours."""
        is_ours = isinstance(reply, Response) and reply.diagnostics is not None
        return isinstance(self._backend, Client) and is_ours and not self._template.request.images
