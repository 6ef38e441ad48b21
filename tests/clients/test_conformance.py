"""Two suites written by others: jevcompat for the protocol, and schemathesis for the document."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from jevcompat import runner

from tests.servers import ROOT
from tests.tasks.extract.fakes import WritingEngine

# Those of the page that apply without keys.
BY_DESIGN = {"request.unknown-fields", "response.extensions", "errors.validation-shape"}
ROUTES = ("/v1/systemone", "/v1/extract", "/v1/decisions")
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "unsupported_method",
)


def results(report, level, status):
    return {r.id: r.findings for r in report.results if (r.level, r.status) == (level, status)}


@pytest.mark.real
def test_jevcompat_passes_every_must_and_the_page_explains_the_rest(live):
    report = runner.run(live.url, model="smollm2-135m", timeout=600)
    assert results(report, "MUST", "fail") == {}
    assert report.verdict == "conformant"
    assert len(results(report, "MUST", "pass")) == 32
    assert results(report, "SHOULD", "fail").keys() == BY_DESIGN
    page = (ROOT / "docs/guides/clients.md").read_text()
    explained = set(re.findall(r"`([\w.-]+)`", page.partition("## Conformance")[2]))
    assert BY_DESIGN | results(report, "SHOULD", "skip").keys() <= explained


def test_jevcompat_finds_unknown_fields_ignored_when_the_setting_says_so(start_fake):
    server = start_fake({"request.unknown_keys": "ignore"})
    report = runner.run(server.url, only={"unknown-fields"})
    assert "request.unknown-fields" in results(report, "SHOULD", "pass")


def fuzz(server, folder, phases, examples):
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
        *("--url", server.url, "--max-redirects", "0", "--request-timeout", "300"),
        *("--checks", ",".join(CHECKS), "--phases", phases, "--max-examples", str(examples)),
        *("--seed", "1", "--generation-database", "none", "--suppress-health-check", "all"),
        # Left to chance, these two would end most requests before their body is looked at.
        *("--header", "X-Timeout-Ms: 280000", "--header", "Content-Encoding: identity"),
        *("--no-shrink", "--report-har-path", "sent.har"),
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    entries = json.loads((folder / "sent.har").read_text())["log"]["entries"]
    return {
        (e["request"]["url"].removeprefix(server.url), e["response"]["status"]) for e in entries
    }


@pytest.mark.real
def test_schemathesis_finds_no_departure_from_the_document(live, tmp_path):
    seen = fuzz(live, tmp_path, "examples,fuzzing", 5)
    assert {(route, 200) for route in ROUTES} <= seen


def test_nor_does_it_in_the_many_more_cases_that_a_fake_engine_has_time_for(start_fake, tmp_path):
    seen = fuzz(start_fake(make_engine=WritingEngine), tmp_path, "fuzzing", 20)
    assert {(route, status) for route in ROUTES for status in (200, 400)} <= seen
