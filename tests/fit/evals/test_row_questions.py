"""Tables whose rows have their own questions, in `eval`, `batch` and `compare`."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.sdk.client import Client
from tests.fit.evals.workspace import read_csv, truthful, write_csv

# The last has an option fewer, and an option twice.
OPTIONS = [["red", "green", "blue"], ["1", "2", "4"], ["B", "O", "AB"], ["it's", "no", "no"]]
RIGHT = [2, 1, 0, 2]
QUIZ = [(f"Pick <{own[at]}>", own, at) for own, at in zip(OPTIONS, RIGHT, strict=True)]


@pytest.fixture
def run(workspace):
    def run(command, rows, *flags, status=0, suffix="jsonl"):
        if suffix == "csv":
            write_csv(Path("in.csv"), rows)
        else:
            Path("in.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        words = [command, f"in.{suffix}", "--url", workspace.server.url, *flags]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    workspace.server.engine.logprobs = truthful
    return run


def scores(name="answer"):
    return json.loads(Path("s.json").read_text())["questions"][name]


@pytest.mark.parametrize(
    ("suffix", "row"),
    [
        ("jsonl", lambda own, at: {"choices": own, "answer": at}),
        ("jsonl", lambda own, at: {"options": own, "label": at + 1}),
        (
            "jsonl",
            lambda own, at: {"choices": {"text": own, "label": [*"PQR"]}, "answerKey": "PQR"[at]},
        ),
        ("csv", lambda own, at: {"Choices": repr(own).replace(",", ""), "Answer": own[at]}),
        ("csv", lambda own, at: {"choices": " | ".join(own), "answer": f"({'abc'[at]})"}),
        (
            "csv",
            lambda own, at: {**dict(zip("ABC", own, strict=True)), "D": "", "answer": "ABC"[at]},
        ),
    ],
    ids=["index", "index from 1", "own letters", "NumPy and text", "typed", "columns"],
)
def test_the_usual_forms_of_a_multiple_choice_set_need_no_flag(run, suffix, row):
    rows = [{"question": text, **row(own, at)} for text, own, at in QUIZ]
    run("eval", rows, "--json", "s.json", suffix=suffix)
    assert (scores()["rows"], scores()["accuracy"]) == (4, 1)
    assert scores()["log_loss"] < 0.01
    assert not {"options", "macro_f1"} & scores().keys()


def test_placeholders_are_filled_from_the_row_and_a_cell_stays_text(run, workspace):
    criteria = dict.fromkeys(["yes", "no"])
    workspace.set_questions(
        {"q": {"type": "choice", "instructions": "Q: {Query}", "criteria": criteria}}
    )
    rows = [{"query": f"<{it}> {{q}}", "context": "same", "q": it} for it in criteria]
    run("eval", rows, "--questions", "q.json", "--state", "context", "--json", "s.json")
    assert "Q: <yes> {q}" in workspace.server.engine.prompts[0]
    assert (scores("q")["accuracy"], scores("q")["options"]["no"]["recall"]) == (1, 1)
    assert len({*json.loads(Path("s.json").read_text())["by_row"]["q"]["keys"]}) == 2


@pytest.mark.parametrize(
    ("command", "instructions", "status", "message"),
    [
        ("eval", "{query} {qery}", 1, "has no column `qery`; the nearest: `query`"),
        ("eval", "{qery}", 0, "`{qery}` names no column, so it is sent as text"),
        ("eval", "Is it {q}?", 1, "has the labels of `q`"),
        ("calibrate", "{query}", 1, "only the questions of batch, eval and compare are filled"),
    ],
)
def test_a_placeholder_is_never_text_in_silence(
    run, workspace, command, instructions, status, message
):
    workspace.set_questions({"q": {"type": "noul", "instructions": instructions}})
    flags = ["--questions", "q.json", *["--out", "c.json"] * (command == "calibrate")]
    assert message in run(command, [{"state": "s", "query": "a", "q": "no"}], *flags, status=status)


@pytest.mark.parametrize(
    ("answers", "message"),
    [([1, 2], "could be an option's text or an index from 0"), ([0, 7], "row 2, column `answer`")],
)
def test_a_label_is_never_guessed(run, answers, message):
    rows = [{"question": "q", "choices": ["1", "2", "4"], "answer": it} for it in answers]
    assert message in run("eval", rows, status=1)


@pytest.mark.parametrize("more", [{}, {"passage": "p"}])
def test_a_row_without_its_question_fails(run, more):
    rows = [{"question": it, "choices": ["x", "y"], "answer": 0, **more} for it in ("q", " ")]
    assert "row 2: question: is empty" in run("eval", rows, status=3)


REQUESTS = [
    {"state": "<Yes>", "questions": {"q": {"type": "noul"}}, "labels": {"q": True}},
    {
        "state": {"a": "<b>"},
        "questions": {"q": {"type": "choice", "criteria": {"a": None, "b": None}}},
        "labels": {"q": "b"},
    },
    {
        "state": "<hot>",
        "questions": {"heat": {"type": "score", "criteria": ["cold", "hot"]}},
        "labels": {"heat": 0},
    },
    {"state": "s", "questions": {"q": {"type": "nol"}}, "labels": {"q": True}},
]


def test_a_row_may_be_a_whole_request_and_a_bad_one_fails_alone(run):
    output = run("eval", REQUESTS, "--json", "s.json", "--report", "r.html", status=3)
    assert "row 4: questions.q.type: `nol` is unknown" in output
    assert [scores("q")[key] for key in ("type", "rows", "accuracy")] == ["choice or noul", 2, 1]
    assert "<td>cold</td><td>hot</td>" in Path("r.html").read_text()

    run("batch", REQUESTS, "--out", "out.csv", "--probabilities", status=3)
    noul, choice, score, bad = read_csv(Path("out.csv"))
    assert (float(noul["q.noul"]) > 0.9, noul["q.choice"], choice["q.choice"]) == (True, "", "b")
    assert [*json.loads(choice["q.probabilities"])] == ["a", "b"]
    assert float(score["heat.probabilities.1"]) > 0.9
    assert "`nol` is unknown" in bad["error"]


@pytest.mark.parametrize(("changing", "status"), [("fingerprint", 0), ("base_fingerprint", 1)])
def test_the_model_is_known_by_its_base_fingerprint(run, monkeypatch, changing, status):
    async def answer(client, body, answer=Client.answer, **options):
        reply = await answer(client, body, **options)
        setattr(reply.diagnostics, changing, str(len(body)))
        return reply

    monkeypatch.setattr(Client, "answer", answer)
    output = run("batch", REQUESTS[:3], "--out", "out.csv", status=status)
    assert ("the model changed" in output) == bool(status)


def test_compare_ranks_on_rows_with_their_own_options(run, start_fake):
    other = start_fake()
    other.engine.logprobs = lambda _, labels: [-1.0 - index for index in range(len(labels))]
    rows = [
        {"question": f"{n} {text}", "choices": own, "answer": at}
        for n in range(3)
        for text, own, at in QUIZ
    ]
    run("compare", rows, "--url", other.url, "--json", "s.json")
    ranking = json.loads(Path("s.json").read_text())["ranking"]
    assert [it["raw"]["accuracy"] for it in ranking] == [1, 0.25]
