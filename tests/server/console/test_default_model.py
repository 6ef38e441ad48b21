"""The examples of the README, the manual and the playground get their obvious answers by default.

They share one server, and the playground's need the browser. The extra cases are model-labelled.
"""

import itertools
import json
import re
import runpy

import pytest

from tests.manual import blocks, page
from tests.pictures import drawing, inline
from tests.server.console.steps import run
from tests.servers import ROOT, ProcessServer

pytestmark = pytest.mark.real

README = (ROOT / "README.md").read_text()
TEAMS = {
    "billing": "payments, charges, invoices and refunds",
    "shipping": "deliveries, tracking and lost parcels",
    "login": "passwords and locked accounts",
}
SEVERITIES = {
    "sev1": "error_rate is 0.20 or higher",
    "sev2": "error_rate is 0.05 or higher but below 0.20",
    "sev3": "error_rate is below 0.05",
}
PLAYGROUND = {
    "Support ticket": {"team": "billing", "refund": True, "urgency": "needed today"},
    "Incident": {"outage": True, "action": "rollback"},
    "Review": {"sentiment": "happy", "topic": "kitchen appliance"},
    "Image": {"sign": "stop", "red": True},
    "Invoice": {"supplier": "Northwind Paper", "total": 1284.5, "issued": "2026-03-03"},
    "Line items": {"lines": [["Desk lamp", 2, 24], ["Office chair", 1, 149], ["Notebook", 5, 3.5]]},
    "Search": 1,
}


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    flags = "--model", "deberta-zeroshot", "--config", ROOT / "tests/patient.yaml"
    yield (server := ProcessServer(tmp_path_factory.mktemp("default"), *flags))
    server.close()


def likeliest(answer):
    if answer["type"] == "list":
        return [list(record.values()) for record in answer["value"]]
    if "value" in answer:
        return answer["value"]
    if answer["type"] == "noul":
        return answer["noul"] > 0.5
    return answer.get("choice") or answer["legend"][str(round(answer["score"]))]


def outcome(reply):
    if "results" in reply:
        return reply["results"][0]["index"]
    assert "answers" in reply, reply
    return {id: likeliest(answer) for id, answer in reply["answers"].items()}


def body(text):
    """The first request in a page's commands."""
    return json.JSONDecoder().raw_decode(text, re.search(r'\{\s*"state"', text).start())[0]


def test_the_readme_shows_the_reply_that_its_request_gets(default):
    answers, (shown,) = default.post(body(README)).json()["answers"], blocks(README, "json")
    shown = json.loads(shown)
    assert outcome({"answers": answers}) == {"refund": True, "team": "billing"}
    assert answers["refund"]["noul"] == pytest.approx(shown["refund"]["noul"], abs=0.01)
    assert answers["team"]["probabilities"] == pytest.approx(
        shown["team"]["probabilities"], abs=0.01
    )


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("docs/reference/api.md", {"team": "billing"}),
        ("docs/guides/questions.md", {"severity": "sev1"}),
        (
            "docs/guides/extraction.md",
            {"payee": "Maria Lopez", "amount": 1500, "due": "2026-03-13"},
        ),
        (
            "examples/invoice/request.json",
            {
                "total": 98.5,
                "due_date": "2026-04-09",
                "currency": "USD",
                "items": [["Business cards", 2, 36], ["Flyers", 5, 62.5]],
            },
        ),
    ],
)
def test_a_request_of_the_manual(default, path, expected):
    assert outcome(default.post(body((ROOT / path).read_text())).json()) == expected


def test_the_manual_s_question_about_a_picture(default):
    criteria = {"blue": None, "red": None}
    question = {"type": "choice", "instructions": "What colour is image 1?", "criteria": criteria}
    request = {"state": "", "images": [inline(drawing("red"))], "questions": {"q": question}}
    assert outcome(default.post(request).json()) == {"q": "red"}


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        (README, r"noul=0\.[6-9]"),
        (page("reference/python.md"), "^billing"),
        (page("guides/large-inputs.md"), r"^0\.[6-9]\d* on page 3"),
    ],
    ids=["README", "python", "large-inputs"],
)
def test_a_python_snippet(default, text, printed, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    code = blocks(text, "python")[0]
    exec(code.replace("SystemOne()", f"SystemOne(url={default.url!r})"), {"__name__": __name__})
    assert re.search(printed, capsys.readouterr().out)


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("many_states.py", r"^billing: .*\nerror: .*\nshipping: "),
        ("large_taxonomy.py", "^copper kettle,"),
        ("long_state.py", r"(?s)^(0\.[6-9]|1).*a fire broke out"),
        ("python/read_pdf.py", r"^pets: (0\.[6-9]|1).*page 3\nrent: 950"),
        ("python/typed.py", r"(?s)BILLING.*refund=True.*amount=49\.9,.*date\(2026, 3, 3\)"),
    ],
)
def test_an_example_script(default, script, printed, capsys, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("sys.argv", [script, default.url])
    runpy.run_path(str(ROOT / "examples" / script))
    assert re.search(printed, capsys.readouterr().out)


def test_the_playground_s_examples(default, visit):
    page, given = visit(default), {}
    examples = page.get_by_role("group", name="Examples").get_by_role("button")
    examples.first.wait_for()
    for example in examples.all():
        example.click()
        given[example.inner_text()] = outcome(run(page).json())
    assert given == PLAYGROUND


@pytest.mark.parametrize(
    ("state", "instructions", "criteria", "right"),
    [
        ("I was charged twice for one order.", "Does it report a duplicate charge?", None, True),
        ("The lamp works well.", "Is it broken?", None, False),
        ("Team B won the match.", "Which team won?", dict.fromkeys("BA"), "B"),
        ("The car is green.", "What colour is it?", dict.fromkeys(["red\n", "green"]), "green"),
        ("My parcel has not arrived.", "Which team should handle this?", TEAMS, "shipping"),
        ({"error_rate": 0.42}, "How severe is it?", SEVERITIES, "sev1"),
        ({"error_rate": 0.07}, "How severe is it?", SEVERITIES, "sev2"),
    ],
)
def test_a_plain_question_in_every_order(default, state, instructions, criteria, right):
    questions = [{"type": "noul"}]
    if criteria:
        orders = itertools.permutations(criteria.items())
        questions = [{"type": "choice", "criteria": dict(order)} for order in orders]
    asked = {str(n): it | {"instructions": instructions} for n, it in enumerate(questions)}
    reply = default.post({"state": state, "questions": asked}).json()
    assert set(outcome(reply).values()) == {right}
