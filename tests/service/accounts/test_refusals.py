"""Refused and failed requests can be found by their ids."""

from unittest.mock import Mock

from systemone.server import metering
from tests.servers import TICKET
from tests.service.accounts.owner import bearer

RECORDS = "SELECT request_id, code, model, questions, credits FROM requests ORDER BY id"
ONE_QUESTION = {"state": "", "questions": {"a": {"type": "noul"}}}


def test_each_refusal_is_recorded_once_and_costs_nothing(owner, start_fake):
    key, server = bearer(owner.key(credits=2, rate=6)), start_fake()
    server.post(ONE_QUESTION, **key, x_request_id="answered", idempotency_key="a")
    server.post(b"{", **key, x_request_id="malformed")
    server.post(TICKET, **key, x_request_id="expensive")
    server.post(TICKET, **key, x_request_id="conflict", idempotency_key="a")
    server.post({**ONE_QUESTION, "state": "a" * 20_000}, **key, x_request_id="long")
    server.engine.logprobs = Mock(side_effect=ValueError("a bug"))
    server.post(ONE_QUESTION, **key, x_request_id="bug")
    server.post(ONE_QUESTION, **key, x_request_id="limited")
    server.post(ONE_QUESTION, **bearer("wrong"), x_request_id="nobody's")
    assert owner.sql(RECORDS) == [
        ("answered", "OK", "fake", 1, 1),
        ("malformed", "INVALID_REQUEST", "", 0, 0),
        ("expensive", "INSUFFICIENT_CREDITS", "fake", 3, 0),
        ("conflict", "IDEMPOTENCY_CONFLICT", "fake", 3, 0),
        ("long", "INVALID_REQUEST", "fake", 1, 0),
        ("bug", "INTERNAL_ERROR", "fake", 1, 0),
        ("limited", "RATE_LIMITED", "", 0, 0),
    ]
    assert owner.balance() == 1
    assert [day["requests"] for day in owner.listing("usage")] == [1]


def test_recorded_refusals_are_capped_for_each_account(owner, start_fake, monkeypatch):
    monkeypatch.setattr(metering, "RECORDED_REFUSALS_A_MINUTE", 2)
    ours, theirs, server = owner.key(), owner.key("other"), start_fake()
    for number, key in enumerate([ours, ours, ours, theirs]):
        assert server.post(b"{", **bearer(key), x_request_id=str(number)).status_code == 400
    assert [row[0] for row in owner.sql(RECORDS)] == ["0", "1", "3"]
