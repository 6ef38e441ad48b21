import json
import os
import shutil
from pathlib import Path

import pytest

from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.config.settings import BackendSettings, Settings
from systemone.protocol.errors import SetupError
from systemone.service.bundles.loading import (
    check_entry,
    open_bundle,
    serving_settings,
    with_bundle,
)
from systemone.service.bundles.manifest import PinnedSettings, read_json
from systemone.service.bundles.probes import Recording
from tests.service.bundles.conftest import edit, reseal, run

# Never change it: every later release must open it.
VERSION_1 = Path(__file__).parent / "version-1"


def test_a_bundle_of_version_1_opens():
    settings = with_bundle(load_settings(None, {"bundle": str(VERSION_1)}))
    entry = load_catalog(settings.catalog).find(settings.model[0])
    assert (entry.name, entry.source.folder) == ("Little", str(VERSION_1.resolve() / "model"))
    assert (entry.temperature, settings.backend.dtype) == (1.5, "bfloat16")
    assert list(read_json(VERSION_1 / "probes.json", Recording).probes) == ["json"]


def test_a_bundle_of_version_2_opens():
    opened = open_bundle(VERSION_1.with_name("version-2"), wheels=True)
    assert (opened.manifest.version, opened.manifest.model) == (2, "little")
    assert len(read_json(opened.folder / "probes.json", Recording).probes) == 5


def test_a_newer_version_is_refused_untouched(bundle):
    newer = '{"format": "systemone-bundle", "version": 4, "files": ["of another shape"]}'
    (bundle / "manifest.json").write_text(newer)
    with pytest.raises(SetupError, match=r"has version 4.*upgrade systemone"):
        open_bundle(bundle)
    assert (bundle / "manifest.json").read_text() == newer


@pytest.mark.parametrize("text", ["", "{", "[]", '{"name": "a web app"}', "[" * 200_000])
def test_a_damaged_manifest_is_named(bundle, text):
    (bundle / "manifest.json").write_text(text)
    with pytest.raises(SetupError, match=r"manifest\.json: is (damaged|not a bundle manifest)"):
        open_bundle(bundle)


@pytest.mark.parametrize(
    "path",
    [
        "../outside.json",
        "/outside.json",
        "model/../../outside.json",
        "model\\..\\outside.json",
        "model/modeling.py",
        "model/LICENSE.py",
        "model/pytorch_model.bin",
        "model/config.json\n",
        "sitecustomize.py",
    ],
)
def test_a_manifest_lists_only_data_inside_its_folder(bundle, path):
    edit(bundle / "manifest.json", lambda m: m["files"].update({path: m["files"]["models.yaml"]}))
    with pytest.raises(SetupError, match="only data, and only inside its folder"):
        open_bundle(bundle)


@pytest.mark.parametrize("name", ["model", "model/config.json", "models.yaml"])
def test_a_link_is_refused_even_to_the_right_content(bundle, tmp_path, name):
    (bundle / name).symlink_to((bundle / name).rename(tmp_path / "outside"))
    with pytest.raises(SetupError, match=f"{name}: is a link"):
        open_bundle(bundle)


def test_a_pipe_is_refused_unread(bundle):
    (bundle / "model/config.json").unlink()
    os.mkfifo(bundle / "model/config.json")
    with pytest.raises(SetupError, match="plain files only"):
        open_bundle(bundle)


@pytest.mark.parametrize("name", ["model/more.safetensors", "model/extra/a.jinja", "json.py"])
def test_an_unlisted_file_is_refused(bundle, name):
    (bundle / name).parent.mkdir(exist_ok=True)
    (bundle / name).touch()
    with pytest.raises(SetupError, match=name.removesuffix("/a.jinja")):
        open_bundle(bundle)


def test_system_files_and_a_link_to_the_bundle_are_fine(bundle, tmp_path):
    (bundle / "lost+found").mkdir()
    (bundle / "model/.DS_Store").touch()
    (bundle / "model/._model.safetensors").touch()
    (tmp_path / "current").symlink_to(bundle)
    assert open_bundle(tmp_path / "current").folder == bundle


