"""`scripts/soak`: every request gets exactly one well-formed reply, whatever befalls the engine."""

import asyncio
import contextlib
import random
import signal
import tempfile
import time
from collections import Counter

import click
import httptools
import msgspec
import psutil

from systemone.bench.workloads import SHAPES, synthetic
from systemone.protocol.errors import STATUS_OF_CODE
from systemone.protocol.schema import ErrorEnvelope, Response
from tests.servers import ProcessServer

# Longer than the server's own time limit, so that only a lost reply reaches it.
PATIENCE_SECONDS = 90
MIX = {"single": 6, "ticket": 6, "document": 1, "malformed": 1, "hang-up": 2}
EXCUSES = {"BACKEND_NOT_READY", "BACKEND_UNAVAILABLE", "OVERLOADED"}
EXCUSES |= {"BACKEND_TIMEOUT", "REQUEST_TIMEOUT"}


class Replies:
    """The whole HTTP replies in all that a connection gave."""

    def __init__(self, data):
        self.whole, self._body = [], b""
        self._parser = httptools.HttpResponseParser(self)
        self._parser.feed_data(data)

    def on_body(self, chunk):
        self._body += chunk

    def on_message_complete(self):
        self.whole.append((self._parser.get_status_code(), self._body))
        self._body = b""


def outcome(data, questions):
    """OK or an error's code; anything that a server must not send begins with WRONG."""
    try:
        ((status, body),) = Replies(data).whole
        if status == 200:
            answers = msgspec.json.decode(body, type=Response).answers
            return "OK" if len(answers) == questions else "WRONG: answers are missing"
        code = msgspec.json.decode(body, type=ErrorEnvelope).error.code
    except (ValueError, httptools.HttpParserError) as error:
        return f"WRONG: not one well-formed reply ({error})"
    expected = EXCUSES if questions else {"INVALID_REQUEST"}
    return code if code in expected and STATUS_OF_CODE[code] == status else f"WRONG: {code}"


async def exchange(address, body, questions, hang_up_after=None):
    try:
        reader, writer = await asyncio.open_connection(*address)
        with contextlib.closing(writer):
            head = b"POST /v1/systemone HTTP/1.1\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
            writer.write(head % len(body) + body)
            if hang_up_after is not None:
                await asyncio.sleep(hang_up_after)
                return "hung up"
            return outcome(await asyncio.wait_for(reader.read(), PATIENCE_SECONDS), questions)
    except OSError as error:
        return f"WRONG: no reply ({type(error).__name__})"


async def load(address, seed, until, outcomes):
    chance = random.Random(seed)
    requests = {kind: synthetic(kind, SHAPES.get(kind, SHAPES["ticket"])).requests for kind in MIX}
    while time.monotonic() < until:
        (kind,) = chance.choices(list(MIX), list(MIX.values()))
        request = next(requests[kind])
        if kind == "malformed":
            result = await exchange(address, request.body[:-9], questions=0)
        else:
            after = chance.uniform(0, 0.05) if kind == "hang-up" else None
            result = await exchange(address, request.body, request.questions, after)
        outcomes[result] += 1
        if result in EXCUSES:
            await asyncio.sleep(0.2)


async def while_ready_is(server, ready):
    while await asyncio.to_thread(server.ready) == ready:
        await asyncio.sleep(0.05)


async def harm(server, signals, pause):
    for number in signals:
        await asyncio.sleep(pause)
        (core,) = [child for child in server.children() if "EngineCor" in child.name()]
        core.send_signal(number)
        sent = time.monotonic()
        await while_ready_is(server, True)
        noticed = time.monotonic()
        await while_ready_is(server, False)
        back = time.monotonic()
        click.echo(
            f"{number.name}: not ready after {noticed - sent:.1f} s, "
            f"ready {back - noticed:.1f} s later; the server has {memory(server):.0f} MiB"
        )


def memory(server):
    return psutil.Process(server.process.pid).memory_info().rss / 2**20


async def soak(server, seconds, clients, kills):
    outcomes, until = Counter(), time.monotonic() + seconds
    signals = [(signal.SIGKILL, signal.SIGSTOP)[turn % 2] for turn in range(kills)]
    loads = [load(server.address, seed, until, outcomes) for seed in range(clients)]
    await asyncio.gather(harm(server, signals, seconds / (3 * kills + 1)), *loads)
    await asyncio.sleep(1)
    for line in server.http.get("/metrics").text.splitlines():
        if line.startswith("systemone_queued_tokens") and float(line.split()[-1]):
            outcomes["WRONG: work is left in the queue"] += 1
    if not outcomes["OK"]:
        outcomes["WRONG: nothing was answered"] += 1
    return outcomes


@click.command(context_settings={"ignore_unknown_options": True, "show_default": True})
@click.option("--seconds", type=click.FloatRange(1), default=300)
@click.option("--clients", type=click.IntRange(1), default=16)
@click.option(
    "--kills", type=click.IntRange(0, 4), default=2, help="SIGKILL and SIGSTOP, by turns."
)
@click.argument("serve_flags", nargs=-1, type=click.UNPROCESSED)
def main(seconds, clients, kills, serve_flags):
    """Load a server on vLLM while clients hang up and its core is killed.

    Any other flag goes to `systemone serve`.
    """
    with tempfile.TemporaryDirectory() as folder:
        server = ProcessServer(folder, "--engine", "vllm", "--data-dir", folder, *serve_flags)
        try:
            click.echo(f"Ready; the server has {memory(server):.0f} MiB")
            outcomes = asyncio.run(soak(server, seconds, clients, kills))
        finally:
            server.close()
    for name, count in outcomes.most_common():
        click.echo(f"{count:9,} {name}")
    if server.process.returncode or any(name.startswith("WRONG") for name in outcomes):
        raise click.ClickException("the soak failed; the log ends:\n" + server.log[-3000:])


if __name__ == "__main__":
    main(prog_name="scripts/soak")
