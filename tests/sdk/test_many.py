import asyncio
import itertools
import json
import math
import sys
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pytest

from systemone import (
    AsyncSystemOne,
    Choice,
    ListField,
    Noul,
    NumberField,
    SetupError,
    SystemOne,
    SystemOneError,
)
from systemone.sdk import many, runner
from systemone.sdk.client import Client
from tests.pdfs import document
from tests.sdk.typed.test_fields import present
from tests.tasks.extract.fakes import replying

TEAM = {"team": Choice(criteria={"billing": None, "shipping": None})}


@dataclass
class Ticket:
    refund: bool
    team: Literal["billing", "shipping"]
    tags: list[Literal["pin", "card"]]


def test_results_keep_their_order_and_a_bad_state_fails_alone(one, capsys):
    states = [f"{('BILLING', 'SHIPPING')[n % 2]} {n}" for n in range(40)]
    bad = {0: None, 7: {"load": math.nan}, 8: object(), 9: "long " * 4000, 10: 5}
    results = one.decide_many((bad.get(n, state) for n, state in enumerate(states)), TEAM)
    for number, (state, result) in enumerate(zip(states, results, strict=True)):
        if number in bad:
            assert result.code == "INVALID_REQUEST"
        else:
            assert result.answers == one.decide(state, TEAM).answers
    assert "40/40" in capsys.readouterr().err


def test_a_class_gives_instances_and_the_bar_can_be_hidden(word_server, engine, capsys):
    async def ask():
        async with AsyncSystemOne(url=word_server[0].url) as one:
            return await one.decide_many(["REFUND", "BILLING PIN"], Ticket, progress=False)

    tickets = [result.value for result in asyncio.run(ask())]
    assert tickets == [Ticket(True, "shipping", []), Ticket(False, "billing", ["pin"])]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "index",
    [pd.Index([7, 7, 3], name="id"), pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)])],
)
def test_a_frame_keeps_its_index_and_a_failed_row_keeps_the_dtypes(one, index):
    frame = pd.DataFrame({"text": ["REFUND CARD", None, "BILLING"]}, index=index)
    result = one.decide_many(frame, Ticket)
    pd.testing.assert_index_equal(result.index, index)
    again = one.decide_many(frame["text"], Ticket)
    assert result.pop("decision_id").notna().equals(again.pop("decision_id").notna())
    pd.testing.assert_frame_equal(result, again)
    assert result["refund"].dtype == "boolean"
    assert result["refund"].tolist() == [True, pd.NA, False]
    assert result["team"].tolist() == ["shipping", None, "billing"]
    assert result["tags"].tolist() == [["card"], None, []]
    assert result["team.probability"].iloc[2] > 0.9
    assert result["error"].tolist() == [pd.NA, "state: is empty; fill it in", pd.NA]


def test_several_columns_make_an_object_and_questions_give_the_columns_of_batch(one, engine):
    frame = pd.DataFrame(
        {"id": [2**60 + 1], "sum": [np.nan], "day": pd.to_datetime(["2026-03-04"]), 5: [True]}
    )
    result = one.decide_many(frame, TEAM | {"late": Noul()})
    shown = '{"id": 1152921504606846977, "sum": "", "day": "2026-03-04", "5": true}'
    assert shown in engine.prompts[0]
    assert list(result) == [
        "team.choice",
        "team.confidence",
        "team.probabilities.billing",
        "team.probabilities.shipping",
        "late.noul",
        "decision_id",
        "error",
    ]
    assert result.loc[0, "team.probabilities.shipping"] > 0.9
    empty = one.decide_many(frame[:0], TEAM | {"late": Noul()})
    pd.testing.assert_series_equal(empty.dtypes, result.dtypes)


def test_the_model_is_shown_no_column_of_labels_or_of_earlier_answers(one, engine):
    frame = pd.DataFrame({"text": ["a parcel", "a bill"], "Team": ["Shipping", None]})
    frame = frame.join(one.decide_many(frame, TEAM).filter(like="team."))
    one.decide_many(frame, TEAM)
    one.decide_many(frame["text"], TEAM)
    assert len({*engine.prompts}) == 2
    with pytest.raises(SystemOneError, match="the column `team` is named as what is asked"):
        one.decide_many(pd.DataFrame({"id": [1], "team": ["We are a team of five"]}), TEAM)


