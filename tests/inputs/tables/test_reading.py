import json

import openpyxl
import pytest

from systemone.inputs.tables.reading import Table
from systemone.protocol.errors import SetupError

CLEAN = 'state,team\n"Zoë, again\nplease",billing\nlate; lost,shipping\n'
ROWS = [["Zoë, again\nplease", "billing"], ["late; lost", "shipping"]]
SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "semicolons": 'state;team\n"Zoë, again\nplease";billing\n"late; lost";shipping\n',
    "tabs": 'state\tteam\n"Zoë, again\nplease"\tbilling\nlate; lost\tshipping\n',
    "header": CLEAN.replace("state,team", " State , TEAM"),
    "empty rows": "\n" + CLEAN.replace("billing\n", "billing\n\n,\n") + " ,\n",
    "title": "Tickets, by team\nExported today,\n\n" + CLEAN,
    "excel's hint": "sep=,\n" + CLEAN,
    "trailing delimiters": CLEAN.replace("team\n", "team,\n").replace("ing\n", "ing,\n"),
}


def read(path, encoding="utf-8"):
    table = Table(path, ["state", "team"], encoding)
    assert [table.column("state"), table.column("team"), len(table.columns)] == [0, 1, 2]
    return list(table.rows())


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return saved


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_rows(saved, text):
    assert [row.cells for row in read(saved(text))] == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_suggested_and_then_read(saved, encoding):
    path = saved(CLEAN, encoding=encoding)
    with pytest.raises(SetupError, match=f"--encoding {encoding}"):
        read(path)
    assert [row.cells for row in read(path, encoding)] == ROWS


def test_a_workbooks_table_is_found_under_a_title_on_a_later_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", "by Ada"])
    sheet = workbook.create_sheet()
    for row in [["Tickets"], [], ["State", "Team"], ROWS[0], [], ROWS[1]]:
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert [(row.number, row.cells) for row in read(tmp_path / "t.xlsx")] == [
        (4, ROWS[0]),
        (6, ROWS[1]),
    ]


def test_a_carriage_return_is_read_as_excel_stores_it(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["state", "team"], ["two_x000D_\nlines", 1]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx")[0].cells == ["two\r\nlines", 1]


def test_json_lines_may_lack_keys_and_a_broken_line_is_one_bad_row(saved):
    lines = [json.dumps({"state": "a"}), "", "{broken", json.dumps({"team": "b", "state": [1]})]
    first, broken, last = read(saved("\n".join(lines), "t.jsonl"))
    assert (first.cells, last.cells) == (["a", None], [[1], "b"])
    assert "line 3" in broken.error


def test_a_stray_quote_or_comma_spoils_its_own_row_alone(saved):
    rows = read(saved('state,team\n"open,billing\nfine,shipping\na, b,billing\n'))
    assert [row.error and row.error[:11] for row in rows] == ["has a stray", None, "has 3 cells"]
    assert rows[1].cells == ["fine", "shipping"]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("Title\nstate,teams\n", "t.csv", "row 2: has no column `team`; the nearest: `teams`"),
        ("state,team,team\n", "t.csv", "2 columns are named `team`"),
        ("", "t.csv", "is empty"),
        ('[{"state": "a"}]', "t.jsonl", "line 1 is not one JSON object"),
        (CLEAN, "t.xlsx", "cannot be read as xlsx"),
        (CLEAN, "t.parquet", "cannot be read as parquet"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(saved, text, name, message):
    with pytest.raises(SetupError, match=message):
        read(saved(text, name))


def test_json_lines_as_python_writes_them_keep_every_key(saved):
    row = {"state": "a", "team": float("nan"), "x": [float("inf")], "cut": "hi \ud83d"}
    table = Table(saved(json.dumps(row), "t.jsonl"), ["state"])
    assert [(row.cells, row.error) for row in table.rows()] == [
        (["a", None, ["Infinity"], "hi \ufffd"], None)
    ]


def test_in_a_file_of_one_column_a_comma_is_text(saved):
    lines = ["Dear team,", "one, two,,", '"Hello", she said']
    table = Table(saved("\n".join(["state", *lines, '"quoted, too"'])), ["state"])
    assert [row.cells for row in table.rows()] == [[line] for line in [*lines, "quoted, too"]]
