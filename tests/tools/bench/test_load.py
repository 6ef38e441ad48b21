import itertools
import socket
import statistics
import threading
import time

import pytest

from systemone.tools.bench import load
from systemone.tools.bench.load import ClosedLoop, OpenLoop, arrivals
from systemone.tools.bench.workloads import RequestShape, Workload, synthetic
from tests.servers import wait_until
from tests.tools.bench.conftest import answer_all, run


def test_a_closed_loop_keeps_that_many_in_flight_on_that_many_connections(scripted):
    together = threading.Barrier(3, timeout=30)

    def reply(request):
        together.wait()
        return answer_all(request)

    server = scripted(reply)
    (result,) = run([server.url], ClosedLoop(3), count=9)
    assert (result.answered, result.errors) == (9, {})
    assert len({request["client"] for request in server.seen}) == 3
    assert result.questions_per_second == pytest.approx(3 * result.requests_per_second)
    assert result.input_tokens_per_request == 7


def test_an_open_loop_sends_without_waiting_for_answers(scripted):
    def reply(request):
        wait_until(lambda: len(server.seen) == 12)
        return answer_all(request)

    server = scripted(reply)
    (result,) = run([server.url], OpenLoop(1_000), count=12)
    assert (result.answered, result.errors) == (12, {})


def test_a_stalled_generator_shows_in_an_open_loops_latency_and_is_named(scripted):
    def stalling(requests):
        time.sleep(0.3)
        yield from requests

    workload = Workload("stalled", stalling(synthetic("small", RequestShape(10, 3)).requests))
    (result,) = run([scripted().url], OpenLoop(1_000), count=5, workload=workload)
    assert result.latency_ms.p50 > 290
    assert result.generator_lag_ms.p50 > 290


def test_an_open_loop_counts_what_it_could_not_send(scripted, monkeypatch):
    monkeypatch.setattr(load, "MAX_IN_FLIGHT", 0)
    server = scripted()
    (result,) = run([server.url], OpenLoop(1_000), count=5)
    assert (result.errors, server.seen) == ({"not sent": 5}, [])
    assert "the load generator is the limit" in result.warnings[0]


def test_arrivals_are_a_poisson_process_of_the_exact_count():
    times = list(arrivals(10_000, 10, seed=1))
    gaps = [later - earlier for earlier, later in itertools.pairwise([0, *times])]
    assert len(times) == 10_000
    assert min(gaps) >= 0
    assert times[-1] <= 10
    # An exponential distribution's deviation equals its mean.
    assert statistics.fmean(gaps) == pytest.approx(0.001, rel=0.01)
    assert statistics.stdev(gaps) == pytest.approx(0.001, rel=0.05)


@pytest.mark.parametrize(
    ("reply", "code", "message"),
    [
        ((503, {"error": {"code": "OVERLOADED", "message": "full"}}), "503 OVERLOADED", "full"),
        ((400, {"error": {"code": 400, "message": "at most 26"}}), "400", "at most 26"),
        ((502, b"<h1>Bad\n gateway</h1>\x1b[2J"), "502", "<h1>Bad gateway</h1>[2J"),
        ((200, {"answers": {"q1": 1}}), "bad response", "1 answers to 3 questions"),
        ((200, b"welcome"), "bad response", "JSON is malformed"),
        (b"", "connection", "closed the connection"),
        (b"SSH-2.0\r\n", "connection", "not HTTP"),
    ],
)
def test_failures_are_counted_by_code_and_have_no_latency(scripted, reply, code, message):
    (result,) = run([scripted(lambda _: reply).url], ClosedLoop(2))
    assert result.errors == {code: 4}
    assert message in result.error_messages[code]
    assert (result.answered, result.latency_ms, result.requests_per_second) == (0, None, 0)


def test_a_server_that_is_gone_is_counted():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        (result,) = run([f"http://127.0.0.1:{unused.getsockname()[1]}"], ClosedLoop(2))
    assert result.errors == {"connection": 4}


def test_a_timeout_is_counted(scripted):
    done = threading.Event()
    server = scripted(lambda request: done.wait(30) and answer_all(request))
    (result,) = run([server.url], ClosedLoop(1), count=2, timeout=0.05)
    done.set()
    assert result.errors == {"timeout": 2}


def test_chunked_answers_from_a_server_that_closes_each_connection(scripted):
    reply = (
        b"HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
        b'b\r\n{"answers":\r\n14\r\n{"a":1,"b":1,"c":1}}\r\n0\r\n\r\n'
    )
    (result,) = run([scripted(lambda _: reply).url], ClosedLoop(2))
    assert (result.answered, result.errors) == (4, {})
