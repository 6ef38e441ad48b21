import json
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import msgspec
import openpyxl
import pyarrow.parquet
import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.inputs.tables import reading
from systemone.inputs.tables.reading import Table
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.fields import Extraction, ExtractUsage
from systemone.protocol.schema import MAX_OPTIONS, NoulAnswer, Response, Usage
from systemone.sdk.client import Client
from systemone.sdk.rows.job import RequestTemplate
from tests.fit.evals.workspace import QUESTIONS, overconfident, read_csv, tickets
from tests.pictures import drawing, saved
from tests.servers import ROOT, wait_until

OUT = Path("out.csv")
ADDED = ["team.choice", "team.confidence", "refund.noul", "urgency.score", "urgency.confidence"]


def test_the_output_has_the_inputs_columns_then_what_the_server_answers(workspace):
    workspace.run("batch", "--out", OUT)
    rows = read_csv(OUT)
    assert list(rows[0]) == ["state", "team", "refund", "urgency", *ADDED, "error"]
    assert [row["state"] for row in rows] == [row["state"] for row in tickets(30)]
    answers = workspace.server.post({"state": rows[7]["state"], "questions": QUESTIONS}).json()[
        "answers"
    ]
    assert rows[7]["team.choice"] == answers["team"]["choice"]
    assert float(rows[7]["refund.noul"]) == answers["refund"]["noul"]
    assert not Path("out.csv.resume").exists()


def test_in_process_and_through_a_server_give_the_same_bytes(workspace):
    workspace.run("batch", "--out", OUT)
    workspace.run("batch", "--out", "local.csv", remote=False)
    assert Path("local.csv").read_bytes() == OUT.read_bytes()


@pytest.mark.parametrize("extension", ["tsv", "xlsx", "parquet"])
def test_every_table_format_holds_the_same_answers(workspace, extension):
    workspace.run("batch", "--out", OUT)
    workspace.run("batch", "--out", other := Path(f"out.{extension}"))
    table, expected = Table(other, ["state"]), read_csv(OUT)
    assert table.columns == list(expected[0])
    found = [float(row.cells[table.column("refund.noul")]) for row in table.rows()]
    assert found == pytest.approx([float(row["refund.noul"]) for row in expected])


def test_json_lines_hold_whole_answers(workspace):
    workspace.run("batch", "--out", "out.jsonl")
    first = json.loads(Path("out.jsonl").read_text().splitlines()[0])
    assert list(first) == ["state", "team", "refund", "urgency", "answers", "error"]
    assert sum(first["answers"]["team"]["probabilities"].values()) == pytest.approx(1)


def test_parquet_keeps_the_types_of_its_input(workspace):
    workspace.file = Path("in.parquet")
    pyarrow.parquet.write_table(
        pyarrow.table({"n": [1, None], "state": ["a", "b"]}), workspace.file
    )
    workspace.run("batch", "--out", "out.parquet")
    assert pyarrow.parquet.read_table("out.parquet")["n"].to_pylist() == [1, None]


def test_probabilities_and_diagnostics_come_on_request(workspace):
    workspace.run("batch", "--out", OUT, "--probabilities", "--diagnostics")
    assert {"team.probabilities.billing", "fingerprint", "latency_ms"} < set(read_csv(OUT)[0])


def test_several_columns_make_a_json_state_and_an_image_is_found_beside_the_table(workspace):
    (workspace.folder / "a.png").write_bytes(saved(drawing()))
    workspace.set_rows(
        [{"Subject": "Zoë", "body": "hi", "photo": name} for name in ("a.png", "b.png")]
    )
    flags = ["--state", "subject", "--state", "body", "--image", "photo"]
    workspace.run("batch", "--out", OUT, *flags, status=3)
    assert '{"subject": "Zoë", "body": "hi"}' in workspace.server.engine.prompts[0]
    assert len(workspace.server.engine.images) == 1
    assert read_csv(OUT)[1]["error"].startswith("b.png: is not a file")


