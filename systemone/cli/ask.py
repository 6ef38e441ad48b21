import asyncio
import sys
from typing import Any, BinaryIO

import click
import msgspec

from systemone.cli.options import (
    backend_options,
    calibration_option,
    classifier_option,
    log_plainly,
    pdf_options,
    take_pdf,
)
from systemone.cli.terminal import format_response
from systemone.inputs.pdf import Pdf
from systemone.protocol.fields import Extraction
from systemone.protocol.schema import Response


@click.command()
@click.argument("request", type=click.File("rb"))
@pdf_options("FILE", "A PDF, which is the state of a request that has none.")
@backend_options
@calibration_option
@classifier_option
@click.option(
    "--inspect", is_flag=True, help="Show what the model read, and what moves its answers."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in a terminal too.")
def ask(request: BinaryIO, inspect: bool, as_json: bool, **where: Any) -> None:
    """Answer one request, from a JSON file or - for standard input.

    Prints probability bars or extracted values in a terminal, and the response's JSON when piped.
    """
    log_plainly()
    pdf, body = take_pdf(where), request.read()
    if body.startswith(b"%PDF-"):
        raise click.UsageError("REQUEST is JSON with questions or fields; give the PDF with --pdf.")
    if inspect:
        body = body.replace(b"{", b'{"inspect":true,', 1)
    response = asyncio.run(_answer(body, pdf, where))
    if as_json or not sys.stdout.isatty():
        click.echo(msgspec.json.encode(response))
    else:
        click.echo(format_response(response))


async def _answer(body: bytes, pdf: Pdf | None, where: dict[str, Any]) -> Response | Extraction:
    from systemone.sdk.backends import connect
    from systemone.sdk.encoding import Template
    from systemone.sdk.pdf import answer_pdf

    backend = connect(**where)
    try:
        return await (answer_pdf(backend, pdf, Template(body)) if pdf else backend.answer(body))
    finally:
        await backend.close()
