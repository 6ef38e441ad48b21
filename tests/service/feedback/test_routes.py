import json
import re

import pytest

from systemone.config.settings import ServerSettings, Settings
from systemone.server.auth import Authenticator
from tests.pictures import drawing, inline
from tests.server.envelope import refusal
from tests.servers import TICKET, FakeServer, wait_until
from tests.service.feedback.calls import audits, decide, headers, recorded, send

STORING = {"feedback.store_states": True}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    server = FakeServer({"data_dir": str(tmp_path_factory.mktemp("data")), **STORING})
    yield server
    server.close()


def test_the_server_makes_the_id_and_a_replay_repeats_it(shared):
    replies = [shared.post(x_request_id="same", idempotency_key=key) for key in "aab"]
    first, replay, other = (reply.json()["decision_id"] for reply in replies)
    assert first == replay != other
    assert "not a request id" in send(shared, "same", {"refund": True}, status=404)


def test_feedback_is_idempotent_and_a_later_label_replaces_an_earlier(shared):
    decision = decide(shared)
    id, choice = decision["decision_id"], decision["answers"]["team"]["choice"]
    saved = send(shared, id, {"team": choice, "urgency": "today"})
    assert saved["team"] == {"label": choice, "correct": True, "audited": False}
    assert send(shared, id, {"team": choice, "urgency": 1}) == saved
    later = send(shared, id, {"refund": False, "team": None})
    assert [it["label"] for it in later.values()] == [False, None, 1]
    shown = recorded(shared, id).json()
    assert (shown["state"], shown["labels"]) == (TICKET["state"], later)
    assert shown["answers"]["team"] == choice
    assert shown["answers"]["refund"] == (decision["answers"]["refund"]["noul"] >= 0.5)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"team": "biling"}, 'labels.team: "biling" is not an option; did you mean `billing`?'),
        ({"team": 0}, "labels.team: 0 is not an option; use one of: billing, shipping"),
        ({"teams": "billing"}, "labels.teams: is not a question of this decision; did you mean"),
        ({"urgency": 3}, "its index from 0 to 2"),
        ({"urgency": -1}, "its index from 0 to 2"),
        ({"urgency": True}, "its index from 0 to 2"),
        ({"urgency": 1.5}, "labels.urgency: is not a label"),
        ({"urgency": 1e300}, "its index from 0 to 2"),
        ({"refund": "maybe"}, "use true or false"),
        ({"team": ["billing"]}, "labels.team: is not a label"),
    ],
)
def test_a_bad_label_is_named_and_saves_none_of_the_others(shared, labels, message):
    id = decide(shared)["decision_id"]
    assert message in send(shared, id, {"refund": True} | labels, status=400)
    assert recorded(shared, id).json()["labels"] == {}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[]", "body: must be a JSON object"),
        ('{"labels": {"a": true}}', "decision_id: give"),
        ('{"decision_id": "a", "labels": {}}', "labels: give"),
        ('{"decision_id": "a", "label": {"a": true}}', "did you mean `labels`?"),
        ('{"decision_id": "a", "labels": {"a": true, "a": false}}', "labels.a: is a duplicate"),
        ('{"decision_id": "a", "labels": {"a": true}, "audit": "yes"}', "audit: expected `bool`"),
    ],
)
def test_a_bad_body_is_refused(shared, body, message):
    reply = shared.http.post("/v1/feedback", content=body)
    assert reply.status_code == 400
    assert message in reply.json()["error"]["message"]


def test_each_of_many_states_is_a_decision(shared):
    body = {"states": ["first", 7, {"second": 1.50}], "questions": TICKET["questions"]}
    first, failed, second = shared.http.post("/v1/systemone/batch", json=body).json()["results"]
    assert "decision_id" not in failed
    states = [recorded(shared, it["decision_id"]).json()["state"] for it in (first, second)]
    assert states == ["first", {"second": 1.5}]


@pytest.mark.parametrize(("names", "ids"), [(["a", None], ["a", "1"]), (["a", "a"], ["0", "1"])])
def test_openai_s_questions_go_by_their_names_or_their_indices(shared, names, ids):
    values = [True, "true", "other"]
    choice = {"type": "choice", "instructions": "?", "choices": [{"value": it} for it in values]}
    body = {"input": "text", "questions": [choice | {"name": name} for name in names]}
    id = shared.http.post("/v1/decisions", json=body).json()["decision_id"]
    saved = [send(shared, id, {ids[1]: value})[ids[1]]["label"] for value in values]
    assert saved == list(map(json.dumps, values))
    assert list(recorded(shared, id).json()["answers"]) == ids


