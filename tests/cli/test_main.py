import json
import subprocess
import sys

from click.testing import CliRunner

from systemone.cli import main
from tests.cli.reference import PAGE
from tests.servers import ROOT

HEAVY = {"matplotlib", "numpy", "pyarrow", "scipy", "sklearn", "torch", "transformers", "vllm"}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "systemone", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported
    assert not imported & HEAVY


def test_the_manual_is_the_commands_help():
    """In a new process, since click caches a command's help option from its first use."""
    code = "from tests.cli.reference import reference; print(reference(), end='')"
    reference = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert PAGE.read_text() == reference, "run `python -m tests.cli.reference`"


def test_models_lists_the_catalog_with_its_defaults():
    assert "Qwen3-4B-Instruct (GPU default)" in CliRunner().invoke(main, ["models"]).stdout
    entries = json.loads(CliRunner().invoke(main, ["models", "--json"]).stdout)
    assert entries[0]["source"]["hub"] == "Qwen/Qwen3-4B-Instruct-2507"


def test_a_wrong_setting_stops_the_start_without_a_trace():
    result = CliRunner().invoke(main, ["serve"], env={"SYSTEMONE_SERVER_PROT": "1"})
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: SYSTEMONE_SERVER_PROT: is not a setting")
