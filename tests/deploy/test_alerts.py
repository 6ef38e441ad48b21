import re
import shutil
import subprocess

import pytest
import yaml

from systemone.version import VERSION
from tests.fit.training.conftest import engines, run, trained_once, triage  # noqa: F401
from tests.fit.training.tickets import QUESTIONS, TYPICAL
from tests.servers import ROOT, TICKET


def test_the_rules_name_only_metrics_that_the_server_has(start_fake, triage):  # noqa: F811
    server = start_fake({"classifier": [triage]})
    server.post({"state": TYPICAL, "questions": QUESTIONS})
    base = server.post(TICKET | {"raw": True}).json()["diagnostics"]["base_fingerprint"]
    groups = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    rules = " ".join(rule["expr"] for group in groups for rule in group["rules"])
    metrics = server.http.get("/metrics").text
    named = set(re.findall(r"(?:systemone|process)_\w+", rules))
    assert named <= set(re.findall(r"^\w+", metrics, re.MULTILINE))
    assert f'systemone_build_info{{version="{VERSION}"}} 1' in metrics
    assert re.search(rf'systemone_model_info.*base_fingerprint="{base}",model="fake"', metrics)
    assert re.search(r'systemone_file_info.*"triage",kind="classifier",question="team"', metrics)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_each_rule_fires_on_its_example():
    cases = ROOT / "tests/deploy/alert_cases.yaml"
    done = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
