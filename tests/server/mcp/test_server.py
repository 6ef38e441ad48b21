"""Every test goes through the official SDK's client, which checks results against our schemas."""

import asyncio
import json
import os
import sys

import jsonschema
import pytest
from click.testing import CliRunner
from mcp import Client, MCPError, StdioServerParameters

from systemone.cli import main
from systemone.engines import loading
from systemone.protocol.errors import SetupError
from systemone.sdk.backends import connect
from systemone.server.mcp.server import build_server
from tests.sdk.typed.test_fields import present
from tests.servers import ROOT, TICKET
from tests.tasks.extract.fakes import WritingEngine, replying

CALLS = {
    "decide": TICKET | {"windows": {"combine": "any"}},
    "extract": {"state": "Pay twelve € to Zoë", "fields": {"it": {"type": "number"}}},
    "rerank": {"query": "refunds", "documents": ["a", {"text": "b"}, "c"], "top_n": 2},
}
ROUTES = {"decide": "/v1/systemone", "extract": "/v1/extract", "rerank": "/v1/rerank"}


@pytest.fixture
def server(start_fake):
    server = start_fake(make_engine=WritingEngine)
    server.engine.logits, server.engine.logprobs = replying(it='"twelve"'), present
    return server


def call(backend, *calls):
    async def run():
        try:
            async with Client(build_server(backend)) as client:
                return [await client.call_tool(*it) for it in calls]
        finally:
            await backend.close()

    return asyncio.run(run())


def command(*flags):
    arguments = ["-m", "systemone", "mcp", *flags]
    return StdioServerParameters(
        command=sys.executable, args=arguments, cwd=ROOT, env={**os.environ}
    )


def test_the_command_gives_the_answers_of_the_server_behind_it(server):
    async def run():
        # With the handshake that older hosts use. The other tests use the newest protocol.
        async with Client(command("--url", server.url), mode="legacy") as client:
            tools = (await client.list_tools()).tools
            return tools, await asyncio.gather(*(client.call_tool(*it) for it in CALLS.items()))

    tools, results = asyncio.run(run())
    assert [tool.name for tool in tools] == [*CALLS]
    for tool, result in zip(tools, results, strict=True):
        jsonschema.validate(CALLS[tool.name], tool.input_schema)
        assert "$ref" not in json.dumps(tool.input_schema)
        assert json.loads(result.content[0].text) == result.structured_content
        direct = server.http.post(ROUTES[tool.name], json=CALLS[tool.name]).json()
        key = "results" if tool.name == "rerank" else "answers"
        assert result.structured_content[key] == direct[key]
    assert results[1].structured_content["answers"]["it"]["value"] == 12


def test_a_mistake_is_a_result_that_names_it_and_the_next_call_works(server):
    mistakes = {
        "questions.a.type": ("decide", {"state": "x", "questions": {"a": {"type": "nuol"}}}),
        "fields: is an unknown key": ("decide", CALLS["extract"]),
        "fields: is missing": ("extract", {"state": "x"}),
        "questions: is a string that does not": ("decide", {"state": "x", "questions": "{a"}),
        "questions.a: is a duplicate": ("decide", {"state": "x", "questions": '{"a":1,"a":2}'}),
        "query": ("rerank", None),
        "windows": ("decide", TICKET | {"state": "long " * 4000}),
    }
    *failed, last = call(connect(url=server.url), *mistakes.values(), ("decide", TICKET))
    for expected, result in zip(mistakes, failed, strict=True):
        assert result.is_error
        assert expected in result.content[0].text
    assert not last.is_error


def test_an_argument_may_come_as_a_string_of_json(server):
    def in_strings(arguments):
        return {key: it if isinstance(it, str) else json.dumps(it) for key, it in arguments.items()}

    quoted = [(name, in_strings(it)) for name, it in CALLS.items()]
    results = call(connect(url=server.url), *CALLS.items(), *quoted)
    contents = [it.structured_content for it in results]
    found = [it.get("answers") or it["results"] for it in contents]
    assert found[:3] == found[3:]


def test_an_unknown_tool_is_a_protocol_error(server):
    with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match="decide"), flatten_subgroups=True):
        call(connect(url=server.url), ("decid", TICKET))


def test_a_model_that_cannot_load_says_why_in_the_result(monkeypatch):
    async def fail(*_):
        raise SetupError("the weights are missing")

    monkeypatch.setattr(loading, "load_engine", fail)
    (result,) = call(connect("fake/fake"), ("decide", TICKET))
    assert result.is_error
    assert "the weights are missing" in result.content[0].text


def test_without_the_sdk_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.setattr("systemone.cli.mcp.log_plainly", lambda: None)
    result = CliRunner().invoke(main, ["mcp"])
    assert (result.exit_code, "systemone[mcp]" in result.output) == (1, True)


@pytest.mark.real
def test_a_model_in_process_answers_on_standard_output():
    async def run():
        async with Client(command("--model", "minilm")) as client:
            questions = {"team": TICKET["questions"]["team"]}
            return await client.call_tool("decide", TICKET | {"questions": questions})

    assert asyncio.run(run()).structured_content["answers"]["team"]["choice"] == "billing"
