"""Signing in and the other pages, in Chromium."""

import threading

from playwright.sync_api import expect

from tests.accounts.owner import bearer
from tests.fakes import FakeEngine
from tests.server.console.steps import (
    MARKUP,
    assert_no_markup,
    copied,
    fact,
    go_to,
    press,
    run,
    sign_in,
    state_box,
)
from tests.servers import wait_until

PAGES = ("Keys", "Usage", "Models", "API", "Playground")


def test_a_key_is_made_shown_once_and_revoked_under_a_path_prefix(owner, start_fake, visit):
    first, server = owner.key(), start_fake({"server.root_path": "/tools/decide"})
    page = visit(server, "/tools/decide")
    sign_in(page, first[:-1])
    expect(page.get_by_role("alert")).to_contain_text("wrong or revoked")
    sign_in(page, f" {first} ")
    assert run(page).url == f"{server.url}/tools/decide/api/system-one/playground"
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert cookie["value"] not in first

    go_to(page, "Keys")
    page.get_by_label("Name of the new key").fill(MARKUP)
    press(page, "Create key")
    made = copied(page, "Copy")
    assert server.post(**bearer(made)).status_code == 200
    page.reload()
    row = page.get_by_role("row").filter(has_text=MARKUP)
    expect(row).to_contain_text("Active")
    assert made not in page.content()
    for answer, status in (("Cancel", "Active"), ("Revoke key", "Revoked")):
        row.get_by_role("button").click()
        expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
        assert_no_markup(page)
        press(page, answer)
        expect(row).to_contain_text(status)
    assert server.post(**bearer(made)).status_code == 401
    press(page, "Sign out")
    expect(page.get_by_label("API key")).to_be_focused()


def test_a_revoked_key_signs_out_and_the_next_account_finds_nothing(owner, start_fake, visit):
    ours, theirs = owner.key(), owner.key("other")
    page = visit(start_fake())
    sign_in(page, ours)
    state_box(page).fill("ours alone")
    owner.run("keys", "revoke", ours)
    press(page, "Run")
    sign_in(page, theirs)
    expect(page.get_by_role("banner")).to_contain_text("other")
    assert state_box(page).input_value() != "ours alone"


def test_usage_shows_what_was_spent(owner, start_fake, visit):
    key, server = owner.key(MARKUP, credits=7), start_fake()
    server.post(**bearer(key), x_request_id=MARKUP)
    page = visit(server)
    sign_in(page, key)
    run(page)
    expect(fact(page, "Credits")).to_have_text("3")
    expect(page.get_by_role("banner")).to_contain_text(f"{MARKUP}1 credit")
    run(page)
    expect(page.get_by_role("alert")).to_contain_text("costs 3 and the account has 1")

    owner.sql("INSERT INTO days VALUES (1, date('now', '-5 days'), 4, 12, 99, 12)")
    go_to(page, "Usage")
    expect(fact(page, "Balance")).to_have_text("1")
    expect(fact(page, "Credits used")).to_have_text("18")
    expect(page.get_by_role("img", name=": 12 credits")).to_be_visible()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Find a request by id").fill(MARKUP[:9])
    expect(page.locator("tbody code")).to_have_text([MARKUP])
    assert_no_markup(page)
    with page.expect_download() as download:
        press(page, "Export CSV")
    assert len(download.value.path().read_text().splitlines()) == 3


def test_a_page_on_another_port_cannot_use_the_cookie(owner, start_fake, visit, tmp_path):
    """To a browser that is the same site, so SameSite does not keep the cookie from it."""
    key, other = owner.key(), start_fake({"data_dir": str(tmp_path / "other")})
    server = start_fake({"server.allowed_origins": [other.url]})
    page = visit(server)
    sign_in(page, key)
    expect(state_box(page)).to_be_visible()
    elsewhere = page.context.new_page()
    elsewhere.goto(f"{other.url}/healthz")
    options = {"method": "POST", "body": "{}", "mode": "no-cors", "credentials": "include"}
    post = "([url, options]) => fetch(url, options).catch(() => null)"
    elsewhere.evaluate(post, [f"{server.url}/api/system-one/keys", options])
    wait_until(lambda: 'code="FORBIDDEN"' in server.http.get("/metrics").text)
    assert len(owner.listing("keys", "list")) == 1


def test_the_pages_follow_a_model_that_loads_and_describe_the_api(start_fake, visit):
    loaded = threading.Event()
    server = start_fake(make_engine=lambda chat: loaded.wait(60) and FakeEngine(chat), wait=False)
    page = visit(server)
    expect(page.get_by_text("The model is loading")).to_be_visible()
    go_to(page, "Models")
    expect(page.locator(".model .badge")).to_have_text("Loading")
    loaded.set()
    expect(page.locator(".model .badge")).to_have_text("Ready")
    expect(fact(page, "Context")).to_have_text("16,000 tokens")
    go_to(page, "Keys")
    expect(page.get_by_role("main")).to_contain_text("systemone keys create")
    go_to(page, "API")
    paths = list(server.http.get("/openapi.json").json()["paths"])
    expect(page.locator(".entries").first.locator("summary > code")).to_have_text(paths)
    page.get_by_text("/v1/systemone", exact=True).first.click()
    press(page, "ExtractRequest")
    expect(page.get_by_role("region", name="ExtractRequest")).to_contain_text("reference_date")


def test_the_keyboard_is_enough(server, visit):
    page = visit(server)
    expect(state_box(page)).to_be_visible()

    def tab_to(control):
        for _ in range(60):
            page.keyboard.press("Tab")
            if control.evaluate("element => element === document.activeElement"):
                break
        expect(control).to_be_focused()

    tab_to(page.get_by_role("button", name="Review"))
    page.keyboard.press("Enter")
    tab_to(state_box(page))
    page.keyboard.press("Control+Enter")
    expect(page.locator(".answer h3")).to_have_text(["sentiment", "topic"])
    tab_to(page.get_by_role("radio", name="Answers"))
    page.keyboard.press("ArrowRight")
    expect(page.locator("pre")).to_contain_text('"diagnostics"')


def test_it_fits_a_phone_in_dark_and_in_light(owner, start_fake, visit):
    key = owner.key("a" * 64)
    phone = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
    page = visit(start_fake(), color_scheme="dark", **phone)
    sign_in(page, key)
    run(page)
    expect(fact(page, "Tokens")).to_be_in_viewport()
    for name in PAGES:
        go_to(page, name)
        too_wide = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        assert page.locator("html, .scroll").evaluate_all(too_wide) == 0
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 14, 19)")
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 249)")
