import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import systemone
from systemone.engines import loading
from systemone.server.console import review
from systemone.service.storage.tables import DECISIONS
from tests.fit.training.conftest import Engines, engines  # noqa: F401
from tests.fit.training.tickets import QUESTIONS, TYPICAL, UNRELATED, tickets
from tests.server.console.proxy import PUBLIC_HOST
from tests.server.console.steps import (
    MARKUP,
    PHONE,
    assert_no_markup,
    assert_nothing_cut_off,
    choose,
    hold,
    press,
    sign_in,
)
from tests.server.console.test_endpoints import call
from tests.server.envelope import refusal
from tests.service.feedback.calls import decide, recorded, send
from tests.service.feedback.records import label

TEAM = {"team": QUESTIONS["team"]}
DESKS = {f"desk_{number}": f"about area{number} {MARKUP}" for number in range(12)}
DESK = {"desk": {"type": "choice", "instructions": MARKUP, "criteria": DESKS}}


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """It answers the three types of question, and a choice with more options than digit keys."""
    rows = [row | {"state": f"{row['state']} topic{n % 5}"} for n, row in enumerate(tickets())]
    rows += [
        {"state": f"{f'area{n % 12} ' * 3}case{n}", "desk": f"desk_{n % 12}"} for n in range(120)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "load_engine", Engines().load)
        path = tmp_path_factory.mktemp("classifier") / "triage"
        return str(systemone.train(rows, QUESTIONS | DESK, path, max_error=0.05, cache=False).path)


@pytest.fixture
def start(start_fake, classifier):
    def start(settings=None, **feedback):
        feedback = {"store_states": True, "audit_rate": 1} | feedback
        named = {f"feedback.{name}": value for name, value in feedback.items()}
        return start_fake({"classifier": [classifier], **named, **(settings or {})})

    return start


def ask(server, states, questions=TEAM, **options):
    """The decisions' ids, the newest first, as the page shows them."""
    return [decide(server, it, questions, **options)["decision_id"] for it in states][::-1]


def open_review(visit, server):
    page = visit(server, "/#review")
    expect(page.get_by_role("radiogroup", name="Queue")).to_be_visible()
    return page


def type_keys(page, *keys):
    """The page ignores a key while it is busy."""
    busy = page.locator("[aria-busy=true]")
    expect(busy).to_have_count(0)
    for key in keys:
        page.keyboard.press(key)
        expect(busy).to_have_count(0)


def state(page):
    return page.get_by_role("region", name="State")


def labels(server, ids, question="team"):
    saved = (recorded(server, id).json()["labels"].get(question) for id in ids)
    return [it and (it["label"], it["audited"]) for it in saved]


def test_audits_are_labelled_skipped_and_corrected_by_keyboard(visit, start, monkeypatch):
    monkeypatch.setattr(review, "ITEMS_A_PAGE", 2)
    ids = ask(server := start(), [f"{TYPICAL} topic{number}" for number in range(5)])
    page = open_review(visit, server)
    expect(state(page)).to_have_text(f"{TYPICAL} topic4")
    expect(page.get_by_role("button", name="shipping answer")).to_contain_text("%")

    type_keys(page, "s", "s", "Enter", "1", "b")
    expect(page.get_by_text("Label: billing")).to_be_visible()
    type_keys(page, "3", "0")
    assert labels(server, ids) == [
        None,
        None,
        ("shipping", True),
        ("technical", True),
        (None, True),
    ]
    expect(page.get_by_text("2 to audit")).to_be_visible()
    history = page.get_by_role("article", name="team over time")
    expect(history).to_contain_text("3 of 5 audits labelled, 2 wrong")
    expect(history.get_by_role("img", name=re.compile(r"\d of \d accepted")).first).to_be_visible()

    press(page, "Show the 2 skipped")
    expect(state(page)).to_have_text(f"{TYPICAL} topic4")
    type_keys(page, "Enter", "Enter")
    expect(page.get_by_text("Nothing waits for a label")).to_be_visible()


def test_a_second_key_press_does_not_label_an_answer_that_was_never_shown(tab, visit, start):
    ids = ask(server := start(), [f"{TYPICAL} topic1", f"{TYPICAL} topic2"])
    held = hold(tab, "**/review/labels")
    page = open_review(visit, server)
    expect(state(page)).to_have_text(f"{TYPICAL} topic2")
    page.keyboard.type("11")
    held().abort()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(state(page)).to_have_text(f"{TYPICAL} topic2")
    type_keys(page, "2")
    assert labels(server, ids) == [("shipping", True), None]


