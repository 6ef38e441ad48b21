"""What the playground copies, run as it is."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.server.console.steps import choose, copied, press, run, sign_in, state_box
from tests.servers import ROOT

NODE = shutil.which("node", path=f"{ROOT}/.tools/node/bin{os.pathsep}{os.environ['PATH']}")
PROGRAMS = {"curl": ["sh"], "Python": [sys.executable], "TypeScript": [NODE, "--input-type=module"]}
STATES = {
    "Text": "it's $HOME `id` ${a} \\n \"Zoë\" 😀\nJSON\n'''",
    "JSON": '{"b": 1.10, "2": [true, null], "__proto__": "é"}',
}


@pytest.mark.skipif(not (NODE and shutil.which("curl")), reason="Node or curl is not installed")
def test_each_language_sends_what_the_playground_sent(owner, start_fake, visit):
    key, server = owner.key(), start_fake()
    page = visit(server)
    sign_in(page, key)
    press(page, "Image")
    for form, state in STATES.items():
        choose(page, "Send the state as", form)
        state_box(page).fill(state)
        server.engine.forget()
        run(page)
        prompts, images = server.engine.prompts, server.engine.images
        for language, command in PROGRAMS.items():
            choose(page, "Show", language)
            code = copied(page, f"Copy as {language}")
            assert key not in code
            server.engine.forget()
            environment = {"PATH": os.environ["PATH"], "SYSTEMONE_API_KEY": key}
            done = subprocess.run(
                command, input=code.encode(), env=environment, capture_output=True
            )
            assert b"probabilities" in done.stdout, done.stderr
            assert (server.engine.prompts, server.engine.images) == (prompts, images)
