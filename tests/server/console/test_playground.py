"""The playground's requests and answers, in Chromium."""

import json

from playwright.sync_api import expect

from systemone.protocol import fields
from tests.fakes import favouring
from tests.server.console.steps import (
    MARKUP,
    PHONE,
    answer,
    assert_no_markup,
    assert_nothing_cut_off,
    button,
    choose,
    controls,
    expect_error,
    fact,
    press,
    run,
    state_box,
)

LONG = 9400111899223197428491
FOCUS_ORDER = """() => {
  window.focused = [];
  addEventListener("focusin", ({target}) => focused.push(target.ariaLabel ?? target.textContent));
}"""


def test_the_examples_run_and_show_the_server_s_figures(server, visit):
    server.engine.logprobs = favouring("shipping")
    page = visit(server)
    press(page, "Run")
    expect(answer(page, "team").locator(".verdict")).to_have_text("shipping")
    long_level = "it can wait until somebody has nothing better to do next week " * 2
    page.get_by_label("Level 0").fill(long_level)
    stale = page.get_by_text("The request has changed since these answers")
    expect(stale).to_be_visible()

    response = run(page).json()
    expect(stale).to_be_hidden()
    confidence = response["answers"]["team"]["confidence"]
    expect(answer(page, "team")).to_contain_text(f"confidence {confidence:.2f}")
    expect(answer(page, "urgency").locator(".number")).to_have_text(["33.3%"] * 3)
    track, bar = answer(page, "refund").locator(".track, .track span").all()[:2]
    assert abs(bar.bounding_box()["width"] - track.bounding_box()["width"] / 2) < 1
    expect(fact(page, "Tokens")).to_have_text(f"{response['usage']['input_tokens']:,}")
    expect(fact(page, "Credits")).to_have_text("Free")
    assert_nothing_cut_off(page)
    page.set_viewport_size(PHONE)
    assert_nothing_cut_off(page)

    # The rest is by keyboard.
    for example in ("Incident", "Review", "Image"):
        button(page, example).press("Enter")
        asked = run(page).request.post_data_json["questions"]
        expect(page.locator(".answer h3")).to_have_text(list(asked))
    assert len(server.engine.images) == 1
    page.get_by_role("radio", name="Answers").press("ArrowRight")
    expect(page.locator("pre")).to_contain_text('"diagnostics"')
    page.evaluate(FOCUS_ORDER)
    controls(page, "Model").focus()
    for _ in range(7):
        page.keyboard.press("Tab")
    assert {"Undo", "RunCtrl ↵", "State", "Remove image 1"} <= set(page.evaluate("focused"))


def test_the_request_reaches_the_model_as_it_was_typed(server, visit):
    page = visit(server)
    choose(page, "Send the state as", "JSON")
    typed = '{"b": 1.10, "2": "Zoë 東京", "1": 98765432109876543210}'
    state_box(page).fill(typed)
    for _ in range(3):
        button(page, "Remove").first.press("Enter")
    page.keyboard.press("Control+Enter")
    expect_error(button(page, "Add question"), "Add at least one question.")
    press(page, "Add question")
    page.keyboard.type("10")
    controls(page, "Type").select_option("choice")
    for box, name in zip(page.get_by_label("Option", exact=True).all(), (MARKUP, "2"), strict=True):
        box.fill(name)
    sent = run(page).request.post_data
    questions = {"10": {"type": "choice", "criteria": {MARKUP: None, "2": None}}}
    assert json.loads(sent)["questions"] == questions
    assert typed in server.engine.prompts[0]
    assert f"A. {MARKUP}\nB. 2" in server.engine.prompts[0]
    assert MARKUP in answer(page, "10").locator(".label").all_text_contents()
    for view in ("Response", "curl", "Answers"):
        assert_no_markup(page)
        choose(page, "Show", view)
    choose(page, "Edit the questions as", "JSON")
    assert run(page).request.post_data == sent


def test_a_question_is_inspected_and_its_comparisons_are_shown(server, visit):
    server.engine.logprobs = favouring("shipping")
    page = visit(server)
    choose(page, "Send the state as", "JSON")
    state_box(page).fill(json.dumps({"total": 120, "note": MARKUP}))
    controls(page, "Description").first.fill("total is over 500")
    page.get_by_label("Inspect").check()
    page.reload()
    detail = run(page).json()["diagnostics"]["questions"]["team"]
    team = answer(page, "team")
    expect(team.get_by_role("listitem")).to_have_text(["total is over 500false"])
    expect(team.locator(".notice")).to_have_text(detail["inspection"]["warning"])
    for title, key in [("Options reversed", "reversed"), ("Empty state", "empty_state")]:
        share = detail["inspection"][key]["probabilities"]["shipping"]
        expect(fact(team, title)).to_have_text(f"shipping ({share:.1%})")
    assert team.locator("pre").all_text_contents() == detail["inspection"]["texts"]
    tokens = team.locator("details", has_text="next tokens").locator(".label").all_text_contents()
    assert [*map(json.loads, tokens)] == [*detail["inspection"]["next_tokens"]] != []
    assert_no_markup(page)
    page.locator(".findings summary").evaluate_all("all => all.forEach(it => it.click())")
    page.set_viewport_size(PHONE)
    assert_nothing_cut_off(page)


def test_extracted_values_keep_their_digits_and_their_spans(server, visit, monkeypatch):
    state = f"😀𠮷 {MARKUP} from Zoë 🎉 Ltd"

    def span(text):
        return state.index(text), state.index(text) + len(text)

    async def extract(decoded, context):
        sure = {"confidence": 0.9, "p_null": 0.1}
        answers = {
            "supplier": fields.TextValue(value="Zoë 🎉 Ltd", span=span("Zoë 🎉 Ltd"), **sure),
            "total": fields.NumberValue(value=None, guess=10**21, **sure),
            "field_4": fields.NumberValue(value=LONG, **sure),
            "issued": fields.ListValue(value=[MARKUP], confidence=0.5, spans=[span(MARKUP)]),
        }
        usage = fields.ExtractUsage(1, 1, 1, 0, 0, 1)
        return fields.Extraction(model="fake", answers=answers, truncated=False, usage=usage)

    monkeypatch.setattr(server.service, "answer", extract)
    page = visit(server)
    press(page, "Invoice")
    state_box(page).fill(state)
    page.get_by_label("decimals").fill("+02")
    page.get_by_label("null_threshold").nth(1).fill(".8")
    press(page, "Add field")
    controls(page, "Type").last.select_option("estimate")
    for bound, number in [("min", 0), ("max", LONG)]:
        controls(page, bound).fill(str(number))
    asked = run(page).request.post_data_json["fields"]
    assert asked["total"].items() >= {"unit": "EUR", "decimals": 2, "null_threshold": 0.8}.items()
    assert asked["field_4"]["max"] == LONG
    expect(answer(page, "field_4").locator(".verdict")).to_have_text(str(LONG))
    expect(page.locator("mark")).to_have_text([MARKUP, "Zoë 🎉 Ltd"])
    expect(page.locator(".marked")).to_have_text(state)
    expect(answer(page, "total")).to_contain_text(f"best guess: {10**21}Not found")
    assert_no_markup(page)
