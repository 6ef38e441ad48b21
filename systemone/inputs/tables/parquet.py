"""Reads and writes Parquet: one file, or a folder of parts as Spark writes it."""

import datetime
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from systemone.inputs.tables.cells import (
    Columns,
    Row,
    RowWriter,
    UnusableCell,
    is_empty,
    plain,
    to_text,
)

BATCH_ROWS, ROW_GROUP = 1024, 4096
UNNAMED_INDEX = "__index_level_0__"
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
TYPES = {float: pa.float64(), bool: pa.bool_(), int: pa.int64(), str: pa.string()}


class ParquetReader:
    def __init__(self, path: Path, parts: list[Path]) -> None:
        if (path / "_delta_log").is_dir():
            raise ValueError("it is a Delta table, whose parts include deleted rows; export it")
        # A folder such as `year=2026` gives the value of a column that its files lack.
        self._parts = {
            part: dict(it.split("=", 1) for it in part.relative_to(path).parts[:-1] if "=" in it)
            for part in parts
        }
        schemas = []
        for part, partition in self._parts.items():
            with _open(part) as file:
                schemas.append(file.schema_arrow)
            for name in partition:
                if name not in schemas[-1].names:
                    schemas[-1] = schemas[-1].append(pa.field(name, pa.string()))
        self.schema = pa.unify_schemas(schemas) if len(schemas) > 1 else schemas[0]
        # An index such as 1, 2, 3 is only a range in this metadata, and not a column.
        self._pandas = {} if path.is_dir() else self.schema.pandas_metadata or {}
        self._index: range | None = None

    @property
    def metadata(self) -> dict[str, str]:
        """For a Parquet output, so that pandas restores the index and the columns' dtypes."""
        # The added columns have text names, whatever type the input's names had.
        return {"pandas": json.dumps(self._pandas | {"column_indexes": []})} if self._pandas else {}

    def add_index(self, *, has_gaps: bool) -> None:
        """Makes pandas' index a column. With `has_gaps`, even the default one must be kept."""
        match self._pandas.get("index_columns"):
            case [{"kind": "range", "name": name, "start": int(start), "step": int(step)}]:
                if not has_gaps and (name, start, step) == (None, 0, 1):
                    return
                is_free = name is not None and str(name) not in self.schema.names
                column = str(name) if is_free else UNNAMED_INDEX
                self._index = range(start, start + step * (1 << 62), step)
                self.schema = self.schema.append(pa.field(column, pa.int64()))
                types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
                described = {"name": name, "field_name": column, **types}
                self._pandas["index_columns"] = [column]
                self._pandas["columns"] = [*self._pandas.get("columns", []), described]

    def rows(self) -> Iterator[Row]:
        number = 0
        for part, partition in self._parts.items():
            with _open(part) as file:
                for stored in file.iter_batches(BATCH_ROWS, use_threads=False):
                    batch = self._complete(stored, partition, number)
                    for index, cells in enumerate(zip(*map(_cells, batch.columns), strict=True)):
                        number += 1
                        if not (self._index and all(map(is_empty, cells[:-1]))):
                            yield Row(number, list(cells), source=(batch, index))

    def _complete(self, batch: Any, partition: dict[str, str], rows_before: int) -> Any:
        """Adds the columns that are not in this file."""
        if batch.schema.equals(self.schema):
            return batch
        columns = []
        for field in self.schema:
            if field.name in batch.schema.names:
                columns.append(batch[field.name].cast(field.type))
            elif self._index:
                columns.append(pa.array(self._index[rows_before:][: len(batch)], field.type))
            else:
                text = unquote(partition.get(field.name, NULL_PARTITION))
                value = pa.scalar(None if text == NULL_PARTITION else text, field.type)
                columns.append(pa.repeat(value, len(batch)))
        return pa.record_batch(columns, schema=self.schema)


