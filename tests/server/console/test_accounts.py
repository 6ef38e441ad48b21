"""Signing in, keys and usage, in Chromium."""

from playwright.sync_api import expect

from systemone.server.console import endpoints
from tests.server.console.proxy import PUBLIC_HOST, https_proxy, needs_nginx
from tests.server.console.steps import (
    MARKUP,
    PHONE,
    assert_no_markup,
    assert_nothing_cut_off,
    button,
    copied,
    double_click,
    expect_error,
    fact,
    go_to,
    intercept,
    press,
    run,
    sign_in,
    state_box,
)
from tests.servers import TICKET, wait_until
from tests.service.accounts.owner import bearer


@needs_nginx
def test_a_key_is_replaced_over_https_behind_nginx(owner, start_fake, visit, tmp_path):
    first = owner.key()
    server = start_fake({"server.root_path": "/a/b", "server.allowed_hosts": [PUBLIC_HOST]})
    with https_proxy(server, "/a/b", tmp_path) as proxy:
        page = visit(proxy)
        sign_in(page, first[:-1])
        expect(page.get_by_role("main")).not_to_contain_text("plain HTTP")
        wrong = "This key is wrong or revoked; check that all of it was pasted."
        expect_error(page.get_by_label("API key"), wrong)
        sign_in(page, f" {first} ")
        expect(state_box(page)).to_be_visible()
        assert run(page).ok
        [cookie] = page.context.cookies()
        flags = {"httpOnly": True, "secure": True, "sameSite": "Strict"}
        assert cookie.items() >= {"path": "/a/b/api/system-one", **flags}.items()

        go_to(page, "Keys")
        page.get_by_label("Name of the new key").fill(MARKUP)
        double_click(button(page, "Create key"))
        row = page.get_by_role("row").filter(has_text=MARKUP)
        expect(row).to_contain_text("Active")
        assert [key["name"] for key in owner.listing("keys", "list")] == ["", MARKUP]
        double_click(row.get_by_role("button"))
        expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
        assert_no_markup(page)
        press(page, "Cancel")
        go_to(page, "API")
        expect(fact(page, "Base URL")).to_have_text(proxy.url)

        # Revoking the key of this sign-in replaces the page, and the new secret is still there.
        go_to(page, "Keys")
        press(page, f"Revoke {first[:15]}")
        press(page, "Revoke key")
        expect(page.get_by_label("API key")).to_be_focused()
        expect(page.get_by_role("main")).to_contain_text("or its key was revoked")
        made = copied(page, "Copy")
        assert [server.post(**bearer(key)).status_code for key in (first, made)] == [401, 200]
        sign_in(page, made)
        expect(row).to_contain_text("signed in")
        press(page, "Dismiss")
        assert made not in page.content()


def test_a_tab_never_acts_for_an_account_that_it_does_not_show(owner, start_fake, visit):
    ours, theirs = owner.key(credits=9), owner.key("other", credits=9)
    server = start_fake()
    page = visit(server)
    sign_in(page, ours)
    state_box(page).fill("ours alone")

    # The cookie changes with no word to this tab, so the server has to notice.
    console = {"x-system-one-console": "1"}
    page.request.post(f"{server.url}/api/system-one/session", headers=console, data={"key": theirs})
    page.keyboard.press("Control+Enter")
    expect(page.locator("#pinned")).to_contain_text("Another tab signed in as other")
    expect(page.get_by_role("banner")).to_contain_text("other")
    expect(state_box(page)).not_to_have_value("ours alone")
    assert (owner.balance(), owner.balance("other")) == (9, 9)


def make_key(page):
    go_to(page, "Keys")
    press(page, "Create key")
    return page.locator(".secret").text_content()


def test_nothing_of_an_account_outlasts_its_sign_out_in_any_tab(owner, start_fake, visit):
    key, other_key, server = owner.key(), owner.key("other"), start_fake()
    page = visit(server)
    sign_in(page, key)
    second = page.context.new_page()
    expect(state_box(page)).to_be_visible()
    second.goto(server.url)
    for tab in (page, second):
        state_box(tab).fill("ours alone")
    secrets = [make_key(page), make_key(second)]

    intercept(page, "**/session", lambda route: route.abort(), "DELETE")
    press(page, "Sign out")
    expect(page.locator("#pinned")).to_contain_text("You are still signed in. The server cannot")
    expect(page.get_by_role("banner").locator(".identity")).to_have_text("acmeSign out")
    press(page, "Sign out")
    for tab, secret in zip((page, second), secrets, strict=True):
        expect(tab.get_by_label("API key")).to_be_visible()
        assert secret not in tab.content()
        assert "has ended" not in tab.content()
        assert tab.evaluate("sessionStorage.length") == 0
    second.close()

    # A sign-in that expires keeps the draft for its account, and the secret from any other.
    sign_in(page, key)
    secret = make_key(page)
    go_to(page, "Playground")
    expect(state_box(page)).not_to_have_value("ours alone")
    state_box(page).fill("still typing")
    for next_key in (key, other_key):
        expect(state_box(page)).to_have_value("still typing")
        owner.sql("UPDATE sessions SET expires = 0")
        page.keyboard.press("Control+Enter")
        expect(page.get_by_role("main")).to_contain_text("Your sign-in has ended: it is 7 days old")
        sign_in(page, next_key)
    expect(page.get_by_role("banner")).to_contain_text("other")
    expect(state_box(page)).not_to_have_value("still typing")
    assert secret not in page.content()


