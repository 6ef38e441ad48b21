import json

import pytest
from click.testing import CliRunner

from systemone.cli import main
from systemone.engines import loading
from systemone.tools.doctor import fit, machine, report
from systemone.tools.doctor.driver import Driver, Gpu
from systemone.tools.doctor.findings import GIB

# The shape of Qwen3-4B: 7.5 GiB in bfloat16, and 144 KiB of cache a token.
NUMBERS = 4_022_468_096
CONFIG = {
    "dtype": "bfloat16",
    "head_dim": 128,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "max_position_embeddings": 32_768,
    "num_attention_heads": 32,
    "num_hidden_layers": 36,
    "num_key_value_heads": 8,
    "vocab_size": 151_936,
}


def card(gib, *, free=None, capability=(9, 0)):
    return Gpu("A card", capability, gib * GIB, (gib if free is None else free) * GIB)


@pytest.fixture
def model(tmp_path):
    """Its weights are a sparse file, which takes no room on disk."""
    folder = tmp_path / "four"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    tensor = {"dtype": "BF16", "shape": [NUMBERS], "data_offsets": [0, 2 * NUMBERS]}
    header = json.dumps({"__metadata__": {}, "weight": tensor}).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + 2 * NUMBERS)
    return folder


@pytest.fixture
def doctor(model, monkeypatch):
    """Runs the command on a described machine, and gives what is not `ok` as lines of text."""

    def run(*gpus, flags=(), driver=None, vllm="cuda", memory=64, has_card=True, **engine_args):
        driver = driver or (Driver((13, 0), 0, list(gpus)) if gpus else None)
        monkeypatch.setattr(report, "find_driver", lambda: driver)
        monkeypatch.setattr(report, "check_for_vllm", lambda _: ())
        monkeypatch.setattr(machine, "has_nvidia_card", lambda: has_card)
        monkeypatch.setattr(machine, "_cuda_of_torch", lambda: (13, 0))
        monkeypatch.setattr(loading, "has_cuda_gpu", lambda: bool(driver and driver.gpus))
        for module in (report, loading):
            monkeypatch.setattr(module, "vllm_device", lambda: vllm)
        monkeypatch.setattr(fit, "free_memory", lambda: memory * GIB)
        monkeypatch.setenv("SYSTEMONE_BACKEND_ENGINE_ARGS", json.dumps(engine_args))
        arguments = ["doctor", "--json", "--model", str(model), *flags]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        run.findings = json.loads(result.stdout)
        faults = [finding for finding in run.findings if finding["status"] != "ok"]
        assert all(fault["remedy"] for fault in faults)
        assert result.exit_code == any(fault["status"] == "problem" for fault in faults)
        return "\n".join("{status}: {fact}; {remedy}".format(**fault) for fault in faults)

    return run
