"""The Python API and `systemone ask`."""

import datetime
import json
import re
from pathlib import Path

import click
import msgspec
import pytest
from click.testing import CliRunner

import systemone
from systemone.cli import main
from systemone.cli.terminal import format_response
from tests.fakes import favouring
from tests.tasks.extract.contract import EVERY_TYPE, extract
from tests.tasks.extract.fakes import by_prompt, replying

STATE = "Anna waits 2 hours until tomorrow."


def test_the_api_takes_typed_or_plain_fields_and_gives_typed_values(server):
    server.engine.logits = replying(who='"Anna"', day='"tomorrow"')
    fields = {
        "who": systemone.TextField(null_threshold=1),
        "day": {"type": "date", "null_threshold": 1},
        "age": systemone.EstimateField(min=0, max=100),
    }
    with systemone.SystemOne(url=server.url) as client:
        got = client.extract(
            *(STATE, fields), reference_date=datetime.date(2024, 2, 28), include_quantiles=True
        )
        with pytest.raises(systemone.SystemOneError, match=r"fields\.age\.min"):
            client.extract(STATE, {"age": systemone.EstimateField(min=1, max=1)})
    who, day, age = got.answers.values()
    assert (type(who), who.value, who.span) == (systemone.TextValue, "Anna", (0, 4))
    assert (day.value, len(age.quantiles)) == ("2024-02-29", 99)


def test_a_large_integer_reaches_python_and_the_terminal_whole(server):
    server.engine.logits = replying(id=f'"{(number := 9400111899223197428491)}"')
    with systemone.SystemOne(url=server.url) as client:
        got = client.extract(f"No. {number}", {"id": systemone.NumberField(null_threshold=1)})
    assert got.answers["id"].value == number
    assert str(number) in format_response(got)


def test_ask_prints_what_the_server_answers(server):
    request = {"state": STATE, "fields": EVERY_TYPE, "reference_date": "2026-03-04"}
    result = CliRunner().invoke(main, ["ask", "-", "--url", server.url], input=json.dumps(request))
    assert json.loads(result.stdout) == extract(server, STATE, EVERY_TYPE)


def test_a_terminal_shows_every_type_and_no_text_steers_it(server):
    state = "An\x9bna" + STATE
    server.engine.logprobs = favouring("An")
    server.engine.logits = replying(
        **dict.fromkeys([*EVERY_TYPE, "cost", "value"], '"An\x9bnaAnna"')
    )
    drawn = format_response(
        msgspec.convert(extract(server, state, EVERY_TYPE), systemone.Extraction)
    )
    lines = click.unstyle(drawn).splitlines()
    assert lines[0] == 'who: "An naAnna" (characters 0 to 9)'
    assert [line.split(":")[0] for line in lines[:-1] if line[:1].isalpha()] == [*EVERY_TYPE]


def test_the_example_invoice_is_read(server):
    lines = {"Business": ("2", "$36.00"), "Flyers": ("5", "$62.50")}
    wanted = {"total": "$98.50", "due_date": "30 days after 10 March 2026"}

    def reply(name, prompt):
        if row := re.search(r"Description: (\w+)", prompt):
            return json.dumps(lines[row[1]][name == "amount"])
        return json.dumps(wanted.get(name, ["Business cards", "Flyers"]))

    server.engine.logits = by_prompt(reply)
    server.engine.logprobs = lambda prompt, labels: [-9.0 * ("B" in it) for it in labels]
    request = Path(__file__).parents[3] / "examples/invoice/request.json"
    result = CliRunner().invoke(main, ["ask", str(request), "--url", server.url])
    total, due, currency, items = json.loads(result.stdout)["answers"].values()
    assert (total["value"], due["value"], currency["value"]) == (98.5, "2026-04-09", "USD")
    assert items["value"][1] == {"description": "Flyers", "quantity": 5, "amount": 62.5}
