"""What a site does with a bundle. test_air_gap.py runs it where there is only loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.servers import ROOT, ProcessServer


def systemone(*arguments, **options):
    subprocess.run([sys.executable, "-m", "systemone", *arguments], check=True, **options)


def main(bundle, engine, scratch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert os.geteuid() != 0
    assert not os.listdir(Path.home())
    assert os.statvfs(bundle).f_flag & os.ST_RDONLY
    probes = json.loads(Path(bundle, "probes.json").read_text())["probes"]
    flags = ("--engine", engine, "--config", ROOT / "tests/patient.yaml")

    if engine == "transformers":  # each start of vLLM costs the suite a minute
        systemone("doctor", "--bundle", bundle)
        systemone("bundle", "verify", bundle, *flags)
        # A plain folder too, for which nothing switches the hub off.
        request = json.dumps(probes["json"]["request"]).encode()
        systemone("ask", "-", "--model", f"{bundle}/model", *flags, input=request)
    server = ProcessServer(scratch, "--bundle", bundle, *flags)
    try:
        replies = {name: server.post(probe["request"]).json() for name, probe in probes.items()}
    finally:
        server.close()
    assert server.process.returncode == 0, server.log
    Path(scratch, "replies.json").write_text(json.dumps(replies))


if __name__ == "__main__":
    main(*sys.argv[1:])
