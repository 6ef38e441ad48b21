from pathlib import Path

from tests.fit.training.conftest import engines, run, trained_once, triage  # noqa: F401
from tests.fit.training.tickets import tickets


def test_the_report_names_the_classifier_and_says_whose_text_it_holds(run, triage):  # noqa: F811
    rows = tickets(20, seed=1)
    rows[0]["team"] = "billing" if rows[0]["team"] != "billing" else "shipping"
    result = run("eval", rows, "--classifier", triage, "--report", "report.html")
    assert result.stdout.startswith("triage on rows.csv")
    page = Path("report.html").read_text()
    assert "<h1>triage on rows.csv</h1>" in page
    quoted = sum(row["state"] in page for row in rows)
    assert f"holds the whole state of {quoted} wrongly answered row" in page
    assert Path("report.html").stat().st_mode & 0o777 == 0o600