def test_a_bad_row_gets_its_error_and_the_run_goes_on(workspace):
    workspace.set_rows(
        [{"id": i, "state": s} for i, s in enumerate(["x" * 20_000, "fine", "", "fine"])]
    )
    assert "2 of them failed" in workspace.run("batch", "--out", OUT, status=3)
    long, fine, empty, last = read_csv(OUT)
    assert "tokens" in long["error"]
    assert "is empty" in empty["error"]
    assert (long["team.choice"], fine["error"], last["error"]) == ("", "", "")


def test_rows_are_asked_together(workspace):
    engine, most = workspace.server.engine, []
    engine.seconds = 0.02
    engine.logprobs = lambda *read: most.append(engine.running) or overconfident(*read)
    workspace.run("batch", "--out", OUT)
    assert max(most) >= 3


def test_it_never_overwrites_its_input(workspace):
    before = workspace.file.read_bytes()
    Path("link.csv").hardlink_to(workspace.file)
    for out in ("./in.csv", "link.csv"):
        assert "would overwrite" in workspace.run("batch", "--out", out, status=1)
    assert workspace.file.read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "out.pdf"], "its extension gives its format"),
        (["--out", "no/out.csv"], "its folder does not exist"),
        (["--out", OUT, "--state", "stat"], "has no column `stat`; the nearest: `state`"),
    ],
)
def test_a_mistake_shows_before_a_row_is_asked(workspace, flags, message):
    assert message in workspace.run("batch", *flags, status=1)
    assert not workspace.server.engine.prompts


def test_wrong_questions_are_named_with_their_file(workspace):
    workspace.set_questions(
        {"q": {"type": "choice", "criteria": dict.fromkeys(map(str, range(MAX_OPTIONS + 1)))}}
    )
    assert "q.json: questions.q.criteria" in workspace.run("batch", "--out", OUT, status=1)


def kill_part_way(workspace, out):
    engine = workspace.server.engine

    def pause_at_row_ten(*read):
        engine.paused = "ticket 10 " in read[0] or engine.paused
        return overconfident(*read)

    engine.logprobs = pause_at_row_ten
    arguments = workspace.arguments("batch", "--out", workspace.folder / out, "--concurrency", 1)
    with subprocess.Popen([sys.executable, "-m", "systemone", *arguments], cwd=ROOT) as process:
        wait_until(lambda: (engine.paused and engine.running) or process.poll() is not None)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    engine.logprobs, engine.paused = overconfident, False
    wait_until(lambda: not engine.running)
    engine.forget()


def stop_part_way(workspace):
    async def answer(client, body, answer=Client.answer, **options):
        if b"ticket 11 " in body:
            raise SystemOneError("UNAUTHORIZED", "the key has expired")
        return await answer(client, body, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Client, "answer", answer)
        workspace.run("batch", "--out", OUT, "--concurrency", 1, status=1)


def test_after_a_kill_it_resumes_with_no_row_lost_doubled_or_asked_again(workspace):
    out = "out.parquet"
    workspace.run("batch", "--out", f"whole-{out}")
    kill_part_way(workspace, out)
    with open(f"{out}.resume", "ab") as journal:
        journal.write(b'{"answers":{"te')
    assert "Resuming after 11 of 30 rows" in workspace.run("batch", "--out", out)
    assert Path(out).read_bytes() == Path(f"whole-{out}").read_bytes()
    assert len(workspace.server.engine.prompts) == 19 * len(QUESTIONS)


def test_it_refuses_to_resume_with_other_questions_rows_or_model(workspace):
    stop_part_way(workspace)
    kept = Path("out.csv.resume").read_bytes()
    workspace.set_questions("team")
    assert "had other questions" in workspace.run("batch", "--out", OUT, status=1)
    workspace.set_questions(QUESTIONS)
    workspace.set_rows(tickets(31))
    assert "read another file" in workspace.run("batch", "--out", OUT, status=1)
    workspace.set_rows(tickets(30))
    workspace.start({"backend.orders": 2})
    assert "was answered by fake (fingerprint" in workspace.run("batch", "--out", OUT, status=1)
    assert Path("out.csv.resume").read_bytes() == kept


