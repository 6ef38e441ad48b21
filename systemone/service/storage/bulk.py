"""Statements on many rows at once, which the database gets as one array of JSON.

`executemany` would take the GIL from the event loop for every row. A value that is a list, a dict
or a struct is stored as its JSON.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Literal, TypeAlias

import msgspec
from sqlalchemy import (
    Column,
    Connection,
    Executable,
    LargeBinary,
    Select,
    Table,
    Text,
    and_,
    bindparam,
    cast,
    func,
    literal_column,
    select,
    true,
)

from systemone.service.storage.database import database_of

# A row may hold a state of a MiB, and PostgreSQL takes no array of JSON over 256 MiB.
FETCHED_ROWS, STREAMED_ROWS, STREAMED_BYTES = 32, 1000, 4 * 2**20

Rows: TypeAlias = Sequence[Sequence[object]]
# What becomes of a row whose primary key is there already.
OnConflict: TypeAlias = Literal["fail", "ignore", "add", "replace"]
Columns: TypeAlias = tuple[Column[Any], ...]


def insert_rows(
    connection: Connection, table: Table, names: str, rows: Rows, on_conflict: OnConflict = "fail"
) -> None:
    """`names` are the columns, with spaces between them."""
    if not rows:
        return
    if (statement := _insert(connection.dialect.name, table, names, on_conflict)) is not None:
        connection.execute(statement, _as_json(rows))
    else:
        keys = names.split()
        connection.execute(table.insert(), [dict(zip(keys, row, strict=True)) for row in rows])


def update_rows(connection: Connection, table: Table, names: str, rows: Rows) -> None:
    """Each row is found by those of its columns that are the primary key."""
    if rows:
        connection.execute(_update(connection.dialect.name, table, names), _as_json(rows))


def find_rows(
    connection: Connection, table: Table, names: str, keys: str, wanted: Rows
) -> Sequence[Any]:
    """The columns `names` of the rows whose columns `keys` have one of the `wanted` values."""
    if not wanted:
        return []
    statement = _find(connection.dialect.name, table, names, keys)
    return connection.execute(statement, _as_json(wanted)).all()


def stream_rows(connection: Connection, query: Executable) -> Iterator[Sequence[Any]]:
    """A few at a time, however many there are. Its errors name its database, not the caller's."""
    rows, size = [], 0
    with database_of(connection).errors():
        for row in connection.execute(query.execution_options(yield_per=FETCHED_ROWS)):
            rows.append(row)
            size += sum(len(it) for it in row if isinstance(it, str | bytes))
            if len(rows) == STREAMED_ROWS or size >= STREAMED_BYTES:
                yield rows
                rows, size = [], 0
    yield rows


def _as_json(rows: Rows) -> dict[str, str]:
    return {"rows": msgspec.json.encode(rows).decode()}


def _columns(table: Table, names: str) -> Columns:
    return tuple(table.c[name] for name in names.split())


def _given(dialect: str, columns: Columns) -> Select[Any]:
    rows = bindparam("rows", type_=Text)
    if dialect == "sqlite":
        array, item = func.json_each(rows), "json_extract(value, '$[{}]')"
    else:
        from sqlalchemy.dialects.postgresql import JSONB

        array, item = func.jsonb_array_elements(cast(rows, JSONB)), "value ->> {}"
    values = [
        cast(literal_column(item.format(index)), column.type).label(column.name)
        for index, column in enumerate(columns)
    ]
    return select(*values).select_from(array.table_valued("value"))


@cache
def _insert(dialect: str, table: Table, names: str, on_conflict: OnConflict) -> Executable | None:
    """None for bytes, which JSON cannot carry."""
    columns = _columns(table, names)
    if any(isinstance(column.type, LargeBinary) for column in columns):
        assert on_conflict == "fail"
        return None
    # Without a WHERE, SQLite takes ON CONFLICT for the start of a join.
    given = _given(dialect, columns).where(true())
    insert = (
        import_module(f"sqlalchemy.dialects.{dialect}").insert(table).from_select(columns, given)
    )
    if on_conflict == "ignore":
        insert = insert.on_conflict_do_nothing()
    elif on_conflict != "fail":
        new = {it: insert.excluded[it.name] for it in columns if not it.primary_key}
        values = {it: it + value for it, value in new.items()} if on_conflict == "add" else new
        insert = insert.on_conflict_do_update(index_elements=table.primary_key, set_=values)
    statement: Executable = insert
    return statement


@cache
def _update(dialect: str, table: Table, names: str) -> Executable:
    columns = _columns(table, names)
    given = _given(dialect, columns).subquery()
    same = [it == given.c[it.name] for it in columns if it.primary_key]
    values = {it: given.c[it.name] for it in columns if not it.primary_key}
    return table.update().where(*same).values(values)


@cache
def _find(dialect: str, table: Table, names: str, keys: str) -> Executable:
    given = _given(dialect, _columns(table, keys)).subquery()
    same = and_(*(table.c[it.name] == it for it in given.c))
    return select(*_columns(table, names)).join_from(given, table, same)
