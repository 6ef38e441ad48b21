import io
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from tests.servers import ROOT, TICKET

HERE = Path(__file__).parent
COLOUR = {
    "type": "choice",
    "instructions": "What colour is image 1?",
    "criteria": {"blue": None, "red": None},
}


def square(colour):
    file = io.BytesIO()
    Image.new("RGB", (64, 64), colour).save(file, "PNG")
    return file.getvalue()


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    """No client finds a proxy, a key or another server in the environment."""
    for name in list(os.environ):
        of_a_client = name.startswith(("TYPESAFE_", "OPENAI_", "OLLAMA_", "CO_", "SYSTEM_ONE_"))
        if of_a_client or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def live(real_server):
    return real_server("transformers")


@pytest.fixture(scope="session")
def expected(live):
    """The ticket's answers by plain HTTP, which every client must come back with."""
    answers = live.post(TICKET).json()["answers"]
    assert answers["team"]["choice"] == "billing"
    return {
        "refund": pytest.approx(answers["refund"]["noul"], abs=1e-3),
        "team": pytest.approx(answers["team"]["probabilities"], abs=1e-3),
        "urgency": pytest.approx(answers["urgency"]["score"], abs=1e-3),
    }


@pytest.fixture(scope="session")
def node():
    """Runs a JavaScript module where the SDK is installed, and returns what it printed."""
    # CI runs that script first, and stops if it fails.
    if not (HERE / "node_modules/@typesafe-ai/sdk").is_dir():
        pytest.skip("the JavaScript SDK is not installed; run scripts/install-node")
    path = os.pathsep.join([str(ROOT / ".tools/node/bin"), os.environ["PATH"]])
    program = shutil.which("node", path=path)
    assert program, "Node is gone; run scripts/install-node"

    def run(source, *arguments):
        command = [program, "--input-type=module", "-e", source, *arguments]
        done = subprocess.run(command, cwd=HERE, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
