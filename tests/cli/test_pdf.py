"""`ask --pdf` and `batch --pdf`."""

import csv
import functools
import json
import math

import click
import msgspec
import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.cli.terminal import format_response
from systemone.sdk.pdf import PdfResponse
from tests.fakes import FakeEngine
from tests.pdfs import document, scan

QUESTIONS = {"signed": {"type": "noul", "instructions": "Is it so?"}}


def yes_if_signed(prompt, labels):
    p = 0.9 if "Signed" in prompt else 0.2
    return [math.log(p if label.endswith("A") else 1 - p) for label in labels]


@pytest.fixture
def run(start_fake, tmp_path, monkeypatch):
    server = start_fake(make_engine=functools.partial(FakeEngine, sees_images=False))
    server.engine.logprobs = yes_if_signed
    monkeypatch.chdir(tmp_path)
    (tmp_path / "request.json").write_text(json.dumps({"questions": QUESTIONS}))
    (tmp_path / "in").mkdir()
    (tmp_path / "in/lease.pdf").write_bytes(document("Terms", "", "Signed"))
    (tmp_path / "in/scan.pdf").write_bytes(document("Terms", scan()))
    (tmp_path / "in/files.csv").write_text("id,file\n1,lease.pdf\n2,scan.pdf\n3,gone.pdf\n4,\n")
    return lambda line: CliRunner().invoke(main, [*line.split(), "--url", server.url])


def test_ask_names_the_page_in_json_and_in_a_terminal(run):
    reply = msgspec.json.decode(run("ask request.json --pdf in/lease.pdf").stdout, type=PdfResponse)
    assert (reply.pages, [*reply.by_page]) == ({"signed": 3}, [1, 3])
    assert click.unstyle(format_response(reply)).startswith("signed (page 3): true")
    first = run("ask request.json --pdf in/lease.pdf --pdf-pages 1")
    assert json.loads(first.stdout)["pages"] == {"signed": 1}


def test_batch_adds_a_page_column_and_a_bad_file_fails_alone(run, tmp_path):
    result = run("batch in/files.csv --questions request.json --pdf file --out out.csv")
    assert result.exit_code == 3
    lease, scanned, gone, empty = csv.DictReader(
        (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    )
    assert (lease["signed.page"], lease["error"]) == ("3", "")
    assert float(lease["signed.noul"]) > 0.5
    assert "scan.pdf, page 2: goes as an image, but" in scanned["error"]
    assert gone["error"].startswith("gone.pdf: is not a file")
    assert empty["error"] == "file: is empty; fill it in"
    run("batch in/files.csv --questions request.json --pdf file --pdf-combine all --out out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])["pages"] == {
        "signed": 1
    }


def test_a_misplaced_pdf_or_flag_gets_the_remedy(run, tmp_path):
    (tmp_path / "full.json").write_text(json.dumps({"state": "Hi", "questions": QUESTIONS}))
    batch = "--questions request.json --out out.csv"
    for line, message in {
        "ask in/lease.pdf": "give the PDF with --pdf",
        "ask full.json --pdf in/lease.pdf": "state: the PDF takes its place",
        "ask full.json --pdf-pages 1": "--pdf-pages needs --pdf",
        f"batch in/lease.pdf {batch}": "list PDFs in a column",
        f"batch in/files.csv {batch} --pdf file --state id": "takes the place of --state",
        f"batch in/files.csv {batch} --pdf path": "name it with --pdf",
    }.items():
        result = run(line)
        assert result.exit_code in (1, 2)
        assert message in result.stderr
