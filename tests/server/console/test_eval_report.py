"""The eval report in Chromium. It is here because the console's tests have the browser."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from playwright.sync_api import expect

from tests.fakes import favouring
from tests.fit.evals.conftest import workspace  # noqa: F401
from tests.server.console.steps import DESKTOP, SMALL_PHONE, assert_nothing_cut_off


def test_a_large_matrix_and_every_mistake_fit_the_page(workspace, visit):  # noqa: F811
    options = [f"{number}_card_payment_with_a_wrong_exchange_rate" for number in range(12)]
    stars = {"type": "choice", "criteria": dict.fromkeys("54321")}
    intent = {"type": "choice", "criteria": dict.fromkeys(options)}
    workspace.set_questions({"intent": intent, "stars": stars})
    workspace.server.engine.logprobs = favouring(options[0])
    long = "s" * 300 + " and its end"
    workspace.set_rows(
        [{"state": long, "intent": options[1 + n % 11], "stars": "5"} for n in range(31)]
    )
    with ThreadPoolExecutor() as pool:  # Playwright occupies this thread's event loop
        pool.submit(workspace.run, "eval", "--report", "report.html").result()
    page = visit(SimpleNamespace(url=workspace.folder.as_uri()), "/report.html")
    for matrix, keys in zip(page.locator(".matrix").all(), ["ABCDEFGHIJKL", "54321"], strict=True):
        expect(matrix.locator("th[title]")).to_have_text(list(keys))
    mistakes = page.locator(".list td.text").filter(visible=True)
    expect(mistakes).to_have_count(20)
    expect(mistakes.first).not_to_contain_text("its end", use_inner_text=True)
    mistakes.first.locator("summary").click()
    expect(mistakes.first).to_contain_text(long, use_inner_text=True)
    page.get_by_text("20 of 31 mistakes").click()
    expect(mistakes).to_have_count(31)
    for size in (DESKTOP, SMALL_PHONE):
        page.set_viewport_size(size)
        assert_nothing_cut_off(page)
        expect(page.locator(".matrix td").last).to_be_visible()
