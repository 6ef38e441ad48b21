import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from systemone.cli import main
from tests.fit.evals.workspace import write_csv

RERANKER = {"model": ["ms-marco"]}


def pairs(queries, relevant_each=1):
    """The fake's score grows with the shared words. One relevant document shares none."""
    rows = []
    for query in range(queries):
        texts = [(f"a b q{query} d{n}", "yes") for n in range(relevant_each)] + [("a", "0")]
        rows += [{"q": f"a b q{query}", "document": it, "relevant": label} for it, label in texts]
    rows[0]["document"] = "nothing"
    return rows


@pytest.fixture
def calibrate(workspace, start_fake):
    def calibrate(rows, *flags, status=0, server=None):
        url = (server or start_fake(RERANKER)).url
        file = write_csv(Path("pairs.csv"), rows)
        words = ["calibrate", file, "--query", "q", "--url", url, "--out", "cut.json", *flags]
        result = CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return calibrate


def accepted(server, **members):
    body = {"query": "a b c", "documents": ["a", "a b c"], **members}
    return [it.get("accept") for it in server.http.post("/v1/rerank", json=body).json()["results"]]


def test_a_server_applies_the_certified_cut_off(calibrate, start_fake):
    output = calibrate(pairs(22), "--min-recall", 0.8)
    assert "keeps at least 80% of the relevant documents" in output
    assert "21 of 22 relevant" in output
    assert "0 of 22 irrelevant" in output
    server = start_fake({**RERANKER, "calibration": ["cut.json"]})
    assert accepted(server) == [True, False]
    assert accepted(server, max_tokens_per_doc=2) == [None, False]
    assert accepted(server, raw=True) == [None, None]


def test_a_query_counts_once_so_too_few_queries_certify_nothing(calibrate):
    output = calibrate(pairs(2, relevant_each=9), "--min-recall", 0.5, status=1)
    assert "for 2 queries, and certifying a recall of 0.5 needs at least 5" in output
    assert not Path("cut.json").exists()
    calibrate(pairs(5, relevant_each=2), "--min-recall", 0.5)
    fitted = json.loads(Path("cut.json").read_text())["questions"]["relevant"]
    assert fitted["cut_off"]["relevant"] == 5


def test_a_language_models_cut_off_is_for_its_instructions(calibrate, start_fake):
    calibrate(pairs(5), "--min-recall", 0.5, "--instructions", "Recent?", server=start_fake())
    server = start_fake({"calibration": ["cut.json"]})
    assert None not in accepted(server, instructions="Recent?")
    assert accepted(server) == [None, None]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--min-recall", 0.1, "--document", "text"], 1, "name it with --query or --document"),
        (["--min-recall", 95], 2, "between 0 and 1"),
        (["--min-recall", 0.5, "--max-error", 0.1], 2, "is for reranking"),
        ([], 2, "are for --min-recall"),
    ],
)
def test_a_mistake_shows_before_a_row_is_scored(calibrate, workspace, flags, status, message):
    assert message in calibrate(pairs(3) * 2, *flags, status=status, server=workspace.server)
    assert workspace.server.engine.calls == []