@contextmanager
def write_parquet(
    path: Path, columns: Columns, metadata: dict[str, str] | None = None
) -> Iterator[RowWriter]:
    """The cells for columns of Arrow's types come first, as one `source` of a Parquet row.

    They are copied as they are stored, since Python's types cannot hold every value.
    """
    fields = [(name, TYPES.get(kind, kind)) for name, kind in columns.items()]
    schema = pa.schema(fields, metadata or None)
    kinds = [kind for kind in columns.values() if kind in TYPES]
    copied: list[Any] = []
    group: list[list[Any]] = []

    def write(cells: Sequence[Any]) -> None:
        if len(kinds) < len(columns):
            (batch, index), *cells = cells
            copied.append(batch.slice(index, 1))
        typed = zip(map(plain, cells), kinds, strict=True)
        group.append([to_text(it) if kind is str and it is not None else it for it, kind in typed])
        if len(group) == ROW_GROUP:
            flush()

    def flush() -> None:
        if group:
            first = pa.Table.from_batches(copied).combine_chunks().columns if copied else []
            writer.write_table(pa.table([*first, *zip(*group, strict=True)], schema=schema))
            copied.clear()
            group.clear()

    with pq.ParquetWriter(path, schema) as writer:
        yield write
        flush()


def _open(path: Path) -> Any:
    # In nanoseconds, a date such as 9999-12-31 in Spark's timestamps would overflow.
    options = {"coerce_int96_timestamp_unit": "us", "buffer_size": 1 << 20, "pre_buffer": False}
    return pq.ParquetFile(path, **options)


def _cells(column: Any) -> list[Any]:
    problem = "holds binary data that is not text in UTF-8"
    return [UnusableCell(it, problem) if type(it) is bytes else it for it in _values(column)]


def _values(array: Any) -> list[Any]:
    """As the program that wrote them shows them, where `to_pylist` would not."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _values(array.dictionary_decode())
    if pa.types.is_map(kind):
        pairs = _values(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
        return [items and [tuple(it.values()) for it in items] for items in pairs]
    if pa.types.is_struct(kind):
        names, members = [it.name for it in kind], zip(*map(_values, array.flatten()), strict=True)
        records = zip(members, array.is_valid().to_pylist(), strict=True)
        return [dict(zip(names, it, strict=True)) if valid else None for it, valid in records]
    if hasattr(array, "value_lengths"):  # every kind of list
        items, lengths = iter(_values(array.flatten())), array.value_lengths().to_pylist()
        return [None if length is None else list(islice(items, length)) for length in lengths]
    if pa.types.is_floating(kind):
        # A float32 has the shortest digits that identify it: 49.9, and not 49.900001525878906.
        if kind == pa.float16():  # Arrow writes out all of its digits
            array = pa.array(
                [it if it is None else str(np.float16(it)) for it in array.to_pylist()]
            )
        doubles = array if kind == pa.float64() else array.cast(pa.string()).cast(pa.float64())
        return [to_text(it) if it and math.isinf(it) else it for it in doubles.to_pylist()]
    if pa.types.is_temporal(kind):
        try:
            return _nanoseconds(array) if getattr(kind, "unit", "") == "ns" else array.to_pylist()
        except (OverflowError, ValueError):  # Python's years end at 9999
            return list(array.cast(pa.string()).to_pylist())
    return [_decoded(it) if type(it) is bytes else it for it in array.to_pylist()]


def _nanoseconds(array: Any) -> list[Any]:
    """A time that is finer than Python's microseconds becomes text."""
    kind, counts = array.type, array.cast(pa.int64()).to_pylist()
    if pa.types.is_timestamp(kind):
        coarse = pa.timestamp("us", kind.tz)
    else:
        coarse = pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
    values = pa.array([it and it // 1000 for it in counts], pa.int64()).cast(coarse).to_pylist()
    return [
        _with_digits(value, count % 1000) if count and count % 1000 else value
        for value, count in zip(values, counts, strict=True)
    ]


def _with_digits(value: Any, nanoseconds: int) -> str:
    if isinstance(value, datetime.timedelta):
        text = str(value) if value.microseconds else f"{value}.000000"
    else:
        text = value.isoformat(timespec="microseconds")
    return re.sub(r"\.\d{6}", rf"\g<0>{nanoseconds:03}", text)


def _decoded(value: bytes) -> str | bytes:
    """Some programs store text as binary."""
    with suppress(UnicodeDecodeError):
        return value.decode()
    return value
