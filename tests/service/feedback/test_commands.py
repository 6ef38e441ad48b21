import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.inputs.tables.reading import Table
from tests.fit.training.tickets import QUESTIONS, TEAM, tickets
from tests.service.feedback.calls import decide, recorded, send


@pytest.fixture
def storing(start_fake):
    return start_fake({"feedback.store_states": True})


def label(server, state, labels, questions=TEAM, key=None):
    id = decide(server, state, questions, key)["decision_id"]
    send(server, id, labels, key)
    return id


def export(owner, *flags):
    """The rows, and what the command said."""
    result = owner.attempt("feedback", "export", "labels.jsonl", "--force", *flags)
    assert result.exit_code == 0, result.output
    lines = Path("labels.jsonl").read_text().splitlines()
    return list(map(json.loads, lines)), result.stderr


def test_train_calibrate_and_eval_read_an_export_as_it_is(owner, storing):
    rows = tickets(60)
    for row in rows:
        label(storing, row["state"], {id: row[id] for id in QUESTIONS}, QUESTIONS)
    Path("q.json").write_text(json.dumps(QUESTIONS))
    for name in ("a.csv", "a.tsv", "a.jsonl", "a.parquet", "a.xlsx"):
        owner.run("feedback", "export", name)
        cells = {tuple(row.cells[:4]) for row in Table(Path(name), ["state"]).rows()}
        assert cells == {(r["state"], r["team"], json.dumps(r["urgent"]), r["mood"]) for r in rows}
        assert Path(name).stat().st_mode & 0o777 == 0o600
    for command in (
        "train a.csv --out triage",
        "calibrate a.xlsx --model fake/fake --out c.json",
        "eval a.jsonl --model fake/fake",
    ):
        result = CliRunner().invoke(main, [*command.split(), "--questions", "q.json"])
        assert result.exit_code == 0, result.output
    assert "pass --force" in owner.refused("feedback", "export", "a.csv")


def test_a_state_is_exported_as_the_model_read_it(owner, storing):
    body = f'{{"state": {{"b": 1.50, "a": "é"}}, "questions": {json.dumps(TEAM)}}}'
    send(storing, storing.post(body).json()["decision_id"], {"team": "billing"})
    label(storing, "=1+1", {"team": "billing"})
    export(owner)
    assert '"state":{"b":1.50,"a":"é"}' in Path("labels.jsonl").read_text()
    owner.run("feedback", "export", "labels.csv")
    states = {row.cells[0] for row in Table(Path("labels.csv"), ["state"]).rows()}
    assert states == {'{"b": 1.50, "a": "é"}', "=1+1"}


def test_it_says_what_it_lacks(owner, server, start_fake):
    assert "no label has been sent yet" in owner.refused("feedback", "export", "labels.csv")
    id = label(server, "not stored", {"team": "billing"})
    [row], said = export(owner)
    assert (row["state"], row["team"], row["decision_id"]) == (None, "billing", id)
    assert "1 labelled decisions have no stored state" in said
    label(start_fake({"feedback.store_states": True}), "stored", {"team": None})
    [row], said = export(owner)
    assert (row["state"], row["team"], row["no_option_fits"]) == ("stored", None, "team")
    assert json.loads(Path("labels-stateless.jsonl").read_text())["decision_id"] == id
    assert "Wrote 1 row to labels-stateless.jsonl" in said
    Path("labels.jsonl").unlink()
    assert "stateless.jsonl: exists" in owner.refused("feedback", "export", "labels.jsonl")
    assert "no option fits" in said
    assert len(export(owner, "--keep-stateless")[0]) == 2


@pytest.mark.usefixtures("either_database")
def test_only_reviewers_labels_are_exported_unasked_and_theirs_win(owner, start_fake):
    member, reviewer = owner.key("acme"), owner.key("review")
    owner.run("accounts", "set", "review", "--reviewer")
    server = start_fake({"feedback.store_states": True})
    label(server, "my box", {"team": "shipping"}, key=reviewer)
    label(server, "My  box", {"team": "billing"}, key=member)
    label(server, "a bug", {"team": "technical"}, key=member)

    def teams(*flags):
        return sorted(row["team"] for row in export(owner, *flags)[0])

    assert teams() == teams("--reviewed") == ["shipping"]
    assert "2 labels are left out, since no reviewer gave them" in export(owner)[1]
    assert teams("--unreviewed") == ["shipping", "technical"]
    assert teams("--account", "acme", "--days", 1) == ["billing", "technical"]
    assert "matches these flags" in owner.refused("feedback", "export", "a.csv", "--source=audit")


def test_a_choice_keeps_its_column_with_a_new_option_and_not_with_new_words(owner, storing):
    wider = {"team": TEAM["team"] | {"criteria": TEAM["team"]["criteria"] | {"legal": None}}}
    label(storing, "1", {"team": "billing"}, {"team": TEAM["team"] | {"instructions": "Blame?"}})
    label(storing, "2", {"team": "billing"})
    label(storing, "3", {"team": "legal"}, wider)
    rows, said = export(owner)
    cells = [(row["team"], row["team_2"]) for row in rows]
    assert cells == [(None, "billing"), ("billing", None), ("legal", None)]
    assert "1 labels are in the column `team_2`" in said
    Path("q.json").write_text(json.dumps({"team": TEAM["team"], "urgent": QUESTIONS["urgent"]}))
    rows, said = export(owner, "--questions", "q.json")
    cells = [(row["state"], row["team"], row["urgent"]) for row in rows]
    assert cells == [("2", "billing", None), ("3", "legal", None)]
    assert "1 labels of `team` are left out" in said


def test_a_trained_question_keeps_its_column_from_a_later_namesake(owner, start_fake, triage):
    server = start_fake(
        {"classifier": [triage], "feedback.store_states": True, "request.near_miss": "flag"}
    )
    label(server, "1", {"team": "billing"})
    other = {"team": {"type": "noul", "instructions": "A team sport?"}}
    label(server, "2", {"team": True}, other)
    rows, _ = export(owner)
    assert [(row["team"], row["team_2"]) for row in rows] == [("billing", None), (None, "true")]


def test_the_labels_of_a_renamed_option_are_exported_as_they_were_given(owner, storing):
    for state, team in [("1", "billing"), ("2", "shipping"), ("3", None)]:
        label(storing, state, {"team": team})
    Path("q.json").write_text(json.dumps(TEAM).replace("billing", "payments"))
    rows, said = export(owner, "--questions", "q.json")
    cells = [(row["team"], row["no_option_fits"]) for row in rows]
    assert cells == [("billing", None), ("shipping", None), (None, "team")]
    assert "1 labels of `team` are `billing`, which is no longer an option" in said
    assert "1 labels say that no option fits" in said


def test_decisions_are_deleted_while_serving(owner, storing):
    first, second = (label(storing, state, {"team": "billing"}) for state in "ab")
    assert "Give decision ids" in owner.refused("feedback", "delete")
    assert "no decision `x`" in owner.refused("feedback", "delete", first, "x")
    owner.run("feedback", "delete", "--older-than", 1)
    owner.run("feedback", "delete", first, "--only-states")
    assert [recorded(storing, it).json()["state"] for it in (first, second)] == [None, "b"]
    assert "Deleted 2 decisions" in owner.attempt("feedback", "delete", "--all").stderr
    assert recorded(storing, second).status_code == 404
