"""A real engine on a bundle: only loopback, no root, an empty home and a read-only bundle."""

import json
import re
import shutil
import subprocess
import sys

import numpy
import pytest
from safetensors.numpy import save_file

from systemone.config.catalog import load_catalog
from systemone.engines.checkpoint import locate
from systemone.engines.hardware import vllm_device
from systemone.service.bundles.probes import TOLERANCES, probabilities
from tests.servers import ROOT

UNSHARE = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "--net", "--mount"]
# /run is hidden so that no daemon of the host's looks a name up for us. strace sees every process
# and library, where a patch of `socket` would see one Python.
ENTER = """set -e
folder=$1 trace=$2; shift 2
ip link set lo up
mount -t tmpfs none /run
mount --bind "$folder" "$folder"
mount -o remount,bind,ro "$folder"
exec setpriv --inh-caps=-all --ambient-caps=-all \
    strace -f --seccomp-bpf -qq -e trace=connect,sendto,sendmsg,sendmmsg -o "$trace" "$@"
"""
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"')
DNS = 53


@pytest.fixture(scope="module", autouse=True)
def _namespaces():
    for tool in ("unshare", "setpriv", "ip", "strace"):
        if not shutil.which(tool, path=PATH):
            pytest.skip(f"{tool} is not installed")
    if subprocess.run([*UNSHARE, "strace", "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces, or may not trace in them")


@pytest.fixture(scope="module")
def tiny_bundle(tmp_path_factory):
    """One layer of random weights, with SmolLM2's tokenizer."""
    folder = tmp_path_factory.mktemp("tiny")
    real = locate(load_catalog().find("smollm2-135m").source)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(real / name, folder)
    config = json.loads((real / "config.json").read_text())
    config |= {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    (folder / "config.json").write_text(json.dumps(config))
    matrices = [f"self_attn.{x}_proj" for x in "qkvo"]
    matrices += [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
    shapes = {f"layers.0.{name}": (64, 64) for name in matrices}
    shapes |= {f"layers.0.{name}_layernorm": 64 for name in ("input", "post_attention")}
    shapes |= {"norm": 64, "embed_tokens": (config["vocab_size"], 64)}
    random = numpy.random.default_rng(0)
    weights = {
        f"model.{name}.weight": random.normal(0, 0.4, shape).astype("float32")
        for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors")

    bundle = tmp_path_factory.mktemp("bundle")
    create = ["bundle", "create", folder, "--out", bundle, "--dtype", "float32"]
    subprocess.run(
        [sys.executable, "-m", "systemone", *create, "--engine=transformers"], check=True
    )
    shutil.rmtree(folder)
    return bundle


def addresses_tried(read_only, scratch, *python):
    (scratch / "home").mkdir()
    trace = scratch / "trace"
    done = subprocess.run(
        [*UNSHARE, "sh", "-c", ENTER, "sh", read_only, trace, sys.executable, *python],
        cwd=ROOT,
        env={"HOME": str(scratch / "home"), "PATH": PATH, "USER": "site", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return {(host, int(port)) for port, host in ADDRESS.findall(trace.read_text())}


def outside(addresses):
    """A look-up of a name counts, though the resolver is often on loopback."""
    inside = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
    return {(host, port) for host, port in addresses if host not in inside or port == DNS}


def test_the_trace_shows_a_childs_connection(tmp_path, tmp_path_factory):
    connect = (
        "import os, socket; server = socket.create_server(('127.0.0.2', 8123));"
        "os.wait() if os.fork() else socket.create_connection(server.getsockname())"
    )
    tried = addresses_tried(tmp_path_factory.mktemp("empty"), tmp_path, "-c", connect)
    assert outside(tried) == {("127.0.0.2", 8123)}


@pytest.mark.real
@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_a_bundle_is_served_and_no_outside_connection_is_tried(tiny_bundle, engine, tmp_path):
    if engine == "vllm" and vllm_device() is None:
        pytest.skip("vLLM is not installed; run scripts/install --dev")
    offline = ("-m", "tests.service.bundles.offline", tiny_bundle, engine, tmp_path)
    tried = addresses_tried(tiny_bundle, tmp_path, *offline)
    assert tried, "the requests to the server should be in the trace"
    assert outside(tried) == set()

    replies = json.loads((tmp_path / "replies.json").read_text())
    probes = json.loads((tiny_bundle / "probes.json").read_text())["probes"]
    assert len(probes) == 4
    for name, probe in probes.items():
        assert replies[name]["diagnostics"]["backend"] == engine
        recorded = pytest.approx(probabilities(probe["answers"]), abs=TOLERANCES["float32"])
        assert probabilities(replies[name]["answers"]) == recorded
