import hashlib
import json
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.engines import checkpoint
from systemone.protocol.errors import SystemOneError
from systemone.service.bundles import contents
from systemone.service.bundles.create import output_folder
from systemone.service.bundles.loading import with_bundle
from tests.servers import ROOT
from tests.service.bundles.conftest import run


@pytest.fixture
def create(model, engines, tmp_path):
    """`create(*flags, **keys of the catalog entry)`"""

    def create(*flags, backend=None, **entry):
        entry = {"name": "Little", "source": {"folder": "little"}, **entry}
        (tmp_path / "catalog.yaml").write_text(yaml.safe_dump({"models": [entry]}))
        config = tmp_path / "config.yaml"
        config.write_text(yaml.safe_dump({"catalog": "catalog.yaml", "backend": backend}))
        out = tmp_path / "out"
        return run("bundle", "create", "little", "--out", out, "--config", config, *flags)

    return create


def served(folder, **flags):
    settings = with_bundle(load_settings(None, {"bundle": str(folder), **flags}))
    return settings, load_catalog(settings.catalog).find(settings.model[0])


def probes_of(folder):
    return json.loads((folder / "probes.json").read_text())["probes"]


def test_the_manifest_lists_every_file_with_its_sum(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    files = {str(p.relative_to(bundle)): p.read_bytes() for p in bundle.rglob("*") if p.is_file()}
    del files["manifest.json"]
    assert manifest["files"] == {
        name: {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        for name, content in files.items()
    }
    assert {"model/LICENSE", "model/model.safetensors", "models.yaml"} < files.keys()
    assert (manifest["version"], manifest["licence"]) == (3, "apache-2.0")
    assert list(probes_of(bundle)) == ["ticket", "json", "many-options", "long-state", "image"]


def test_it_carries_the_manual_and_the_deployment_files_which_may_be_edited(bundle):
    for name in ("CHANGELOG.md", "docs/operations/bundles.md", "deploy/systemone.service"):
        assert (bundle / "manual" / name).read_bytes() == (ROOT / name).read_bytes()
    (bundle / "manual/deploy/kubernetes.yaml").rename(bundle / "manual/deploy/kubernetes.yaml~")
    assert served(bundle)[1].name == "little"
    assert "kubernetes.yaml: is missing" in run("bundle", "verify", bundle).output


def test_the_probes_are_asked_of_the_copy(create, engines, tmp_path):
    create()
    ((entry, _),) = engines.loaded
    assert entry.source.folder == str(tmp_path / "out/model")


def test_code_pickles_and_second_copies_are_left_out(create, model, tmp_path):
    left = ["modeling.py", "LICENSE.py", "model.bin", "consolidated.safetensors", "._a.safetensors"]
    for name in left:
        (model / name).write_text("x")
    assert create().exit_code == 0
    assert not {path.name for path in (tmp_path / "out/model").iterdir()} & set(left)
    # Calibrations that were fitted on the folder hold for the copy.
    assert checkpoint.digest_of(model) == checkpoint.digest_of(tmp_path / "out/model")


def test_settings_that_affect_answers_are_bundled(create, tmp_path):
    backend = {"layout": "auto", "orders": 2, "engine_args": {"quantization": "fp8", "seed": 1}}
    prompt = {"closing": "Réponds: une lettre."}
    create("--dtype", "bfloat16", backend=backend, prompt=prompt, temperature=2.5, aliases=["l"])
    settings, entry = served(tmp_path / "out")
    assert (settings.backend.dtype, settings.backend.orders) == ("bfloat16", 2)
    assert (entry.prompt.layout, entry.prompt.closing) == ("auto", "Réponds: une lettre.")
    assert (entry.temperature, entry.aliases) == (2.5, ["l"])
    assert entry.engine_args == {"quantization": "fp8"}
    assert served(tmp_path / "out", **{"backend.dtype": "float16"})[0].backend.dtype == "float16"


def test_a_probe_that_the_entry_rules_out_is_left_out(create, tmp_path):
    create(inputs=["text"], limits={"choice_options": 10})
    assert list(probes_of(tmp_path / "out")) == ["ticket", "json", "long-state"]


@pytest.fixture
def at_hub(model, tmp_path, monkeypatch):
    """The model as the hub's cache keeps it; the licence comes only when it is asked for."""
    blobs, folder = tmp_path / "blobs", tmp_path / "c0ffee"
    blobs.mkdir(), folder.mkdir()
    for file in model.iterdir():
        if file.name != "LICENSE":
            blob = shutil.copy(file, blobs / hashlib.sha256(file.read_bytes()).hexdigest())
            (folder / file.name).symlink_to(blob)

    def snapshot(source, patterns=(), **_):
        if patterns == contents.LEGAL_FILES:
            shutil.copy(model / "LICENSE", folder)
        return folder

    monkeypatch.setattr(checkpoint, "snapshot", snapshot)
    return folder


def test_a_hub_model_becomes_plain_files_and_keeps_its_id(at_hub, engines, tmp_path):
    assert run("bundle", "create", "owner/tiny", "--out", tmp_path / "out").exit_code == 0
    assert "owner/tiny" in served(tmp_path / "out")[1].names
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert manifest["origin"] == "owner/tiny@c0ffee"
    assert "model/LICENSE" in manifest["files"]


def test_a_damaged_cache_is_refused(at_hub, engines, tmp_path):
    (at_hub / "model.safetensors").write_bytes(b"rot")
    result = run("bundle", "create", "owner/tiny", "--out", tmp_path / "out")
    assert (result.exit_code, "is damaged" in result.output) == (1, True)


def test_a_model_with_no_licence_is_warned_of(create, model):
    (model / "LICENSE").unlink(), (model / "README.md").unlink()
    result = create()
    assert (result.exit_code, "has no LICENSE" in result.output) == (0, True)


def test_what_the_site_would_refuse_is_refused_here(create, model, tmp_path):
    result = create(engine_args={"trust_remote_code": True})
    assert "engine_args.trust_remote_code is not allowed" in result.output
    assert "none.json: is not a file" in create("--calibration", tmp_path / "none.json").output
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    assert "has no .safetensors weights" in create().output
    assert not (tmp_path / "out").exists()


def test_a_full_disk_is_found_before_the_copy(create, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    assert "has 10 bytes free" in create().output


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "model"])
def test_a_folder_in_use_is_left_alone(create, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    assert "new or empty folder" in create().output
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]


def test_two_runs_do_not_share_a_folder(create, tmp_path):
    with output_folder(tmp_path / "out"):
        assert "another run is writing it" in create().output
        assert (tmp_path / "out/UNFINISHED").exists()


def test_a_failed_run_leaves_nothing(create, engines, tmp_path):
    failure = SystemOneError("BACKEND_UNAVAILABLE", "out of memory")
    engines.prepare = lambda engine: setattr(engine, "failure", failure)
    result = create()
    assert (result.exit_code, "out of memory" in result.output) == (1, True)
    assert not (tmp_path / "out").exists()


def test_a_killed_run_never_looks_complete_and_can_be_run_again(create, model, tmp_path):
    program = (
        "import os; from systemone.service.bundles import create; from systemone.cli import main;"
        "create.record_probes = lambda *_: os.kill(os.getpid(), 9); main()"
    )
    command = [sys.executable, "-c", program, "bundle", "create", model, "--out", tmp_path / "out"]
    assert subprocess.run(command, cwd=ROOT).returncode == -signal.SIGKILL
    assert (tmp_path / "out/model/model.safetensors").exists()
    assert "was never finished" in run("bundle", "verify", tmp_path / "out").output
    assert create().exit_code == 0
    assert run("bundle", "verify", tmp_path / "out").exit_code == 0
