"""Reranking, shortlists and windows, through the Python API."""

import enum
from dataclasses import dataclass, make_dataclass
from typing import Annotated, Literal

import pandas as pd
import pytest

from systemone import Choice, Noul, SystemOne, SystemOneError, Windows
from tests.fakes import favouring


def test_rerank_takes_any_iterable_of_documents(one, engine):
    engine.logprobs = lambda it, labels: favouring("Yes" if "lamp" in it else "No")(it, labels)
    documents = ["a chair", make_dataclass("Page", ["text"])("a lamp"), {"text": "a desk"}]
    ranking = one.rerank("light", iter(documents), top_n=2, return_documents=True)
    assert [result.index for result in ranking.results] == [1, 0]
    assert ranking.results[0].document == {"text": "a lamp"}
    assert one.rerank("light", pd.Series(["a desk", "a lamp"], [5, 6])).results[0].index == 1
    with pytest.raises(SystemOneError, match=r"documents: .* give an array"):
        one.rerank("light", "a lamp")


def test_a_long_state_is_read_in_windows_and_one_with_no_answer_does_not_decide(one):
    @dataclass
    class Ticket:
        refund: bool
        team: Literal["billing", "shipping"] | None

    state = "word " * 500 + "REFUND BILLING " + "word " * 500
    result = one.decide(state, Ticket, windows=Windows("any", max_tokens=1000))
    assert result.value == Ticket(True, "billing")
    assert "BILLING" in state[slice(*result.spans["team"])]
    frame = one.decide_many(
        pd.Series([state * 3]), {"a": Noul(instructions="Refund?")}, windows="any"
    )
    assert "REFUND" in (state * 3)[slice(*frame.loc[0, "a.span"])]


def test_a_shortlist_is_for_the_choices_with_more_options(start_fake):
    server = start_fake({"backend.shortlist_encoder": "minilm"})
    server.engine.logprobs = favouring("lost card")
    Topic = enum.Enum("Topic", {"LOST": "lost card"} | {f"T{n}": f"topic{n}" for n in range(300)})

    @dataclass
    class Ticket:
        topic: Topic
        own: Annotated[Topic, Choice(criteria={}, shortlist=2)]
        size: Literal["small", "large"]

    with SystemOne(url=server.url) as one:
        result = one.decide("lost card", Ticket, shortlist=5)
        topic = {"type": "choice", "criteria": dict.fromkeys(it.value for it in Topic)}
        frame = one.decide_many(pd.Series(["my card"]), {"topic": topic}, shortlist=3)
    assert (result.value.topic, result.value.own) == (Topic.LOST, Topic.LOST)
    assert [len(it.shortlist or ()) for it in result.response.answers.values()] == [5, 2, 0]
    assert len(frame.loc[0, "topic.shortlist"]) == 3
    assert len(frame.columns) < 10
