import csv

import openpyxl
import pytest

from systemone.errors import SetupError
from systemone.evals.tables.reading import Table
from systemone.evals.tables.writing import check_room, open_writer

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
        check_room(tmp_path / "t.xlsx", table)
