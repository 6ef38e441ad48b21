import asyncio
from typing import Any

import click

from systemone.cli.options import (
    backend_options,
    calibration_option,
    classifier_option,
    log_plainly,
)


@click.command()
@backend_options
@calibration_option
@classifier_option
def mcp(**where: Any) -> None:
    """Serve decide, extract and rerank to an agent, as MCP tools.

    The agent's host starts this command, and talks to it on standard input and output.
    """
    from systemone.config.extras import require
    from systemone.sdk.backends import connect

    log_plainly()
    require("mcp", "mcp")
    from systemone.server.mcp.server import serve

    asyncio.run(serve(connect(**where)))
