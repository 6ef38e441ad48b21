import json

import click
import msgspec
from click.testing import CliRunner

from systemone.cli import main
from systemone.cli.terminal import format_response
from systemone.protocol.schema import Response
from tests.fakes import favouring
from tests.servers import TICKET


def ask(*words, input=None):
    return CliRunner().invoke(main, ["ask", *map(str, words)], input=input)


def test_a_file_or_standard_input_is_answered_as_json_when_piped(server, tmp_path):
    (tmp_path / "request.json").write_text(json.dumps(TICKET), encoding="utf-8-sig")
    from_file = ask(tmp_path / "request.json", "--url", server.url)
    piped = ask("-", "--url", server.url, input=json.dumps(TICKET))
    for result in (from_file, piped):
        assert json.loads(result.stdout)["answers"] == server.post().json()["answers"]


def test_a_bad_request_is_named_before_a_model_loads():
    result = ask("-", "--model", "fake/none", input='{"state": "", "questions": {"a": {}}}')
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Error: questions.a" in result.stderr


def test_bars_show_the_likeliest_options_and_no_text_steers_the_terminal(server):
    server.engine.logprobs = favouring("last")
    options = dict.fromkeys([*map(str, range(11)), "last\x1b[2J"])
    request = {"state": "", "questions": {"pick\x07": {"type": "choice", "criteria": options}}}
    drawn = format_response(msgspec.json.decode(server.post(request).content, type=Response))
    assert "\x07" not in drawn
    assert "\x1b[2J" not in drawn
    title, first, *_, rest, _, _ = click.unstyle(drawn).splitlines()
    assert title == "pick : last [2J (confidence 1.00)"
    assert first.endswith("█" * 30 + " 100.0%")
    assert rest.startswith("  and 2 more")
