"""The playground's form in Chromium: nothing typed is lost, and errors stand by their fields."""

import io
import json
import random
import re

from PIL import Image
from playwright.sync_api import expect

from tests.pictures import drawing, saved
from tests.server.console.steps import (
    button,
    choose,
    controls,
    double_click,
    expect_error,
    press,
    run,
    state_box,
)

DROP_OR_PASTE = """([type, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], "disc.png", {type: "image/png"}));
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
    "[01]": "Line 1, column 2: put text",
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
    state_box(page).fill("my own text")
    double_click(button(page, "Remove option").first)
    assert values(options) == ["shipping", "technical"]
    double_click(button(page, "Remove").first)
    assert values(names) == ["refund", "urgency"]
    press(page, "Undo")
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


def test_an_error_stands_by_its_field_and_says_what_to_do(server, visit):
    page = visit(server)
    name, option, instructions = (
        page.get_by_label(label, exact=True).nth(1) for label in ("Name", "Option", "Instructions")
    )
    too_long = re.compile(r"^The prompt has .* and the model takes 16000; shorten it")
    for control, typed, message in [
        (name, "team", "team is taken; choose another name."),
        (option, "billing", "billing is there twice; rename or remove one."),
        (option, "", "Give this option a name."),
        (page.get_by_label("Level 1"), " ", "Say what level 1 means, or remove it."),
        (instructions, "a" * 17_000, too_long),
        (state_box(page), "a" * 17_000, too_long),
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
        ('{"a": {"type": "noul",}}', "Line 1, column 22: remove this comma, since nothing", ","),
        ('{"a": {"type": "choice", "criteria": 1}}', "a.criteria: Give an object of", '"criteria"'),
    ]:
        text.fill(typed)
        page.keyboard.press("Control+Enter")
        expect_error(text, re.compile(f"^{message}"))
        assert text.evaluate(selection) == selected
    text.fill('{"a": {"type": "noul", "instructions": {"b": 1}}}')
    choose(page, "Edit the questions as", "Form")
    expect_error(text, re.compile("^a.instructions: The form has no control for this"))
    assert run(page).ok

    results = page.evaluate(PARSE_EACH, list(JSON_CASES))
    for result, expected in zip(results, JSON_CASES.values(), strict=True):
        assert result.startswith(expected)
    page.route("**/playground", lambda route: route.abort(), times=1)
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


def test_images_are_added_shrunk_and_kept(start_fake, visit):
    server = start_fake({"multimodal.max_images": 3, "multimodal.max_image_bytes": 60_000})
    page, picture = visit(server), saved(drawing())
    thumbs = page.locator(".thumb")

    def pick(name, kind, content):
        file = {"name": name, "mimeType": kind, "buffer": content}
        page.locator("[type=file]").set_input_files(file)

    for file, cause in [
        (("a.pdf", "application/pdf", b"%PDF"), "a.pdf is not an image"),
        (("a.heic", "image/heic", b"heic"), "Save it as JPEG or PNG"),
        (("a.png", "image/png", bytes(60_001)), "cannot shrink it. Save it as a smaller"),
    ]:
        pick(*file)
        expect(page.get_by_role("alert")).to_contain_text(cause)
    pick("cut.png", "image/png", picture[:16])
    run(page)
    expect_error(button(page, "Remove image 1"), re.compile("^Image 1 is "))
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
