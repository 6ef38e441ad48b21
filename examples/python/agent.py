"""Calls the tools as an agent's host does: `python examples/python/agent.py [URL]`."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters

flags = ["--url", sys.argv[1]] if sys.argv[1:] else []
command = StdioServerParameters(
    command=sys.executable, args=["-m", "systemone", "mcp", *flags], env=dict(os.environ)
)
team = {
    "type": "choice",
    "instructions": "Which team should handle this message?",
    "criteria": {"billing": "payments and refunds", "shipping": "deliveries and lost parcels"},
}


async def main() -> None:
    async with Client(command) as client:
        print(*(tool.name for tool in (await client.list_tools()).tools))
        arguments = {"state": "I was charged twice.", "questions": {"team": team}}
        result = await client.call_tool("decide", arguments)
        print(result.structured_content["answers"]["team"]["choice"])


asyncio.run(main())
