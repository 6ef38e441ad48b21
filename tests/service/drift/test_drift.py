import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

import systemone
from systemone.cli import main
from tests.fit.training.tickets import QUESTIONS, TYPICAL, UNRELATED, tickets
from tests.heads.calibrations import TEAM, ask, write_calibration
from tests.servers import wait_until
from tests.service.accounts.owner import Owner, bearer

USUAL = [{"state": row["state"]} for row in tickets(120, seed=1)]
CHANGED = USUAL[:60] + [{"state": f"{UNRELATED} {number}"} for number in range(60)]


@pytest.fixture
def served(start_fake, triage):
    return start_fake({"classifier": [triage], "drift.window": 120})


def send(server, rows, questions=QUESTIONS, **members):
    body = {"states": [row["state"] for row in rows], "questions": questions, **members}
    server.http.post("/v1/systemone/batch", json=body).raise_for_status()


def report(server):
    return {it["question"]: it for it in server.http.get("/v1/drift").json()["questions"]}


def gauges(server):
    return {
        (sample.name.removeprefix("systemone_drift_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(server.http.get("/metrics").text)
        for sample in family.samples
        if sample.name.startswith("systemone_drift_") and sample.labels.pop("file")
    }


def command(*words):
    return CliRunner().invoke(main, list(words), catch_exceptions=False)


def test_a_change_of_traffic_is_noticed_until_it_has_left_the_window(served):
    send(served, USUAL)
    assert [it["drifted"] for it in report(served).values()] == [False] * 3
    calm = command("drift", "--data-dir", "data")
    assert (calm.exit_code, "team: no drift" in calm.output) == (0, True)

    send(served, CHANGED)
    now = gauges(served)
    assert now["rows", "team", "recent"] == 120
    assert (
        now["out_of_scope_share", "team", "recent"]
        >= 0.5
        > now["accepted_share", "team", "recent"] - 0.01
    )
    assert now["out_of_scope_share", "team", "training"] < 0.05
    assert (now["detected", "team", "out_of_scope"], now["detected", "team", "accepted"]) == (1, 1)
    for where in (["--data-dir", "data"], ["--url", served.url]):
        alarmed = command("drift", *where)
        assert (alarmed.exit_code, "team: drift" in alarmed.output) == (3, True)

    send(served, USUAL)
    assert not report(served)["team"]["drifted"]


def test_callers_choose_no_label_and_options_count_in_any_order(served):
    team = QUESTIONS["team"] | {"criteria": dict.fromkeys(["technical", "billing", "shipping"])}
    send(served, [{"state": TYPICAL}] * 100, {"mine": team, "other": TEAM})
    send(served, USUAL[:5], temperature=2)
    send(served, USUAL[:5], raw=True)
    now = gauges(served)
    assert (
        now["answer_share", "shipping", "team", "recent"] == now["detected", "team", "answers"] == 1
    )
    assert (now["rows", "team", "recent"], now["rows", "mood", "recent"]) == (100, 0)
    assert not {"mine", "other"} & {label for key in now for label in key}


def test_a_reload_keeps_the_window_only_of_a_head_that_is_the_same(served, triage):
    send(served, USUAL[:3])
    command("reload", "--data-dir", "data")
    assert report(served)["team"]["recent_answers"] == 3
    systemone.train(tickets(40, seed=2), {"team": QUESTIONS["team"]}, triage, force=True)
    command("reload", "--data-dir", "data", "--force")
    assert {id: it["recent_answers"] for id, it in report(served).items()} == {"team": 0}


def test_a_calibration_of_the_first_release_still_has_its_accepted_share(server, start_fake):
    served = start_fake({"calibration": [write_calibration("c.json", server)], "data_dir": "own"})
    ask(served, 0)
    team = report(served)["team"]
    assert (list(team["signals"]), team["accepted"]["recent"]) == (["accepted"], 0)
    assert team["answers"]["a"]["training"] is team["out_of_scope"] is None
    assert "calibrate again" in command("drift", "--url", served.url).output


def test_with_keys_the_report_is_for_reviewers(served):
    key = command("keys", "create", "--account", "app", "--data-dir", "data").stdout.strip()
    wait_until(lambda: served.http.get("/v1/drift").status_code == 401)
    refused = command("drift", "--url", served.url, "--key", key)
    assert (refused.exit_code, "for reviewers" in refused.output) == (1, True)


def test_with_keys_the_public_routes_name_no_option(served):
    send(served, USUAL[:5])
    owner = Owner(Path("data"))
    owner.run("accounts", "set", "staff", "--reviewer")
    caller, reviewer = bearer(owner.key()), bearer(owner.key("staff"))
    wait_until(lambda: served.http.get("/v1/drift").status_code == 401)
    for path, shown in {"/metrics": [0, 0, 0, 1], "/v1/models": [0, 0, 1, 1]}.items():
        replies = [served.http.get(path, headers=it) for it in ({}, bearer("x"), caller, reviewer)]
        assert ["shipping" in it.raise_for_status().text for it in replies] == shown
    assert gauges(served)["rows", "team", "recent"] == 5


def test_a_file_gets_the_report_that_a_server_would_give(served, run, triage):
    send(served, CHANGED)
    result = run("drift", CHANGED, "--classifier", triage, "--json")
    assert result.exit_code == 3
    assert json.loads(result.stdout)["questions"] == list(report(served).values())
    assert run("drift", USUAL, "--classifier", triage).exit_code == 0


def test_a_calibration_is_tried_on_a_servers_model_and_failed_rows_are_named(server, run):
    flags = ["--url", server.url, "--calibration", write_calibration("c.json", server)]
    rows = [{"state": "a", "n": 1}, {"state": "", "n": 2}]
    result = run("drift", rows, *flags, questions={"q": TEAM})
    assert "calibration c.json; 1 answers against" in result.output
    assert (result.exit_code, "row 3: state: is empty" in result.output) == (3, True)


def test_a_file_with_nothing_to_compare_with_is_refused(run):
    result = run("drift", USUAL, "--model", "fake/fake")
    assert (result.exit_code, "give --classifier or --calibration" in result.output) == (1, True)