def test_a_version_1_journal_resumes_and_a_newer_one_is_refused_untouched(workspace):
    workspace.set_questions("refund")
    workspace.set_rows(tickets(2))
    frozen = (ROOT / "tests/tools/batch/version-1/out.csv.resume").read_bytes()
    (journal := Path("out.csv.resume")).write_bytes(newer := frozen.replace(b":1,", b":2,", 1))
    assert "a newer version" in workspace.run("batch", "--out", OUT, status=1)
    assert journal.read_bytes() == newer
    journal.write_bytes(frozen)
    workspace.run("batch", "--out", OUT)
    assert [row["refund.noul"] for row in read_csv(OUT)] == ["0.75", "0.125"]


@pytest.mark.parametrize(("name", "kept"), [("in.csv", 4), ("in.parquet", 11)])
def test_a_row_that_an_earlier_release_read_differently_stops_no_resume(workspace, name, kept):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(tickets(30)), "in.parquet")
    workspace.file = workspace.folder / name
    stop_part_way(workspace)
    header, *lines = map(json.loads, Path("out.csv.resume").read_text().splitlines())
    del header["release"]
    [it for it in lines if isinstance(it, dict)][4]["row"] = "another"
    Path("out.csv.resume").write_text("".join(f"{json.dumps(it)}\n" for it in [header, *lines]))
    assert f"Resuming after {kept} of 30 rows" in workspace.run("batch", "--out", OUT)


def test_memory_does_not_grow_with_the_rows(workspace, monkeypatch):
    async def answer(*_, **__):  # tracing the server's allocations too would only be slow
        return Response("m", {"refund": NoulAnswer(0.5)}, Usage(1, 1))

    def peak(rows):
        workspace.set_rows([{"state": "a", "notes": f"{n}{'x' * 8000}"} for n in range(rows)])
        tracemalloc.start()
        workspace.run("batch", "--out", OUT, "--concurrency", 4)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    monkeypatch.setattr(Client, "answer", answer)
    monkeypatch.setattr(reading, "HEAD_ROWS", 5)
    workspace.set_questions("refund")
    workspace.run("batch", "--out", OUT)  # imports would count towards the first peak
    assert peak(10) + 300_000 > peak(150)  # the added rows hold 1.1 MB


