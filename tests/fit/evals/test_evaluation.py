import json
import re
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.engines import loading
from systemone.protocol import fields
from systemone.sdk.client import Client
from tests.fakes import FakeEngine, byte_chat, favouring
from tests.fit.evals.workspace import QUESTIONS, TEAMS, read_csv, tickets
from tests.servers import ROOT
from tests.tasks.decide.test_orders import drawn_to_the_first


def by_text(prompt, labels):
    """A model that prefers the longest option, wherever it stands."""
    lines = (re.search(rf"\n{label.strip()}\. (.*)", prompt)[1] for label in labels)
    return [-100 / sum(line.encode()) for line in lines]


def test_the_scores_are_those_of_the_answers_that_batch_writes(workspace):
    workspace.run("batch", "--out", "out.csv", "--probabilities")
    rows, results = read_csv(Path("out.csv")), workspace.evaluate()["questions"]
    assert results["team"]["accuracy"] == np.mean([r["team"] == r["team.choice"] for r in rows])
    right = [float(row[f"team.probabilities.{row['team']}"]) for row in rows]
    assert results["team"]["log_loss"] == pytest.approx(-np.log(right).mean())
    said = [(float(row["refund.noul"]) >= 0.5) == (row["refund"] == "Yes") for row in rows]
    assert results["refund"]["accuracy"] == np.mean(said)
    assert ("mean_error" in results["urgency"], "mean_error" in results["team"]) == (True, False)


def test_an_empty_label_skips_that_question_for_that_row(workspace):
    rows = [{**row, "Who ": row.pop("team")} for row in tickets(12)]
    rows[0]["Who "] = rows[1]["Who "] = " "
    workspace.set_rows(rows)
    results = workspace.evaluate("--label", "team=who")["questions"]
    assert (results["team"]["rows"], results["refund"]["rows"]) == (10, 12)


def test_an_unknown_label_is_named_with_its_row_before_any_is_asked(workspace):
    rows = tickets(5)
    rows[3]["team"] = "biling"
    workspace.set_rows(rows)
    message = "row 5, column `team`: the label `biling` is not an option; the nearest: `billing`"
    assert message in workspace.run("eval", status=1)
    assert not workspace.server.engine.prompts


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--max mean_error=0", 3, "urgency.mean_error is"),
        ("--min team.coverage=0.5", 3, "team.coverage has no value"),
        ("--min acuracy=0.5", 1, "did you mean `accuracy`"),
        ("--min teem.accuracy=0.5", 1, "did you mean `team`"),
        ("--min accuracy=nan", 1, "write SCORE=NUMBER"),
        ("--min accuracy_change=0", 1, "needs --compare"),
        (
            "--min team.Billing.recall=0.5 --min precision=0.1 --max ece=0.9",
            0,
            "10  1.000 (0.692 to 1.000)",
        ),
        ("--min team.recall=0.95", 3, "team.shipping.recall is 0."),
        ("--min team.billing.accepted_recall=0.5", 3, "has no value"),
        ("--min team.biling.recall=0.5", 1, "the nearest: `billing`"),
        ("--min team.billing=0.5", 1, "ID.OPTION.recall"),
    ],
)
def test_metric_gates_set_the_exit_status(workspace, flags, status, message):
    assert message in workspace.run("eval", *flags.split(), status=status)


def test_runs_are_paired_by_content_wherever_the_rows_have_moved(workspace):
    workspace.evaluate(name="before.json")
    workspace.set_rows(tickets(40)[:9:-1])
    described = {"type": "noul", "criteria": {"true": "asks for money back"}}
    workspace.set_questions(QUESTIONS | {"refund": described})
    result, refund, _ = workspace.evaluate("--compare", "before.json")["questions"].values()
    assert refund["paired_rows"] == 20
    assert (result["paired_rows"], result["unpaired_rows"], result["accuracy_change"]) == (
        20,
        10,
        0,
    )
    workspace.set_rows(tickets(5, start=100))
    assert "shares no row" in workspace.run("eval", "--compare", "before.json", status=1)


def test_a_gate_on_a_change_fails_if_rows_are_unpaired_unless_that_is_allowed(workspace):
    workspace.set_questions("team")
    workspace.evaluate(name="before.json")
    renamed = [it.replace("shipping", "delivery") for it in TEAMS]
    workspace.set_questions({"team": {"type": "choice", "criteria": dict.fromkeys(renamed)}})
    workspace.set_rows([it | {"team": renamed[TEAMS.index(it["team"])]} for it in tickets(30)])
    flags = ["--compare", "before.json", "--min", "accuracy_change=-0.5"]
    assert "a change leaves out 10 rows" in workspace.run("eval", *flags, status=3)
    assert "10 unpaired" in workspace.run("eval", *flags, "--min", "paired_rows=20")


