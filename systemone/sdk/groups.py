"""Joins the states that are asked at the same moment into one request to a server."""

import asyncio
from typing import Any

import msgspec

from systemone.protocol.errors import SystemOneError
from systemone.protocol.schema import Response
from systemone.sdk.backends import Backend
from systemone.sdk.encoding import to_json
from systemone.sdk.templates import Template

# A fraction of the states in flight, so that the server has work while a reply is read.
MAX_GROUP_STATES = 64
# Proxies often take no more.
MAX_GROUP_BYTES = 1 << 20
# From an earlier release, or from a proxy that passes on only the routes that it knows.
NO_ROUTE_CODES = {"NOT_FOUND", "METHOD_NOT_ALLOWED", "FORBIDDEN"}
# The server refused the group, and charged nothing, but may take fewer states.
TOO_MANY_CODES = {"INVALID_REQUEST", "PAYLOAD_TOO_LARGE", "INSUFFICIENT_CREDITS"}

Outcomes = list[Response | SystemOneError | None]


class StateGroups:
    def __init__(self, backend: Backend, template: Template, tasks: asyncio.TaskGroup) -> None:
        self._backend, self._tasks = backend, tasks
        self._members = {key: it for key, it in template.members.items() if key != "state"}
        self._max_states = MAX_GROUP_STATES
        self._room_bytes = MAX_GROUP_BYTES - len(msgspec.json.encode(self._members))
        # The group that still takes states: their JSON, its size, and the task that sends them.
        self._states: list[bytes] = []
        self._bytes = 0
        self._sending: asyncio.Task[Outcomes] | None = None

    async def answer(self, state: Any) -> Response | None:
        """None if the state has to be sent alone."""
        if self._max_states < 2:
            return None
        text = to_json(state)
        full = len(self._states) >= self._max_states or self._bytes + len(text) > self._room_bytes
        if self._sending is None or full:
            self._states, self._bytes = [], 0
            self._sending = self._tasks.create_task(self._send(self._states))
        index = len(self._states)
        self._states.append(text)
        self._bytes += len(text) + 1
        outcome = (await self._sending)[index]
        if isinstance(outcome, SystemOneError):
            raise outcome
        return outcome

    async def _send(self, states: list[bytes]) -> Outcomes:
        await asyncio.sleep(0)  # the other workers that are ready join the group
        if states is self._states:
            self._sending = None
        if len(states) == 1:
            return [None]
        body = msgspec.json.encode({"states": [*map(msgspec.Raw, states)], **self._members})
        try:
            reply = await self._backend.answer_many(body)
        except SystemOneError as error:
            if error.code not in NO_ROUTE_CODES | TOO_MANY_CODES:
                return [error] * len(states)
            fewer = 1 if error.code in NO_ROUTE_CODES else len(states) // 2
            self._max_states = min(self._max_states, fewer)
            return [None] * len(states)
        # A group has one deadline, so a state that ran out of time may succeed alone.
        outcomes = (result.outcome() for result in reply.results)
        return [it if isinstance(it, Response) or it.status < 500 else None for it in outcomes]
