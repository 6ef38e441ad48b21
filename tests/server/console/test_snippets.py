"""What the playground and the API reference copy, run as it is."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.server.console.steps import choose, copied, go_to, press, run, sign_in, state_box
from tests.servers import ROOT

NODE = shutil.which("node", path=f"{ROOT}/.tools/node/bin{os.pathsep}{os.environ['PATH']}")
PROGRAMS = {
    "curl": ["sh", "snippet.sh"],
    "Python": [sys.executable, "snippet.py"],
    "TypeScript": [NODE, "--experimental-strip-types", "snippet.ts"],
}
QUOTES = r""""it's $HOME `id` ${a} \\n \"\"\"Zoë\" 😀\nJSON\n' """ + "'''\""
# Each language's own objects can hold the first, only JavaScript's the second, and none the third.
STATES = [
    (f'{{"text": {QUOTES}, "n": [0.5, 7, true, null]}}', PROGRAMS),
    ('{"rate": 0.00005}', ["Python"]),
    (f'{{"b": 1.10, "2": [98765432109876543210, 1e-7], "__proto__": {QUOTES}}}', PROGRAMS),
]


@pytest.mark.skipif(not (NODE and shutil.which("curl")), reason="Node or curl is not installed")
def test_each_language_sends_what_the_playground_sent(owner, start_fake, visit, tmp_path):
    key, server = owner.key(), start_fake()
    # Here a .ts file cannot await at its top level.
    (tmp_path / "package.json").write_text('{"type": "commonjs"}')

    def execute(language, code, expected=b"probabilities"):
        assert key not in code
        server.engine.forget()
        (tmp_path / PROGRAMS[language][-1]).write_text(code)
        environment = {"PATH": os.environ["PATH"], "SYSTEMONE_API_KEY": key}
        done = subprocess.run(
            PROGRAMS[language], cwd=tmp_path, env=environment, capture_output=True
        )
        assert expected in done.stdout, done.stderr
        return server.engine.prompts, server.engine.images

    page = visit(server)
    sign_in(page, key)
    press(page, "Image")
    choose(page, "Send the state as", "JSON")
    for state, languages in STATES:
        state_box(page).fill(state)
        server.engine.forget()
        assert run(page).ok
        sent = server.engine.prompts, server.engine.images
        for language in languages:
            choose(page, "Show", language)
            assert execute(language, copied(page, f"Copy as {language}")) == sent
    press(page, "Search")
    server.engine.forget()
    assert run(page).ok
    sent = server.engine.prompts, server.engine.images
    choose(page, "Show", "TypeScript")
    assert execute("TypeScript", copied(page, "Copy as TypeScript"), b"relevance_score") == sent
    go_to(page, "API")
    execute("curl", copied(page, "Copy the first request"))
    route = page.locator("details", has_text="/v1/audits")
    route.locator("summary").click()
    # Only a request with a valid key gets as far as this refusal.
    execute("curl", copied(route, "Copy"), b"audits are for reviewers")
