"""What the console shows of calibrations and classifiers, in Chromium."""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import systemone
from tests.fit.training.conftest import engines, trained_once  # noqa: F401
from tests.fit.training.test_states import LARGE, ORDER, orders, photo
from tests.fit.training.tickets import QUESTIONS, TYPICAL, UNRELATED
from tests.heads.calibrations import TEAM, write_calibration
from tests.server.console.steps import (
    PHONE,
    answer,
    assert_nothing_cut_off,
    button,
    choose,
    controls,
    expect_error,
    fact,
    go_to,
    run,
    state_box,
)

ONLY_PATH = {"PATH": os.environ["PATH"]}


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_every_example_is_one_that_an_encoder_and_its_classifier_answer(start_fake, visit, request):
    classifier = str(request.getfixturevalue("trained_once"))
    settings = {"model": ["minilm"], "classifier": [classifier]}
    page = visit(start_fake(settings))
    assert run(page).request.post_data_json["questions"] == QUESTIONS
    expect(page.locator(".chip")).to_have_text(["triage", "Incident", "Review"])
    for chip in page.locator(".chip").all()[1:]:
        chip.press("Enter")
        assert run(page).ok
    controls(page, "Type").select_option("score")
    run(page)
    expect_error(controls(page, "Type"), re.compile("use a language model"))
    go_to(page, "Models")
    expect(fact(page, "Question types")).to_have_text("choice, and the trained questions below")

    go_to(page, "API")
    page.locator("summary", has_text="POST").evaluate_all("all => all.forEach(it => it.click())")
    snippets = page.locator(".snippet pre").filter(has_not_text="/v1/feedback")
    expect(snippets).to_have_count(4)
    for snippet in snippets.all_text_contents():
        reply = subprocess.run(["sh", "-c", snippet], capture_output=True, env=ONLY_PATH).stdout
        assert "error" not in json.loads(reply), reply


def test_a_classifier_s_example_has_its_fields_or_an_image(start_fake, visit):
    photos = [{"photo": f"{at}.png", "large": at % 2} for at in range(20)]
    for at, row in enumerate(photos):
        photo(row["photo"], 250 * row["large"], at, 40)
    with ThreadPoolExecutor() as pool:  # Playwright occupies this thread's event loop
        pool.submit(systemone.train, orders(40), LARGE, "orders", state=[*ORDER]).result()
        pool.submit(systemone.train, photos, LARGE, "photos", image="photo").result()
    page = visit(start_fake({"model": ["minilm"], "classifier": ["orders", "photos"]}))
    for name, members in [("orders", [*ORDER]), ("photos", [])]:
        button(page, name).press("Enter")
        sent = run(page).request.post_data_json
        assert ([*sent["state"]], "images" in sent) == (members, name == "photos")
        expect(answer(page, "large")).to_contain_text(f"Answered by {name}")


def test_answers_name_their_source_and_models_their_guarantees(server, start_fake, visit, request):
    calibration = write_calibration("c.json", server, threshold=1)
    classifier = str(request.getfixturevalue("trained_once"))
    files = {"calibration": [calibration], "classifier": [classifier]}
    served = start_fake(files | {"request.near_miss": "flag"})
    page = visit(served)
    choose(page, "Edit the questions as", "JSON")
    edited = TEAM | {"instructions": "Which team"}
    questions = {"trained": QUESTIONS["team"], "calibrated": TEAM, "team": edited}
    page.get_by_label("The questions as JSON").fill(json.dumps(questions))
    state_box(page).fill(TYPICAL)
    run(page)
    trained = answer(page, "trained")
    expect(trained.locator(".verdict")).to_have_text("shippingaccepted")
    expect(trained).to_contain_text("Answered by triage")
    expect(answer(page, "calibrated").locator(".verdict .badge")).to_have_text("not accepted")
    expect(answer(page, "calibrated")).to_contain_text("Its probability is too low")
    expect(answer(page, "team")).to_contain_text("resembles team of the calibration c.json")
    state_box(page).fill(UNRELATED)
    run(page)
    expect(trained).to_contain_text("The state is unlike the rows")

    go_to(page, "Models")
    heads = served.http.get("/v1/models").json()["models"][0]["heads"]
    rows = page.get_by_label("Calibrations and classifiers").locator("tbody tr")
    expect(rows.locator("strong")).to_have_text([head["question"] for head in heads])
    expect(rows.filter(has_text="triage").first).to_contain_text(
        "At most 5% of the accepted answers are wrong, with 95% confidence."
    )
    page.set_viewport_size(PHONE)
    assert_nothing_cut_off(page)
