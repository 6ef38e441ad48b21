"""Servers on loopback for the tests: in a thread with the fake engine, or as real processes."""

import asyncio
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import httpx2
import psutil
import uvicorn.server
import uvloop

from systemone.config.loading import load_settings
from systemone.server.app import App
from systemone.server.http_server import HttpServer
from systemone.server.lifecycle import serve
from systemone.service.service import Service
from tests.fake_encoder import fake_encoder
from tests.fakes import FakeEngine, byte_chat

# uvicorn sleeps for 0.1 s twice while it stops, which is most of the time of a test on a server.
uvicorn.server.asyncio = SimpleNamespace(**vars(asyncio))
uvicorn.server.asyncio.sleep = lambda seconds: asyncio.sleep(seconds / 20)

ROOT = Path(__file__).parent.parent
TICKET = {
    "state": "I was charged twice for my order. Please refund one of the payments.",
    "questions": {
        "refund": {"type": "noul", "instructions": "Does the customer want money back?"},
        "team": {
            "type": "choice",
            "instructions": "Which team should handle this message?",
            "criteria": {
                "billing": "payments, charges and refunds",
                "shipping": "deliveries and lost parcels",
                "technical": "bugs, crashes and login problems",
            },
        },
        "urgency": {
            "type": "score",
            "instructions": "How urgent is it?",
            "criteria": ["can wait", "today", "right now"],
        },
    },
}


def wait_until(condition, seconds=60):
    """The limit only ends a test that would hang; it is no claim about speed."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "what the test waits for did not happen"
        time.sleep(0.003)
    return result


class Server:
    def _connect(self, url):
        self.url = url
        # Loading the system's certificates for each of many plain-HTTP clients is slow.
        self.http = httpx2.Client(base_url=url, timeout=300, trust_env=False, verify=False)

    def post(self, body=TICKET, **headers):
        """A decision. A header is written as `x_request_id="a"`."""
        content = {"content": body} if isinstance(body, bytes | str) else {"json": body}
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http.post("/v1/systemone", headers=named, **content)

    @property
    def address(self):
        return self.http.base_url.host, self.http.base_url.port

    def send_raw(self, body, length=None):
        """A connection on which a decision has been posted, for the test to stall or to close."""
        connection = socket.create_connection(self.address, timeout=60)
        head = f"POST /v1/systemone HTTP/1.1\r\nContent-Length: {length or len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        return connection

    def ready(self):
        return self.http.get("/readyz").status_code == 200


class FakeServer(Server):
    """`settings` has dotted names. `engine` is the latest that was loaded."""

    engine = None

    def __init__(self, settings, make_engine=FakeEngine, wait=True, load_engine=None):
        async def load(entry, _):
            if entry.encoder is not None:
                self.encoder = fake_encoder(entry)
                return self.encoder
            self.engine = await asyncio.to_thread(make_engine, byte_chat(entry.prompt))
            return self.engine

        # Its request log would go into the output that a test captures from a command.
        flags = {"model": ["fake/fake"], "server.port": 0, "log.requests": False, **settings}
        self.service = Service(load_settings(None, flags), load_engine or load)
        self.app = App(self.service)
        http_server = HttpServer(self.app, self.service.settings.server)
        self._connect(http_server.url)
        self.failure = None
        self.loop, self._stop = uvloop.new_event_loop(), asyncio.Event()
        self.thread = threading.Thread(target=self._run, args=[http_server], daemon=True)
        self.thread.start()
        if wait:
            wait_until(lambda: self.service.ready or not self.thread.is_alive())
            if self.failure:
                raise self.failure
            if self.engine:
                self.engine.forget()

    def signal_stop(self):
        if self.thread.is_alive():
            self.loop.call_soon_threadsafe(self._stop.set)

    def close(self):
        self.http.close()
        self.signal_stop()
        self.thread.join(60)

    def _run(self, http_server):
        try:
            self.loop.run_until_complete(serve(self.service, http_server, self._stop))
        except Exception as error:
            self.failure = error


class ProcessServer(Server):
    """`systemone serve FLAGS`, or with `instant=True` the same on an engine with no model."""

    def __init__(self, folder, *flags, instant=False, wait=True, env=None, root=ROOT):
        program = ["tests.instant", "--model", "fake/bytes"] if instant else ["systemone", "serve"]
        self._log = Path(folder) / f"server-{time.monotonic_ns()}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *program, "--port", "0", *map(str, flags)],
                cwd=root,
                stdout=log,
                stderr=log,
                env=env,
            )
        try:
            self._connect(self.wait_for_log(r"Listening on (https?://[\w.:]+)")[1])
            if wait:
                self.wait_for_log("Ready on")
        except BaseException:
            self.process.kill()
            raise

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, pattern):
        def found():
            alive = self.process.poll() is None
            match = re.search(pattern, self.log)
            assert match or alive, self.log
            return match

        return wait_until(found, 900)

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def close(self):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
