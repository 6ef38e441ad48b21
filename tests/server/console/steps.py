"""What a person does at the console."""

from playwright.sync_api import expect

from tests.servers import wait_until

MARKUP = "<img src=x onerror=alert(1)><b>\"'&amp;"
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 740}
SMALL_PHONE = {"width": 320, "height": 568}
CUT_OFF = "all => all.filter(it => it.scrollWidth > it.clientWidth + 1).map(it => it.innerText)"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name):
    button(page, name).click()


def double_click(control):
    """As slowly as a person, so that a fast server has answered the first click by the second."""
    control.dblclick(delay=60)


def choose(page, group, name):
    page.get_by_role("radiogroup", name=group).get_by_role("radio", name=name).click()


def go_to(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(name)


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def state_box(page):
    return page.get_by_role("textbox", name="State")


def controls(page, label):
    """The visible ones only: the form keeps the sections of its other tasks."""
    return page.get_by_label(label, exact=True).filter(visible=True)


def answer(page, name):
    return page.get_by_role("article", name=name, exact=True)


def run(page):
    """Returns the playground's response."""
    expect(button(page, "Run")).to_be_visible()  # until then, nothing listens for the keys
    with page.expect_response(lambda reply: "/playground" in reply.url) as reply:
        page.keyboard.press("Control+Enter")
    expect(page.locator(".output")).to_have_attribute("aria-busy", "false")
    return reply.value


def intercept(page, pattern, handler, method="POST"):
    """The next such request only. Unlike with `times=1`, interception does not end in mid-test."""
    handlers = [handler]

    def handle(route):
        return (
            handlers.pop()(route)
            if handlers and route.request.method == method
            else route.fallback()
        )

    page.route(pattern, handle)


def hold(page, pattern):
    """Keeps the next such request from the server. The returned function waits for its route."""
    routes = []
    intercept(page, pattern, routes.append)

    def held():
        # Playwright runs a handler only within another call, and after it announces the request.
        wait_until(lambda: page.wait_for_timeout(1) or routes)
        return routes[0]

    return held


def copied(page, name):
    press(page, name)
    return page.evaluate("navigator.clipboard.readText()")


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def expect_error(control, text):
    """The one error on the page is `text`, and belongs to this control."""
    expect(control).to_have_accessible_description(text)
    expect(control).to_be_focused()
    assert control.page.locator(".error, [aria-invalid]").count() == 2


def assert_no_markup(page):
    assert page.locator("b, img[src=x]").count() == 0


def assert_nothing_cut_off(page):
    cut_off = page.locator("html, nav, .scroll, .label, textarea").evaluate_all(CUT_OFF)
    assert not cut_off, cut_off
