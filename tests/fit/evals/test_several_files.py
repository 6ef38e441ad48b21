import json

import pytest
from click.testing import CliRunner

from systemone.cli import main
from tests.fit.evals.workspace import tickets, write_csv


@pytest.fixture
def run(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)

    def run(command, *words, status=0):
        where = ["--questions", "q.json", "--url", workspace.server.url]
        result = CliRunner().invoke(main, [command, *words, *where], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def scores(workspace):
    return json.loads((workspace.folder / "s.json").read_text())


def test_files_of_other_formats_and_column_orders_score_as_one_table(workspace, run):
    whole = workspace.evaluate()
    write_csv(workspace.folder / "a.csv", tickets(10))
    reordered = [dict(reversed(row.items())) for row in tickets(20, start=10)]
    write_jsonl(workspace.folder / "b.jsonl", reordered)
    run("eval", "a.csv", "b.jsonl", "--json", "s.json")
    parts = scores(workspace)
    assert parts["questions"] == whole["questions"]
    assert parts["file"] == "a.csv, b.jsonl"
    assert parts["by_row"]["team"]["files"] == ["a.csv"] * 10 + ["b.jsonl"] * 20
    assert parts["by_row"]["team"]["rows"] == [*range(2, 12), *range(1, 21)]
    assert "files" not in whole["by_row"]["team"]


def test_an_export_goes_beside_a_table_with_other_column_names(workspace, run):
    own = [
        {"text": it["state"], "group": it["team"], "tags": "refund" * (it["refund"] == "Yes")}
        | {"urgency": it["urgency"]}
        for it in tickets(12)
    ]
    export = [{key: it[key] for key in ("state", "team", "refund")} for it in tickets(12, 12)]
    export[0]["team"] = ""
    write_csv(workspace.folder / "own.csv", own)
    write_csv(workspace.folder / "export.csv", export)
    flags = ["--state", "text", "--label", "team=group", "--tags", "tags", "--out", "c.json"]
    output = run("calibrate", "own.csv", "export.csv", *flags)
    fitted = json.loads((workspace.folder / "c.json").read_text())["questions"]
    assert {id: it["rows"] for id, it in fitted.items()} == {
        "team": 23,
        "refund": 24,
        "urgency": 12,
    }
    assert "export.csv: has no column `urgency`" in output


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (tickets(30), [], "b.csv: has the same content as in.csv"),
        (tickets(2, 30), ["--state", "txt"], "in.csv, row 1: has no column `txt`"),
        ([{"state": "no labels", "other": ""}], [], "b.csv, row 1: has no column `team`"),
        ([{"state": "a", "team": "sales"}], [], "b.csv, row 2, column `team`: the label `sales`"),
    ],
)
def test_a_mistake_names_its_file(workspace, run, rows, flags, message):
    write_csv(workspace.folder / "b.csv", rows)
    assert message in run("eval", "in.csv", "b.csv", *flags, status=1)


def test_a_failed_row_is_reported_with_its_file(workspace, run):
    write_csv(workspace.folder / "b.csv", [{"state": "", "team": "billing"}])
    output = run("eval", "in.csv", "b.csv", "--json", "s.json", "--report", "r.html", status=3)
    assert "b.csv, row 2: state: is empty" in output
    assert [(it["file"], it["row"]) for it in scores(workspace)["failures"]] == [("b.csv", 2)]
    assert ">b.csv</div>2<" in (workspace.folder / "r.html").read_text()
