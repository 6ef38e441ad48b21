"""Interruptions, changed inputs and full disks, for `batch`, `eval` and `calibrate` alike."""

import asyncio
import json
import os
import re
import signal
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.protocol import fields
from systemone.protocol.errors import SystemOneError
from systemone.sdk.client import Client
from systemone.sdk.rows.journal import Journal
from tests.config.full_disk import full_disk
from tests.fit.evals.workspace import read_csv, tickets, write_csv
from tests.pictures import drawing, saved

BATCH = ["batch", "--out", "out.csv"]
CALIBRATE = ["calibrate", "--out", "out.json"]
EVAL = ["eval", "--json", "out.json"]
JOURNAL = Path("out.csv.resume")


@pytest.fixture(autouse=True)
def _one_question(workspace, tmp_path, monkeypatch):
    workspace.set_questions("refund")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))


@pytest.fixture
def after_row(monkeypatch):
    """Runs an action once, when the server has answered a ticket and the client has not seen it."""

    def arrange(number, action):
        actions = [action]

        async def post(client, path, body, call_id, post=Client._post):
            reply = await post(client, path, body, call_id)
            if b"ticket %d " % number in body and actions:
                actions.pop()()
                await asyncio.sleep(0.01)
            return reply

        monkeypatch.setattr(Client, "_post", post)

    return arrange


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def rewrite_keeping_size_and_time(path):
    before = path.stat()
    write_csv(path, tickets(30)[::-1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda path: write_csv(path, tickets(10)),
        lambda path: write_csv(Path("sorted.csv"), tickets(30)[::-1]).replace(path),
        rewrite_keeping_size_and_time,
        Path.unlink,
    ],
    ids=["shortened", "replaced", "disguised", "deleted"],
)
def test_an_input_that_changes_stops_the_run_and_loses_nothing(workspace, after_row, change):
    workspace.run(*BATCH)
    complete = Path("out.csv").read_bytes()
    after_row(10, lambda: change(workspace.file))
    assert "in.csv: changed while" in workspace.run(*BATCH, "--concurrency", 1, status=1)
    assert Path("out.csv").read_bytes() == complete
    workspace.set_rows(tickets(30))
    assert "Resuming after" in workspace.run(*BATCH)
    assert Path("out.csv").read_bytes() == complete


def test_an_input_that_is_sorted_while_the_model_loads_stops_a_resumed_run(
    workspace, after_row, monkeypatch
):
    async def load(_):
        workspace.set_rows(tickets(30)[::-1])

    after_row(10, ctrl_c)
    workspace.run(*BATCH, status=1)
    saved = JOURNAL.read_bytes()
    monkeypatch.setattr(Client, "open", load)
    assert "changed while" in workspace.run(*BATCH, status=1)
    assert (JOURNAL.read_bytes(), Path("out.csv").exists()) == (saved, False)


def test_an_answer_is_never_written_beside_another_row(workspace, after_row):
    after_row(10, ctrl_c)
    workspace.run(*BATCH, status=1)
    header, first, *between, last = JOURNAL.read_bytes().splitlines(keepends=True)
    JOURNAL.write_bytes(b"".join([header, last, *between, first]))
    assert "no answer for row 2" in workspace.run(*BATCH, status=1)
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("command", [CALIBRATE, EVAL, ["eval"]], ids=" ".join)
def test_after_ctrl_c_only_the_remaining_rows_are_asked(workspace, after_row, command):
    def run():
        output = workspace.run(*command).strip()
        return output[output.index("refund: ") :], [f.read_text() for f in Path().glob("out.json")]

    uninterrupted = run()
    after_row(20, ctrl_c)
    assert "20 rows are saved" in workspace.run(*command, "--concurrency", 1, status=1)
    workspace.server.engine.forget()
    assert run() == uninterrupted
    assert len(workspace.server.engine.prompts) == 10
    assert not list(Path().rglob("*.resume"))


