"""The run in one table: latency and peak throughput against each peer, and against the floor."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from bench_launches import OURS

from systemone.tools.bench.load import ClosedLoop
from systemone.tools.bench.report import BenchReport, align, figure
from systemone.tools.bench.summary import Result


def comparison(report: BenchReport, floors: Mapping[str, float]) -> Iterator[str]:
    """`floors` has milliseconds by workload."""
    rows = []
    peers = [server.name for server in report.servers if server.name != OURS] or ["-"]
    for (workload, results), name in itertools.product(report.by_workload().items(), peers):
        ours, peer = (_p50_alone(results, server) for server in (OURS, name))
        our_peak, peer_peak = (_peak(results, server) for server in (OURS, name))
        row = {
            "workload": workload,
            "peer": name,
            "p50 ms": figure(ours),
            "peer's": figure(peer),
            "lower by": _ratio(peer, ours),
            "peak req/s": figure(our_peak),
            "peer's peak": figure(peer_peak),
            "higher by": _ratio(our_peak, peer_peak),
        }
        if floors:
            floor = floors.get(workload)
            row |= {"floor ms": figure(floor), "p50 / floor": _ratio(ours, floor)}
        rows.append(row)
    return align(rows)


def _p50_alone(results: Sequence[Result], server: str) -> float | None:
    for result in results:
        if result.server == server and result.load == ClosedLoop(1) and result.latency_ms:
            return result.latency_ms.p50
    return None


def _peak(results: Sequence[Result], server: str) -> float | None:
    # An open loop's throughput is only the rate that it was set to.
    closed = [one for one in results if one.server == server and isinstance(one.load, ClosedLoop)]
    return max((one.requests_per_second for one in closed if one.answered), default=None)


def _ratio(above: float | None, below: float | None) -> str:
    return f"{above / below:.2f}x" if above and below else "-"
