import csv

import openpyxl
import pytest

from systemone.inputs.tables.reading import Table
from systemone.inputs.tables.writing import check_capacity, open_writer
from systemone.protocol.errors import SetupError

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


def test_a_cell_that_a_sheet_would_cut_is_refused(tmp_path):
    table = Table(write(tmp_path / "t.csv", ["x" * 40_000]), [])
    with pytest.raises(SetupError, match="choose another format"):
        check_capacity(tmp_path / "t.xlsx", table)


def test_a_workbook_gives_back_the_text_that_went_in(tmp_path):
    texts = ["\x1b[32mgreen", "a_x000D_b", "First_x0020_name"]
    path = write(tmp_path / "t.xlsx", texts)
    assert [row.cells[0] for row in Table(path, ["=name"]).rows()] == texts
    stored = [cell for (cell,) in openpyxl.load_workbook(path).active.values]
    assert stored[-1] == "First_x005F_x0020_name"


def test_parquet_takes_a_whole_number_that_a_double_must_round(tmp_path):
    with open_writer(tmp_path / "t.parquet", {"n": float}) as add:
        add([10**17 + 1])
    assert [row.cells for row in Table(tmp_path / "t.parquet", []).rows()] == [[1e17]]


@pytest.mark.parametrize(("name", "text"), [("t.csv", "a;=1+1"), ("t.tsv", "a, @SUM(A1)")])
def test_a_formula_after_another_locales_delimiter_is_quoted(tmp_path, name, text):
    lines = write(tmp_path / name, [text, "a;b"]).read_text().splitlines()
    assert lines[1:] == [f'"{text}"', "a;b"]