def test_abstentions_of_every_type_are_labelled_on_a_phone(visit, start):
    server = start()
    (id,) = ask(server, [{"text": f"{UNRELATED} {MARKUP}", "n": 2**60 + 1}], QUESTIONS | DESK)
    page = open_review(visit, server)
    page.set_viewport_size(PHONE)
    choose(page, "Queue", "Abstained")
    for question, keys in [
        ("urgent", ["2"]),
        ("mood", ["3"]),
        ("desk", ["/", *"desk 11", "Enter"]),
        ("team", ["Enter"]),
    ]:
        page.get_by_label("Question", exact=True).select_option(question)
        expect(page.get_by_role("article", name=question, exact=True)).to_be_visible()
        expect(state(page)).to_contain_text(str(2**60 + 1))
        assert_no_markup(page)
        assert_nothing_cut_off(page)
        page.get_by_label("Question", exact=True).focus()
        type_keys(page, *keys)
    answers, saved = (recorded(server, id).json()[key] for key in ("answers", "labels"))
    assert {it: saved[it]["label"] for it in saved} == {
        "urgent": False,
        "mood": 2,
        "desk": "desk_11",
        "team": answers["team"],
    }


def test_enter_does_not_save_an_answer_that_the_search_hides(visit, start):
    ids = ask(server := start(), ["area3 area3 area3 case3"], DESK)
    page = open_review(visit, server)
    page.get_by_label("Find an option").fill("desk 11")
    state(page).click()
    type_keys(page, "Enter")
    expect(page.get_by_role("button", name="desk_3 answer")).to_be_visible()
    assert labels(server, ids, "desk") == [None]
    press(page, "Show all")
    type_keys(page, "Enter")
    assert labels(server, ids, "desk") == [("desk_3", True)]


def test_a_slip_that_raised_the_alarm_is_corrected_after_a_reload(visit, start):
    server = start()
    ask(server, [f"{TYPICAL} topic{number}" for number in range(4)])
    (unqueued,) = ask(server, [TYPICAL], temperature=2)
    send(server, unqueued, {"team": "billing"})
    page = open_review(visit, server)
    history = page.get_by_role("article", name="team over time")
    expect(history).to_contain_text("Not audited")
    type_keys(page, "Enter", *"111")
    expect(history.get_by_role("alert")).to_contain_text("above 5%. Nothing is accepted")
    choose(page, "Period", "Month")
    expect(history.locator(".slot")).to_have_count(120)
    expect(history.get_by_role("img", name=re.compile("wrong; alarm"))).to_be_visible()

    page.reload()
    choose(page, "Queue", "Labelled")
    rows = page.locator(".latest .clip")
    expect(rows).to_have_text([f"{TYPICAL} topic{number}" for number in range(4)])
    page.get_by_label("Only wrong audits").check()
    expect(rows).to_have_count(3)
    rows.first.click()
    expect(page.get_by_text("Label: billing")).to_be_visible()
    type_keys(page, "Enter")
    expect(history).to_contain_text("No alarm")
    expect(page.locator(".latest .badge")).to_have_text(["audit: right", *["audit: wrong"] * 2])

    page.get_by_label("Find a decision's labels").fill(unqueued.upper())
    expect(rows).to_have_text([TYPICAL])
    rows.click()
    expect(state(page)).to_be_visible()
    type_keys(page, "3")
    assert labels(server, [unqueued]) == [("technical", False)]


def test_a_reworded_file_keeps_the_question_s_abstentions_and_charts(visit, start):
    first = start()
    ask(first, [UNRELATED])
    first.close()
    reworded = {"team": TEAM["team"] | {"instructions": "Whose is it?"}}
    with ThreadPoolExecutor() as pool:  # Playwright occupies this thread's event loop
        pool.submit(systemone.train, tickets(), reworded, "second", max_error=0.05).result()
    page = open_review(visit, start({"classifier": ["second"]}))
    history = page.get_by_role("article", name="team over time")
    expect(history).to_contain_text("0.0% of 1")
    expect(history.get_by_role("img", name="second was loaded")).to_have_count(2)
    choose(page, "Queue", "Abstained")
    expect(state(page)).to_have_text(UNRELATED)


