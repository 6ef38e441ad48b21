from dataclasses import dataclass
from typing import Literal

import pytest

from systemone import (
    EstimateField,
    ListField,
    Noul,
    NumberField,
    Pdf,
    Score,
    SystemOne,
    SystemOneError,
    TextField,
)
from tests.fakes import favouring
from tests.pdfs import document, many_strokes, scan
from tests.sdk.typed.test_fields import present
from tests.tasks.extract.fakes import replying

QUESTIONS = {"signed": Noul(instructions="Signed?"), "mood": Score(criteria=["angry", "calm"])}
LEASE = document("Terms", "ANGRY and SIGNED", "Annex")


@pytest.mark.parametrize(
    ("combine", "pages"), [("any", {"signed": 2, "mood": 1}), ("all", {"signed": 1, "mood": 2})]
)
def test_the_deciding_page_gives_the_answer(one, combine, pages):
    reply = one.decide(Pdf(LEASE, combine=combine), QUESTIONS)
    assert reply.pages == pages
    assert reply.answers == {name: reply.by_page[n].answers[name] for name, n in pages.items()}
    assert reply.by_page[2].answers == one.decide("ANGRY and SIGNED", QUESTIONS).answers
    assert reply.usage.input_tokens == sum(it.usage.input_tokens for it in reply.by_page.values())


def test_the_mean_is_of_the_pages_probabilities(one):
    reply = one.decide(Pdf(LEASE, combine="mean"), QUESTIONS)
    nouls = [it.answers["signed"].noul for it in reply.by_page.values()]
    assert reply.answers["signed"].noul == pytest.approx(sum(nouls) / 3)


def test_pages_that_say_nothing_do_not_outvote_the_one_that_does(one, tmp_path):
    @dataclass
    class Contract:
        kind: Literal["lease", "sale"] | None

    (tmp_path / "a.pdf").write_bytes(document("Cover", "A SALE", "Annex"))
    result = one.decide(tmp_path / "a.pdf", Contract)
    assert (result.value.kind, result.pages) == ("sale", {"kind": 2})


def test_more_scanned_pages_than_a_request_takes_images(one, engine):
    reply = one.decide(Pdf(document(*[scan()] * 5, "SIGNED")), {"signed": QUESTIONS["signed"]})
    assert (len(engine.images), reply.pages) == (5, {"signed": 6})


def test_a_value_names_its_page_and_a_list_joins_the_pages(one, engine):
    def only_where_paid(prompt, labels):
        return (present if "Pay" in prompt else favouring("None"))(prompt, labels)

    engine.logits = replying(payee='"Maria"', sums='"12"')
    engine.logprobs = only_where_paid
    pdf = Pdf(document("Room 12, Maria", "Pay Maria 12", "Pay 12"))
    reply = one.extract(pdf, {"payee": TextField(), "sums": ListField(items="number")})
    payee, sums = reply.answers.values()
    assert reply.pages == {"payee": 2, "sums": [2, 3]}
    assert [*pdf.read()][1].text[slice(*payee.span)] == payee.value == "Maria"
    assert (sums.value, len(sums.confidences)) == ([12, 12], 2)
    absent = one.extract(Pdf(document("Room 12", "Room 13")), {"sums": NumberField()})
    assert (absent.answers["sums"].value, absent.pages) == (None, {"sums": None})


def test_a_page_that_fails_is_named(one):
    long = "\n".join(["i" * 150] * 45)
    with pytest.raises(SystemOneError, match="the PDF, page 2: ") as caught:
        one.decide(Pdf(document("Short", long)), {"a": Noul(instructions="x" * 11_000)})
    assert caught.value.detail["page"] == 2


def test_the_timeout_bounds_the_reading_of_a_page(server):
    with SystemOne(url=server.url, timeout=0.05) as one, pytest.raises(SystemOneError) as caught:
        one.decide(Pdf(many_strokes()), QUESTIONS)
    assert "page 1: takes over 0.05 seconds to read" in str(caught.value)


def test_what_a_pdf_cannot_answer_is_refused(one, engine):
    with pytest.raises(SystemOneError, match="has only blank pages"):
        one.decide(Pdf(document("", "")), QUESTIONS)
    with pytest.raises(SystemOneError, match="images: the PDF takes its place"):
        one.decide(Pdf(LEASE), QUESTIONS, images=[b"image"])
    with pytest.raises(SystemOneError, match="wrap a PDF in `Pdf`"):
        one.decide(LEASE, QUESTIONS)
    with pytest.raises(SystemOneError, match="choose one with `pages`"):
        one.extract(Pdf(LEASE), {"rent": EstimateField(min=0, max=9)})
    assert engine.calls == []
