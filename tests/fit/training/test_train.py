import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import systemone
from systemone import SetupError
from systemone.fit import embeddings
from tests.fit.evals.workspace import write_csv
from tests.fit.training.tickets import QUESTIONS, TEAM, TYPICAL, tickets


def test_train_eval_and_batch_need_no_language_model(run, engines):
    trained = run("train", tickets(), "--max-error", 0.05, "--out", "triage")
    assert trained.exit_code == 0
    assert trained.stdout.count("Certified") == trained.stdout.count("Held-out accuracy") == 3
    unseen = tickets(100, seed=1)
    assert run("eval", unseen, "--classifier", "triage", "--min", "accuracy=0.95").exit_code == 0
    assert run("batch", unseen, "--classifier", "triage", "--out", "out.jsonl").exit_code == 0
    assert len(Path("out.jsonl").read_text().splitlines()) == 100
    assert engines.models == []


def test_a_question_without_a_classifier_loads_the_model(run, engines, triage):
    questions = QUESTIONS | {"rude": {"type": "noul", "instructions": "Is it rude?"}}
    flags = ("--classifier", triage, "--model", "fake/fake", "--out", "out.csv")
    assert run("batch", tickets(3), *flags, questions=questions).exit_code == 0
    assert sum("Is it rude?" in prompt for prompt in engines.models[0].prompts) == 3
    refused = run("batch", tickets(3), *flags, questions={"rude": questions["rude"]})
    assert "was trained for none of these questions" in refused.stderr


def test_a_wrong_label_is_pointed_out_by_its_row(run):
    rows = tickets()
    rows[40]["team"] = "billing" if rows[40]["team"] != "billing" else "shipping"
    printed = run("train", rows, "--out", "triage", questions=TEAM).stdout
    assert printed.partition("Labels that look wrong")[2].splitlines()[1].startswith("    row 42:")
    assert f"rows  {rows[40]['team']}\n" in printed.partition("Weakest options:")[2]


def test_labels_that_say_nothing_certify_nothing(run):
    rows = [
        row | {"team": other["team"]} for row, other in zip(tickets(), tickets(seed=1), strict=True)
    ]
    result = run("train", rows, "--max-error", 0.05, "--out", "triage", questions=TEAM)
    assert (result.exit_code, "No threshold is certified" in result.stdout) == (3, True)


def test_a_certified_file_is_not_replaced_by_one_that_lost_a_certificate(run, triage):
    before = Path(triage).read_bytes()
    shuffled = [a | {"team": b["team"]} for a, b in zip(tickets(), tickets(seed=1), strict=True)]
    for rows, flags, questions, status in (
        (shuffled, ["--max-error", 0.05], QUESTIONS, 3),
        (tickets(), [], QUESTIONS, 1),
        (tickets(), ["--max-error", 0.05], TEAM, 1),
    ):
        result = run("train", rows, "--out", triage, *flags, questions=questions)
        assert (result.exit_code, Path(triage).read_bytes()) == (status, before)
        assert "is left as it was, since it certifies the error rate of" in result.stderr
    assert run("train", tickets(), "--out", triage, "--force").exit_code == 0
    assert Path(triage).read_bytes() != before


def test_an_options_figures_are_certified_listed_and_kept(run, start_fake):
    flags = ["--max-error", 0.1, "--out", "triage", "--min-precision", "urgent.yes=0.9"]
    printed = run("train", tickets(), *flags, "--min-recall", "team.billing=0.9").stdout
    assert "at most 10% of the rows of `billing` are accepted as another option" in printed
    assert "at most 10% of the answers accepted as `true` are wrong" in printed
    cards = start_fake({"classifier": ["triage"]}).http.get("/v1/models").json()["models"]
    (option,) = cards[0]["heads"][0]["guarantee"]["options"]
    assert option == {"option": "billing", "figure": "recall", "minimum": 0.9}
    assert "certifies the recall for `billing` of `team`" in run("train", tickets(), *flags).stderr


def conflicting():
    rows = tickets()
    other = "billing" if rows[0]["team"] != "billing" else "shipping"
    return [*rows, rows[0] | {"state": f" {rows[0]['state'].upper()}", "team": other}]


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([r for r in tickets() if r["team"] != "billing"], [], "no row has the label `billing`"),
        ([row | {"urgent": False} for row in tickets()], [], "`urgent`: every row has the label"),
        (conflicting(), [], "rows 2 and 202 have the same text"),
        (tickets(58), ["--max-error", 0.05], "has 58 labelled rows, and certifying"),
        (tickets(5) * 40, [], "has 5 labelled rows"),
        (tickets(), ["--min-recall", "team.billing=0.99"], "needs at least 299"),
        (tickets(), ["--min-precision", "team.biling=0.9"], "the nearest: `billing`"),
        (tickets(), ["--min-recall", "0.9"], "write ID.OPTION=SHARE"),
        (tickets(100), ["--max-error", 0.05, "--fallback", "a/b"], "needs at least 118"),
        (tickets(), ["--max-error", 5], "a rate between 0 and 1"),
        (tickets(), ["--encoder", "smollm2-135m"], "is not a sentence encoder"),
        (tickets(), ["--fallback", "http://127.0.0.1:1"], "a URL cannot be one"),
        (tickets(), ["--out", "rows.csv"], "would overwrite"),
    ],
)
def test_bad_input_is_refused_before_any_model_loads(run, engines, rows, flags, message):
    result = run("train", rows, "--out", "triage", *flags)
    assert result.exit_code == 1
    assert message in result.stderr
    assert engines.encoders == engines.models == []


