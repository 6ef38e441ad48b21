import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from systemone.tools.bench.load import Length
from systemone.tools.bench.run import Plan, measure
from systemone.tools.bench.servers import parse_servers
from systemone.tools.bench.workloads import RequestShape, synthetic


def answer_all(request):
    return 200, {"answers": dict.fromkeys(request["questions"], 1), "usage": {"input_tokens": 7}}


class Scripted(ThreadingHTTPServer):
    """A server whose `reply` gives a status and a body, or raw bytes to hang up after."""

    request_queue_size = 128

    def __init__(self, reply):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply = reply
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that timed out has hung up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        seen = {"at": time.monotonic(), "path": self.path, "headers": dict(self.headers)}
        self.server.seen.append(seen | {"body": self.body, "client": self.client_address})
        reply = self.server.reply(self.body)
        if isinstance(reply, bytes):
            self.wfile.write(reply)
            self.close_connection = True
            return
        status, content = reply
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.wfile.write(
            b"HTTP/1.1 %d .\r\nContent-Length: %d\r\n\r\n" % (status, len(body)) + body
        )


@pytest.fixture
def scripted():
    started = []

    def start(reply=answer_all):
        started.append(Scripted(reply))
        return started[-1]

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


def run(urls, load, *, count=4, repeats=1, warmup=0, timeout=60, keys=(), workload=None):
    """The results of three-question requests under one load."""
    plan = Plan(
        loads=[load],
        round_length=Length(1, count),
        repeats=repeats,
        warmup_seconds=warmup,
        timeout_seconds=timeout,
    )
    workload = workload or synthetic("small", RequestShape(10, 3))
    return list(measure(parse_servers(urls, keys), [workload], plan))
