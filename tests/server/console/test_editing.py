"""The playground's form in Chromium: nothing typed is lost, and errors stand by their fields."""

import io
import json
import random
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.pictures import drawing, saved
from tests.server.console.steps import (
    SMALL_PHONE,
    answer,
    assert_nothing_cut_off,
    button,
    choose,
    controls,
    double_click,
    expect_error,
    press,
    run,
    state_box,
)
from tests.servers import ROOT

DROP_OR_PASTE = """([type, bytes, size = bytes.length]) => {
  const data = new DataTransfer();
  const padded = [new Uint8Array(bytes), new Uint8Array(size - bytes.length)];
  data.items.add(new File(padded, "disc.png", {type: "image/png"}));
  const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
  document.body.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
}"""
DOUBLE_TAP = """button => {
  const {x, y} = button.getBoundingClientRect();
  const options = {bubbles: true, cancelable: true, pointerType: "touch", detail: 1};
  const types = ["pointerdown", "click", "pointerdown", "click"];
  for (const event of types.map(type => new PointerEvent(type, options))) {
    document.elementFromPoint(x + 5, y + 15).dispatchEvent(event);
  }
}"""
PARSE_EACH = """async texts => {
  const {parse, write} = await import("./console/json.js");
  return texts.map(text => { try { return write(parse(text)) } catch (e) { return e.message } });
}"""
COPIED_BASE64_LENGTH = """async () =>
  (await navigator.clipboard.readText()).split("base64,")[1].indexOf('"')"""
WATCH_STRINGIFY = """() => {
  const {stringify} = JSON;
  window.longest = 0;
  JSON.stringify = (...given) => {
    const text = stringify(...given);
    longest = Math.max(longest, text.length);
    return text;
  };
}"""
CLEARANCE = """() => document.activeElement.getBoundingClientRect().top
  - document.querySelector(".toolbar").getBoundingClientRect().bottom"""
JSON_CASES = {
    ' {"a": [1.0, -2e3, {}, []], "": "\\u00e9\\"", "b": null} ': (
        '{"a":[1.0,-2e3,{},[]],"":"é\\"","b":null}'
    ),
    "": "Line 1, column 1: add a value",
    '{"a": 1,\n}': "Line 1, column 8: remove this comma",
    '{"a": 1\n "b": 2}': "Line 2, column 2: add a comma",
    "{'a': 1}": "Line 1, column 2: put this key in straight double quotes",
    '{"a" 1}': "Line 1, column 6: add a colon",
    '{"a": 1, "a": 2}': "Line 1, column 10: `a` is there twice",
    "[True]": "Line 1, column 2: put text in straight double quotes, or write",
    "[.8]": "Line 1, column 2: write this number as `0.8`",
    "[1,,2]": "Line 1, column 4: add a value",
    '["a\nb"]': "Line 1, column 2: close this text",
    '["C:\\dir"]': "Line 1, column 2: in this text, write a backslash",
    "[[1]": "Line 1, column 5: add the closing `]`",
    "{} {}": "Line 1, column 4: remove this",
    "[" * 9000: "Line 1, column 66: this is nested too deeply",
}


def values(controls):
    return controls.evaluate_all("all => all.map(it => it.value)")


def test_nothing_typed_is_lost(server, visit):
    page = visit(server)
    names, options = controls(page, "Name"), controls(page, "Option")
    double_click(button(page, "Remove option").first)
    assert values(options) == ["shipping", "technical"]
    double_click(button(page, "Remove").first)
    assert values(names) == ["refund", "urgency"]
    state_box(page).fill("my own text")
    controls(page, "Instructions").first.fill("typed later")
    choose(page, "Edit the questions as", "JSON")
    for step in ("Undo", "Redo", "Undo"):
        button(page, step).press("Enter")
    assert values(names) == ["team", "refund", "urgency"]
    assert values(controls(page, "Instructions"))[1] == "typed later"
    press(page, "Incident")
    press(page, "Review")
    page.reload()
    press(page, "Undo")
    expect(state_box(page)).to_have_value("my own text")
    press(page, "Redo")
    expect(state_box(page)).to_have_value(re.compile("kettle"))
    press(page, "Undo")

    page.get_by_label("Type").first.select_option("score")
    choose(page, "Edit the questions as", "JSON")
    text = page.get_by_label("The questions as JSON")
    level = json.loads(text.input_value())["team"]["criteria"][0]
    assert level == "shipping: deliveries and lost parcels"
    text.fill(text.input_value().replace('"team"', '"desk"'))
    page.reload()
    choose(page, "Edit the questions as", "Form")
    page.get_by_label("Type").first.select_option("choice")
    assert (values(names)[0], values(options)) == ("desk", ["shipping", "technical"])
    button(page, "Remove option").first.scroll_into_view_if_needed()
    button(page, "Remove option").first.evaluate(DOUBLE_TAP)
    assert values(options) == ["technical"]
    for _ in range(2):
        button(page, "Undo").press("Enter")
    assert values(options) == ["billing", "shipping", "technical"]


