"""Records and reranking in the playground, in Chromium."""

import json
import re

from playwright.sync_api import expect

from systemone.protocol import fields
from tests.server.console.steps import (
    MARKUP,
    PHONE,
    answer,
    assert_no_markup,
    assert_nothing_cut_off,
    button,
    choose,
    controls,
    double_click,
    expect_error,
    press,
    run,
)


def test_records_are_asked_for_in_the_form_and_shown_as_a_table(server, visit, monkeypatch):
    async def extract(decoded, context):
        start = decoded.request.state.index("Desk lamp")
        sure = {"confidence": 0.9, "p_null": 0.2}
        record = {
            "product": fields.TextValue(value=MARKUP, span=(start, start + 9), **sure),
            "price": fields.NumberValue(value=None, accept=False, reason="unsure", **sure),
            "taxed": fields.NoulValue(value=False, noul=0.25),
        }
        values = {name: answer.value for name, answer in record.items()}
        answers = {"lines": fields.ListValue(value=[values], confidence=0.5, records=[record])}
        usage = fields.ExtractUsage(1, 1, 1, 0, 0, 1)
        return fields.Extraction(model="fake", answers=answers, truncated=False, usage=usage)

    monkeypatch.setattr(server.service, "answer", extract)
    page = visit(server)
    page.set_viewport_size(PHONE)
    press(page, "Line items")
    inner = page.get_by_role("group", name="Record field")
    double_click(inner.nth(1).get_by_role("button"))
    press(page, "Add record field")
    page.keyboard.type("price")
    page.keyboard.press("Control+Enter")
    expect_error(controls(page, "Name").last, "price is taken; choose another name.")
    controls(page, "Name").last.fill("taxed")
    controls(page, "Type").last.select_option("noul")
    inner.get_by_label("decimals").fill("7")
    run(page)
    expect_error(inner.get_by_label("decimals"), "Give a whole number from 0 to 6.")
    inner.get_by_label("decimals").fill("")

    # The record's fields outlast another kind of item and the JSON view.
    controls(page, "items").select_option("text")
    for view in ("JSON", "Form"):
        choose(page, "Edit the fields as", view)
    controls(page, "items").select_option("records")
    asked = run(page).request.post_data_json["fields"]["lines"]["items"]
    types = {name: field["type"] for name, field in asked.items()}
    assert types == {"product": "text", "price": "number", "taxed": "noul"}
    cells = [f"{MARKUP}90.0%", "\N{EN DASH}20.0%not accepted: unsure", "false75.0%"]
    expect(answer(page, "lines").locator("td")).to_have_text(cells)
    expect(page.locator("mark[data-names=product]")).to_have_text("Desk lamp")
    assert_no_markup(page)
    assert_nothing_cut_off(page)


def test_documents_are_shown_in_the_order_of_their_relevance(server, visit):
    page = visit(server)
    choose(page, "Task", "Rerank")
    for label, message, text in [
        ("Query", "Write what to search for.", "refunds"),
        ("Document 0", "Write this document, or remove it.", MARKUP),
        ("Document 1", "Write this document, or remove it.", "Two\nlines"),
    ]:
        page.keyboard.press("Control+Enter")
        expect_error(controls(page, label), message)
        controls(page, label).fill(text)
    press(page, "Add document")
    page.keyboard.type("unwanted")
    double_click(button(page, "Remove document").last)
    page.reload()
    expect(controls(page, "Query")).to_have_value("refunds")
    reply = run(page)
    documents = [MARKUP, "Two\nlines"]
    results = reply.json()["results"]
    expect(page.locator(".marked")).to_have_text([documents[it["index"]] for it in results])
    scores = [f"{it['relevance_score']:.1%}" for it in results]
    expect(page.locator(".answer .number")).to_have_text(scores)
    assert_no_markup(page)

    choose(page, "Edit the documents as", "JSON")
    text = page.get_by_label("The documents as JSON")
    assert json.loads(text.input_value()) == documents
    text.fill('["a", {"text": "b"}]')
    choose(page, "Edit the documents as", "Form")
    expect_error(text, re.compile("The form has no control for this"))
    assert run(page).ok
    expect(answer(page, "Document 1")).to_contain_text('{"text":"b"}')
