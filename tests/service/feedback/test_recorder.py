import random

import pytest

import systemone
from tests.fit.training.tickets import QUESTIONS, TYPICAL, tickets
from tests.heads.calibrations import TEAM, ask, write_calibration
from tests.servers import wait_until
from tests.service.feedback.calls import audits, decide, metric, send

AUDIT_ALL = {"feedback.audit_rate": 1}


def label_wrong(server, key=None, question="team"):
    for item in audits(server, key).json()["items"]:
        if item["question"] == question:
            saved = send(server, item["decision_id"], {question: None}, key, audit=True)
            assert saved[question]["audited"]


def details(server, key=None):
    return decide(server, TYPICAL, QUESTIONS, key)["diagnostics"]["questions"]


def test_the_sample_is_a_share_of_the_accepted_answers_and_is_not_revealed(
    start_fake, triage, monkeypatch
):
    monkeypatch.setattr(random, "SystemRandom", lambda: random.Random(0))
    server = start_fake({"classifier": [triage], "feedback.audit_rate": 0.25})
    states = [TYPICAL] * 200 + ["best lasagne recipe"] * 50
    body = {"states": states, "questions": {"asked as": QUESTIONS["team"]}}
    results = server.http.post("/v1/systemone/batch", json=body).json()["results"]
    decide(server, TYPICAL, QUESTIONS, temperature=2)
    sample = audits(server, limit=200).json()
    assert 35 <= sample["waiting"] == len(sample["items"]) <= 65
    assert {it["decision_id"] for it in sample["items"]} < {r["decision_id"] for r in results[:200]}
    assert len({tuple(it["diagnostics"]["questions"]["asked as"]) for it in results[:200]}) == 1
    item = sample["items"][0]
    assert (item["question"], item["answer"], item["state"]) == ("asked as", "shipping", None)
    assert audits(server, limit=201).status_code == 400
    wait_until(lambda: metric(server, "audit_drawn", question="team") == sample["waiting"])


@pytest.mark.parametrize("suspend", [False, True])
def test_an_alarm_is_about_one_question_and_suspends_by_default(start_fake, triage, suspend):
    settings = {"classifier": [triage], **AUDIT_ALL}
    settings |= {} if suspend else {"feedback.suspend_on_alarm": False}
    server = start_fake(settings)
    for _ in range(4):
        assert details(server)["team"]["accept"]
    label_wrong(server)
    for _ in ("before", "after a restart"):
        asked = details(server)
        assert asked["team"]["accept"] is not suspend
        assert asked["team"].get("suspended", False) is suspend
        assert asked["mood"]["accept"]
        assert [metric(server, "audit_alarm", question=it) for it in ("team", "mood")] == [1, 0]
        assert metric(server, "accept_suspended", question="team") == suspend
        assert metric(server, "audit_wrong", question="team") == 4
        server.close()
        server = start_fake(settings)


@pytest.mark.parametrize("figure", ["recall", "precision"])
def test_an_options_figure_raises_the_alarm_while_the_error_rate_holds(start_fake, owner, figure):
    """The tickets get `shipping`, and one in ten is about billing."""
    option, team = {"recall": "billing", "precision": "shipping"}[figure], QUESTIONS["team"]
    goal = {f"min_{figure}": {f"team.{option}": 0.97}}
    systemone.train(tickets(500), {"team": team}, "triage", max_error=0.2, **goal)
    server = start_fake({"classifier": ["triage"], **AUDIT_ALL})
    turned = {"team": team | {"criteria": dict(reversed(team["criteria"].items()))}}
    for number in range(200):
        reply = decide(server, TYPICAL, turned)
        if reply["diagnostics"]["questions"]["team"].get("suspended"):
            break
        label = "shipping" if number % 10 else "billing"
        send(server, reply["decision_id"], {"team": label}, audit=True)
    [status] = owner.listing("feedback", "status")
    assert status["broken"] == f"{figure} of 97% for `{option}`"
    assert status["wrong"] / status["audited"] < 0.2


def test_a_recall_is_audited_on_all_of_an_options_rows(start_fake):
    """Every billing ticket that is accepted is missed, but 11 in 12 go to a person."""
    team = {"team": QUESTIONS["team"]}
    systemone.train(tickets(), team, "triage", min_recall={"team.billing": 0.9})
    server = start_fake({"classifier": ["triage"], **AUDIT_ALL})
    for state in [TYPICAL, *["best lasagne recipe"] * 11] * 6:
        id = decide(server, state, team)["decision_id"]
        assert send(server, id, {"team": "billing"}, audit=True)["team"]["audited"]
    counts = [metric(server, f"audit_{it}") for it in ("drawn", "labelled", "wrong", "alarm")]
    assert counts == [6, 6, 6, 0]


def test_a_calibration_is_audited_in_the_caller_s_order_of_options(start_fake, server):
    settings = {"calibration": [write_calibration("c.json", server)], **AUDIT_ALL}
    served = start_fake(settings)
    turned = TEAM | {"criteria": dict(reversed(TEAM["criteria"].items()))}
    for _ in range(4):
        answer, detail = ask(served, 15, turned, id="team")
        assert (answer["choice"], detail["accept"]) == ("a", True)
    item = audits(served).json()["items"][0]
    assert (item["options"], item["descriptions"]) == (["b", "a"], ["b", "a: first"])
    assert item["answer"] == item["likeliest"][0][0] == "a"
    label_wrong(served)
    assert ask(served, 15)[1]["suspended"]


def test_an_account_that_is_no_reviewer_cannot_raise_the_alarm(owner, start_fake, triage):
    key, server = owner.key(), start_fake({"classifier": [triage], **AUDIT_ALL})
    for _ in range(4):
        id = decide(server, TYPICAL, QUESTIONS, key)["decision_id"]
        assert "--reviewer" in send(server, id, {"team": "billing"}, key, 403, audit=True)
        assert not send(server, id, {"team": "billing"}, key)["team"]["audited"]
    assert audits(server, key).status_code == 403
    assert metric(server, "audit_labelled", question="team") == 0
    owner.run("accounts", "set", "acme", "--reviewer")
    wait_until(lambda: audits(server, key).status_code == 200)
    label_wrong(server, key)
    assert metric(server, "audit_alarm", question="team") == 1


def test_a_second_server_on_the_data_folder_is_suspended_too(start_fake, triage):
    settings = {"classifier": [triage], **AUDIT_ALL}
    first, second = start_fake(settings), start_fake(settings)
    for _ in range(4):
        details(first)
    label_wrong(first)
    wait_until(lambda: details(second)["team"].get("suspended"))