def test_a_state_with_images_or_past_a_tenth_of_the_cap_is_not_stored(start_fake):
    server = start_fake({**STORING, "feedback.max_bytes": 1 << 20})
    pictured = decide(server, images=[inline(drawing())])
    long = decide(server, "word " * 25_000, windows={"combine": "mean"})
    assert [recorded(server, it["decision_id"]).json()["state"] for it in (pictured, long)] == [
        None,
        None,
    ]


def test_by_default_neither_states_nor_instructions_reach_the_disk(server, tmp_path):
    id = decide(server)["decision_id"]
    assert send(server, id, {"team": "billing"})["team"]["label"] == "billing"
    assert recorded(server, id).json()["state"] is None
    files = list((tmp_path / "data").glob("decisions.db*"))
    stored = b"".join(path.read_bytes() for path in files)
    assert id.encode() in stored
    assert not any(text in stored for text in (b"charged twice", b"Which team", b"lost parcels"))
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_an_account_labels_sees_and_deletes_only_its_own(owner, start_fake):
    own, other = owner.key("acme", credits=3), owner.key("other")
    owner.run("accounts", "set", "other", "--reviewer")
    server = start_fake(STORING)
    id = decide(server, key=own)["decision_id"]
    path, labels = f"/v1/decisions/{id}", {"refund": True}
    send(server, id, labels, status=401)
    refusal = send(server, id, labels, other, status=404)
    assert recorded(server, id, other).status_code == 404
    assert server.http.delete(path, headers=headers(other)).status_code == 404
    assert send(server, id, labels, own)["refund"]["label"] is True  # with no credits left
    assert server.http.delete(path, headers=headers(own)).status_code == 204
    assert send(server, id, labels, own, status=404) == refusal


def test_a_setting_lets_reviewers_and_nobody_else_see_every_account(owner, start_fake):
    own, reviewer = owner.key("acme"), owner.key("review")
    owner.run("accounts", "set", "review", "--reviewer")
    server = start_fake({"feedback.reviewers_see_all": True})
    assert recorded(server, decide(server, key=own)["decision_id"], reviewer).status_code == 200
    assert recorded(server, decide(server, key=reviewer)["decision_id"], own).status_code == 404


def test_feedback_counts_against_the_rate_limit_and_its_refusals_are_listed(owner, start_fake):
    key, server = owner.key(rate=2), start_fake()
    id = decide(server, key=key)["decision_id"]
    send(server, id, {"refund": "maybe"}, key, status=400)
    send(server, id, {"refund": True}, key, status=429)
    refusals = owner.sql("SELECT route, code, credits FROM requests WHERE code != 'OK'")
    assert refusals == [("/v1/feedback", it, 0) for it in ("INVALID_REQUEST", "RATE_LIMITED")]


def test_beyond_loopback_with_no_keys_only_the_printed_token_reviews(owner, start_fake, caplog):
    server = start_fake({"server.allowed_hosts": ["tools.test"], **STORING})
    [token] = re.findall(r"/#review\?token=(\w+)", caplog.text)
    id = decide(server)["decision_id"]
    for given in (None, "a drop-in client's key", token[:-1]):
        for path in ("/v1/audits", "/v1/drift"):
            assert "token" in refusal(server.http.get(path, headers=headers(given)), 403)
        assert "token" in send(server, id, {"refund": True}, given, 403, audit=True)
        assert send(server, id, {"refund": True}, given)["refund"]["label"] is True
    assert audits(server, token).status_code == 200
    send(server, id, {"refund": False}, token, audit=True)
    body = {"decision_id": id, "labels": {"refund": True, "team": "billing"}}
    reply = server.http.post("/v1/feedback", json=body).json()
    assert (reply["overruled"], reply["labels"]["refund"]["label"]) == (["refund"], False)
    owner.key()
    wait_until(lambda: audits(server, token).status_code == 401)


@pytest.mark.parametrize(
    ("server", "needed"),
    [
        ({}, False),
        ({"host": "::1", "allowed_origins": ["http://localhost:3000/", "http://[::1]:1"]}, False),
        ({"host": "0.0.0.0"}, True),
        ({"allowed_hosts": ["*"]}, True),
        ({"allowed_origins": ["https://tools.test"]}, True),
    ],
)
def test_a_server_has_a_token_if_it_can_be_reached_from_elsewhere(server, needed):
    auth = Authenticator(None, Settings(server=ServerSettings(**server)))
    assert auth.access(None, has_token=False).reviewer is not needed


def test_with_recording_off_there_is_no_id_and_no_file(start_fake, tmp_path):
    server = start_fake({"feedback.record": False})
    assert "decision_id" not in decide(server)
    assert "`feedback.record`" in send(server, "dec_" + "0" * 32, {"a": True}, status=404)
    assert recorded(server, "dec_" + "0" * 32).status_code == 404
    server.close()
    assert not list((tmp_path / "data").glob("decisions.db*"))