def test_labels_are_never_part_of_the_state(workspace):
    output = workspace.run("eval", "--state", "state", "--state", "team", status=1)
    assert "the column `team` has the labels of `team`" in output


def test_a_worse_model_shows_as_a_change_below_zero(workspace):
    before = workspace.evaluate(name="before.json")["questions"]["team"]["accuracy"]
    workspace.server.engine.logprobs = favouring("billing")
    flags = ["--compare", "before.json", "--min", "team.accuracy_change=-0.01"]
    result = workspace.evaluate(*flags, status=3)["questions"]["team"]
    assert result["accuracy_change"] == pytest.approx(1 / 3 - before)
    assert result["accuracy_change_interval"][1] < 0


def test_version_1_is_compared_with_and_a_newer_or_damaged_one_refused(workspace):
    frozen = json.loads((ROOT / "tests/fit/evals/version-1/scores.json").read_text())

    def compare(status=0, **changes):
        Path("old.json").write_text(json.dumps(frozen | changes))
        return workspace.run("eval", "--compare", "old.json", status=status)

    assert "3 paired with the earlier run" in compare()
    assert "of version 2" in compare(1, version=2)
    damaged = {"team": {"keys": ["a"], "outcomes": {"label": [0]}}}
    assert "is not an evaluation" in compare(1, by_row=damaged)


def test_the_report_is_one_offline_page_in_which_text_stays_text(workspace):
    workspace.set_questions("team")
    workspace.server.engine.logprobs = favouring("billing")
    workspace.set_rows(
        [{"state": f"<script>{team}</script> {{{{1+1}}}}", "team": team} for team in TEAMS]
    )
    workspace.run("eval", "--report", "report.html")
    page = Path("report.html").read_text()
    assert "&lt;script&gt;shipping&lt;/script&gt; {{1+1}}" in page
    assert "&lt;script&gt;billing" not in page  # that one is no mistake
    assert page.count('src="') == page.count('src="data:image/svg+xml') == 2
    assert "<script" not in page
    assert "http://" not in page.replace("http-equiv", "")


def test_a_report_on_many_options_lists_the_commonest_confusions(workspace):
    workspace.set_questions(
        {"n": {"type": "choice", "criteria": dict.fromkeys(f"o{n}" for n in range(20))}}
    )
    workspace.server.engine.logprobs = favouring("o3")
    workspace.set_rows([{"state": "s", "n": label} for label in ("o1", "o1", "o3")])
    workspace.run("eval", "--report", "report.html")
    assert '<td>o1</td><td>o3</td><td class="number">2 of 2' in Path("report.html").read_text()


@pytest.fixture
def extracting(workspace, monkeypatch):
    """A server that extracts the state `5` as the amount 5, and `none` as null."""

    async def answer(_, body, **__):
        request = json.loads(body)
        assert request["reference_date"] == "2022-03-15"
        value = None if request["state"] == "none" else int(request["state"])
        answers = {
            "amount": fields.NumberValue(value=value, confidence=0.9, p_null=0.2),
            "age": fields.EstimateValue(value=30, mean=30, median=30, p10=20, p90=40),
        }
        usage = fields.ExtractUsage(0, 0, 0, 0, 0, 0)
        return fields.Extraction(model="m", answers=answers, truncated=False, usage=usage)

    monkeypatch.setattr(Client, "answer", answer)
    workspace.set_questions(
        {"amount": {"type": "number"}, "age": {"type": "estimate", "min": 0, "max": 99}}
    )
    rows = [("5", "5.0", 35), ("6", "7", 45), ("none", "", ""), ("none", "8", ""), ("9", "", "")]
    rows += [("3", "null", "")]
    workspace.set_rows([dict(zip(["state", "amount", "age"], row, strict=True)) for row in rows])
    return ["--reference-date", "2022-03-15"]


def test_fields_are_scored_on_exact_values_and_on_null(workspace, extracting):
    results = workspace.evaluate(*extracting, "--report", "r.html", template="--fields")["fields"]
    names = ["accuracy", "value_accuracy", "null_precision", "null_recall"]
    assert [results["amount"][name] for name in names] == [2 / 6, 1 / 3, 1 / 2, 1 / 3]
    assert [results["age"][name] for name in ("rows", "mean_error", "within_p10_p90")] == [
        2,
        10,
        0.5,
    ]
    assert "<td>8.0</td><td>null</td>" in Path("r.html").read_text()


