"""What a user gets who installs the wheel with no extras."""

import ast
import json
import os
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from itertools import chain

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.servers import ROOT, TICKET

# A None among the modules makes its import fail, as where the package is missing.
WITHOUT_VLLM = """
import sys
sys.modules["vllm"] = None
import systemone.cli
assert systemone.__file__.startswith(sys.argv.pop(1))
systemone.cli.main()
"""


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_the_dependencies_are_what_the_source_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = chain(project["dependencies"], *project["optional-dependencies"].values())
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    used = {name for file in (ROOT / "systemone").rglob("*.py") for name in imports(file)}
    sources = packages_distributions()
    assert {
        name
        for name in used
        - sys.stdlib_module_names
        - {"backports", "compression", "systemone", "vllm"}
        if not declared & set(map(canonicalize_name, sources[name]))
    } == set()


@pytest.mark.real
def test_the_wheel_answers_away_from_the_checkout(tmp_path):
    build = [ROOT / ".tools/uv/bin/uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert "systemone/server/console/static/index.html" in wheel.namelist()
    result = subprocess.run(
        [sys.executable, "-c", WITHOUT_VLLM, tmp_path, "ask", "-", "--model", "smollm2-135m"],
        input=json.dumps(TICKET),
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert list(json.loads(result.stdout)["answers"]) == list(TICKET["questions"])
    assert "runs on transformers" in result.stderr
