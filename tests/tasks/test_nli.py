"""The default without a GPU, on fake engines: an NLI model, an encoder and a delegate."""

import pytest

from systemone.engines import checkpoint
from systemone.protocol.schema import Noul, Score
from systemone.tasks.scorers.nli import hypotheses, statement
from tests.pictures import drawing, inline
from tests.server.envelope import refusal
from tests.servers import TICKET
from tests.tasks.extract.fakes import WritingEngine

FIRE = {"fire": {"type": "noul", "instructions": "Did flames destroy warehouses?"}}


@pytest.fixture
def default(start_fake, monkeypatch):
    monkeypatch.setattr(checkpoint, "locate", lambda source: None)
    return start_fake({"model": []}, make_engine=WritingEngine)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Does the customer want money back?", "The customer want money back."),
        ("Read it. Has the bug been fixed?", "Read it. The bug been fixed."),
        ("Wants a refund?", "Wants a refund."),
    ],
)
def test_a_yes_no_question_becomes_a_statement(question, expected):
    assert statement(question) == expected


@pytest.mark.parametrize(
    ("criteria", "is_true"),
    [
        (None, True),
        ({"true": "No", "false": "Yes"}, False),
        ({"true": "No, it is broken", "false": "Yes, it works"}, False),
        ({"false": "It is broken"}, True),
    ],
)
def test_the_sides_of_a_noul_say_what_true_means(criteria, is_true):
    own = hypotheses(Noul(instructions="Does it work?", criteria=criteria))
    true, false = own.logits([9 if "work" in text else -9 for text in own.texts])
    assert (true > false) is is_true


def test_a_score_s_levels_keep_their_logits_in_reverse():
    def logits(levels):
        own = hypotheses(Score(instructions="How hot?", criteria=levels))
        return own.logits([3 * ("warm" in text) + ("cold" in text) for text in own.texts])

    assert logits(["cold", "warm", "boiling"]) == logits(["boiling", "warm", "cold"])[::-1]
    assert logits(["cold", "warm", "boiling"]) == [1, 2, 0]


def test_images_and_fields_go_to_the_delegate_under_one_name_and_fingerprint(default):
    text = default.post().json()
    assert default.engine is None
    picture = default.post(TICKET | {"images": [inline(drawing())]}).json()
    fields = default.post({"state": "Ana paid.", "fields": {"who": {"type": "text"}}}).json()
    replies = (text, picture, fields)
    assert len({(it["model"], it["diagnostics"]["fingerprint"]) for it in replies}) == 1
    assert [it["diagnostics"]["model"] == text["model"] for it in replies] == [True, False, False]
    (card,) = default.http.get("/v1/models").json()["models"]
    assert card["capabilities"]["inputs"] == ["text", "image"]


def test_a_long_state_is_read_to_its_end_whatever_else_is_asked(default):
    state = "word " * 400 + "flames destroy warehouses"
    alone = default.post({"state": state, "questions": FIRE}).json()["answers"]["fire"]
    long = {"type": "noul", "instructions": "other " * 30}
    together = default.post({"state": state, "questions": FIRE | {"long": long}}).json()
    assert alone["noul"] > 0.9
    assert together["answers"]["fire"] == alone
    assert "1001 tokens" in refusal(default.post({"state": "a " * 1001, "questions": FIRE}), 400)


def test_many_options_are_narrowed_unless_the_request_says_not_to(default):
    criteria = dict.fromkeys([*(f"topic{n}" for n in range(30)), "lost card"])

    def ask(**more):
        question = {"type": "choice", "criteria": criteria, **more}
        return default.post({"state": "lost card", "questions": {"q": question}}).json()

    narrowed, whole = ask(), ask(shortlist=0)
    assert (
        narrowed["answers"]["q"]["shortlist"][0] == whole["answers"]["q"]["choice"] == "lost card"
    )
    assert "shortlist" not in whole["answers"]["q"]
    assert whole["usage"]["input_tokens"] > 3 * narrowed["usage"]["input_tokens"]
