import csv
import math
from decimal import Decimal

import msgspec
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from systemone.inputs.tables.cells import to_text
from systemone.inputs.tables.reading import Table
from systemone.inputs.tables.writing import check_capacity, open_writer
from systemone.protocol.errors import SetupError
from tests.config.full_disk import full_disk

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1"]


def write(path, cells):
    with open_writer(path, {"=name": str}) as add:
        for cell in cells:
            add([cell])
    return path


def test_a_formula_stays_text_in_csv_and_a_number_stays_a_number(tmp_path):
    with write(tmp_path / "t.csv", [*FORMULAS, "-1.5", -2]).open(newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["'=name", *(f"'{formula}" for formula in FORMULAS), "-1.5", "-2"]


def test_a_formula_stays_text_in_a_workbook_and_a_long_id_keeps_its_digits(tmp_path):
    sheet = openpyxl.load_workbook(write(tmp_path / "t.xlsx", [*FORMULAS, 10**17 + 1])).active
    cells = [cell for (cell,) in sheet.iter_rows()]
    assert [cell.value for cell in cells] == ["=name", *FORMULAS, str(10**17 + 1)]
    assert {cell.data_type for cell in cells} == {"s"}


@pytest.mark.parametrize("cell", ["x" * 40_000, list(range(10_000)), "😀" * 20_000], ids=type)
def test_a_cell_that_a_sheet_would_cut_is_refused(tmp_path, cell):
    table = Table(write(tmp_path / "t.jsonl", [cell]), [])
    with pytest.raises(SetupError, match="row 1, column `=name`; choose another format"):
        check_capacity(tmp_path / "t.xlsx", table)
    with pytest.raises(SetupError, match="a cell holds 32,767 characters"):
        write(tmp_path / "t.xlsx", [cell])


PIECES = [*"'=-+@\t\r\n\",; a1\x1b_", "_x000D_", "_x0020", "x005F_", "\uff1d", "Infinity"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join).filter(str.strip)


@pytest.mark.parametrize("extension", ["csv", "tsv", "xlsx"])
@given(rows=st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=20))
@settings(max_examples=40, derandomize=True, deadline=None)
def test_text_reads_back_unchanged(tmp_path_factory, extension, rows):
    path = tmp_path_factory.getbasetemp() / f"back.{extension}"
    with open_writer(path, {"state": str, "team": str}) as add:
        for row in rows:
            add(row)
    assert [(*row.cells,) for row in Table(path, ["state", "team"]).rows()] == rows


@pytest.mark.parametrize("extension", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
def test_a_number_reads_back_with_every_digit(tmp_path, extension):
    numbers = [2**53 + 1, 9400111899223197428491, -(10**30) - 1, 0.1 + 0.2]
    numbers += [Decimal("1234567890123456789.012"), msgspec.Raw(b"0.12345678901234567890123")]
    table = Table(write(tmp_path / f"t.{extension}", numbers), ["=name"])
    assert [to_text(row.cells[0]) for row in table.rows()] == list(map(to_text, numbers))


def test_csv_spells_out_numbers_that_are_not_finite(tmp_path):
    path = write(tmp_path / "t.csv", [math.nan, math.inf, -math.inf])
    assert path.read_text().split()[1:] == ["NaN", "Infinity", "-Infinity"]


def test_a_full_temporary_folder_is_named(tmp_path):
    with full_disk(10_000), pytest.raises(SetupError, match=r"^the temporary folder .*TMPDIR"):
        write(tmp_path / "t.xlsx", ["x" * 1000] * 100)


@pytest.mark.parametrize(("name", "text"), [("t.csv", "a;=1+1"), ("t.tsv", "a, @SUM(A1)")])
def test_a_formula_after_another_locales_delimiter_is_quoted(tmp_path, name, text):
    lines = write(tmp_path / name, [text, "a;b"]).read_text().splitlines()
    assert lines[1:] == [f'"{text}"', "a;b"]