def test_a_run_that_stopped_after_its_last_row_still_checks_the_model(workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("systemone.cli.calibrate.write_file", lambda *_, **__: ctrl_c())
        workspace.run(*CALIBRATE, status=1)
    workspace.start({"backend.orders": 2})
    assert "was answered by fake" in workspace.run(*CALIBRATE, status=1)
    workspace.start()
    assert "Resuming after 30 of 30" in workspace.run(*CALIBRATE)


def test_a_run_in_which_every_row_failed_is_not_resumed(workspace):
    workspace.set_rows([{"state": "", "refund": "yes"}])
    assert "every row failed" in workspace.run(*EVAL, status=1)
    assert not list(Path().rglob("*.resume"))


@pytest.mark.parametrize("interrupted_at", [0, 10])
def test_a_resumed_run_pays_once_for_each_row(workspace, after_row, interrupted_at):
    def admin(*arguments):
        return CliRunner().invoke(main, [*arguments, "--data-dir", "data"]).stdout.strip()

    key = admin("keys", "create", "--account", "a")
    admin("accounts", "set", "a", "--credits", "100")
    workspace.start()
    workspace.set_rows([*tickets(29), tickets(1)[0]])  # a repeated row is paid for as well
    after_row(interrupted_at, ctrl_c)
    workspace.run(*BATCH, "--key", key, "--concurrency", 8, status=1)
    workspace.run(*BATCH, "--key", key)
    assert json.loads(admin("accounts", "list", "--json"))[0]["credits"] == 70


def test_a_full_disk_names_the_journal_and_the_run_resumes(workspace):
    with full_disk(2000):
        output = workspace.run(*BATCH, status=1)
    assert "out.csv.resume: cannot be written" in output
    assert "Resuming after" in workspace.run(*BATCH)
    assert [row["error"] for row in read_csv(Path("out.csv"))] == [""] * 30


@pytest.mark.parametrize(
    "command",
    [
        CALIBRATE,
        EVAL,
        ["eval", "--report", "out.html"],
        *(["batch", "--out", f"out.{kind}"] for kind in ("csv", "jsonl", "xlsx", "parquet")),
    ],
    ids=" ".join,
)
def test_a_full_disk_leaves_the_earlier_output_whole(workspace, command, monkeypatch):
    (out := Path(command[-1])).write_text("good")
    workspace.set_rows(tickets(12))
    with ExitStack() as disk:

        async def fill_disk_after_the_last_row(*arguments, complete=Journal.complete):
            await complete(*arguments)
            disk.enter_context(full_disk(100))

        monkeypatch.setattr(Journal, "complete", fill_disk_after_the_last_row)
        output = workspace.run(*command, status=1)
    # A sheet's rows go to the temporary folder first.
    assert f"{'change it)' if out.suffix == '.xlsx' else out}: cannot be written" in output
    assert out.read_text() == "good"
    assert sorted(Path().glob("*.*")) == [*map(Path, ["in.csv", out, f"{out}.resume", "q.json"])]


@pytest.mark.parametrize("has_digests", [True, False], ids=["now", "first release"])
def test_a_row_whose_image_has_changed_is_answered_again(workspace, after_row, has_digests):
    def sent():
        return [re.search(r"ticket (\d+)", it)[1] for it in workspace.server.engine.prompts]

    for number in (0, 1, 3, 4, 5):
        Path(f"{number}.png").write_bytes(saved(drawing()))
    workspace.set_rows([it | {"photo": f"{n}.png"} for n, it in enumerate(tickets(6))])
    command = [*BATCH, "--state", "state", "--image", "photo", "--concurrency", 1]
    after_row(4, ctrl_c)
    workspace.run(*command, status=1)
    if not has_digests:
        JOURNAL.write_text(re.sub(r',"files":"\w+"', "", JOURNAL.read_text()))
    for name in ("1.png", "2.png"):  # the second was missing, and its row failed
        Path(name).write_bytes(saved(drawing().rotate(90)))
        os.utime(name, (0, JOURNAL.stat().st_mtime + (-9 if has_digests else 9)))
    workspace.server.engine.forget()
    after_row(5, ctrl_c)
    workspace.run(*command, status=1)
    assert sent() == ["1", "2", "4", "5"]
    workspace.server.engine.forget()
    workspace.run(*command)
    assert sent() == ["5"]
    assert [row["error"] for row in read_csv(Path("out.csv"))] == [""] * 6


def test_a_resumed_run_counts_relative_dates_from_the_day_it_began(workspace, monkeypatch):
    async def answer(_, body, **__):
        days.append(json.loads(body).get("reference_date"))
        if len(days) == 3:
            raise SystemOneError("UNAUTHORIZED", "the key has expired")
        value = fields.NumberValue(value=1, confidence=1, p_null=0)
        usage = fields.ExtractUsage(0, 0, 0, 0, 0, 0)
        return fields.Extraction(model="m", answers={"n": value}, truncated=False, usage=usage)

    days = []
    monkeypatch.setattr(Client, "answer", answer)
    workspace.set_questions({"n": {"type": "number"}})
    workspace.run(*BATCH, "--concurrency", 1, template="--fields", status=1)
    assert date.fromisoformat(days[0]) <= date.today()
    JOURNAL.write_text(JOURNAL.read_text().replace(days[0], "2024-02-29"))
    workspace.run(*BATCH, template="--fields")
    assert days[3:] == ["2024-02-29"] * 28
