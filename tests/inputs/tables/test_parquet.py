import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from systemone.inputs.tables.cells import problem_with, to_text
from systemone.inputs.tables.reading import Table
from systemone.inputs.tables.writing import open_copy
from systemone.protocol.errors import SetupError

INSTANT = 1_772_627_400_123_456_789
NANOSECONDS = pa.timestamp("ns", "UTC")
# A value, its type, and how it reads.
COLUMNS = [
    (49.9, pa.float32(), "49.9"),
    (np.float16(0.1), pa.float16(), "0.1"),
    (-math.inf, pa.float64(), "-Infinity"),
    ("Zoë".encode(), pa.binary(), "Zoë"),
    (INSTANT, NANOSECONDS, "2026-03-04T12:30:00.123456789+00:00"),
    (INSTANT - 123_456_789, pa.timestamp("ns"), "2026-03-04T12:30:00"),
    (1_000_000_001, pa.duration("ns"), "0:00:01.000000001"),
    (2_932_897, pa.date32(), "10000-01-01"),
    (2**64 - 1, pa.uint64(), "18446744073709551615"),
    (Decimal("9400111899223197428491"), pa.decimal128(22), "9400111899223197428491"),
    ("a", pa.dictionary(pa.int32(), pa.string()), "a"),
    ([49.9, None], pa.list_(pa.float32()), "[49.9,null]"),
    ([("k", b"v")], pa.map_(pa.string(), pa.binary()), '[["k","v"]]'),
    ({"t": 1}, pa.struct({"t": NANOSECONDS}), '{"t":"1970-01-01T00:00:00.000000001+00:00"}'),
]


@pytest.fixture
def typed(tmp_path):
    columns = {str(n): pa.array([None, it, it], kind) for n, (it, kind, _) in enumerate(COLUMNS)}
    pq.write_table(pa.table({"state": ["a", "b", "c"], **columns}), tmp_path / "t.parquet")
    return tmp_path / "t.parquet"


def test_each_type_reads_as_its_writer_shows_it(typed):
    missing, present, _ = (row.cells[1:] for row in Table(typed, []).rows())
    assert missing == [None] * len(COLUMNS)
    assert list(map(to_text, present)) == [text for _, _, text in COLUMNS]


def test_nanoseconds_do_not_depend_on_pandas(typed):
    *_, row = Table(typed, []).rows()
    assert not [cell for cell in row.cells if type(cell).__module__.startswith("pandas")]


def test_a_parquet_copy_has_the_stored_values(typed, tmp_path):
    table = Table(typed, [])
    with open_copy(tmp_path / "out.parquet", table, [("p", float)]) as write:
        for row in table.rows():
            write(row, [0.5])
    assert pq.read_table(tmp_path / "out.parquet").drop_columns("p").equals(pq.read_table(typed))


def test_binary_data_is_no_state(tmp_path):
    pq.write_table(pa.table({"state": [b"\x89PNG"]}), tmp_path / "t.parquet")
    [row] = Table(tmp_path / "t.parquet", []).rows()
    assert "binary data" in problem_with(row.cells[0])


def test_a_folder_of_parts_is_one_table(tmp_path):
    parts = {"zip=00417": {"state": ["a"]}, "zip=N%2FA": {"state": ["b"], "later": [1]}}
    for folder, columns in parts.items():
        (tmp_path / folder).mkdir()
        pq.write_table(pa.table(columns), tmp_path / folder / "part-0.snappy.parquet")
        (tmp_path / folder / ".part-0.snappy.parquet.crc").write_text("x")
    (tmp_path / "_SUCCESS").touch()
    table = Table(tmp_path, [])
    assert table.columns == ["state", "zip", "later"]
    assert [row.cells for row in table.rows()] == [["a", "00417", None], ["b", "N/A", 1]]
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(SetupError, match="Delta table"):
        Table(tmp_path, [])
