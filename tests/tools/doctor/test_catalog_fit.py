import json

import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.engines import checkpoint, loading
from systemone.tools.doctor import catalog_fit, fit, report
from systemone.tools.doctor.driver import Driver
from systemone.tools.doctor.findings import GIB
from tests.tools.doctor.conftest import card


@pytest.fixture
def listed(monkeypatch):
    """Runs `systemone models` on a described machine, which has downloaded nothing."""

    def not_on_disk(source, patterns, *, local_files_only):
        assert local_files_only
        raise FileNotFoundError

    def run(*gpus, memory=16):
        monkeypatch.setattr(checkpoint, "snapshot", not_on_disk)
        monkeypatch.setattr(catalog_fit, "find_driver", lambda: Driver((13, 0), 0, list(gpus)))
        monkeypatch.setattr(loading, "has_cuda_gpu", lambda: bool(gpus))
        for module in (report, loading):
            monkeypatch.setattr(module, "vllm_device", lambda: "cuda")
        monkeypatch.setattr(fit, "free_memory", lambda: memory * GIB)
        run.text = CliRunner().invoke(main, ["models"], catch_exceptions=False).stdout
        entries = json.loads(CliRunner().invoke(main, ["models", "--json"]).stdout)
        return {entry["name"]: entry["fit"]["fits"] for entry in entries}

    return run


@pytest.mark.parametrize(
    ("gpus", "largest", "too_large"),
    [
        ([], "OneJev-0.8B", "Qwen3-4B-Instruct"),
        ([card(8)], "Qwen3-4B-Instruct-FP8", "OneJev-4B"),
        ([card(24)], "KnowLine-4B", "KnowLine-31B"),
        ([card(80, free=30)], "KnowLine-4B", "KnowLine-31B"),
        ([card(80, capability=(8, 0))], "KnowLine-31B", "Qwen3-4B-Instruct-FP8"),
    ],
)
def test_each_entry_is_marked_for_this_machine(listed, gpus, largest, too_large):
    fits = listed(*gpus)
    assert (fits[largest], fits[too_large]) == (True, False)
    assert None not in fits.values()


def test_the_listing_gives_licence_size_and_reason(listed):
    listed(card(24, capability=(8, 6)))
    assert "Apache-2.0; 62.5 GB to download" in listed.text
    assert "Does not fit: needs at least 60.2 GiB of GPU memory, and has 24.0 GiB" in listed.text
    assert "Does not fit: Qwen3-4B-Instruct-FP8 is set to FP8, which needs" in listed.text


def test_encoders_need_host_memory_even_beside_a_gpu(listed):
    assert listed(card(80, free=0))["all-mpnet-base-v2"]
    assert not listed(card(80), memory=1)["all-mpnet-base-v2"]


def test_a_users_entries_are_measured_on_disk_or_else_unknown(listed, model, monkeypatch):
    entries = [
        {"name": "mine", "source": {"folder": str(model)}},
        {"name": "moved", "source": {"folder": "nowhere"}},
        {"name": "remote", "source": {"hub": "some/model"}},
    ]
    (catalog := model.parent / "catalog.yaml").write_text(json.dumps({"models": entries}))
    monkeypatch.setenv("SYSTEMONE_CATALOG", str(catalog))
    assert [*listed(card(24)).values()][:3] == [True, None, None]
    assert listed(card(8))["mine"] is False