def test_an_error_stands_by_its_field_and_says_what_to_do(server, visit):
    page = visit(server)
    name, option, instructions = (
        page.get_by_label(label, exact=True).nth(1) for label in ("Name", "Option", "Instructions")
    )
    too_long = re.compile(r"^The prompt has .* and the model takes 16000; shorten it")
    for control, typed, message in [
        (name, "team", "team is taken; choose another name."),
        (option, "billing ", "billing is there twice; rename or remove one."),
        (option, "", "Give this option a name."),
        (page.get_by_label("Level 1"), " ", "Say what level 1 means, or remove it."),
        (instructions, "a" * 17_000, too_long),
        (controls(page, "Description").nth(1), "a" * 17_000, too_long),
    ]:
        before = control.input_value()
        control.fill(typed)
        page.keyboard.press("Control+Enter")
        expect_error(control, message)
        control.fill(before)
    assert page.locator(".error").count() == 0
    for _ in range(2):
        button(page, "Remove level").last.press("Enter")
    page.keyboard.press("Control+Enter")
    expect_error(button(page, "Add level"), "Add a level: a score needs at least two.")
    assert not server.engine.prompts

    choose(page, "Edit the questions as", "JSON")
    text = page.get_by_label("The questions as JSON")
    selection = "box => box.value.slice(box.selectionStart, box.selectionEnd)"
    for typed, message, selected in [
        (
            '{"a": {"type": "choice", "criteria": {"b": "", "b ": ""}}}',
            "a.criteria.b ?: b is there twice",
            '"b "',
        ),
        ('{"a": {"type": "noul",}}', "Line 1, column 22: remove this comma, since nothing", ","),
        ('{"a": {"type": "choice", "criteria": 1}}', "a.criteria: Give an object of", '"criteria"'),
    ]:
        text.fill(typed)
        page.keyboard.press("Control+Enter")
        expect_error(text, re.compile(f"^{message}"))
        assert text.evaluate(selection) == selected
    text.fill("[" + "1,\n" * 100 + "oops,\n" + "1,\n" * 100 + "1]")
    page.keyboard.press("Control+Enter")
    expect_error(text, re.compile("^Line 101"))
    middle = text.evaluate("box => (box.scrollTop + box.clientHeight / 2) / box.scrollHeight")
    assert middle == pytest.approx(0.5, abs=0.02)
    text.fill('{"a": {"type": "noul", "instructions": {"b": 1}}}')
    choose(page, "Edit the questions as", "Form")
    expect_error(text, re.compile("^a.instructions: The form has no control for this"))
    assert run(page).ok

    results = page.evaluate(PARSE_EACH, list(JSON_CASES))
    for result, expected in zip(results, JSON_CASES.values(), strict=True):
        assert result.startswith(expected)
    page.route("**/playground", lambda it: it.fulfill(content_type="text/html", body="<p>Log in"))
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("A proxy in front of the server answered")


def test_a_state_past_the_context_is_measured_and_then_read_in_windows(server, visit):
    page = visit(server)
    state_box(page).fill("word " * 8000)
    run(page)
    expect_error(state_box(page), re.compile("^The prompt has about 400.. .*A long state"))
    page.get_by_label("A long state").select_option("mean")
    start, end = run(page).json()["answers"]["team"]["span"]
    assert len(answer(page, "team").locator(".marked").text_content()) == end - start > 10_000


