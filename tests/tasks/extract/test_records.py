"""Lists of records, and choice and noul fields, through the server."""

import json
import re

import pytest

from tests.fakes import favouring
from tests.pictures import drawing, inline
from tests.server.envelope import refusal
from tests.tasks.extract.contract import extract
from tests.tasks.extract.fakes import by_prompt

COLUMNS = {"name": {"type": "text"}, "count": {"type": "number"}, "sum": {"type": "number"}}
ROWS = [["Green tea", 2, 7.0], ["Cake", 3, 13.5]]


def records(server, state, keys, rows=ROWS, columns=COLUMNS, **rest):
    """The model lists `keys`. For a row that has one of the names, it wants that row's values."""

    def reply(name, prompt):
        if name == "items":
            return json.dumps(keys() if callable(keys) else keys)
        quoted = re.search("Look at the row (.*)", prompt)[1]
        row = next((row for row in rows if row[0] in quoted), ["?", 99, 99])
        return json.dumps(str(row[[*columns].index(name)]))

    server.engine.logits = by_prompt(reply)
    server.engine.logprobs = lambda prompt, labels: [-9.0 * ("B" in it) for it in labels]
    return extract(server, state, {"items": {"type": "list", "items": columns}}, **rest)


def values(body):
    return [[*record.values()] for record in body["answers"]["items"]["value"]]


@pytest.mark.parametrize(
    "state",
    [
        "Item       Qty  Price  Sum\nGreen tea  2    3.50   7.00\nCake       3    4.50   13.50",
        "| Item | Qty | Sum |\n|---|---|---|\n| Green tea | 2 | $7.00 |\n| Cake | 3 | $13.50 |",
        "item,qty,sum\r\nGreen tea,2,7.00\r\nCake,3,13.50\r\n",
        "Green tea\n  2 @ 3.50   7.00\nCake\n  3 @ 4.50  13.50\nTOTAL 20.50",
        "Item: Green tea\nQuantity: 2\nTotal: 7.00\n\nItem: Cake\nQuantity: 3\nTotal: 13.50",
        "We had 2 Green tea for $7 and 3 Cake for $13.50. That makes $20.50.",
        '[{"n": "Green tea", "q": 2, "s": 7}, {"n": "Cake", "q": 3, "s": 13.5}]',
    ],
)
def test_each_layout_gives_the_same_records(server, state):
    assert values(records(server, state, ["Green tea", "Cake"])) == ROWS


@pytest.mark.parametrize("rule", ["", "---|---|---\n"])
def test_a_column_s_heading_is_no_record(server, rule):
    state = f"Item | Qty | Sum\n{rule}Green tea | 2 | 7.00\nCake | 3 | 13.50"

    def keys():
        is_first = sum("generate" in call for call in server.engine.calls) == 1
        return ["Item"] if is_first else ["Green tea", "Cake"]

    assert values(records(server, state, keys)) == ROWS


def test_a_value_from_another_row_is_not_taken(server):
    rows = [["Green tea", 3, 13.5], ["Cake", 2, 7.0]]
    body = records(server, "Green tea 2 7.00\nCake 3 13.50", ["Green tea", "Cake"], rows)
    tea, cake = values(body)
    assert ({*tea[1:]}, {*cake[1:]}) == ({2, 7}, {3, 13.5})


def test_two_fields_do_not_share_a_number(server):
    body = records(server, "Cake 4.50", ["Cake"], [["Cake", "4.50", "4.50"]])
    assert sorted(values(body)[0][1:], key=str) == [4.5, None]


def test_a_title_and_the_totals_are_no_records(server):
    state = "CAFE 21\n\nGreen tea 2 7.00\nCake 3 13.50\nSubtotal 20.50\nTip 2.00"
    assert values(records(server, state, ["CAFE", "Green tea", "Cake", "Subtotal", "Tip"])) == ROWS


def test_a_table_goes_on_below_a_subtotal(server):
    state = "Green tea 2 7.00\nSubtotal 7.00\nCake 3 13.50\nTotal 20.50"
    assert values(records(server, state, ["Green tea", "Subtotal", "Cake", "Total"])) == ROWS


def test_taxes_are_records_if_the_list_begins_with_one(server):
    rows = [["VAT", 7, 1.4], ["Sales tax", 2, 0.4]]
    body = records(server, "VAT 7 1.40\nSales tax 2 0.40", ["VAT", "Sales tax"], rows)
    assert values(body) == rows


def test_a_key_loses_the_quantity_that_it_took_in(server):
    body = records(server, "2 Green tea 7.00\nCake x 3 - 13.50", ["2 Green tea", "Cake x 3"])
    assert values(body) == ROWS


def test_the_headings_show_which_cell_is_the_key(server):
    state = "sku,name,qty,sum\nT-a,Green tea,2,7.00\nC-b,Cake,3,13.50"
    assert values(records(server, state, ["T-a", "C-b"])) == ROWS


def test_repeated_keys_have_their_own_rows(server):
    body = records(server, "Cake 3 13.50\nCake 3 13.50", ["Cake", "Cake"])
    assert body["answers"]["items"]["spans"] == [[0, 12], [13, 25]]


def test_a_long_list_is_cut_and_says_so(server, monkeypatch):
    monkeypatch.setattr("systemone.tasks.extract.records.MAX_RECORDS", 1)
    body = records(server, "Green tea 2 7.00\nCake 3 13.50", ["Green tea", "Cake"])
    assert (values(body), body["truncated"]) == (ROWS[:1], True)


def test_with_an_image_the_model_spells_the_records(server):
    body = records(server, None, ["Green tea", "Cake"], images=[inline(drawing())])
    assert values(body) == ROWS
    assert "spans" not in body["answers"]["items"]


def test_choice_and_noul_fields_are_answered_as_questions(server):
    asked = {
        "currency": {"type": "choice", "criteria": {"EUR": None, "USD": None}},
        "paid": {"type": "noul", "instructions": "Is it paid?"},
    }
    server.engine.logprobs = favouring("USD")
    values = extract(server, "Total $5", asked)["answers"]
    answers = server.post({"state": "Total $5", "questions": asked}).json()["answers"]
    assert values["currency"] == answers["currency"] | {"value": "USD"}
    assert values["paid"] == answers["paid"] | {"value": True}


def test_a_choice_that_is_too_long_is_refused_as_a_field(server):
    asked = {"paid": {"type": "noul", "instructions": "a" * 16_000}}
    assert refusal(server.post({"state": "x", "fields": asked}), 400).startswith("fields.paid: ")
