"""Described machines, and a model of a real size that takes no room on disk."""

import json

from systemone.engines import hardware
from systemone.engines.hardware import GIB, Driver, Gpu
from systemone.engines.preflight import checks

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


class Card(Gpu, frozen=True):
    free: float

    def free_bytes(self):
        return self.free


def card(gib, *, free=None, capability=(9, 0)):
    return Card(0, "A card", capability, gib * GIB, (gib if free is None else free) * GIB)


def describe(monkeypatch, *gpus, driver=None, vllm="cuda", memory=64, has_card=True):
    driver = driver or (Driver((13, 0), 0, list(gpus)) if gpus else None)
    monkeypatch.setattr(hardware, "find_driver", lambda: driver)
    monkeypatch.setattr(hardware, "has_nvidia_card", lambda: has_card)
    monkeypatch.setattr(hardware, "cuda_of_torch", lambda: (13, 0))
    monkeypatch.setattr(hardware, "vllm_device", lambda: vllm)
    monkeypatch.setattr(hardware, "free_memory", lambda: memory * GIB)
    monkeypatch.setattr(checks, "_check_host", lambda _: ())


def save_model(tmp_path, **config):
    """Its weights are a sparse file."""
    folder = tmp_path / "four"
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    tensor = {"dtype": "BF16", "shape": [NUMBERS], "data_offsets": [0, 2 * NUMBERS]}
    header = json.dumps({"__metadata__": {}, "weight": tensor}).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + 2 * NUMBERS)
    return folder