def test_images_are_added_shrunk_and_kept(start_fake, visit):
    server = start_fake({"multimodal.max_images": 3, "multimodal.max_image_bytes": 60_000})
    page, picture = visit(server), saved(drawing())
    thumbs = page.locator(".thumb")

    def pick(name, kind, content):
        file = {"name": name, "mimeType": kind, "buffer": content}
        page.locator("[type=file]").set_input_files(file)

    for file, cause in [
        (("a.pdf", "application/pdf", b"%PDF"), "a.pdf is not an image"),
        (("a.jxl", "image/jxl", b"jxl"), "Save it as JPEG or PNG"),
        (("a.png", "image/png", bytes(60_001)), "cannot shrink it. Save it as a smaller"),
    ]:
        pick(*file)
        expect(page.get_by_role("alert")).to_contain_text(cause)
    pick("cut.png", "image/png", picture[:16])
    run(page)
    expect_error(button(page, "Remove image 1"), re.compile("^Image 1 is "))
    press(page, "Remove image 1")

    pick("phone.heic", "image/heic", (ROOT / "tests/inputs/turned.heic").read_bytes())
    expect(page.locator(".notes")).to_contain_text("cannot show phone.heic")
    assert run(page).ok
    assert len(server.engine.images) == 1
    server.engine.forget()
    press(page, "Remove image 1")

    # A phone stores an upright photo on its side, with an orientation in its EXIF.
    photo, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    noise = Image.frombytes("RGB", (600, 300), random.Random(0).randbytes(540_000))
    noise.save(photo, "JPEG", quality=95, exif=exif)
    pick("photo.jpg", "image/jpeg", photo.getvalue())
    expect(page.locator(".notes")).to_contain_text("is sent as a JPEG")
    for count, event in enumerate(("drop", "paste"), 2):
        page.evaluate(DROP_OR_PASTE, [event, list(picture)])
        expect(thumbs).to_have_count(count)
    pick("fourth.png", "image/png", picture)
    expect(page.get_by_role("alert")).to_contain_text("at most 3 images")
    page.reload()
    expect(thumbs).to_have_count(3)
    assert run(page).ok
    shrunk, *others = server.engine.images
    assert 100 < shrunk.width < 300
    assert round(shrunk.height / shrunk.width, 1) == 2
    assert [image.size for image in others] == [drawing().size] * 2

    # When the browser's storage is full, the text is kept and the loss of the images is shown.
    page.evaluate("sessionStorage.clear(); sessionStorage.filler = 'a'.repeat(5 * 2 ** 20 - 9000)")
    state_box(page).fill("still here")
    page.reload()
    expect(page.locator(".notes")).to_contain_text("Add them again")
    expect(state_box(page)).to_have_value("still here")


def test_a_large_photo_is_copied_whole_and_is_not_rewritten_as_one_types(server, visit):
    page, size = visit(server), 4_800_000
    expect(state_box(page)).to_be_visible()
    page.evaluate(DROP_OR_PASTE, ["drop", list(saved(drawing())), size])
    expect(page.locator(".thumb")).to_have_count(1)
    for language in ("curl", "Python", "TypeScript"):
        choose(page, "Show", language)
        press(page, f"Copy as {language}")
        assert page.evaluate(COPIED_BASE64_LENGTH) == size * 4 / 3
    page.evaluate(WATCH_STRINGIFY)
    state_box(page).fill("typed beside a photo")
    expect(page.locator("pre")).to_contain_text("typed beside a photo")
    page.evaluate("dispatchEvent(new Event('pagehide'))")
    assert 0 < page.evaluate("longest") < 10_000


def test_on_a_small_phone_the_toolbar_fits_and_hides_no_focused_field(server, visit):
    page = visit(server)
    page.set_viewport_size(SMALL_PHONE)
    for step in ("Remove option", "Remove level", "Undo"):
        button(page, step).first.press("Enter")
    assert_nothing_cut_off(page)
    assert controls(page, "Model").bounding_box()["width"] > 150
    button(page, "Add question").focus()
    while not state_box(page).evaluate("box => box === document.activeElement"):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(CLEARANCE) >= 0
