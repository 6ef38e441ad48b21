import enum
from dataclasses import dataclass
from typing import Annotated, Literal

import pandas as pd
import pytest

from systemone import Score, SystemOne, SystemOneError
from tests.fit.training.conftest import engines, trained_once, triage  # noqa: F401
from tests.fit.training.tickets import TEAM, TYPICAL
from tests.service.accounts.owner import Owner


class Team(enum.Enum):
    BILLING = 1
    SHIPPING = 2


@dataclass
class Ticket:
    team: Team | None
    stars: Annotated[Literal[1, 2, 3], Score(criteria=["bad", "fair", "good"])]
    urgent: bool


@pytest.fixture(params=["in process", "over HTTP"])
def s1(request, triage, start_fake, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setenv("SYSTEMONE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("SYSTEMONE_FEEDBACK_AUDIT_RATE", "1")
    monkeypatch.setenv("SYSTEMONE_REQUEST_NEAR_MISS", "flag")  # as `Ticket.team` is one
    if request.param == "in process":
        client = SystemOne("fake/fake", classifier=[triage])
    else:
        client = SystemOne(url=start_fake({"classifier": [triage]}).url)
    with client:
        yield client


def test_a_response_is_labelled_and_audited(s1):
    response = s1.decide(TYPICAL, TEAM)
    assert not s1.feedback(response, {"team": "billing"}).labels["team"].correct
    [item] = s1.audits()
    assert (item.decision_id, item.answer) == (response.decision_id, "shipping")
    saved = s1.feedback(item.decision_id, {"team": "shipping"}, audit=True).labels["team"]
    assert (saved.correct, saved.audited, s1.audits()) == (True, True, [])
    with pytest.raises(SystemOneError, match=r"^decision_id: there is no decision `a`") as raised:
        s1.feedback("a", {"team": "billing"})
    assert raised.value.code == "NOT_FOUND"


def test_a_class_s_own_values_and_a_frame_s_cells_are_labels(s1):
    ticket = s1.decide(TYPICAL, Ticket)
    saved = s1.feedback(ticket, {"team": None, "stars": 1, "urgent": True}).labels
    assert [it.label for it in saved.values()] == ["none of these", 0, True]
    [id] = s1.decide_many(pd.Series([TYPICAL]), Ticket, progress=False)["decision_id"]
    saved = s1.feedback(id, {"team": Team.SHIPPING, "urgent": pd.Series([False])[0]}).labels
    assert (saved["team"].label.lower(), saved["urgent"].label) == ("shipping", False)


def test_a_second_reviewer_replaces_a_label_only_by_asking(start_fake, tmp_path):
    (owner := Owner(tmp_path / "data")).run("accounts", "set", "acme", "--reviewer")
    keys, url = [owner.key(), owner.key()], start_fake().url
    with SystemOne(url=url, api_key=keys[0]) as ada, SystemOne(url=url, api_key=keys[1]) as bob:
        ada.feedback(response := ada.decide(TYPICAL, TEAM), {"team": "billing"})
        assert bob.feedback(response, {"team": "shipping"}).overruled == ["team"]
        saved = bob.feedback(response, {"team": "shipping"}, replace=True)
    assert (saved.overruled, saved.labels["team"].label) == ([], "shipping")


def test_another_process_labels_without_loading_the_model(engines, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setenv("SYSTEMONE_DATA_DIR", str(tmp_path / "data"))
    with SystemOne("fake/fake") as first:
        id = first.decide(TYPICAL, TEAM).decision_id
    second = SystemOne("fake/fake")
    assert second.feedback(id, {"team": "billing"}).labels["team"].label == "billing"
    second.close()
    assert len(engines.models) == 1
