"""What accounts have used: totals by day, and single requests."""

import csv
import io
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta

from msgspec import Struct, structs
from sqlalchemy import Connection, func, select

from systemone.service.accounts.registry import to_datetime
from systemone.service.storage.tables import accounts, days, requests

LAST_ROW = 2**63 - 1
EXPORT_ROWS = 500


class Day(Struct):
    """One account's answered requests on one day, in UTC."""

    day: str
    account: str
    requests: int
    questions: int
    input_tokens: int
    credits: int


class RequestRecord(Struct):
    """A request that was answered, refused or failed. `code` is OK or its error's."""

    time: datetime
    request_id: str
    key: str
    route: str
    model: str
    code: str
    questions: int
    input_tokens: int
    credits: int
    latency_ms: float


def first_day(length: int) -> date:
    """Of a period of so many days that ends today."""
    return datetime.now(UTC).date() - timedelta(length - 1)


def by_day(connection: Connection, since: date, account: int | None = None) -> list[Day]:
    totals = days.c["requests", "questions", "input_tokens", "credits"]
    query = (
        select(days.c.day, accounts.c.name, *totals)
        .where(accounts.c.id == days.c.account, days.c.day >= since.isoformat())
        .order_by(days.c.day, func.lower(accounts.c.name))
    )
    if account is not None:
        query = query.where(days.c.account == account)
    return [Day(*row) for row in connection.execute(query)]


def latest_requests(
    connection: Connection, account: int, count: int, *, id_prefix: str = "", before: int = LAST_ROW
) -> dict[int, RequestRecord]:
    """The newest first, each under its row's number, which is what `before` takes."""
    if not id_prefix.isprintable():  # no id is, and PostgreSQL refuses a NUL
        return {}
    query = select(requests.c.id, *requests.c[RequestRecord.__struct_fields__])
    query = query.where(requests.c.account == account, requests.c.id < before)
    if id_prefix:
        query = query.where(requests.c.request_id.istartswith(id_prefix, autoescape=True))
    rows = connection.execute(query.order_by(requests.c.id.desc()).limit(count))
    return {row: RequestRecord(to_datetime(seconds), *rest) for row, seconds, *rest in rows}


def export_page(
    connection: Connection, account: int, before: int = LAST_ROW
) -> tuple[str, int | None]:
    """A piece of the CSV export, and the `before` of the next piece if there is one."""
    records = latest_requests(connection, account, EXPORT_ROWS, before=before)
    rows = [structs.astuple(record) for record in records.values()]
    header = [RequestRecord.__struct_fields__] if before == LAST_ROW else []
    return _as_csv(header + rows), min(records) if len(rows) == EXPORT_ROWS else None


def _as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    # Quoted, so that a spreadsheet that splits at semicolons cannot begin a cell inside a text.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%dT%H:%M:%SZ}"
    # A caller chooses its request's id, and a spreadsheet would run it as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@")) else value