def test_a_fields_label_is_read_beside_the_others_of_its_column(workspace, extracting):
    workspace.set_rows([{"state": "5", "amount": label, "age": ""} for label in ("1.500", "2,5")])
    message = "row 2, column `amount`: the label `1.500` could be in thousands"
    assert message in workspace.run("eval", *extracting, template="--fields", status=1)


def test_batch_writes_the_values_of_fields(workspace, extracting):
    workspace.run("batch", "--out", "out.csv", *extracting, template="--fields")
    rows = read_csv(Path("out.csv"))
    assert [row["amount.value"] for row in rows] == ["5", "6", "", "", "9", "3"]
    assert (rows[0]["amount.p_null"], rows[0]["age.p90"]) == ("0.2", "40")


def test_the_report_states_the_length_of_each_list_and_the_json_has_its_rows(workspace):
    workspace.set_questions("team")
    workspace.server.engine.logprobs = favouring("billing")
    workspace.set_rows([{"state": state, "team": "shipping"} for state in [""] * 22 + ["s"] * 31])
    scores = workspace.evaluate("--report", "report.html", status=3)
    page = Path("report.html").read_text()
    assert "20 of 31 mistakes" in page
    assert "20 of 22 failed rows" in page
    in_json = [failure["row"] for failure in scores["failures"]] + scores["by_row"]["team"]["rows"]
    assert [*map(int, re.findall(r'<tr><td class="number">(\d+)', page))] == in_json
    assert in_json == list(range(2, 55))


def test_one_column_of_tags_labels_the_nouls_that_have_no_column_of_their_own(workspace):
    workspace.set_questions({name: {"type": "noul"} for name in ("pin", "new", "refund")})
    cells = ["pin; new", "", "New", "n/a"] * 4
    workspace.set_rows([{"state": "s", "intents": cell, "refund": "yes"} for cell in cells])
    flags = ["--tags", "intents", "--label", "refund=refund"]
    by_row = workspace.evaluate(*flags)["by_row"]
    labels = {name: rows["outcomes"]["label"] for name, rows in by_row.items()}
    assert labels == {"pin": [0, 1, 1] * 4, "new": [0, 1, 0] * 4, "refund": [0] * 16}
    workspace.run("calibrate", "--out", "c.json", *flags)
    assert json.loads(Path("c.json").read_text())["questions"]["pin"]["rows"] == 12
    workspace.set_rows([{"state": "s", "intents": "new; pinn", "refund": "yes"}])
    message = "has the tag `pinn`, which is not the id of a noul; the nearest: `pin`"
    assert message in workspace.run("eval", *flags, status=1)


@pytest.mark.parametrize(("logprobs", "share"), [(drawn_to_the_first, 1), (by_text, 0)])
def test_reverse_counts_the_answers_that_follow_the_position(workspace, logprobs, share):
    workspace.server.engine.logprobs = logprobs
    results = workspace.evaluate("--reverse")["questions"]
    assert [it["changed_when_reversed"] for it in results.values()] == [share] * 3
    assert not list(Path().glob("*.resume"))


def test_the_json_records_what_ran(workspace, monkeypatch):
    async def load_engine(entry, settings):
        return FakeEngine(byte_chat(entry.prompt))

    monkeypatch.setattr(loading, "load_engine", load_engine)
    monkeypatch.setenv("SYSTEMONE_BACKEND_ORDERS", "2")
    monkeypatch.setenv("SYSTEMONE_BACKEND_ENGINE_ARGS", '{"hf_token": "secret"}')
    Path("few.csv").write_text("state,team\nCharged twice,billing\n")
    Path("few.json").write_text(json.dumps({"team": QUESTIONS["team"]}))
    command = "eval few.csv --questions few.json --model smollm2-135m --json run.json"
    assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    found = json.loads(text := Path("run.json").read_text())["provenance"]
    model = found["models"]["SmolLM2-135M-Instruct"]
    assert (model["revision"][:7], model["precision"]) == ("12fd25f", "float32")
    assert model["prompt"]["reply"] == "Answer:"
    assert found["sha256"] == {"few.csv": sha256(Path("few.csv").read_bytes()).hexdigest()}
    assert found["request"] == {"questions": {"team": QUESTIONS["team"]}}
    assert (found["settings"]["orders"], "secret" in text) == (2, False)
    assert "transformers" in found["machine"]["versions"]
