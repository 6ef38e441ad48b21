"""Runs the snippets of the manual that connect a client."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
import yaml

from systemone.config.loading import load_settings
from tests.clients.conftest import HERE, square
from tests.manual import blocks, page

PAGE = page("guides/clients.md")
URL = "http://127.0.0.1:8000"


def snippets(language, text=PAGE):
    found = blocks(text, language)
    assert found
    return found


def aimed(code, server):
    assert re.findall(r"https?://[\w.:]+", code) == [URL], "it must not fall back on a default"
    return code.replace(URL, server.url)


def right_answer(code):
    return "red" if "photo.png" in code else "billing"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photo.png").write_bytes(square("red"))
    return tmp_path


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.real
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize(
    "code", snippets("sh", page("reference/api.md")), ids=["json", "multipart"]
)
def test_curl(code, live, folder):
    [answer] = json.loads(run(folder, "sh", "-c", aimed(code, live)))["answers"].values()
    assert answer["choice"] == right_answer(code)


@pytest.mark.real
@pytest.mark.parametrize(
    "code", snippets("python"), ids=lambda code: re.findall(r"^from (\w+)", code, re.M)[-1]
)
def test_python(code, live, folder):
    assert run(folder, sys.executable, "-c", aimed(code, live)).strip() == right_answer(code)


@pytest.mark.real
@pytest.mark.parametrize("code", snippets("js"), ids=["typesafe"])
def test_javascript(code, node, live):
    assert node(aimed(code, live)).strip() == right_answer(code)


def test_settings(tmp_path):
    (code,) = snippets("yaml", page("operations/deploy.md", "Proxies and web pages"))
    (tmp_path / "config.yaml").write_text(code)
    loaded = load_settings(tmp_path / "config.yaml", {}).server
    for name, value in yaml.safe_load(code)["server"].items():
        assert getattr(loaded, name) == value


def test_the_page_names_the_versions_that_are_tested():
    packages = ("typesafe-sdk", "openai", "pydantic-ai-slim", "ollama", "jevcompat")
    packages += ("cohere", "cohere-haystack")
    pinned = json.loads((HERE / "package.json").read_text())["dependencies"].values()
    for number in (*map(version, packages), *pinned):
        assert f" {number}" in PAGE
