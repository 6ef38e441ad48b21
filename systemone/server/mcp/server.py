"""An MCP server on standard input and output, in front of a model in this process or a URL."""

import asyncio
import json
import logging
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from systemone.protocol import strict_json
from systemone.protocol.errors import SetupError, SystemOneError, invalid, shorten
from systemone.protocol.messages import suggest
from systemone.sdk.backends import Backend
from systemone.server.mcp.tools import TOOLS
from systemone.version import VERSION

log = logging.getLogger(__name__)


async def serve(backend: Backend) -> None:
    """Returns when the client closes standard input."""
    server = build_server(backend)
    async with stdio_server() as (reading, writing):
        # A client gives up on a server that is slow to greet it, so the model loads meanwhile.
        loading = asyncio.create_task(_load(backend))
        try:
            await server.run(reading, writing, server.create_initialization_options())
        finally:
            loading.cancel()
            await asyncio.wait([loading])
            await backend.close()


def build_server(backend: Backend) -> Server[Any]:
    hints = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
    listed = [
        types.Tool(
            name=name,
            description=tool.description,
            input_schema=tool.input_schema(),
            output_schema=tool.output_schema(),
            annotations=hints,
        )
        for name, tool in TOOLS.items()
    ]

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in TOOLS:
            problem = f"there is no tool `{shorten(params.name)}`; {suggest(params.name, TOOLS)}"
            raise MCPError(types.INVALID_PARAMS, problem)
        try:
            reply = await _call(backend, params.name, params.arguments or {})
        except (SetupError, SystemOneError) as error:
            # As a result and not a protocol error, so that the agent reads it and can correct it.
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        text = msgspec.json.encode(reply).decode()
        return types.CallToolResult(
            content=[types.TextContent(text=text)], structured_content=json.loads(text)
        )

    return Server("systemone", version=VERSION, on_list_tools=list_tools, on_call_tool=call_tool)


async def _call(backend: Backend, name: str, arguments: dict[str, Any]) -> object:
    given = {key: value for key, value in arguments.items() if value is not None}
    strict_json.refuse_unknown("", given, TOOLS[name].arguments)
    for key in given.keys() & TOOLS[name].structured:
        given[key] = _from_string(key, given[key])
    if name == "extract" and "fields" not in given:  # it would be taken for a decision
        raise invalid("fields", "is missing; name the values to find")
    body = json.dumps(given, ensure_ascii=False).encode(errors="backslashreplace")
    return await (backend.rerank(body) if name == "rerank" else backend.answer(body))


def _from_string(key: str, value: Any) -> Any:
    """Some hosts send an object, an array or a number as a string that holds its JSON."""
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError) as error:
        raise invalid(key, f"is a string that does not hold valid JSON: {error}") from error
    # A repeated id would be lost.
    strict_json.parse_object(f'{{"{key}": {value}}}'.encode(errors="backslashreplace"))
    return parsed


async def _load(backend: Backend) -> None:
    try:
        await backend.open()
    except (SetupError, SystemOneError) as error:
        log.error("%s", error)  # each call tries again, and returns the reason
