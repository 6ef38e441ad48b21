import json
import socket

import pytest
from click.testing import CliRunner
from PIL import Image

from systemone.cli import main
from systemone.tools.bench import run
from systemone.version import VERSION
from tests.servers import TICKET

BRIEF = ["--count", 2, "--repeats", 2, "--warmup", 0]


def bench(*flags):
    return CliRunner().invoke(main, ["bench", *map(str, flags)], catch_exceptions=False)


def test_two_servers_side_by_side(start_fake, tmp_path):
    open_, strict = start_fake(), start_fake({"request.max_questions": 2})
    out = tmp_path / "new"
    result = bench(
        *("--url", f"open={open_.url}", "--url", f"strict={strict.url}", "--key", "sesame"),
        *("--workload", "single,ticket", "--concurrency", 2, "--rate", 200, *BRIEF),
        *("--json", out / "run.json", "--plot", out / "run.png"),
    )
    assert result.exit_code == 0, result.output
    assert "ticket (200 tokens x 3, 4 options)" in result.stdout
    assert "4 x 400 INVALID_REQUEST" in result.stdout
    text = (out / "run.json").read_text()
    assert "sesame" not in text + result.output
    report = json.loads(text)
    assert report["version"] == 1
    assert report["machine"]["versions"]["systemone"] == VERSION
    assert report["machine"]["cpu"]
    assert [server["version"] for server in report["servers"]] == [VERSION, VERSION]
    assert report["servers"][0]["models"] == ["fake"]
    assert [row["answered"] for row in report["results"]] == [4, 4, 4, 4, 4, 0, 4, 0]
    assert report["results"][2]["load"] == {"loop": "open", "rate": 200}
    assert len(set(open_.engine.prompts)) == 8 + 8 * 3
    assert Image.open(out / "run.png").format == "PNG"


def test_the_server_sees_a_fresh_photo_each_time(server):
    result = bench("--url", server.url, "--workload", "photo", "--questions", "1,8", *BRIEF)
    assert result.exit_code == 0, result.output
    assert len(server.engine.prompts) == 4 + 4 * 8
    assert len({image.tobytes() for image in server.engine.images}) == 8


@pytest.mark.parametrize(("flags", "prompts"), [([], 12), (["--repeat-states"], 3)])
def test_own_requests(server, tmp_path, flags, prompts):
    (file := tmp_path / "own.jsonl").write_text(json.dumps(TICKET))
    result = bench("--url", server.url, "--requests", file, *BRIEF, *flags)
    assert ("repeated states" in result.stdout) == bool(flags)
    assert len(set(server.engine.prompts)) == prompts


def test_a_run_without_answers_fails_and_says_why(start_fake):
    result = bench("--url", start_fake({"request.max_questions": 2}).url, *BRIEF)
    assert result.exit_code == 1
    assert "send at most 2" in result.stdout
    assert "No request was answered" in result.stderr


def test_an_interrupted_run_keeps_its_finished_rows(server, tmp_path, monkeypatch):
    measure = run.measure

    def interrupted(*arguments):
        yield next(measure(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(run, "measure", interrupted)
    result = bench("--url", server.url, "--concurrency", "1,2", "--json", tmp_path / "a", *BRIEF)
    report = json.loads((tmp_path / "a").read_text())
    assert result.exit_code == 1
    assert len(report["results"]) == 1
    assert "interrupted" in report["warnings"][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Start the server, or correct --url"),
        (["--workload", "tickets"], "'tickets' is not one of"),
        (["--concurrency", "1,0"], "not in the range"),
        (["--rate", "nan"], "not a finite number"),
        (["--state-tokens", 10**9], "not in the range"),
        (["--concurrency", 8, "--count", 4], "Raise --count"),
        (["--plot", "a.txt"], "End its name in .png"),
        (["--json", "own.jsonl/a.json"], "Cannot write"),
        (["--requests", "own.jsonl", "--json", "own.jsonl"], "would be overwritten"),
        (["--requests", "own.jsonl", "--questions", 2], "Only named workloads"),
    ],
)
def test_mistakes_are_found_before_the_run(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.jsonl").write_text(json.dumps(TICKET))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = bench("--url", f"http://127.0.0.1:{unused.getsockname()[1]}", *flags)
    assert result.exit_code != 0
    assert message in result.stderr
