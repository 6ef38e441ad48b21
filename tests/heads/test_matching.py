import pytest

from systemone import Choice, Noul, Score
from systemone.heads.base import Content, Head
from systemone.heads.matching import QuestionIndex
from tests.heads.calibrations import TEAM, ask, write_calibration


def choice(*names, instructions="Which team?", **described):
    return Choice(instructions=instructions, criteria=dict.fromkeys(names) | described)


def index(**questions):
    shared = {"kind": "calibration", "path": "f", "model": "m", "rows": 9, "digest": "d"}
    return QuestionIndex(
        Head(id=id, content=Content.of(it), threshold=None, baseline=None, **shared)
        for id, it in questions.items()
    )


INDEX = index(
    team=choice("a", "b", "c"),
    pin=Noul(instructions="Is this message about a PIN?"),
    mood=Score(instructions="Mood?", criteria=["sad", "glad"]),
    bare=Noul(criteria={"true": "rude"}),
)


def test_an_exact_match_comes_before_one_in_another_order():
    both = index(first=choice("a", "b", "c"), second=choice("c", "b", "a"))
    found = [both.find(Content.of(choice(*order))).id for order in ("abc", "cba", "bac")]
    assert found == ["first", "second", "second"]


@pytest.mark.parametrize(
    ("id", "question", "difference"),
    [
        ("x", choice("a", "b", "c", "d"), "adds the option `d`"),
        ("x", choice("c", "a"), "lacks the option `b`"),
        ("x", choice("a", "b", c="third"), "has the option `c: third`, and lacks `c`"),
        ("x", choice("A", "B", "C"), "has the option `A`"),
        ("x", choice(*"abc", instructions="which team "), "instructions are not `Which team?`"),
        ("team", choice(*"abc", instructions="Who takes it?"), "instructions are not"),
        ("pin", Noul(instructions="Is this text about a PIN?"), "instructions are not"),
        ("x", Score(instructions="Mood?", criteria=["glad", "sad"]), "in another order"),
        ("x", choice("p", "q", "a"), None),
        ("team", choice("p", "q", "r"), None),
        ("card", Noul(instructions="Is this message about a card?"), None),
        ("pin", Noul(instructions="Was the customer rude?"), None),
        ("x", Noul(criteria={"true": "polite"}), None),
    ],
)
def test_a_near_miss_is_named_and_another_question_is_not(id, question, difference):
    content = Content.of(question)
    assert INDEX.find(content) is None
    miss = INDEX.near_miss(id, content)
    assert difference in str(miss) if difference else miss is None


@pytest.fixture
def start(start_fake, server, tmp_path):
    path = write_calibration(tmp_path / "c.json", server)
    return lambda settings=None: start_fake({"calibration": [path], **(settings or {})})


def test_sorted_keys_are_asked_in_the_calibrated_order_and_answered_in_the_callers(start):
    server = start()
    turned = TEAM | {"criteria": {"b": None, "a": "first"}}
    (answer, _), (other, details) = ask(server, 10), ask(server, 10, turned)
    assert server.engine.prompts[-1] == server.engine.prompts[-2]
    assert other == answer
    assert list(other["probabilities"]) == ["b", "a"]
    assert details["accept"]


LONGER = TEAM | {"criteria": TEAM["criteria"] | {"c": None}}


def test_a_setting_answers_a_near_miss_and_it_is_counted(start):
    server = start({"request.near_miss": "flag"})
    metric = 'systemone_near_misses_total{file="c.json",question="team"}'
    assert "near_miss" not in ask(server, 10)[1]
    assert f"{metric} 0.0" in server.http.get("/metrics").text
    details = ask(server, 10, LONGER)[1]
    assert details["near_miss"] == (
        "resembles `team` of the calibration c.json, but it adds the option `c`"
    )
    assert "accept" not in details
    assert f"{metric} 1.0" in server.http.get("/metrics").text


def test_a_near_miss_is_refused_unless_the_request_is_raw(start):
    server = start()
    reply = server.post({"state": "s", "questions": {"t": LONGER}})
    assert reply.status_code == 400
    assert "questions.t: resembles `team`" in reply.text
    assert not server.engine.prompts
    assert "near_miss" not in ask(server, 10, LONGER, raw=True)[1]


def test_a_raw_request_gets_what_a_server_without_the_file_gives(start, server):
    body = {"state": "s", "questions": {"team": TEAM}}
    raw, plain = start().post(body | {"raw": True}).json(), server.post(body).json()
    assert raw["answers"] == plain["answers"]
    assert raw["diagnostics"]["fingerprint"] == plain["diagnostics"]["fingerprint"]
