from pathlib import Path

from tests.fit.training.conftest import engines, run, trained_once, triage  # noqa: F401
from tests.fit.training.tickets import tickets


def test_the_title_names_the_classifier(run, triage):  # noqa: F811
    result = run("eval", tickets(20, seed=1), "--classifier", triage, "--report", "report.html")
    assert result.stdout.startswith("triage on rows.csv")
    assert "<h1>triage on rows.csv</h1>" in Path("report.html").read_text()
