from array import array
from collections import Counter
from datetime import UTC, datetime

import pytest

from systemone.engines.machine import describe_machine
from systemone.tools.bench.load import ClosedLoop, Length, Tally
from systemone.tools.bench.plot import draw
from systemone.tools.bench.report import BenchReport, as_text
from systemone.tools.bench.run import Plan, summarise
from systemone.tools.bench.servers import ServerFacts

OTHER = r"$\other$"


@pytest.fixture(scope="module")
def report():
    def answered(count, seconds_each):
        return Tally(array("d", [seconds_each] * count), 3 * count, seconds=1)

    refused = Tally(errors=Counter({"400": 9}), error_messages={"400": "too wide"}, seconds=1)
    rows = [
        ("ticket", "ours", 1, answered(100, 0.010)),
        ("ticket", OTHER, 1, answered(40, 0.025)),
        ("ticket", "ours", 4, answered(200, 0.020)),
        ("ticket", OTHER, 4, answered(50, 0.080)),
        ("wide", "ours", 1, answered(50, 0.020)),
        ("wide", OTHER, 1, refused),
    ]
    return BenchReport(
        started=datetime.now(UTC),
        note=None,
        machine=describe_machine(),
        servers=[ServerFacts(name, "", None, []) for name in ("ours", OTHER)],
        plan=Plan(loads=[], round_length=Length(1), repeats=1, warmup_seconds=0, timeout_seconds=1),
        warnings=[],
        results=[summarise(a, b, ClosedLoop(level), [tally]) for a, b, level, tally in rows],
    )


def test_the_table_compares_each_row_with_the_first_server_under_the_same_load(report):
    lines = [" ".join(line.split()) for line in as_text(report).splitlines()]
    assert f"1 at once {OTHER} 40 25.0 25.0 25.0 40.0 120 - - 2.50x -" in lines
    assert f"4 at once {OTHER} 50 80.0 80.0 80.0 50.0 150 - - 4.00x -" in lines
    assert lines[-2].endswith("9 x 400")
    assert lines[-1] == f"Error from {OTHER}, 400: too wide"


def test_the_plot_has_latency_against_throughput_and_names_stay_text(report):
    figure = draw(report)
    figure.draw_without_rendering()
    ticket, wide = figure.axes
    assert ticket.lines[0].get_xydata().tolist() == [[100, 10], [200, 20]]
    assert ticket.lines[2].get_xydata().tolist() == [[40, 25], [50, 80]]
    assert wide.get_title() == f"wide\nno answers from {OTHER}"
