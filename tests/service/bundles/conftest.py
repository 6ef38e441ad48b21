import functools
import hashlib
import json
import shutil

import numpy
import pytest
import yaml
from click.testing import CliRunner
from msgspec import structs
from safetensors.numpy import save_file

from systemone.cli import main
from systemone.sdk import backends
from systemone.service.bundles import probes
from systemone.service.service import Service
from tests.fakes import FakeEngine, byte_chat


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def edit(path, change):
    """Changes a JSON or YAML file in place."""
    tree = (
        yaml.safe_load(path.read_text()) if path.suffix == ".yaml" else json.loads(path.read_text())
    )
    change(tree)
    path.write_text(json.dumps(tree))


def reseal(bundle):
    """Lists the files as they now are, as a bundle from a careless maker would."""
    paths = [path for path in bundle.rglob("*") if path.is_file() and path.name != "manifest.json"]
    files = {
        str(path.relative_to(bundle)): {
            "bytes": path.stat().st_size,
            "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        }
        for path in paths
    }
    edit(bundle / "manifest.json", lambda manifest: manifest.update(files=files))


@pytest.fixture(autouse=True)
def _hub_as_it_was(monkeypatch):
    """`verify` switches the hub off for its process, which here is the tests'."""
    import huggingface_hub.constants  # noqa: F401

    monkeypatch.setenv("HF_HUB_OFFLINE", "0")


@pytest.fixture
def engines(monkeypatch):
    """Puts the fake engine behind the commands. `prepare` sees each as it loads."""

    class Loader:
        loaded = []

        def prepare(self, engine):
            pass

        async def __call__(self, entry, settings):
            engine = FakeEngine(byte_chat(entry.prompt), sees_images=entry.inputs != ["text"])
            if settings.backend.dtype != "auto":
                engine.info = structs.replace(engine.info, precision=settings.backend.dtype)
            self.prepare(engine)
            self.loaded.append((entry, settings))
            return engine

    loader = Loader()
    for module in (probes, backends):
        monkeypatch.setattr(module, "Service", functools.partial(Service, load_engine=loader))
    return loader


@pytest.fixture
def model(tmp_path):
    """A folder with a model's files, good for the fake engine."""
    folder = tmp_path / "little"
    folder.mkdir()
    save_file({"weight": numpy.ones((8, 8), "float32")}, folder / "model.safetensors")
    (folder / "config.json").write_text('{"model_type": "llama", "max_position_embeddings": 64}')
    (folder / "tokenizer.json").write_text("{}")
    (folder / "LICENSE").write_text("Free for tests.\n")
    (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    return folder


@pytest.fixture
def bundle(model, engines, tmp_path):
    result = run("bundle", "create", model, "--out", tmp_path / "bundle")
    assert result.exit_code == 0, result.output
    shutil.rmtree(model)
    engines.loaded.clear()
    return tmp_path / "bundle"
