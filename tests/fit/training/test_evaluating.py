"""`eval`, `batch` and `decide_many` with a classifier."""

import json
from pathlib import Path

import pytest

from systemone import SystemOne, SystemOneError
from tests.fit.training.tickets import QUESTIONS, TEAM, WORDS, tickets

REWORDED = QUESTIONS | {
    "team": TEAM["team"] | {"criteria": dict.fromkeys(WORDS) | {"billing": "$"}}
}


@pytest.fixture(params=["--classifier", "--url"])
def where(request, triage, start_fake):
    is_remote = request.param == "--url"
    return [request.param, start_fake({"classifier": [triage]}).url if is_remote else triage]


def test_eval_leaves_out_training_rows_and_says_how_many(run, where):
    seen, unseen = tickets()[:20], tickets(10, seed=1)
    result = run("eval", seen, *where, "--min", "accuracy=0.5")
    assert (result.exit_code, "trained on all 20 of these rows" in result.output) == (1, True)

    assert run("eval", seen + unseen, "--model", "fake/raw", "--json", "raw.json").exit_code == 0
    flags = ["--json", "s.json", "--compare", "raw.json", "--min", "accuracy_change=0"]
    result = run("eval", seen + unseen, *where, *flags)
    assert (result.exit_code, "20 training rows are left out" in result.output) == (0, True)
    scores = json.loads(Path("s.json").read_text())
    assert scores["by_row"]["team"]["rows"] == [*range(22, 32)]


@pytest.mark.parametrize("command", [["eval"], ["batch", "--out", "out.csv"]], ids=" ".join)
def test_a_near_miss_stops_a_run_at_once(run, where, engines, command):
    result = run(command[0], tickets(30, seed=1), *where, *command[1:], questions=REWORDED)
    assert result.exit_code == 1
    assert result.output.count("resembles `team` of the classifier triage, but it has the") == 1
    assert not any(engine.prompts for engine in engines.models)
    assert not list(Path().glob("out.csv*"))


def test_decide_many_raises_for_a_near_miss_or_warns_where_it_is_answered(
    triage, start_fake, caplog
):
    def ask(settings):
        with SystemOne(url=start_fake({"classifier": [triage], **settings}).url) as one:
            one.decide_many(["a", "b", "c"], REWORDED)

    with pytest.raises(SystemOneError, match="resembles `team`"):
        ask({})
    ask({"request.near_miss": "flag"})
    assert caplog.text.count("so it gets no `accept`") == 1
