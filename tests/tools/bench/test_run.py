from array import array
from collections import Counter

import pytest

from systemone.protocol.errors import SetupError
from systemone.tools.bench.load import ClosedLoop, Tally
from systemone.tools.bench.run import summarise
from systemone.tools.bench.servers import parse_servers
from tests.tools.bench.conftest import run


def test_servers_take_turns_and_no_state_is_sent_twice(scripted):
    a, b = scripted(), scripted()
    results = run([f"a={a.url}", f"b={b.url}"], ClosedLoop(1), count=2, repeats=3)
    turns = sorted([(one["at"], "a") for one in a.seen] + [(one["at"], "b") for one in b.seen])
    assert "".join(name for _, name in turns) == "aabb" + "bbaa" + "aabb"
    assert len({one["body"]["state"] for one in a.seen + b.seen}) == 12
    assert [(result.server, len(result.repeats)) for result in results] == [("a", 3), ("b", 3)]


def test_the_warm_up_is_not_counted(scripted):
    server = scripted()
    (result,) = run([server.url], ClosedLoop(2), count=4, warmup=0.01)
    assert result.answered == 4
    assert len(server.seen) >= 6


@pytest.mark.parametrize(("status", "rounds"), [(400, 1), (429, 3), (503, 3)])
def test_only_a_lasting_refusal_ends_a_row_at_the_warm_up(scripted, status, rounds):
    urls = [scripted(lambda _: (status, b"no")).url, scripted().url]
    refusing, willing = run(urls, ClosedLoop(1), repeats=3, warmup=0.01)
    assert (len(refusing.repeats), list(refusing.errors)) == (rounds, [str(status)])
    assert willing.answered == 12


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([], [None, None]),
        (["k\n"], ["Bearer k", "Bearer k"]),
        (["", "second"], [None, "Bearer second"]),
    ],
)
def test_each_server_gets_its_key(scripted, keys, expected):
    servers = scripted(), scripted()
    run([server.url for server in servers], ClosedLoop(1), count=1, keys=keys)
    assert [server.seen[0]["headers"].get("Authorization") for server in servers] == expected


@pytest.mark.parametrize("path", ["/llm", "/llm/", "/llm/v1/systemone"])
def test_a_url_may_have_a_prefix_and_the_route(scripted, path):
    server = scripted()
    run([server.url + path], ClosedLoop(1), count=1)
    assert server.seen[0]["path"] == "/llm/v1/systemone"


@pytest.mark.parametrize(
    ("urls", "keys", "message"),
    [
        (["localhost:8000"], [], "Write it like http://"),
        (["http://localhost:99999"], [], "Write it like http://"),
        (["http://localhost/?a=b"], [], "Write it like http://"),
        (["http://me:secret@localhost"], [], "Pass the key with --key"),
        (["http://localhost", "http://localhost/"], [], "same name"),
        (["http://localhost"], ["a\r\nX-Other: b"], "line break"),
        (["http://localhost"], ["a", "b"], "one for each --url"),
    ],
)
def test_bad_servers_are_refused(urls, keys, message):
    with pytest.raises(SetupError, match=message):
        parse_servers(urls, keys)


def tally(milliseconds, lag_ms=0, **others):
    latencies = array("d", [value / 1000 for value in milliseconds])
    return Tally(latencies, 3 * len(latencies), lags=array("d", [lag_ms / 1000]), **others)


def summary(*rounds):
    return summarise("workload", "server", ClosedLoop(1), rounds)


def test_percentiles_pool_the_rounds_and_spreads_compare_them():
    result = summary(
        tally(range(1, 52), seconds=1, errors=Counter(timeout=1)),
        tally(range(52, 102), seconds=2, errors=Counter(timeout=2)),
    )
    latency = result.latency_ms
    assert (latency.p50, latency.p95, latency.p99) == pytest.approx((51, 96, 100))
    assert (result.requests_per_second, result.questions_per_second) == (101 / 3, 101)
    assert result.p50_spread == pytest.approx((76.5 - 26) / 51.25)
    assert result.throughput_spread == pytest.approx((51 - 25) / 38)
    assert result.errors == {"timeout": 3}


def test_one_round_has_no_spread():
    result = summary(tally([5], seconds=1))
    assert (result.p50_spread, result.throughput_spread) == (None, None)


@pytest.mark.parametrize(
    ("latency", "lag", "cpu", "sign"),
    [
        (10, 0, 0.9, "it used 90% of a core"),
        (10, 5, 0.1, "it ran 5.0 ms late at p95"),
        (500, 5, 0.1, None),
        (1, 1, 0.5, None),
    ],
)
def test_a_busy_or_late_generator_is_named(latency, lag, cpu, sign):
    result = summary(tally([latency], lag, seconds=1, cpu_seconds=cpu))
    assert result.warnings == ([f"the load generator is the limit: {sign}"] if sign else [])