def test_a_key_whose_reply_was_lost_is_named(owner, start_fake, visit):
    key = owner.key()
    page = visit(start_fake(), "/#keys")
    sign_in(page, key)
    expect(button(page, "Create key")).to_be_visible()
    intercept(page, "**/keys", lambda route: (route.fetch(), route.abort()))
    press(page, "Create key")
    expect(page.get_by_role("alert")).to_contain_text("was made, but the reply with its secret")
    made = owner.listing("keys", "list")[-1]["id"]
    expect(page.get_by_role("alert")).to_contain_text(made)
    expect(button(page, f"Revoke {made}")).to_be_visible()


def test_each_run_is_charged_once_and_listed(owner, start_fake, visit, monkeypatch):
    monkeypatch.setattr(endpoints, "REQUESTS_A_PAGE", 3)
    owner.run("accounts", "set", MARKUP, "--credits", 30)
    key = owner.run("keys", "create", "--account", MARKUP, "--name", "k" * 64).strip()
    server = start_fake()
    server.post(**bearer(key), x_request_id=MARKUP + "x" * 80)
    server.post({**TICKET, "state": 1}, **bearer(key), x_request_id="malformed")
    page = visit(server)
    page.set_viewport_size(PHONE)
    sign_in(page, key)
    double_click(button(page, "Run"))
    expect(page.locator(".balance")).to_have_text("24 credits")
    expect(fact(page, "Credits")).to_be_in_viewport()

    server.engine.paused = True
    press(page, "Run")
    expect(button(page, "Running…")).to_be_in_viewport()
    wait_until(lambda: server.engine.running)
    button(page, "Running…").click(force=True)
    page.keyboard.press("Control+Enter")
    server.engine.paused = False
    expect(page.locator(".balance")).to_have_text("21 credits")
    assert server.engine.aborted == 0

    owner.run("accounts", "set", MARKUP, "--credits", 1)
    refused = run(page).headers["x-request-id"]
    expect(page.get_by_role("alert")).to_contain_text("costs 3 and the account has 1")
    expect(page.get_by_role("alert")).to_contain_text(refused)
    expect(page.locator(".answer").first).to_be_hidden()
    page.get_by_text("The answers of an earlier run").click()
    expect(page.locator(".answer").first).to_be_visible()
    expect(page.get_by_role("banner")).to_contain_text(f"{MARKUP}1 credit")

    owner.sql("INSERT INTO days VALUES (1, date('now', '-5 days'), 4, 12, 99, 12)")
    go_to(page, "Usage")
    expect(fact(page, "Credits used")).to_have_text("21")
    expect(page.get_by_role("img", name=": 12 credits")).to_be_visible()
    expect(page.locator(".footer")).to_contain_text("Showing the latest 3 requests")
    press(page, "Show older")
    outcomes = ["INSUFFICIENT_CREDITS", "OK", "OK", "INVALID_REQUEST", "OK"]
    expect(page.locator("tbody .badge")).to_have_text(outcomes)
    expect(page.locator(".footer")).to_contain_text("5 requests in all")
    owner.run("accounts", "set", MARKUP, "--credits", 1234)
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(fact(page, "Balance")).to_have_text("1,234")
    expect(page.locator("td[data-name=Key]").first).to_have_text("k" * 64 + key[:15])
    for width in (390, 830, 1280):
        page.set_viewport_size({**PHONE, "width": width})
        assert_nothing_cut_off(page)
    assert_no_markup(page)
    page.get_by_label("Find a request by id").fill(refused.upper())
    expect(page.locator("tbody .badge")).to_have_text(["INSUFFICIENT_CREDITS"])
    with page.expect_download() as download:
        press(page, "Export CSV")
    assert len(download.value.path().read_text().splitlines()) == 6
    page.set_viewport_size(PHONE)
    go_to(page, "Keys")
    assert_nothing_cut_off(page)
