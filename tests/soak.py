"""`scripts/soak`: two accounts, timeouts, disconnects and engine kills, all at once.

Every request must get exactly one well-formed response, the light account must never be refused
for load, and each account must be charged for its answers and nothing else.
"""

import asyncio
import contextlib
import itertools
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import httptools
import msgspec
import psutil

from systemone.protocol.errors import STATUS_OF_CODE
from systemone.protocol.schema import ErrorEnvelope, Response
from systemone.tools.bench.workloads import SHAPES, synthetic
from tests.servers import ProcessServer
from tests.service.accounts.owner import Owner, bearer

# Longer than the server's own time limit, so that only a lost response reaches it.
CLIENT_TIMEOUT_SECONDS = 90
MIXES = {
    "heavy": {"single": 6, "ticket": 6, "document": 1, "malformed": 1, "hang-up": 2, "timeout": 2},
    "light": {"single": 1},
}
EXPECTED_ERRORS = {"BACKEND_NOT_READY", "BACKEND_UNAVAILABLE", "OVERLOADED"}
EXPECTED_ERRORS |= {"BACKEND_TIMEOUT", "REQUEST_TIMEOUT"}
BALANCE = 10**9
# However slow the machine, a short run still sends every kind of request.
MIN_REQUESTS_PER_CLIENT = 8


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
    expected = EXPECTED_ERRORS if questions else {"INVALID_REQUEST"}
    return code if code in expected and STATUS_OF_CODE[code] == status else f"WRONG: {code}"


async def send(address, body, questions, headers=(), hang_up_after=None):
    fields = {"Connection": "close", "Content-Length": len(body), **dict(headers)}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    try:
        reader, writer = await asyncio.open_connection(*address)
        with contextlib.closing(writer):
            writer.write(f"POST /v1/systemone HTTP/1.1\r\n{head}\r\n".encode() + body)
            if hang_up_after is not None:
                await asyncio.sleep(hang_up_after)
                return "hung up"
            return outcome(await asyncio.wait_for(reader.read(), CLIENT_TIMEOUT_SECONDS), questions)
    except OSError as error:
        return f"WRONG: no reply ({type(error).__name__})"


class Account:
    def __init__(self, owner, name):
        self.name, self._owner = name, owner
        self._headers = bearer(owner.key(name, credits=BALANCE))
        self.outcomes = Counter()
        # A request whose client hung up may have been answered, and so charged, just before.
        self._owed = self._may_owe = 0

    async def load(self, address, seed, finished):
        chance, mix = random.Random(seed), MIXES[self.name]
        shapes = {kind: SHAPES.get(kind, SHAPES["ticket"]) for kind in mix}
        requests = {kind: synthetic(kind, shape).requests for kind, shape in shapes.items()}
        for sent in itertools.count():
            if sent >= MIN_REQUESTS_PER_CLIENT and finished.done():
                return
            (kind,) = chance.choices(list(mix), list(mix.values()))
            request, headers = next(requests[kind]), dict(self._headers)
            if kind == "timeout":
                headers["X-Timeout-Ms"] = chance.randint(1, 100)
            if kind == "malformed":
                result = await send(address, request.body[:-9], 0, headers)
            else:
                after = chance.uniform(0, 0.05) if kind == "hang-up" else None
                result = await send(address, request.body, request.questions, headers, after)
            self._owed += request.questions * (result == "OK")
            self._may_owe += request.questions * (result == "hung up")
            self.outcomes[result] += 1
            if result in EXPECTED_ERRORS:
                await asyncio.sleep(0.2)

    def problems(self):
        yield from (name for name in self.outcomes if name.startswith("WRONG"))
        if not self.outcomes["OK"]:
            yield f"nothing of {self.name}'s was answered"
        if self.name == "light" and self.outcomes["OVERLOADED"]:
            yield "the light account was refused for load"
        charged = BALANCE - self._owner.balance(self.name)
        if not self._owed <= charged <= self._owed + self._may_owe:
            yield f"{self.name} was charged {charged:,} credits for answers worth {self._owed:,}"


async def while_ready_is(server, ready):
    while await asyncio.to_thread(server.ready) == ready:
        await asyncio.sleep(0.05)


async def kill_core(server, signals, pause):
    """The engine is up for `pause` seconds before each signal, and after the last."""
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
    await asyncio.sleep(pause)


def memory(server):
    return psutil.Process(server.process.pid).memory_info().rss / 2**20


async def soak(server, accounts, seconds, clients, kills):
    """`accounts` are the heavy one, which has `clients` clients, and the light one."""
    heavy, light = accounts
    signals = [(signal.SIGKILL, signal.SIGSTOP)[turn % 2] for turn in range(kills)]
    killing = asyncio.create_task(kill_core(server, signals, seconds / (kills + 1)))
    senders = enumerate([light, *[heavy] * clients])
    await asyncio.gather(killing, *(it.load(server.address, seed, killing) for seed, it in senders))
    await asyncio.sleep(1)
    problems = [*heavy.problems(), *light.problems()]
    for line in server.http.get("/metrics").text.splitlines():
        if line.startswith("systemone_queued_tokens") and float(line.split()[-1]):
            problems.append("work is left in the queue")
    return problems


@click.command(context_settings={"ignore_unknown_options": True, "show_default": True})
@click.option("--seconds", type=click.FloatRange(1), default=300, help="Not counting restarts.")
@click.option("--clients", type=click.IntRange(1), default=16, help="Of the heavy account.")
@click.option(
    "--kills", type=click.IntRange(0, 4), default=2, help="SIGKILL and SIGSTOP, by turns."
)
@click.argument("serve_flags", nargs=-1, type=click.UNPROCESSED)
def main(seconds, clients, kills, serve_flags):
    """Load a server on vLLM from two accounts, while requests time out and its core is killed.

    Any other flag goes to `systemone serve`.
    """
    with tempfile.TemporaryDirectory() as folder:
        accounts = [Account(Owner(Path(folder)), name) for name in MIXES]
        server = ProcessServer(folder, "--engine", "vllm", "--data-dir", folder, *serve_flags)
        try:
            click.echo(f"Ready; the server has {memory(server):.0f} MiB")
            problems = asyncio.run(soak(server, accounts, seconds, clients, kills))
        finally:
            server.close()
        log = server.log
    for account in accounts:
        for name, count in account.outcomes.most_common():
            click.echo(f"{account.name:6}{count:9,} {name}")
    if server.process.returncode or problems:
        raise click.ClickException(f"{problems}; the log ends:\n{log[-3000:]}")


if __name__ == "__main__":
    main(prog_name="scripts/soak")