def test_fields_and_pdfs_in_a_frame(one, engine, tmp_path):
    engine.logits, engine.logprobs = replying(sum='"12"', all='"12"'), present
    (tmp_path / "a.pdf").write_bytes(document("", "Pay 12"))
    fields = {"sum": NumberField(), "all": ListField(items="number")}
    result = one.extract_many(pd.Series([tmp_path / "a.pdf", tmp_path / "b.pdf"]), fields)
    assert result.loc[0, ["sum.value", "sum.page", "all.value", "all.page"]].tolist() == [
        12,
        2,
        [12],
        [2],
    ]
    assert "b.pdf: cannot be read" in result.loc[1, "error"]


def test_a_frame_keeps_a_large_integer_and_a_time_zone(one, engine):
    engine.logits, engine.logprobs = replying(id=f'"{2**53 + 1}"', at='"9:00"'), present
    fields = {"id": NumberField(), "at": {"type": "time"}}
    result = one.extract_many(pd.Series([f"No. {2**53 + 1} at 9:00 CET", None]), fields)
    assert result.loc[0, ["id.value", "at.time_zone"]].tolist() == [2**53 + 1, "+01:00"]


@pytest.mark.parametrize(
    ("refusal", "most", "grouped"),
    [(None, 128, 250), ("PAYLOAD_TOO_LARGE", 10, 100), ("NOT_FOUND", 0, 0)],
)
def test_states_go_in_groups_as_far_as_the_server_takes_them(
    one, engine, monkeypatch, refusal, most, grouped
):
    answer_many, sizes, refused = Client.answer_many, [], []

    async def limited(self, body, call_id):
        if (size := len(json.loads(body)["states"])) > most:
            refused.append(size)
            raise SystemOneError(refusal, "refused")
        sizes.append(size)
        return await answer_many(self, body)

    monkeypatch.setattr(Client, "answer_many", limited)
    monkeypatch.setattr(runner, "TARGET_SECONDS", math.inf)
    teams = ["billing" if n % 7 else "shipping" for n in range(300)]
    results = one.decide_many([f"{team.upper()} {n}" for n, team in enumerate(teams)], TEAM)
    assert [result.answers["team"].choice for result in results] == teams
    assert sum(sizes) >= grouped
    assert len(refused) < 10
    assert len(engine.prompts) == 300  # none was asked, and so charged, twice


def test_a_run_that_has_to_stop_returns_what_it_has(one, monkeypatch):
    answer, count = Client.answer, itertools.count()

    async def until_the_credits_end(self, body, **options):
        if next(count) >= 1:
            raise SystemOneError("INSUFFICIENT_CREDITS", "no credits")
        return await answer(self, body, **options)

    monkeypatch.setattr(Client, "answer", until_the_credits_end)
    monkeypatch.setattr(Client, "answer_many", until_the_credits_end)
    first, *rest = one.decide_many(["BILLING"] * 50, TEAM)
    assert first.answers["team"].choice == "billing"
    assert [error.code for error in rest] == ["INSUFFICIENT_CREDITS"] * 49
    assert next(count) < 10
    with pytest.raises(SystemOneError, match="no credits"):
        one.decide_many(["BILLING"] * 50, TEAM)


@pytest.mark.parametrize(
    ("states", "questions", "message"),
    [
        ("one text", TEAM, "states: is a str"),
        ({"a": "text"}, TEAM, "states: is a dict"),
        (itertools.repeat("text"), TEAM, "has more than 100,000"),
        (pd.Series(range(many.MAX_STATES + 1)), TEAM, "has more than 100,000"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), TEAM, "each with its own name"),
        (["text"], {"team": {"type": "choise"}}, "questions.team.type"),
    ],
)
def test_a_mistake_is_refused_before_a_model_loads(states, questions, message):
    with pytest.raises(SystemOneError, match=message):
        SystemOne("fake/none").decide_many(states, questions)


def test_without_pandas_lists_work_and_the_error_names_the_extra(one, monkeypatch):
    frame = pd.Series(["BILLING"])
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert one.decide_many(["BILLING"], Ticket)[0].value.team == "billing"
    with pytest.raises(SetupError, match=r"systemone\[pandas\]"):
        one.decide_many(frame, Ticket)
