import asyncio
import sys
from typing import Any, BinaryIO

import click
import msgspec

from systemone.cli.options import backend_options, calibration_option, log_plainly
from systemone.cli.terminal import format_response
from systemone.protocol.fields import Extraction
from systemone.protocol.schema import Response


@click.command()
@click.argument("request", type=click.File("rb"))
@backend_options
@calibration_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON in a terminal too.")
def ask(request: BinaryIO, as_json: bool, **where: Any) -> None:
    """Answer one request, from a JSON file or - for standard input.

    Prints probability bars or extracted values in a terminal, and the response's JSON when piped.
    """
    log_plainly()
    response = asyncio.run(_answer(request.read(), where))
    if as_json or not sys.stdout.isatty():
        click.echo(msgspec.json.encode(response))
    else:
        click.echo(format_response(response))


async def _answer(body: bytes, where: dict[str, Any]) -> Response | Extraction:
    from systemone.sdk.backends import connect

    backend = connect(**where)
    try:
        return await backend.answer(body)
    finally:
        await backend.close()