def test_rows_above_the_header_are_not_dropped_in_silence(workspace):
    assert "left out" not in workspace.run("batch", "--out", "out.csv")
    workspace.file.write_text("id,body\n1,first\n2,State\n3,last\n")
    assert "row 3 is taken as the header" in workspace.run("batch", "--out", "out.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_questions_in_yaml_mean_what_they_do_in_json(tmp_path, encoding):
    (tmp_path / "q.yaml").write_text(
        "on:\n  type:\u00a0noul\n  criteria: {true: No, false: Yes}\n"
        "2: &choice\n  type: choice\n  criteria: {no: , 007: 12:30, 1.10: {v: 1.10}}\n"
        "copy: {<<: *choice, instructions: 2026-03-04}\n",
        encoding=encoding,
    )
    choice = '"type":"choice","criteria":{"no":null,"007":"12:30","1.10":{"v":1.10}}'
    (tmp_path / "q.json").write_text(
        '{"on":{"type":"noul","criteria":{"true":"No","false":"Yes"}},'
        f'"2":{{{choice}}},"copy":{{{choice},"instructions":"2026-03-04"}}}}',
        encoding=encoding,
    )
    from_yaml, from_json = (
        RequestTemplate(tmp_path / n, "questions") for n in ("q.yaml", "q.json")
    )
    assert from_yaml.members == from_json.members


def test_a_formatted_number_reaches_the_model_as_shown_and_keeps_its_value(workspace):
    workbook = openpyxl.Workbook()
    for row in [["zip", "share"], [417, 0.25]]:
        workbook.active.append(row)
    workbook.active["A2"].number_format, workbook.active["B2"].number_format = "00000", "0%"
    workspace.file = Path("in.xlsx")
    workbook.save(workspace.file)
    for out in ("out.jsonl", "out.xlsx"):
        workspace.run("batch", "--out", out, "--state", "zip", "--state", "share")
    assert '{"zip": "00417", "share": "25%"}' in workspace.server.engine.prompts[0]
    assert Path("out.jsonl").read_text().startswith('{"zip":"00417","share":0.25,')
    cell = openpyxl.load_workbook("out.xlsx").active["A2"]
    assert (cell.value, cell.number_format) == (417, "00000")


@pytest.mark.parametrize(
    ("start", "step", "states", "index"),
    [(1, 1, ["a", "b", "c"], [1, 2, 3]), (0, 1, ["a", None, "c"], [0, 2]), (0, 1, ["a"], None)],
)
def test_a_pandas_index_is_kept(workspace, start, step, states, index):
    span = {"kind": "range", "name": None, "start": start, "stop": start + 3, "step": step}
    metadata = {"pandas": json.dumps({"index_columns": [span], "columns": []})}
    workspace.file = Path("in.parquet")
    pyarrow.parquet.write_table(pyarrow.table({"state": states}, metadata=metadata), workspace.file)
    workspace.run("batch", "--out", "out.parquet")
    written = pyarrow.parquet.read_table("out.parquet")
    assert written.to_pydict().get("__index_level_0__") == index
    expected = "__index_level_0__" if index else span
    assert written.schema.pandas_metadata["index_columns"] == [expected]


@pytest.mark.parametrize("name", ["q.json", "q.yaml"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n  // Urgent?\n  "q": {"type": "noul"}\n}', "has a comment"),
        ('/* Urgent? */\n{"q": {"type": "noul"}}', "has a comment"),
        ('```json\n{"q": {"type": "noul"}}\n```', "Markdown code fence"),
    ],
)
def test_questions_with_pasted_extras_are_refused_by_their_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(SetupError, match=cause):
        RequestTemplate(tmp_path / name, "questions")


def test_a_cell_without_a_value_fails_its_row_only_as_a_state(workspace):
    workbook = openpyxl.Workbook()
    for row in [["state", "notes"], ["#N/A", "a"], ["=B2", "=B2"], ["fine", "#REF!"]]:
        workbook.active.append(row)
    workspace.file = Path("in.xlsx")
    workbook.save(workspace.file)
    workspace.run("batch", "--out", OUT, status=3)
    error, formula, fine = read_csv(OUT)
    assert error["error"].startswith("state: holds the spreadsheet error #N/A")
    assert formula["error"].startswith("state: holds a formula with no saved value")
    assert (fine["notes"], fine["error"]) == ("#REF!", "")


def test_parquet_holds_an_extracted_number_that_a_double_would_round(workspace, monkeypatch):
    async def answer(*_, **__):
        value = {"type": "number", "value": number, "confidence": 1, "p_null": 0, "grounded": True}
        usage = dict.fromkeys(ExtractUsage.__struct_fields__, 1)
        reply = {"model": "m", "answers": {"n": value}, "usage": usage, "truncated": False}
        return msgspec.convert(reply, Extraction)

    number = 2**53 + 1
    monkeypatch.setattr(Client, "answer", answer)
    Path("f.json").write_text('{"n": {"type": "number", "integer": true}}')
    flags = ["--fields", "f.json", "--url", workspace.server.url, "--out", "out.parquet"]
    assert CliRunner().invoke(main, ["batch", "in.csv", *flags]).exit_code == 0
    assert pyarrow.parquet.read_table("out.parquet")["n.value"][0].as_py() == str(number)


def test_a_folder_of_parquet_parts_is_an_input_and_takes_no_output(workspace):
    workspace.file = Path("parts")
    table = pyarrow.table({"state": ["a", "b"], "day": ["1", "2"]})
    pyarrow.parquet.write_to_dataset(table, workspace.file, partition_cols=["day"])
    workspace.run("batch", "--out", OUT)
    assert [(row["state"], row["day"]) for row in read_csv(OUT)] == [("a", "1"), ("b", "2")]
    assert "would become part of" in workspace.run("batch", "--out", "parts/day=1/o.csv", status=1)
