"""The playground, in Chromium."""

import json

from playwright.sync_api import expect

from systemone.protocol import fields
from tests.fakes import favouring
from tests.pictures import drawing, saved
from tests.server.console.steps import MARKUP, assert_no_markup, choose, fact, press, run, state_box

HAND_OVER = """([type, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], "disc.png", {type: "image/png"}));
  const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
  document.body.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
}"""


def answer(page, name):
    return page.get_by_role("article", name=name, exact=True)


def test_a_newcomer_runs_the_examples_and_sees_the_server_s_figures(server, visit):
    server.engine.logprobs = favouring("shipping")
    page = visit(server)
    response = run(page).json()
    team = response["answers"]["team"]
    expect(answer(page, "team").locator(".verdict")).to_have_text("shipping")
    expect(answer(page, "team")).to_contain_text(f"confidence {team['confidence']:.2f}")
    expect(answer(page, "urgency").locator(".number")).to_have_text(["33.3%"] * 3)
    track, bar = answer(page, "refund").locator(".track, .track span").all()[:2]
    assert abs(bar.bounding_box()["width"] - track.bounding_box()["width"] / 2) < 1
    expect(fact(page, "Tokens")).to_have_text(f"{response['usage']['input_tokens']:,}")
    expect(fact(page, "Latency")).to_contain_text("ms")
    expect(fact(page, "Credits")).to_have_text("Free")
    for example in ("Incident", "Review", "Image"):
        press(page, example)
        asked = run(page).request.post_data_json["questions"]
        expect(page.locator(".answer h3")).to_have_text(list(asked))
    assert len(server.engine.images) == 1


def test_the_form_and_the_json_are_one_request_and_markup_stays_text(server, visit):
    page = visit(server)
    state_box(page).fill(MARKUP)
    for _ in range(3):
        page.get_by_role("button", name="Remove", exact=True).first.click()
    press(page, "Add question")
    page.keyboard.type("10")
    page.get_by_role("combobox", name="Type").select_option("choice")
    for box, name in zip(page.get_by_label("Option", exact=True).all(), (MARKUP, "2"), strict=True):
        box.fill(name)
    questions = {"10": {"type": "choice", "criteria": {MARKUP: None, "2": None}}}
    sent = run(page).request.post_data
    assert json.loads(sent) == {"model": "fake", "state": MARKUP, "questions": questions}
    assert f"A. {MARKUP}\nB. 2" in server.engine.prompts[0]
    assert MARKUP in answer(page, "10").locator(".label").all_text_contents()
    for view in ("Answers", "Response", "curl"):
        choose(page, "Show", view)
        assert_no_markup(page)
    for view in ("JSON", "Form"):
        choose(page, "Edit the questions as", view)
        assert run(page).request.post_data == sent


def test_json_reaches_the_model_as_it_was_typed(server, visit):
    page = visit(server)
    choose(page, "Send the state as", "JSON")
    typed = '{"b": 1.10, "2": "Zoë 東京", "1": 12345678901234567890}'
    state_box(page).fill(typed)
    run(page)
    assert typed in server.engine.prompts[0]


def test_an_error_stands_beside_its_field_and_nothing_typed_is_lost(server, visit):
    page = visit(server)

    def expect_error(control, text):
        expect(control).to_be_focused()
        expect(control).to_have_accessible_description(page.get_by_role("alert").inner_text())
        expect(page.get_by_role("alert")).to_contain_text(text)

    for _ in range(2):
        page.get_by_role("button", name="Remove level").last.click()
    run(page)
    expect_error(page.get_by_label("Level 0"), "2 to 16 levels")
    press(page, "Support ticket")
    state_box(page).fill("a" * 20_000)
    run(page)
    expect_error(state_box(page), "the model takes 16000")
    second = page.get_by_label("Name", exact=True).nth(1)
    second.fill("team")
    press(page, "Run")
    expect_error(second, "team is taken")

    press(page, "Support ticket")
    choose(page, "Edit the questions as", "JSON")
    text = page.get_by_label("The questions as JSON")
    for typed, cause in [
        ('{"a": {"type": "noul",}}', "not valid JSON"),
        ('{"a": {}, "a": {}}', "duplicate"),
        ('{"a": {"type": "noul", "instructions": {"b": 1}}}', "form cannot show a.instructions"),
    ]:
        text.fill(typed)
        choose(page, "Edit the questions as", "Form")
        expect_error(text, cause)
        expect(text).to_have_value(typed)
    assert run(page).ok
    server.close()
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


def test_images_are_dropped_pasted_or_chosen(start_fake, visit):
    server = start_fake({"multimodal.max_images": 3, "multimodal.max_image_bytes": 5000})
    page, picture = visit(server), saved(drawing())

    def pick(name, kind, content):
        page.locator("[type=file]").set_input_files(
            {"name": name, "mimeType": kind, "buffer": content}
        )

    for file, cause in [
        (("a.pdf", "application/pdf", b"%PDF"), "a.pdf is not an image"),
        (("a.png", "image/png", bytes(5001)), "the limit is 5,000"),
    ]:
        pick(*file)
        expect(page.get_by_role("alert")).to_contain_text(cause)
    pick("cut.png", "image/png", picture[:16])
    expect(page.locator(".thumb")).to_have_count(1)
    run(page)
    expect(page.locator(".images").get_by_role("alert")).to_contain_text("images[0]")
    press(page, "Remove image 1")
    for count, event in enumerate(("drop", "paste", "paste"), 1):
        page.evaluate(HAND_OVER, [event, list(picture)])
        expect(page.locator(".thumb")).to_have_count(count)
    pick("fourth.png", "image/png", picture)
    expect(page.get_by_role("alert")).to_contain_text("at most 3 images")
    assert run(page).ok
    assert [image.size for image in server.engine.images] == [drawing().size] * 3


def test_spans_are_marked_by_characters(server, visit, monkeypatch):
    state = f"😀𠮷 {MARKUP} from Zoë 🎉 Ltd"

    def span(text):
        return state.index(text), state.index(text) + len(text)

    async def extract(decoded, context):
        sure = {"confidence": 0.9, "p_null": 0.1}
        answers = {
            "supplier": fields.TextValue(value="Zoë 🎉 Ltd", span=span("Zoë 🎉 Ltd"), **sure),
            "total": fields.NumberValue(value=None, guess=0.0000001, confidence=0.2, p_null=0.8),
            "issued": fields.ListValue(value=[MARKUP], confidence=0.5, spans=[span(MARKUP)]),
        }
        usage = fields.ExtractUsage(1, 1, 1, 0, 0, 1)
        return fields.Extraction(model="fake", answers=answers, truncated=False, usage=usage)

    monkeypatch.setattr(server.service, "answer", extract)
    page = visit(server)
    press(page, "Invoice")
    state_box(page).fill(state)
    page.get_by_label("decimals").fill("7")
    run(page)
    expect(page.get_by_label("decimals")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("decimals").fill("2")
    asked = run(page).request.post_data_json["fields"]["total"]
    assert asked.items() >= {"type": "number", "unit": "EUR", "decimals": 2}.items()
    expect(page.locator("mark")).to_have_text([MARKUP, "Zoë 🎉 Ltd"])
    expect(page.locator(".marked")).to_have_text(state)
    expect(answer(page, "total")).to_contain_text("best guess: 1e-7Not found")
    assert_no_markup(page)
