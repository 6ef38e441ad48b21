from functools import partial

import pytest

from systemone.protocol.schema import Choice, Noul, Score
from systemone.tasks.decide.answers import answer, probabilities_of
from systemone.tasks.decide.windows import combine
from tests.fakes import FakeEngine
from tests.prompts.templates.models import chat_for, entry_with
from tests.server.envelope import refusal
from tests.service.accounts.owner import Owner, bearer

STATE = "Nothing here. " * 80 + "Zoë wants a REFUND. " + "Nothing here. " * 80
QUESTIONS = {name: {"type": "noul", "instructions": "Money back?"} for name in ("a", "b")}


@pytest.fixture
def server(start_fake):
    server = start_fake(make_engine=partial(FakeEngine, context_tokens=400))
    server.engine.logprobs = lambda prompt, labels: [
        -0.7 if label.endswith("A") == ("REFUND" in prompt) else -9 for label in labels
    ]
    return server


def ask(server, windows, state=STATE, **headers):
    return server.post({"state": state, "questions": QUESTIONS, "windows": windows}, **headers)


def test_a_long_state_is_refused_with_the_option_named(server):
    assert '"windows": {"combine": "any"}' in refusal(ask(server, None), 400)


def test_each_question_has_its_rule_and_the_span_that_decided(server):
    reply = ask(server, {"combine": {"a": "any", "b": "all"}}).json()
    found, everywhere = reply["answers"].values()
    assert (found["noul"] > 0.99, everywhere["noul"] < 0.01) == (True, True)
    assert "REFUND" in STATE[slice(*found["span"])]
    assert "REFUND" not in STATE[slice(*everywhere["span"])]
    assert reply["usage"]["output_tokens"] == 2 * reply["diagnostics"]["windows"] > 10


def test_a_state_that_fits_gets_the_usual_answer(server):
    usual = ask(server, None, {"a": 1}).json()["answers"]["a"]
    assert ask(server, {"combine": "mean"}, {"a": 1}).json()["answers"]["a"] == {
        **usual,
        "span": [0, 8],
    }


def test_windows_keep_within_a_templates_limit_on_the_state(start_fake):
    state = {"text": "{{ state }}", "max_tokens": 200}
    chat = chat_for(entry_with({"prompt": "{{ state_text }}\n", "state": state}))
    server = start_fake(make_engine=lambda _: FakeEngine(chat))
    assert "template takes 200" in refusal(ask(server, None), 400)
    assert ask(server, {"combine": "any"}).json()["diagnostics"]["windows"] > 10


def test_each_window_is_charged_also_among_many_states(start_fake, tmp_path):
    key = bearer(Owner(tmp_path / "data").key(credits=500))
    server, windows = start_fake(), {"combine": "any", "max_tokens": 500}
    alone = ask(server, windows, **key)
    credits = 2 * alone.json()["diagnostics"]["windows"]
    assert int(alone.headers["x-system-one-credits"]) == credits > 2
    body = {"states": [STATE, "short"], "questions": QUESTIONS, "windows": windows}
    both = server.http.post("/v1/systemone/batch", json=body, headers=key)
    assert both.json()["results"][0]["answers"] == alone.json()["answers"]
    assert int(both.headers["x-system-one-credits"]) == credits + 2


@pytest.mark.parametrize(
    ("windows", "message"),
    [
        ("any", "such as"),
        ({"combine": "max"}, "`any`, `all` and `mean`"),
        ({"combine": {"a": "any"}}, "no rule for `b`"),
        ({"combine": "any", "size": 5}, "windows.size"),
        ({"combine": "any", "max_tokens": 16}, "needs over 256 windows"),
    ],
)
def test_a_bad_request_is_refused_before_the_engine(server, windows, message):
    assert message in refusal(ask(server, windows, STATE * 3), 400)
    assert server.engine.calls == []


CHOICE, SCORE = Choice(criteria=dict.fromkeys("xyz")), Score(criteria=["0", "1", "2"])
ROWS = [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6], [0.0, 0.8, 0.2]]


@pytest.mark.parametrize(
    ("question", "rows", "rule", "expected", "window"),
    [
        (Noul(), [[0.2, 0.8], [0.6, 0.4]], "mean", [0.4, 0.6], 0),
        (CHOICE, ROWS, "any", ROWS[2], 2),
        (CHOICE, ROWS, "all", [0, 0.75, 0.25], 1),
        (CHOICE, ROWS, "mean", [0.2, 0.5, 0.3], 2),
        (SCORE, ROWS, "any", ROWS[1], 1),
        (SCORE, ROWS, "all", ROWS[0], 0),
    ],
)
def test_the_rules(question, rows, rule, expected, window):
    combined, decided = combine(question, [answer(question, row) for row in rows], rule)
    assert (probabilities_of(question, combined), decided) == (pytest.approx(expected), window)
