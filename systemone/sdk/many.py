"""Answers one call for many states. The results keep their order, and a bad state fails alone."""

import datetime
import logging
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from itertools import islice
from typing import Any

import msgspec

from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.fields import Extraction
from systemone.protocol.schema import Response
from systemone.sdk import frames
from systemone.sdk.backends import Backend
from systemone.sdk.calls import Call, is_document
from systemone.sdk.encoding import Template, to_json
from systemone.sdk.runner import Runner

log = logging.getLogger(__name__)

# Every result is kept in memory. `systemone batch` streams, and resumes.
MAX_STATES = 100_000


async def answer_many(backend: Backend, call: Call, states: Any, progress: bool) -> Any:
    if "fields" in call.members and not call.members.get("reference_date"):
        call.members["reference_date"] = datetime.date.today()  # the run may pass midnight
    template = await call.template()
    listed = _listed(states, template)
    runner = _StateRunner(backend, call, template)
    results = await runner.read(listed, progress) if listed else []
    if failed := [it for it in results if isinstance(it, SystemOneError)]:
        log.warning("%s of %s states failed; the first: %s", len(failed), len(results), failed[0])
    if frames.is_frame(states):
        has_pdfs = any(map(is_document, listed))
        frame = frames.result_frame(states.index, call, template, results, has_pdfs)
        if runner.failure:  # for a caller that would sooner try every row again
            frame.attrs["failure"] = runner.failure.code, runner.failure.message
        return frame
    return results


def _listed(states: Any, template: Template) -> list[Any]:
    if hasattr(states, "to_pandas"):
        raise invalid("states", "convert this table with `.to_pandas()`")
    if isinstance(states, str | bytes | Mapping) or not isinstance(states, Iterable):
        remedy = "give a list of states, or a pandas Series or DataFrame"
        raise invalid("states", f"is a {type(states).__name__}; {remedy}")
    listed: Any = states if frames.is_frame(states) else [*islice(states, MAX_STATES + 1)]
    if len(listed) > MAX_STATES:
        remedy = "split them, or use `systemone batch`"
        raise invalid("states", f"has more than {MAX_STATES:,}; {remedy}", limit=MAX_STATES)
    return frames.states_of(listed, template.specs) if frames.is_frame(listed) else listed


class _StateRunner(Runner[tuple[int, Any]]):
    """An item is a state with its index."""

    unit = "states"
    # There is no resuming, so what is left of the credits is used.
    group_refusals = {*Runner.group_refusals, "INSUFFICIENT_CREDITS"}

    def __init__(self, backend: Backend, call: Call, template: Template) -> None:
        super().__init__(backend, template.specs)
        self._call, self._template = call, template

    async def read(self, states: list[Any], progress: bool) -> list[Any]:
        """Results that were paid for are returned even if the run has to stop."""
        read, any_answered = [], False
        async with aclosing(self.results(enumerate(states), len(states), progress=progress)) as got:
            async for result in got:
                if isinstance(reply := result.reply, SystemOneError):
                    read.append(reply)
                    continue
                any_answered = True
                try:
                    read.append(self._call.read(reply))
                except SystemOneError as error:  # the caller's class refuses the values
                    read.append(error.with_traceback(None))
        if self.failure and not any_answered:
            raise self.failure
        return read + [self.failure] * (len(states) - len(read))

    def call_id(self, item: tuple[int, Any]) -> str:
        return f"{self.run_id}:{item[0]}"

    async def send(self, item: tuple[int, Any]) -> Response | Extraction:
        if item[1] is None:
            raise invalid("state", "is empty; fill it in")
        return await self._call.send(self.backend, item[1])

    def can_group(self) -> bool:
        return not self._template.request.images

    def shared_members(self) -> dict[str, Any]:
        return {key: it for key, it in self._template.members.items() if key != "state"}

    def state(self, item: tuple[int, Any]) -> msgspec.Raw | None:
        state = item[1]
        return None if state is None or is_document(state) else msgspec.Raw(to_json(state))