def test_an_account_that_stops_being_a_reviewer_is_told_what_it_cannot_do(visit, start, owner):
    key, server = owner.key(), start()
    owner.run("accounts", "set", "acme", "--reviewer")
    (id,) = ask(server, [UNRELATED], key=key)
    ask(server, [f"{TYPICAL} topic1"], key=key)
    sign_in(page := visit(server, "/#review"), key)
    expect(state(page)).to_have_text(f"{TYPICAL} topic1")
    held = hold(page, "**/review/labels")
    page.keyboard.press("1")
    route = held()
    owner.run("accounts", "set", "acme", "--no-reviewer")
    route.continue_()
    expect(page.locator("#pinned")).to_contain_text("no longer a reviewer")
    expect(state(page)).to_have_text(UNRELATED)
    expect(page.get_by_role("main")).to_contain_text("are for reviewers")

    with owner.database(DECISIONS).opened() as connection:
        label(connection, id, "technical", audit=False)
    type_keys(page, "1")
    expect(
        page.get_by_text("a reviewer has labelled it technical, and that label stands")
    ).to_be_visible()


def test_the_page_says_what_the_server_or_the_account_lacks(visit, start, start_fake, owner):
    page = visit(start_fake(), "/#review")
    expect(page.get_by_role("main")).to_contain_text("No loaded question has a certified")
    page = visit(start(record=False), "/#review")
    expect(page.get_by_role("main")).to_contain_text("feedback.record")

    key, server = owner.key(), start(store_states=False)
    (id,) = ask(server, [UNRELATED], key=key)
    sign_in(page := visit(server, "/#review"), key)
    for text in ("feedback.store_states", id, "are for reviewers"):
        expect(page.get_by_role("main")).to_contain_text(text)
    expect(page.get_by_role("radio")).to_have_count(2)


def test_an_account_reviews_only_its_own_and_audits_only_as_a_reviewer(start, owner):
    own, other, server = owner.key("own"), owner.key("other"), start()
    accepted, abstained = ask(server, [UNRELATED, f"{TYPICAL} topic1"], key=own)
    (foreign,) = ask(server, [UNRELATED], key=other)
    for method, path in [("GET", ""), ("GET", "/queue"), ("GET", "/history"), ("POST", "/labels")]:
        refusal(call(server, method, f"review{path}"), 401)

    call(server, "POST", "session", json={"key": own})
    page = call(server, "GET", "review/queue?reason=abstained").json()
    assert [it["decision_id"] for it in page["items"]] == [abstained]
    assert page["waiting"] == {"abstained": 1}
    audit = {"labels": {"team": "billing"}, "audit": True}
    refusal(call(server, "POST", "review/labels", json={"decision_id": foreign, **audit}), 404)
    refusal(call(server, "POST", "review/labels", json={"decision_id": accepted, **audit}), 403)
    refusal(call(server, "GET", "review/queue?reason=audit"), 403)
    refusal(call(server, "GET", "review/history?period=day"), 403)
    assert "give one of" in refusal(call(server, "GET", "review/queue?reason=all"), 400)


def test_the_answers_of_a_suspended_question_or_an_earlier_file_are_under_abstained(start):
    server = start()
    for id in ask(server, [f"{TYPICAL} topic1"] * 4):
        send(server, id, {"team": "billing"}, audit=True)
    suspended = ask(server, [f"{TYPICAL} topic1"] * 2)
    server.close()
    later = start({"classifier": []})
    assert call(later, "GET", "review").json()["questions"] == ["team"]
    page = call(later, "GET", "review/queue?reason=abstained&question=team").json()
    assert [it["decision_id"] for it in page["items"]] == suspended


def test_a_server_that_others_reach_shows_its_queues_only_for_its_token(visit, start):
    server = start({"server.allowed_hosts": [PUBLIC_HOST]})
    ask(server, [UNRELATED, f"{TYPICAL} topic1"])
    for path in ("queue?reason=abstained", "queue?reason=audit", "labels", "history?period=day"):
        assert "token" in refusal(call(server, "GET", f"review/{path}"), 403)
    remote = SimpleNamespace(url=server.url.replace("127.0.0.1", PUBLIC_HOST))
    page = visit(remote, "/#review?token=guess")
    expect(page.get_by_role("main")).to_contain_text("came over plain HTTP")
    expect(page.locator("#pinned")).to_contain_text("not the token that the server printed")
    expect(page.get_by_label("Token")).to_be_focused()
    visit(remote, f"/#review?token={server.app.auth.token}")
    expect(state(page)).to_have_text(f"{TYPICAL} topic1")
    assert page.url.endswith("/#review")
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
