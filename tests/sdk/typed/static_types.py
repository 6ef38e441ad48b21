"""What a type checker infers for the public calls. mypy checks this module; it is never run."""

from dataclasses import dataclass
from pathlib import Path
from typing import assert_type

import pandas as pd
from pydantic import BaseModel

from systemone import (
    AsyncSystemOne,
    Extraction,
    Noul,
    Pdf,
    PdfExtraction,
    PdfResponse,
    Ranking,
    Response,
    SystemOne,
    SystemOneError,
    TextField,
    TypedExtraction,
    TypedResponse,
)


class Ticket(BaseModel):
    urgent: bool


@dataclass
class Invoice:
    total: float


def blocking(one: SystemOne, frame: pd.DataFrame, texts: list[str]) -> None:
    assert_type(one.decide("", Ticket).value, Ticket)
    assert_type(one.decide(Invoice(1), Ticket).value, Ticket)
    assert_type(one.decide(Ticket(urgent=True), {"a": Noul()}), Response)
    assert_type(one.decide({"a": 1}, {"a": {"type": "noul"}}), Response)
    assert_type(one.decide(Path(), {"a": Noul()}), PdfResponse)
    assert_type(one.extract(Pdf(""), Invoice).value, Invoice)
    assert_type(one.extract(Pdf(""), {"a": TextField()}), PdfExtraction)
    assert_type(one.extract(None, {"a": TextField()}), Extraction)
    assert_type(one.decide_many(texts, Ticket), list[TypedResponse[Ticket] | SystemOneError])
    assert_type(one.decide_many(texts, {"a": Noul()}), list[Response | SystemOneError])
    assert_type(one.decide_many(frame, Ticket), pd.DataFrame)
    assert_type(one.extract_many(texts, Invoice), list[TypedExtraction[Invoice] | SystemOneError])
    assert_type(one.extract_many(pd.Series(texts), Invoice), pd.DataFrame)
    assert_type(one.rerank("", texts, top_n=1), Ranking)


async def awaited(one: AsyncSystemOne, frame: pd.DataFrame) -> None:
    assert_type(await one.decide("", Ticket), TypedResponse[Ticket])
    assert_type(await one.decide(Pdf(""), {"a": Noul()}), PdfResponse)
    assert_type(await one.extract("", Invoice), TypedExtraction[Invoice])
    assert_type(await one.decide_many([""], Ticket), list[TypedResponse[Ticket] | SystemOneError])
    assert_type(await one.extract_many(frame, Invoice), pd.DataFrame)