def test_conflicts_can_be_left_out():
    result = systemone.train(conflicting(), QUESTIONS, "triage", drop_conflicts=True)
    assert {id: it.rows for id, it in result.questions.items()} == {
        "team": 199,
        "urgent": 200,
        "mood": 200,
    }


def test_each_question_uses_the_rows_that_have_its_label():
    rows = [row | {"mood": ""} if at % 2 else row for at, row in enumerate(tickets())]
    reports = systemone.train(rows, QUESTIONS, "triage").questions
    assert (reports["mood"].rows, reports["team"].rows) == (100, 200)
    assert min(report.accuracy for report in reports.values()) > 0.95


def test_a_second_run_embeds_only_the_new_rows_and_gives_the_same_file(engines):
    for count, out in ((200, "first"), (200, "second"), (210, "third")):
        systemone.train(tickets(count), TEAM, out)
    embedded = [sum(map(len, encoder.session.batches)) for encoder in engines.encoders]
    assert embedded == [203, 0, 10]
    assert Path("first").read_bytes() == Path("second").read_bytes()


def test_neither_the_file_nor_the_cache_holds_a_row_s_text(tmp_path):
    systemone.train(tickets(), TEAM, "triage")
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(written) == 2
    assert not any(b"courier" in path.read_bytes() for path in written)


def test_the_file_and_the_cache_are_for_their_owner_alone(tmp_path):
    Path("triage").touch(0o644)
    systemone.train(tickets(), TEAM, "triage")
    assert [path.stat().st_mode & 0o77 for path in tmp_path.rglob("*") if path.is_file()] == [0, 0]


def test_the_cache_has_a_limit_and_a_damaged_vector_is_embedded_again(engines, monkeypatch):
    monkeypatch.setattr(embeddings, "MAX_CACHED_VECTORS", 150)
    systemone.train(tickets(), TEAM, "first")
    with closing(sqlite3.connect("cache/systemone/embeddings/vectors.sqlite")) as cache, cache:
        assert cache.execute("UPDATE vectors SET vector = zeroblob(1024)").rowcount == 150
    systemone.train(tickets(), TEAM, "second")
    assert Path("first").read_bytes() == Path("second").read_bytes()


def test_data_frames_and_label_studios_cells_train_as_plain_rows_do():
    rows = tickets(60)
    frame = pd.DataFrame(rows).assign(created=pd.Timestamp("2024-03-15"), late=pd.NaT, n=pd.NA)
    wrapped = [row | {"team": {"choices": [row["team"]]}} for row in rows]
    write_csv(Path("studio.csv"), [row | {"team": json.dumps(row["team"])} for row in wrapped])
    tables = (rows, frame, pl.DataFrame(rows), wrapped, "studio.csv")
    assert len({systemone.train(it, TEAM, "triage").path.read_bytes() for it in tables}) == 1
    with pytest.raises(SetupError, match="a dictionary for each row"):
        systemone.train({"state": ["a"]}.values(), TEAM, "triage")


def test_it_runs_inside_an_event_loop_and_the_api_loads_the_result():
    async def notebook():
        return systemone.train(tickets(), TEAM, "triage")

    result = asyncio.run(notebook())
    with systemone.SystemOne("minilm", classifier=[result.path]) as one:
        assert one.decide(TYPICAL, TEAM).answers["team"].choice == "shipping"


def test_several_files_train_as_one_table_and_a_conflict_names_both(tmp_path):
    rows = tickets(90)
    write_csv(tmp_path / "a.csv", rows[:60])
    write_csv(tmp_path / "b.csv", [{"team": it["team"], "state": it["state"]} for it in rows[60:]])
    reports = systemone.train(["a.csv", tmp_path / "b.csv"], QUESTIONS, "triage").questions
    assert (reports["team"].rows, reports["mood"].rows) == (90, 60)

    other = next(it["team"] for it in rows if it["team"] != rows[0]["team"])
    write_csv(tmp_path / "b.csv", [rows[0] | {"team": other}])
    with pytest.raises(systemone.SetupError, match=r"a\.csv, row 2 and b\.csv, row 2 have the"):
        systemone.train(["a.csv", "b.csv"], QUESTIONS, "triage")