def test_wheels_may_be_deleted_once_they_are_installed(bundle):
    (bundle / "wheels").mkdir()
    (bundle / "wheels/a-1-py3-none-any.whl").touch()
    reseal(bundle)
    shutil.rmtree(bundle / "wheels")
    assert open_bundle(bundle).manifest.model == "little"
    assert "wheels/a-1-py3-none-any.whl: is missing" in run("bundle", "verify", bundle).output


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": {"folder": "../little"}}, "points outside"),
        ({"source": {"hub": "owner/name"}}, "points outside"),
        ({"name": "another"}, "must list the manifest's model"),
        ({"calibration": ["../fit.json"]}, "own calibrations"),
        ({"engine_args": {"trust_remote_code": True}}, "trust_remote_code is not allowed"),
        ({"engine_args": {"worker_cls": "a.B"}}, "worker_cls is not allowed"),
        ({"engine_args": {"load_format": "pt"}}, "load_format is not allowed"),
        ({"engine_args": {"model": "elsewhere"}}, "model is not allowed"),
        ({"engine_args": {"quantization": "../file"}}, "quantization is not allowed"),
        ({"engine_args": {"hf_overrides": {"auto_map": {"A": "o/n--m.C"}}}}, "`auto_map` names"),
        ({"image_options": {"trust_remote_code": True}}, "trust_remote_code is not allowed"),
    ],
)
def test_the_entry_is_not_trusted(bundle, keys, message):
    edit(bundle / "models.yaml", lambda catalog: catalog["models"][0].update(keys))
    reseal(bundle)
    with pytest.raises(SetupError, match=message):
        open_bundle(bundle)


@pytest.mark.parametrize("entry", load_catalog().models, ids=lambda entry: entry.name)
def test_every_built_in_entry_can_be_bundled(entry):
    assert check_entry(entry) is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.safetensors.index.json", {"weight_map": {"w": "../../other.safetensors"}}),
        ("model.safetensors.index.json", {"weight_map": {"w": "README.md"}}),
        ("config.json", {"transformers_weights": "tokenizer.json"}),
        ("config.json", {"text_config": {"auto_map": {"AutoModel": "owner/name--module.Class"}}}),
        ("config.json", {"_attn_implementation_internal": "owner/kernel"}),
        ("config.json", {"configuration_files": ["../config.1.0.json"]}),
        ("tokenizer_config.json", {"vocab_file": "/outside.json"}),
        ("processor_config.json", {"trust_remote_code": True}),
        ("adapter_config.json", {}),
    ],
)
def test_the_models_own_json_is_not_trusted(bundle, name, content):
    (bundle / "model" / name).write_text(json.dumps(content))
    reseal(bundle)
    with pytest.raises(SetupError, match=f"model/{name}: "):
        open_bundle(bundle)


def test_what_real_checkpoints_hold_is_fine(bundle):
    usual = {
        "_name_or_path": "/training/run",
        "auto_map": {"AutoConfig": "configuration_phi3.Phi3Config"},
        "_attn_implementation": "sdpa",
        "tokenizer_file": None,
        "weight_map": {"lm_head.weight": "model.safetensors"},
    }
    edit(bundle / "model/config.json", lambda config: config.update(usual))
    reseal(bundle)
    assert open_bundle(bundle).manifest.model == "little"


@pytest.mark.parametrize(("site", "pinned", "size"), [(0, None, 0), (0, 20, 0), (None, 20, 20)])
def test_a_site_can_turn_shortlists_off(tmp_path, site, pinned, size):
    settings = Settings(backend=BackendSettings(shortlist=site))
    kept = PinnedSettings("float32", None, shortlist=pinned)
    assert serving_settings(tmp_path, ["model"], kept, settings).backend.shortlist == size
