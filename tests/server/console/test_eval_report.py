"""The eval report in Chromium. It is here because the console's tests have the browser."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from playwright.sync_api import expect

from tests.fakes import favouring
from tests.fit.evals.conftest import workspace  # noqa: F401
from tests.server.console.steps import DESKTOP, PHONE, assert_nothing_cut_off


def test_a_large_matrix_and_every_mistake_fit_the_page(workspace, visit):  # noqa: F811
    options = [f"{number}_card_payment_with_a_wrong_exchange_rate" for number in range(12)]
    workspace.set_questions({"intent": {"type": "choice", "criteria": dict.fromkeys(options)}})
    workspace.server.engine.logprobs = favouring(options[0])
    workspace.set_rows([{"state": "s" * 300, "intent": options[1 + n % 11]} for n in range(31)])
    with ThreadPoolExecutor() as pool:  # Playwright occupies this thread's event loop
        pool.submit(workspace.run, "eval", "--report", "report.html").result()
    page = visit(SimpleNamespace(url=workspace.folder.as_uri()), "/report.html")
    mistakes = page.locator(".list td.text").filter(visible=True)
    expect(mistakes).to_have_count(20)
    page.get_by_text("20 of 31 mistakes").click()
    expect(mistakes).to_have_count(31)
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        assert_nothing_cut_off(page)
        expect(page.locator(".matrix td").last).to_be_visible()
