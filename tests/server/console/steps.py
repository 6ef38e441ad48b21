"""What a person does at the console."""

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)><b>\"'&amp;"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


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


def run(page):
    """Returns the playground's response."""
    with page.expect_response("**/playground") as reply:
        press(page, "Run")
    expect(page.get_by_role("region", name="Result")).to_have_attribute("aria-busy", "false")
    return reply.value


def copied(page, button):
    page.context.grant_permissions(["clipboard-read"])
    press(page, button)
    return page.evaluate("navigator.clipboard.readText()")


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def assert_no_markup(page):
    assert page.locator("b, img[src=x]").count() == 0
